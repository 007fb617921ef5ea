#include "run/campaign/trial.h"

#include <math.h>
#include <stdlib.h>

#include "base/heap.h"
#include "run/campaign/weight_drift.h"
#include "run/rank/rank_step.h"
#include "run/rank/setup_memory.h"
#include "run/rank/status_exchange.h"

double trial_source_weight(const struct fault_source *source) {
  if (source->rate.given)
    return source->rate.count /
           (source->rate.period_ns ? clock_seconds(source->rate.period_ns) : 1);
  return source->spec->count < 0 ? 1 : (double)source->spec->count;
}

static const struct fault_source *draw_source(const struct job *job, struct random *random) {
  const struct fault_source *chosen = job->sources;
  double total = 0;
  for (const struct fault_source *source = job->sources; source < job->sources + job->source_count;
       source++) {
    total += trial_source_weight(source);
    if (random_fraction(random) * total < trial_source_weight(source))
      chosen = source;
  }
  return chosen;
}

/* Gives every rank the record of the one fault, from whichever rank it struck. */
static void share_fault(struct rank *rank, struct trial *trial) {
  uint64_t facts[] = {rank->ledger.counts.planned ? (uint64_t)rank->world->rank : 0,
                      rank->ctx.counters.unexpected};
  comm_allreduce(rank->world, facts, COUNT_OF(facts), REDUCE_MAX);
  trial->record = rank->ledger.last;
  trial->unexpected = facts[1] > 0;
  comm_broadcast(rank->world, &trial->record, sizeof trial->record, (int)facts[0]);
}

/* What one run is to be, and where its steps are recorded. */
struct run_plan {
  uint64_t number; /* of the trial, or 0 for no fault */
  uint64_t seed;
  uint8_t *alarms;           /* by step; NULL if no detector is on */
  struct clean_steps *clean; /* NULL unless the run has no fault */
};

static uint8_t *alarms_create(const struct rank *rank) {
  return detector_any_on(&rank->scenario.detect) ? heap_calloc(rank->scenario.steps + 1, 1) : NULL;
}

static struct detector_counts costs_so_far(const struct rank *rank) {
  const long double *sums = rank->run.history.stats.sums;
  struct detector_counts costs = {.bare_step_ns = (uint64_t)sums[COUNTER(detect.bare_step_ns)]};
  for (enum detector detector = 0; detector < DETECTOR_COUNT; detector++)
    costs.spent_ns[detector] = (uint64_t)sums[COUNTER(detect.spent_ns) + detector];
  return costs;
}

static void take_step(struct rank *rank, const struct run_plan *plan) {
  uint64_t step = rank->run.history.state.steps + 1;
  struct detector_counts before = costs_so_far(rank);
  rank_step(rank);
  if (!plan->alarms)
    return;
  plan->alarms[step] = (uint8_t)rank->ctx.detection.alarms;
  struct detector_counts costs = costs_so_far(rank);
  costs.bare_step_ns -= before.bare_step_ns;
  for (enum detector detector = 0; detector < DETECTOR_COUNT; detector++)
    costs.spent_ns[detector] -= before.spent_ns[detector];
  if (plan->clean)
    clean_steps_add(plan->clean, plan->alarms[step], &costs);
}

static void train(struct rank *rank, const struct run_plan *plan) {
  struct run_record *run = &rank->run;
  rank_start_clock(rank, 0);
  while (rank_is_running(rank) && run->history.state.steps < rank->scenario.steps &&
         !(rank->exchange.flags & STATUS_STOP))
    take_step(rank, plan);
  if (run->ending == ENDING_NONE)
    rank_digest(rank);
  if (rank_is_running(rank))
    run->ending =
        run->history.state.steps == rank->scenario.steps ? ENDING_COMPLETED : ENDING_STOPPED;
  injector_close(&rank->injector);
  ledger_close(&rank->ledger);
  monitor_poll(&rank->monitor, true);
  status_exchange(rank, (struct rank_status){0});
}

/* Another seed gives other initial weights and samples. The loss at the end is still taken on the
 * reference's samples, or it would differ by the batch more than by the weights. */
static bool start_from_seed(struct rank *rank, uint64_t seed) {
  uint64_t own_seed = rank->scenario.seed;
  rank->scenario.seed = seed;
  bool ok = setup_initial_state(rank, &rank->run.error);
  rank->scenario.seed = own_seed;
  return ok;
}

