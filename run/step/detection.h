/* Runs the detectors over a synchronous step, and acts on their alarms. It also clips the gradient,
 * which needs the same norm. docs/reference/detectors.md describes what users see.
 *
 * The passes are judged before the update begins, so replaying them leaves no trace. */
#pragma once

#include "run/step/step_ctx.h"

enum judgement { JUDGED_SOUND, JUDGED_REPLAY, JUDGED_LOST };

/* Detectors and clipping apply only between these two. */
void detection_begin_step(struct step_ctx *ctx);
void detection_end_step(struct step_ctx *ctx, bool finished);

/* Whether an alarm would have the passes replayed. */
bool detection_may_replay(const struct step_ctx *ctx);

/* These enclose each try of the passes. The second is for when the gradients have been summed. */
void detection_begin_passes(struct step_ctx *ctx);
void detection_end_passes(struct step_ctx *ctx);

/* Collective: judges passes in which the vote found no damage. JUDGED_LOST sets ctx->lost. */
enum judgement detection_judge_passes(struct step_ctx *ctx);

/* Puts the tokens in place for the replay that has been asked for. */
void detection_prepare_replay(struct step_ctx *ctx);

/* Call it before each try of an update. */
void detection_begin_update(struct step_ctx *ctx);

/* Collective: judges a try of an update. A replay does only what it has left undone. */
enum judgement detection_judge_update(struct step_ctx *ctx);
