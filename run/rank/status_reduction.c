#include "run/rank/status_reduction.h"

#include <math.h>
#include <string.h>

#include "base/exact_sum.h"
#include "base/heap.h"
#include "base/numbers.h"

#define WORDS(bytes) ((bytes) / sizeof(uint64_t))

struct stage_sums {
  uint64_t ranks, busy_ns;
};

/* Every member of this and of struct status_maxima is made of uint64_t. */
struct status_sums {
  struct counters risen;
  uint64_t workers, worker_time_ns[ACTIVITY_COUNT];
  uint64_t pipeline_workers, pipeline_busy_ns;
  struct exact_sum scrub_passes;

  /* The rest is summed over one copy of the job, which under per-host is one host. */
  struct exact_sum loss;
  uint64_t digest;
  struct stage_sums stages[]; /* the servers come first */
};

struct status_maxima {
  uint64_t flags[STATUS_FLAG_COUNT];
  uint64_t duration_ns, passes_ns, stall_ns, max_staleness, traced_bursts;
  uint64_t inverted_wrong_step; /* inverted, the maximum is the minimum */
  uint64_t bad_rank_from_1;     /* 0 if there is none */
  uint64_t wall_ns, steps_bytes;
  uint64_t loss_halves[2];
};

static size_t sums_bytes(const struct job *job) {
  size_t stages = (size_t)job->partition.shards.mesh.stages + 1;
  return sizeof(struct status_sums) + stages * sizeof(struct stage_sums);
}

struct status_sums *status_sums_create(const struct job *job) {
  return heap_calloc(1, sums_bytes(job));
}

static struct stage_sums *own_stage(const struct rank *rank) {
  return &rank->exchange.sums->stages[rank->record.place.stage - NO_STAGE];
}

/* Collective: fills exchange.sums. */
static bool reduce_sums(struct rank *rank, const struct rank_status *status,
                        const struct counters *risen) {
  struct status_sums *sums = rank->exchange.sums;
  size_t bytes = sums_bytes(&rank->job);
  memset(sums, 0, bytes);
  sums->risen = *risen;
  if (rank->record.place.role == ROLE_WORKER) {
    sums->workers = 1;
    memcpy(sums->worker_time_ns, risen->time_ns, sizeof sums->worker_time_ns);
  }
  if (status->flags & STATUS_FINISHED_STEP && status->step.passes_ns > 0) {
    sums->pipeline_workers = 1;
    sums->pipeline_busy_ns = status->step.busy_ns;
  }
  exact_sum_add(&sums->scrub_passes,
                (double)risen->scrubbed_bytes / (double)max_u64(1, rank->record.scrub_pass_bytes));
  exact_sum_add(&sums->loss, status->step.loss_sum);
  sums->digest = status->digest;
  *own_stage(rank) = (struct stage_sums){.ranks = 1, .busy_ns = counters_busy_ns(risen)};

  uint64_t *words = (uint64_t *)sums;
  if (!rank->run.per_host)
    return comm_allreduce(rank->world, words, WORDS(bytes), REDUCE_SUM);
  size_t world_words = WORDS(offsetof(struct status_sums, loss));
  comm_allreduce(rank->ctx.comm, words + world_words, WORDS(bytes) - world_words, REDUCE_SUM);
  return comm_allreduce(rank->world, words, world_words, REDUCE_SUM);
}

/* Ranks of one stage do the same work. A rank that is alone in its stage is compared with its own
 * past. */
static double usual_busy_s(const struct rank *rank, uint64_t busy_ns) {
  const struct stage_sums *stage = own_stage(rank);
  const struct counters *past = &rank->exchange.reported;
  if (stage->ranks > 1)
    return clock_seconds(stage->busy_ns - busy_ns) / (double)(stage->ranks - 1);
  return past->steps ? counters_busy_s(past) / (double)past->steps : clock_seconds(busy_ns);
}

static struct rank_detail own_detail(const struct rank *rank, unsigned flags,
                                     const struct counters *risen) {
  struct rank_detail detail = {.flags = flags,
                               .busy_s = counters_busy_s(risen),
                               .usual_s = usual_busy_s(rank, counters_busy_ns(risen)),
                               .digest = rank->exchange.sums->digest,
                               .unexpected = risen->unexpected,
                               .edac = risen->edac};
  if (flags & STATUS_FINISHED_STEP && is_straggling(detail.busy_s, detail.usual_s))
    detail.flags |= STATUS_STRAGGLED;
  if (risen->unexpected || edac_any(risen->edac))
    detail.flags |= STATUS_HOST_ERRORS;
  return detail;
}

/* Under per-host each host has its own loss, and the run's is that of the first to finish the step.
 * Each half of the loss goes below a key that is highest on that host, so a maximum selects it. */
