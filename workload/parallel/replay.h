/* Computes a microbatch's saved activations again, from within the backward pass that needs them.
 */
#pragma once

#include "workload/parallel/pipeline.h"

/* In a backward pass: the slot of the current layer and microbatch, if a replay of their forward
 * pass would write it again exactly. Otherwise an empty span. */
struct span replay_span(const struct pipeline *pipeline);

/* Runs this microbatch's forward pass again on this rank alone, up to the current layer, and leaves
 * the backward pass where it was. Returns false if it met damage, or its input has changed. */
bool replay_forward(struct pipeline *pipeline);
