/* Lays a model out over a job's ranks: it builds the model's tensors, and their partition into
 * pipeline stages, shards and redundancy stripes. */
#pragma once

#include "run/job/job.h"

/* Replaces the job's `model`, `partition` and `group_of` without freeing them, so that a copy of a
 * job can try another layout. Refuses a model that is too small or too large. Call
 * job_free_layout() even on failure. */
bool job_layout_build(struct job *job, const struct shape *shape, struct error *error);

/* How the weights get from their owners to the workers. */
struct delivery job_layout_delivery(const struct scenario *scenario, const struct shape *shape);

/* Sets `peers[other]` for each member that `member` exchanges training messages with. */
void job_layout_peers(const struct job *job, int member, bool *peers);