static void offer_loss(const struct rank *rank, unsigned flags, uint64_t halves[2]) {
  double loss_sum = exact_sum_value(&rank->exchange.sums->loss);
  uint64_t key = (uint64_t)(rank->world->ranks - rank->world->rank);
  uint32_t bits[2];
  if (flags & STATUS_FINISHED_STEP)
    key |= UINT64_C(1) << 31;
  memcpy(bits, &loss_sum, sizeof bits);
  for (int half = 0; half < 2; half++)
    halves[half] = key << 32 | bits[half];
}

static double selected_loss(const uint64_t halves[2]) {
  const uint32_t bits[2] = {(uint32_t)halves[0], (uint32_t)halves[1]};
  double loss_sum = 0;
  memcpy(&loss_sum, bits, sizeof loss_sum);
  return loss_sum;
}

/* Collective. */
static bool reduce_maxima(struct rank *rank, const struct rank_status *status,
                          const struct counters *risen, struct status_maxima *maxima) {
  uint64_t wrong_step = rank->ledger.used_step;
  *maxima = (struct status_maxima){.duration_ns = status->duration_ns,
                                   .passes_ns = status->step.passes_ns,
                                   .stall_ns = risen->stall_ns,
                                   .max_staleness = rank->ctx.max_staleness,
                                   .traced_bursts = risen->hardware.traced_bursts,
                                   .inverted_wrong_step = wrong_step ? ~wrong_step : 0};
  for (int bit = 0; bit < STATUS_FLAG_COUNT; bit++)
    maxima->flags[bit] = status->flags & 1U << bit;
  const struct lost_state *lost = &rank->ctx.lost;
  if (lost->reason && lost->cause == LOSS_BAD_RANK && lost->rank == rank->ctx.comm->rank)
    maxima->bad_rank_from_1 = (uint64_t)rank->world->rank + 1;
  if (rank->world->rank == 0) {
    maxima->wall_ns = status->step.wall_ns;
    maxima->steps_bytes = rank->output.steps_log.bytes;
  }
  offer_loss(rank, status->flags, maxima->loss_halves);
  return comm_allreduce(rank->world, (uint64_t *)maxima, WORDS(sizeof *maxima), REDUCE_MAX);
}

static void read_totals(const struct status_sums *sums, const struct status_maxima *maxima,
                        struct status_totals *totals) {
  *totals = (struct status_totals){
      .risen = sums->risen,
      .scrub_passes = exact_sum_value(&sums->scrub_passes),
      .pipeline_busy_s = clock_seconds(sums->pipeline_busy_ns),
      .pipeline_s = clock_seconds(maxima->passes_ns) * (double)sums->pipeline_workers,
      .loss_sum = selected_loss(maxima->loss_halves),
      .digest = sums->digest,
      .duration_ns = maxima->duration_ns,
      .stall_ns = maxima->stall_ns,
      .max_staleness = maxima->max_staleness,
      .traced_bursts = maxima->traced_bursts,
      .wrong_step = maxima->inverted_wrong_step ? ~maxima->inverted_wrong_step : 0,
      .bad_rank = (int)maxima->bad_rank_from_1 - 1,
      .wall_ns = maxima->wall_ns,
      .steps_bytes = maxima->steps_bytes};
  for (int bit = 0; bit < STATUS_FLAG_COUNT; bit++)
    totals->flags |= (unsigned)maxima->flags[bit];
  for (int i = 0; i < ACTIVITY_COUNT; i++)
    totals->time_s[i] = clock_seconds(sums->worker_time_ns[i]) / (double)max_u64(1, sums->workers);
}

/* Whether the history must say which rank or host something happened to. */
static bool needs_details(const struct rank *rank, unsigned flags) {
  if (flags & (STATUS_STRAGGLED | STATUS_HOST_ERRORS))
    return true;
  return rank->run.per_host && flags & (STATUS_HAS_DIGEST | STATUS_LOST);
}

bool status_reduce(struct rank *rank, struct rank_status status, struct status_totals *totals) {
  struct status_exchange *exchange = &rank->exchange;
  struct counters risen = counters_rise(&exchange->reported, &exchange->submitted);
  struct status_maxima maxima;
  if (!reduce_sums(rank, &status, &risen))
    return false;
  struct rank_detail detail = own_detail(rank, status.flags, &risen);
  status.flags = detail.flags;
  if (!reduce_maxima(rank, &status, &risen, &maxima))
    return false;
  read_totals(exchange->sums, &maxima, totals);
  totals->has_details = needs_details(rank, totals->flags);
  if (!totals->has_details)
    return true;
  return comm_allgather(rank->world, &detail, exchange->details, sizeof detail);
}
