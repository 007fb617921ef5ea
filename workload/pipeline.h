/* Runs a stage's operations, passing activations to the next stage and gradients to the one before.
 *
 * A stage that has met damage stops computing but keeps its side of the conversation, with empty
 * messages. These halt the stages that get them, so every rank soon reaches the vote. */
#ifndef WORKLOAD_PIPELINE_H
#define WORKLOAD_PIPELINE_H

#include "workload/compute.h"

struct pipeline {
  struct compute compute;
  const struct backend *backend;
  struct message *incoming;
  struct mailbox forward, backward;
};

void pipeline_carve(struct pipeline *pipeline, const struct partition *partition,
                    const struct backend *backend, const struct kernels *kernels,
                    struct server *server, struct arena *arena);

/* An attempt at a step is one begin, each operation of the schedule, and one end. */
void pipeline_begin(struct pipeline *pipeline);
void pipeline_operate(struct pipeline *pipeline, struct operation operation);
void pipeline_end(struct pipeline *pipeline);

uint64_t pipeline_boundary_bytes(const struct partition *partition);

#endif
