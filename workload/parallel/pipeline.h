/* Runs a stage's operations, passing activations to the next stage and gradients to the one before.
 *
 * A stage that has met damage stops computing but keeps its side of the conversation, with empty
 * messages. These halt the stages that get them, so every rank soon reaches the vote. */
#ifndef WORKLOAD_PARALLEL_PIPELINE_H
#define WORKLOAD_PARALLEL_PIPELINE_H

#include "workload/compute/compute.h"

/* Sends that may be under way at once, taken in turn. */
struct outlet {
  struct mailbox *boxes;
  uint64_t sent;
};

struct pipeline {
  struct compute compute;
  const struct backend *backend;
  uint64_t *ready_from; /* told, as the last microbatch goes back, which accumulators are final */
  struct message *incoming;
  struct outlet forward, backward;
  uint64_t depth;
  uint64_t began_ns;
  uint64_t busy_ns, span_ns; /* of this attempt: in its operations, and until the last ended */
};

struct pipeline_options {
  const struct partition *partition;
  const struct backend *backend;
  const struct kernels *kernels;
  uint64_t seed;
  double zipf;
  uint64_t *ready_from;
};

void pipeline_allocate(struct pipeline *pipeline, const struct pipeline_options *options,
                       struct server *server, struct arena *arena);

/* An attempt at a step is one begin, each operation of the schedule, and one end. */
void pipeline_begin(struct pipeline *pipeline);
void pipeline_operate(struct pipeline *pipeline, uint64_t index);
void pipeline_end(struct pipeline *pipeline);

#endif