static bool run_once(struct rank *rank, const struct run_plan *plan, struct trial *trial) {
  struct run_record *run = &rank->run;
  struct random random = {random_key(rank->scenario.seed, PURPOSE_TRIALS, plan->number), 0};
  struct injector_options faults = setup_injector_options(rank);
  faults.single = true;
  faults.seed = random.key;
  faults.sources = draw_source(&rank->job, &random);
  faults.source_count = plan->number > 0;
  rank->ledger = (struct ledger){0};
  rank->ctx.clock.step = 0;
  run->history.state.steps = 0;
  run->ending = ENDING_FAILED;
  if (!start_from_seed(rank, plan->seed))
    return false;
  /* With one sample for all trials, detect.redundant's coverage would be that sample's. */
  rank->engine.checks.redundant.seed = random.key;
  injector_open(&rank->injector, &faults);
  run->ending = ENDING_NONE;
  train(rank, plan);
  rank->engine.loader.options.seed = rank->scenario.seed;
  bool completed = run->ending == ENDING_COMPLETED;
  if (!completed && (run->ending != ENDING_LOST || plan->number == 0))
    return false;
  *trial = (struct trial){.number = plan->number,
                          .completed = completed,
                          .nonfinite = completed && run->nonfinite,
                          .digest = run->digest,
                          .loss = NAN,
                          .weight_drift = NAN};
  share_fault(rank, trial);
  return true;
}

static bool can_go_on(const struct rank *rank) {
  return rank->run.ending != ENDING_FAILED && comm_ok(rank->world);
}

/* No step's loss has seen the last update, so a changed state is judged by one more. */
static void measure_drift(struct rank *rank, const struct reference *reference,
                          struct trial *trial) {
  if (!trial->completed || !reference->weights)
    return;
  if (trial->digest == reference->trial.digest) {
    trial->loss = reference->trial.loss;
    trial->weight_drift = 0;
    return;
  }
  trial->weight_drift = weight_drift_measure(&rank->ctx.state, reference->weights);
  trial->loss = rank_next_loss(rank);
}

bool trial_run_reference(struct rank *rank, struct reference *reference,
                         struct clean_steps *clean) {
  reference->alarms = alarms_create(rank);
  struct run_plan plan = {.seed = rank->scenario.seed, .alarms = reference->alarms, .clean = clean};
  if (!run_once(rank, &plan, &reference->trial))
    return false;
  if (rank->job.backend->has_loss) {
    reference->weights = weight_drift_copy(&rank->ctx.state);
    reference->trial.loss = rank_next_loss(rank);
  }
  return can_go_on(rank);
}

void reference_free(struct reference *reference) {
  free(reference->weights);
  free(reference->alarms);
}

bool trial_run_seed(struct rank *rank, const struct reference *reference, uint64_t index,
                    struct clean_steps *clean, struct trial *trial) {
  struct run_plan plan = {.seed = random_key(rank->scenario.seed, PURPOSE_OTHER_SEEDS, index),
                          .alarms = alarms_create(rank),
                          .clean = clean};
  bool ran = run_once(rank, &plan, trial);
  free(plan.alarms);
  if (ran)
    measure_drift(rank, reference, trial);
  return ran && can_go_on(rank);
}

/* An alarm that the fault-free run raises in the same step is no detection. */
static void find_detections(const struct rank *rank, const struct reference *reference,
                            const uint8_t *alarms, struct trial *trial) {
  uint64_t first = max_u64(1, trial->record.fault.step);
  for (uint64_t step = rank->scenario.steps; step >= first; step--)
    for (enum detector detector = 0; detector < DETECTOR_COUNT; detector++)
      if (alarms[step] & ~reference->alarms[step] & 1U << detector)
        trial->alarm_steps[detector] = step;
}

bool trial_run(struct rank *rank, const struct reference *reference, uint64_t number,
               struct trial *trial) {
  struct run_plan plan = {
      .number = number, .seed = rank->scenario.seed, .alarms = alarms_create(rank)};
  bool ran = run_once(rank, &plan, trial);
  if (ran && plan.alarms)
    find_detections(rank, reference, plan.alarms, trial);
  free(plan.alarms);
  if (ran)
    measure_drift(rank, reference, trial);
  return ran && can_go_on(rank);
}
