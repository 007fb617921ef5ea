/* Describes a job as JSON. */
#ifndef RUN_JOB_JOB_DESCRIBE_H
#define RUN_JOB_JOB_DESCRIBE_H

#include "run/job/job.h"

/* The fields that `plan` and result.json share: scenario, model, data, machine, warnings and more.
 */
json_t *job_describe(const struct job *job);

#endif
