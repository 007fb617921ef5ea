/* The synchronous (bsp) training step, and the other work that all ranks do in phases. Every
 * function here is collective over ctx->comm, and returns false as phases_run() does. */
#pragma once

#include "run/step/step_ctx.h"

/* Runs the step after ctx->run->steps. `mid_update` is as for phases_run(). */
bool sync_step(struct step_ctx *ctx, bool mid_update);

/* Runs the passes of one more step without updating anything, which leaves its loss. */
bool sync_step_evaluate(struct step_ctx *ctx, uint64_t trial_step);

/* Puts this rank's term of the state's digest in ctx->digest. */
bool sync_step_digest(struct step_ctx *ctx);

/* Copies this rank's shard into the checkpoint that has been begun. */
bool sync_step_snapshot(struct step_ctx *ctx);
