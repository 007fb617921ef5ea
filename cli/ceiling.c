#include "cli/ceiling.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/engine.h"
#include "cli/laps.h"
#include "workload/traffic.h"

enum { TRIALS = 3, CACHES = 8 };
#define TRIAL_NS (4 * NS_PER_MS)
#define LEAST_LARGE_BYTES (256 * MIB)

/* In bytes a nanosecond, for this rank's whole host. */
static double best_rate(struct laps *laps, enum plain_kind kind, void *buffer, uint64_t bytes) {
  struct plain_flow flow = plain_flow_over(isa_best(), kind, false, buffer, bytes);
  double best = 0;
  for (int trial = 0; trial < TRIALS; trial++) {
    for (int bypass = 0; bypass <= (kind == PLAIN_COPY); bypass++) {
      flow.bypass = bypass;
      laps_run(laps, bytes > 0 ? &flow : NULL, TRIAL_NS);
      best = fmax(best, lap_gbps(laps->hosts[laps->site->host_of[laps->comm->rank]]));
    }
  }
  return best;
}

static uint64_t buffer_bytes(const struct job *job, const struct comm *comm) {
  const struct site_host *host = &job->site->hosts[job->site->host_of[comm->rank]];
  /* Past a few times the cache, a larger buffer only takes longer. */
  uint64_t large =
      max_u64(LEAST_LARGE_BYTES, CACHES * host->facts.cache_bytes / (uint64_t)host->ranks);
  bool spare = comm->rank >= comm->ranks - (int)job->scenario->spares;
  return spare ? 0
               : round_up(min_u64(large, engine_budget(job, comm->rank).state_bytes),
                          2 * PLAIN_UNIT_BYTES);
}

bool ceiling_measure(const struct job *job, struct comm *comm, double *gbps, struct error *error) {
  struct laps laps;
  struct arena arena = {0};
  uint64_t bytes = buffer_bytes(job, comm);
  arena_take(&arena, bytes, 1);
  bool ok = laps_open(&laps, job->site, comm, error) &&
            arena_map(&arena, job->scenario->huge_pages, error);
  if (comm_agree(comm, ok, error) && ok) {
    struct traffic traffic = {0};
    traffic_add_job(&traffic, &job->partition);
    struct traffic_mix mix = traffic_mix(&traffic);
    memset(arena.base, 1, bytes);
    double ns = (double)mix.read_bytes / best_rate(&laps, PLAIN_READ, arena.base, bytes);
    ns += (double)mix.update_bytes / best_rate(&laps, PLAIN_UPDATE, arena.base, bytes);
    ns += (double)mix.copy_bytes / best_rate(&laps, PLAIN_COPY, arena.base, bytes);
    *gbps = (double)traffic_useful_bytes(&traffic) / ns;
  }
  arena_unmap(&arena);
  laps_close(&laps);
  return comm_agree(comm, ok, error);
}
