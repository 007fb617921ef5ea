/* Asynchronous training (ssp and asp), in which workers run ahead of one another.
 *
 * Ranks run a burst of steps with no barrier, and each keeps a record of every step that it
 * finishes. The burst ends at a barrier that any rank may request: for damage, a signal, or results
 * that are due. Workers come to it when their current step ends, however far each has got. The
 * steps that all have finished are then reported one by one. Only a digest, a checkpoint or the end
 * of the run needs all workers at the same step, and for those the slower ones catch up first. */
#pragma once

#include "run/step/step_common.h"

/* The furthest that a worker can be ahead of the last reported step, and so of any other worker. */
enum { ASYNC_MAX_LEAD = 4096 };

struct async_limits {
  uint64_t last_step;       /* no worker may go beyond it; counted over all trials */
  uint64_t catch_up_at_ns;  /* on the run's clock: when all workers must come to the same step */
  uint64_t report_every_ns; /* the longest burst, unless it has made too few steps */
};

/* The caller frees the result with free(). */
struct async_progress *async_create(void);

/* Forgets the unreported steps, after the state has been set to the engine's step. It does nothing
 * under synchronous training. */
void async_reset(struct step_ctx *ctx);

/* Collective: trains until all ranks have finished a step that is not yet reported. Returns false
 * as phases_run() does; steps that all had finished before that can still be taken. */
bool async_run(struct step_ctx *ctx, struct async_limits limits);

/* Whether all ranks have finished a step that is not yet reported. */
bool async_has_finished_step(const struct step_ctx *ctx);

/* Collective: adds the oldest such step to the counters, and returns the status to report for it.
 */
struct rank_status async_take_step(struct step_ctx *ctx);

/* The last step, counted over all trials, that any worker has begun. Under synchronous training it
 * is the last finished step. */
uint64_t async_furthest_step(const struct step_ctx *ctx);

/* Counts the traffic of the unfinished steps as replay, after the state has been lost. */
void async_write_off(struct step_ctx *ctx);
