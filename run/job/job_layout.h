/* Lays a model out over a job's ranks: it builds the model's tensors, and their partition into
 * pipeline stages, shards and redundancy stripes. */
#ifndef RUN_JOB_JOB_LAYOUT_H
#define RUN_JOB_JOB_LAYOUT_H

#include "run/job/job.h"

/* Builds the job's `model` and `partition`. Refuses a model that is too small or too large. */
bool job_layout_build(struct job *job, const struct shape *shape, struct error *error);

/* Lays out `candidate` as `job` would be with another model shape, to see what memory it needs.
 * Free it with job_free_layout(), even on failure. */
bool job_layout_try(struct job *candidate, const struct job *job, const struct shape *shape,
                    struct error *error);

/* Allocates and fills `group_of`. */
bool job_layout_assign_groups(struct job *job, struct error *error);

/* How the weights get from their owners to the workers. */
struct delivery job_layout_delivery(const struct scenario *scenario, const struct shape *shape);

/* Sets `peers[other]` for each member that `member` exchanges training messages with. */
void job_layout_peers(const struct job *job, int member, bool *peers);

#endif
