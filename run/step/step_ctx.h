/* All that a training step can see. The rank (run/rank/rank.h) owns what this points to. */
#pragma once

#include "fault/recover/run_state.h"
#include "report/records/records.h"
#include "run/job/engine.h"
#include "workload/optimizer/train_state.h"

/* Damage that no rung of the ladder could repair. */
struct lost_state {
  const char *reason; /* NULL if nothing was lost */
  uint64_t step;
  int rank; /* within step_ctx.comm */
  struct span span;
};

struct step_ctx {
  struct comm *comm; /* the ranks that train together: all of them, or under per-host one host's */
  const struct partition *partition;
  const struct run_state *run;
  struct run_clock clock;

  /* The training state, and what works on it. */
  struct engine *engine;
  struct train_state state;
  struct checkpoint *checkpoint;
  struct async_progress *async; /* NULL under synchronous training */

  int in_place_repairs[RUNG_COUNT]; /* in the current try of the passes */

  /* These watch the step. Nothing that they know decides what it does. */
  struct injector *injector;
  struct ledger *ledger;
  struct monitor *monitor;
  struct profiler *profiler;

  /* What the step leaves for the next exchange of status. */
  struct counters counters;
  uint64_t max_staleness;
  uint64_t digest; /* this rank's term, after the digest phase */
  struct lost_state lost;
  struct error failure; /* this rank's first, such as a file that could not be written */
};

static inline bool step_ctx_failed(const struct step_ctx *ctx) {
  return ctx->failure.code != CODE_OK;
}

/* Keeps `error` if it is this rank's first failure. */
static inline void step_ctx_fail(struct step_ctx *ctx, const struct error *error) {
  if (!step_ctx_failed(ctx))
    ctx->failure = *error;
}

/* Sets the step, counted from the trial's start, and stamps messages as its first attempt. */
static inline void step_ctx_set_step(struct step_ctx *ctx, uint64_t trial_step) {
  ctx->engine->step = ctx->comm->stamp.step = trial_step;
  ctx->comm->stamp.attempt = 0;
}
