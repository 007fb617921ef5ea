#include "cli/ceiling.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/engine.h"
#include "memory/plain.h"
#include "workload/traffic.h"

enum { TRIALS = 3, CACHES = 8 };
#define TRIAL_NS (4 * NS_PER_MS)
#define LEAST_LARGE_BYTES (256 * MIB)

struct probe {
  const struct site *site;
  struct comm *comm;
  struct arena arena;
  uint64_t bytes;
  struct lap {
    uint64_t start_ns, end_ns, bytes;
  } * laps; /* by rank */
};

/* One timed trial, in bytes a nanosecond for this rank's whole host. Its ranks share a clock, so
 * the time is from the earliest start to the latest finish, which is right even if they take turns.
 */
static double run_trial(struct probe *probe, enum plain_kind kind, bool bypass) {
  comm_barrier(probe->comm);
  struct lap mine = {.start_ns = clock_now_ns()};
  while (probe->bytes > 0 && (mine.bytes == 0 || mine.end_ns - mine.start_ns < TRIAL_NS)) {
    mine.bytes += plain_pass(isa_best(), kind, bypass, probe->arena.base, probe->bytes);
    mine.end_ns = clock_now_ns();
  }
  comm_gather_all(probe->comm, &mine, probe->laps, sizeof mine);
  struct lap host = {.start_ns = UINT64_MAX};
  for (int rank = 0; rank < probe->site->ranks; rank++) {
    const struct lap *lap = &probe->laps[rank];
    if (lap->bytes > 0 && probe->site->host_of[rank] == probe->site->host_of[probe->comm->rank])
      host = (struct lap){min_u64(host.start_ns, lap->start_ns), max_u64(host.end_ns, lap->end_ns),
                          host.bytes + lap->bytes};
  }
  return (double)host.bytes / (double)(host.end_ns - host.start_ns);
}

static double best_rate(struct probe *probe, enum plain_kind kind) {
  double best = 0;
  for (int trial = 0; trial < TRIALS; trial++) {
    best = fmax(best, run_trial(probe, kind, false));
    if (kind == PLAIN_COPY)
      best = fmax(best, run_trial(probe, kind, true));
  }
  return best;
}

bool ceiling_measure(const struct job *job, struct comm *comm, double *gbps, struct error *error) {
  const struct site_host *host = &job->site->hosts[job->site->host_of[comm->rank]];
  /* Past a few times the cache, a larger buffer only takes longer. */
  uint64_t large =
      max_u64(LEAST_LARGE_BYTES, CACHES * host->facts.cache_bytes / (uint64_t)host->ranks);
  struct probe probe = {
      .site = job->site, .comm = comm, .laps = calloc((size_t)comm->ranks, sizeof *probe.laps)};
  bool spare = comm->rank >= comm->ranks - (int)job->scenario->spares;
  probe.bytes = spare ? 0
                      : round_up(min_u64(large, engine_budget(job, comm->rank).state_bytes),
                                 PLAIN_UNIT_BYTES);
  arena_take(&probe.arena, probe.bytes, 1);
  bool ok = (probe.laps || fail_memory(error)) &&
            arena_map(&probe.arena, job->scenario->huge_pages, error);
  if (comm_agree(comm, ok, error) && ok) {
    struct traffic traffic = {0};
    traffic_add_job(&traffic, &job->partition);
    struct traffic_mix mix = traffic_mix(&traffic);
    memset(probe.arena.base, 1, probe.bytes);
    double ns = (double)mix.read_bytes / best_rate(&probe, PLAIN_READ);
    ns += (double)mix.update_bytes / best_rate(&probe, PLAIN_UPDATE);
    ns += (double)mix.copy_bytes / best_rate(&probe, PLAIN_COPY);
    *gbps = (double)traffic_useful_bytes(&traffic) / ns;
  }
  arena_unmap(&probe.arena);
  free(probe.laps);
  return comm_agree(comm, ok, error);
}
