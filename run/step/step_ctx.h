/* All that a training step can see. The rank (run/rank/rank.h) owns what this points to. */
#pragma once

#include "base/exact_sum.h"
#include "fault/recover/run_state.h"
#include "report/records/records.h"
#include "run/job/engine.h"
#include "workload/optimizer/train_state.h"

enum loss_cause {
  LOSS_DAMAGE,   /* that no rung of the ladder could repair */
  LOSS_BAD_RANK, /* it computes wrongly, so the step cannot be finished */
  LOSS_ALARM,    /* that no replay could clear */
};

struct lost_state {
  const char *reason; /* NULL if nothing was lost */
  enum loss_cause cause;
  uint64_t step;
  int rank;         /* within step_ctx.comm; for an alarm, one that is in doubt, or NO_RANK */
  struct span span; /* of damage */
};

/* What the detectors have made of the current step; see run/step/detection.h. */
struct detection {
  bool active;
  struct rerun rerun;
  struct step_signals signals; /* of the last try */
  unsigned alarms;             /* a bit for each detector that has raised one, on any rank */
  uint64_t alarmed_ns;         /* when the open alarm was raised */
  struct exact_sum squares;    /* this rank's term of the gradient's squared norm */
  uint64_t began_ns, norm_ns;

  /* Of the two tries that trace an alarm. */
  struct operation_log elsewhere, in_place;
  bool failed_elsewhere;
  bool failed_own_checks; /* in both of those tries, or twice on one piece of the update */

  /* Of the update: how often a piece was rejected, and the last such piece of this rank's. */
  int rejections;
  struct operation_alarm rejected;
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
  struct detection detection;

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
