/* A step is a table of phases. After each phase the ranks vote, which is an all-reduce of flags
 * that say whether a rank has found damage: data that its ECC could not correct. If one has, they
 * repair it by the recovery ladder and retry as the phase's row says. If none has, the
 * detectors judge the phase, and may ask for a replay. */
#pragma once

#include "run/step/step_ctx.h"

#define REGION_BIT(name) (1U << REGION_##name)

enum phase_retry {
  /* What the phase finished is kept, and a retry does whatever is left. */
  RETRY_REMAINDER,
  /* Forward and backward passes: gradients add up in a fixed order, so a try that halted is thrown
   * away, and they run again from the start. */
  RETRY_PASSES_FROM_START,
  /* Passes that write as they go, and so continue from where they halted. */
  RETRY_PASSES_FROM_HALT,
  /* No vote follows. Damage waits for the vote of a later phase. */
  RETRY_NONE,
};

struct phase {
  const char *name; /* in the trace, or NULL to leave it out */
  unsigned reads;   /* regions; if the gradients that it reads are damaged, the passes run again */
  unsigned commits; /* regions that it changes for good */
  enum phase_retry retry;
  bool is_overhead; /* it is no part of training, so waiting for its vote counts as recovery time */

  /* Collective. `repeat` says that an earlier try has left work that is kept. */
  void (*run)(struct step_ctx *ctx, bool repeat);
};

enum { MAX_PHASES = 8 };

/* Collective: runs a NULL-terminated table of phases, repairing any damage on the way. With
 * `mid_update`, a failover has interrupted the update, so the step resumes at its passes.
 *
 * Returns false if communication failed, a rank has a failure, or the state was lost (ctx->lost).
 */
bool phases_run(struct step_ctx *ctx, const struct phase *const *table, bool mid_update);

/* Collective: replaces the times of one recovery by those of the rank that it took longest on. */
void recovery_times_of_slowest(struct comm *comm, uint64_t phases_ns[PHASE_COUNT]);
