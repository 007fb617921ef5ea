/* The keys that say how ranks share the model: which of them go together, and what they come to. */
#ifndef RUN_JOB_JOB_SHARING_H
#define RUN_JOB_JOB_SHARING_H

#include "run/job/job.h"

/* Before the model is laid out, and after. */
bool sharing_check(struct job *job, const struct shape *shape, struct error *error);
bool sharing_finish(struct job *job, struct error *error);

/* Allocates and fills `group_of`, as sharing_finish() does. */
bool sharing_assign_groups(struct job *job, struct error *error);

struct delivery sharing_delivery(const struct scenario *scenario, const struct shape *shape);

#endif
