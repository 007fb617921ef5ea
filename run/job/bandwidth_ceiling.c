#include "run/job/bandwidth_ceiling.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "memory/device/fused_ops.h"
#include "run/job/engine.h"
#include "run/job/kernel_timer.h"
#include "workload/analysis/traffic.h"

enum { TRIALS = 3, CACHES = 8 };
#define TRIAL_NS (4 * NS_PER_MS)
#define LEAST_LARGE_BYTES (256 * MIB)

/* In bytes a nanosecond, for this rank's whole host. */
static double best_rate(struct kernel_timer *laps, enum plain_kind kind, void *buffer,
                        uint64_t bytes) {
  struct plain_flow flow = plain_flow_over(isa_best(), kind, false, buffer, bytes);
  double best = 0;
  for (int trial = 0; trial < TRIALS; trial++) {
    for (int bypass = 0; bypass <= (kind == PLAIN_COPY); bypass++) {
      flow.bypass = bypass;
      kernel_timer_run(laps, bytes > 0 ? &flow : NULL, TRIAL_NS);
      best = fmax(best, lap_gbps(laps->hosts[laps->site->host_of[laps->comm->rank]]));
    }
  }
  return best;
}

static double best_rate_on_gpu(struct kernel_timer *laps, struct gpu *gpu, enum plain_kind kind,
                               uint8_t *buffer, uint64_t bytes) {
  struct fused work = {
      .op = {.kind = kind == PLAIN_READ   ? GPU_SUM
                     : kind == PLAIN_COPY ? GPU_COPY
                                          : GPU_NOISE,
             .bytes = kind == PLAIN_COPY ? bytes / 2 : bytes,
             .accumulates = kind == PLAIN_UPDATE,
             .padding_at = INT64_MAX},
      .operands = {{.buffer = buffer}, {.buffer = kind == PLAIN_COPY ? buffer + bytes / 2 : NULL}}};
  double best = 0;
  for (int trial = 0; trial < TRIALS; trial++) {
    comm_barrier(laps->comm);
    struct lap lap = {.start_ns = clock_now_ns()};
    for (lap.end_ns = lap.start_ns;
         bytes > 0 && lap.end_ns - lap.start_ns < TRIAL_NS && fused_run(gpu, &work);
         lap.end_ns = clock_now_ns())
      lap.bytes += kind == PLAIN_UPDATE ? 2 * bytes : bytes;
    kernel_timer_share(laps, lap);
    best = fmax(best, lap_gbps(laps->hosts[laps->site->host_of[laps->comm->rank]]));
  }
  return best;
}

static uint64_t buffer_bytes(const struct job *job, bool on_gpu, const struct comm *comm) {
  const struct site_host *host = &job->site->hosts[job->site->host_of[comm->rank]];
  /* Past a few times the cache, a larger buffer only takes longer. */
  uint64_t large =
      on_gpu ? GIB
             : max_u64(LEAST_LARGE_BYTES, CACHES * host->facts.cache_bytes / (uint64_t)host->ranks);
  bool spare = comm->rank >= comm->ranks - (int)job->scenario->spares;
  return spare ? 0
               : round_up(min_u64(large, engine_budget(job, comm->rank).state_bytes),
                          2 * PLAIN_UNIT_BYTES);
}

bool ceiling_measure(const struct job *job, struct gpu *gpu, struct comm *comm, double *gbps,
                     struct error *error) {
  static const enum plain_kind kinds[] = {PLAIN_READ, PLAIN_UPDATE, PLAIN_COPY};
  struct kernel_timer laps;
  struct arena arena = {0};
  uint64_t bytes = buffer_bytes(job, gpu, comm);
  arena_take(&arena, bytes, 1);
  bool ok =
      kernel_timer_open(&laps, job->site, comm, error) &&
      (gpu ? gpu_map(&arena, false, error) : arena_map(&arena, job->scenario->huge_pages, error));
  if (comm_agree(comm, ok, error) && ok) {
    struct traffic traffic = {0};
    traffic_add_job(&traffic, &job->partition);
    struct traffic_mix mix = traffic_mix(&traffic);
    const uint64_t mixed[] = {mix.read_bytes, mix.update_bytes, mix.copy_bytes};
    double ns = 0;
    if (!gpu)
      memset(arena.base, 1, bytes);
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
      ns += (double)mixed[i] / (gpu ? best_rate_on_gpu(&laps, gpu, kinds[i], arena.base, bytes)
                                    : best_rate(&laps, kinds[i], arena.base, bytes));
    *gbps = (double)traffic_useful_bytes(&traffic) / ns;
  }
  if (gpu)
    gpu_unmap(&arena, false);
  else
    arena_unmap(&arena);
  kernel_timer_close(&laps);
  return comm_agree(comm, ok, error);
}
