/* The L2 norm of a step's whole gradient, and clipping by it as in PyTorch's clip_grad_norm_(). */
#pragma once

#include "base/exact_sum.h"
#include "workload/optimizer/optimizer.h"
#include "workload/optimizer/train_state.h"

/* This rank's term of the squared norm, from the sums in its `gradients` region. Each parameter
 * counts on one rank, and the terms add up to the same bits however blocks are dealt out. The
 * result is only right if the loads found no damage. */
struct exact_sum gradient_norm_term(const struct optimizer *optimizer,
                                    const struct train_state *state);

/* The norm, from the sum of all ranks' terms. Like PyTorch's, it overflows with its square. */
float gradient_norm_of(const struct exact_sum *terms);

/* What gradients of that norm are multiplied by, so that their norm is at most `limit`. */
float gradient_clip_scale(float norm, double limit);
