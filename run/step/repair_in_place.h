/* Repairs damage inside the load that met it, so that the passes go on with no vote.
 *
 *   weights      The damaged block is refetched from its owner.
 *   data         The microbatch's tokens are read from the file again.
 *   activations  The microbatch's forward pass runs again on this stage, up to the damaged layer.
 *
 * Whatever cannot be repaired exactly in one of these ways halts the passes, and is left to the
 * vote and to fault/recover/ladder.h. */
#pragma once

#include "run/step/step_ctx.h"

/* These enclose a try of a synchronous step's passes. */
void repair_in_place_begin(struct step_ctx *ctx);
void repair_in_place_end(struct step_ctx *ctx);
