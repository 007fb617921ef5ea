#include "run/rank/rank_step.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "run/job/checkpoint_policy.h"
#include "run/rank/rank_logs.h"
#include "run/rank/rank_memtest.h"
#include "run/rank/status_exchange.h"
#include "run/step/async_step.h"
#include "run/step/sync_step.h"

static void add_digest(struct rank *rank, struct rank_status *status) {
  if (rank_is_excluded(rank))
    return;
  if (sync_step_digest(&rank->ctx)) {
    status->flags |= STATUS_HAS_DIGEST;
    status->digest = rank->ctx.digest;
  }
}

/* Whether digest.every asks for one after the step that has just finished. */
static bool digest_is_due(const struct rank *rank, uint64_t wall_ns) {
  const struct period *every = &rank->scenario.digest_every;
  const struct run_state *state = &rank->run.history.state;
  if (every->steps > 0)
    return (state->steps + 1) % (uint64_t)every->steps == 0;
  return every->ns && wall_ns >= state->digested_ns + every->ns;
}

static void report_step(struct rank *rank, struct rank_status status) {
  monitor_poll(&rank->monitor, false);
  rank_logs_write_address_trace(rank, false);
  status_exchange(rank, status);
  monitor_age_errors(&rank->monitor);
}

static void take_sync_step(struct rank *rank) {
  struct rank_status status = {0};
  status_wait_for_output(rank);
  uint64_t start_ns = clock_now_ns();
  if (!rank_is_excluded(rank)) {
    if (sync_step(&rank->ctx, rank->state == RANK_MID_UPDATE))
      status.flags = STATUS_FINISHED_STEP;
    rank_state_enter(&rank->state, RANK_TRAINING);
  }
  status.duration_ns = clock_now_ns() - start_ns;
  if (status.flags & STATUS_FINISHED_STEP && digest_is_due(rank, rank->run.history.state.wall_ns))
    add_digest(rank, &status);
  rank_memtest_until_all_arrive(rank);
  status.step = step_timing(&rank->ctx);
  memcpy(rank->ctx.counters.time_ns, rank->engine.watch.spent_ns,
         sizeof rank->ctx.counters.time_ns);
  report_step(rank, status);
}

static uint64_t next_multiple(uint64_t step, struct period every) {
  return every.steps > 0 ? round_up(step + 1, (uint64_t)every.steps) : UINT64_MAX;
}

/* Asynchronous workers must all be at the same step for a checkpoint, a digest and the end. */
static struct async_limits async_limits(const struct rank *rank) {
  const struct scenario *scenario = &rank->scenario;
  const struct run_state *state = &rank->run.history.state;
  uint64_t last = min_u64(scenario->steps, next_multiple(state->steps, scenario->checkpoint_every));
  last = min_u64(last, next_multiple(state->steps, scenario->digest_every));
  /* The count of retries is reset by a new step, which must be reported before the next death. */
  if (state->retries > 0)
    last = min_u64(last, max_u64(state->steps, state->furthest_step) + 1);

  uint64_t at_ns = scenario->duration_ns ? scenario->duration_ns : UINT64_MAX;
  if (rank->checkpoint.writer.stage == CHECKPOINT_IDLE)
    at_ns = min_u64(at_ns, checkpoint_policy_due_ns(scenario, state));
  if (scenario->digest_every.ns)
    at_ns = min_u64(at_ns, state->digested_ns + scenario->digest_every.ns);
  return (struct async_limits){
      .last_step = last, .catch_up_at_ns = at_ns, .report_every_ns = PUBLISH_EVERY_NS};
}

/* The steps that all ranks had finished are reported before the loss is. */
static void report_async_interruption(struct rank *rank) {
  struct step_ctx *ctx = &rank->ctx;
  struct lost_state lost = ctx->lost;
  ctx->lost.reason = NULL;
  while (lost.reason && rank_is_running(rank) && async_has_finished_step(ctx))
    report_step(rank, async_take_step(ctx));
  ctx->lost = lost;
  /* The journals hold faults of later steps, and a server's of one step later still. */
  rank->exchange.mark_from_step =
      max_u64(rank->exchange.mark_from_step, async_furthest_step(ctx) + 1);
  async_write_off(ctx);
  status_exchange(rank, (struct rank_status){0});
}

static void take_async_step(struct rank *rank) {
  struct step_ctx *ctx = &rank->ctx;
  if (!async_has_finished_step(ctx))
    status_wait_for_output(rank);
  if (!async_run(ctx, async_limits(rank))) {
    report_async_interruption(rank);
    return;
  }
  struct rank_status status = async_take_step(ctx);
  bool all_at_this_step = async_furthest_step(ctx) == ctx->run->steps + 1;
  if (all_at_this_step && digest_is_due(rank, status.step.wall_ns))
    add_digest(rank, &status);
  report_step(rank, status);
}

void rank_step(struct rank *rank) {
  if (rank->ctx.async)
    take_async_step(rank);
  else
    take_sync_step(rank);
}

void rank_digest(struct rank *rank) {
  struct rank_status status = {0};
  add_digest(rank, &status);
  status_exchange(rank, status);
  rank->run.nonfinite = rank->exchange.flags & STATUS_NONFINITE;
}

void rank_snapshot(struct rank *rank) {
  if (!rank_is_excluded(rank))
    sync_step_snapshot(&rank->ctx);
  status_exchange(rank, (struct rank_status){0});
}

double rank_next_loss(struct rank *rank) {
  bool evaluated = sync_step_evaluate(&rank->ctx, rank->scenario.steps + 1);
  status_exchange(rank,
                  (struct rank_status){.step.loss_sum = rank->engine.pipeline.compute.loss_sum});
  return evaluated && rank->world->rank == 0 ? status_training_loss(rank) : NAN;
}
