/* Turns a scenario into a job: checks its keys, opens its input files, and lays out the model. */
#ifndef RUN_JOB_JOB_PREPARE_H
#define RUN_JOB_JOB_PREPARE_H

#include "run/job/job.h"

/* The job keeps pointers to `scenario` and `cluster`. Free it even on failure. */
bool job_prepare(struct job *job, struct scenario *scenario, const struct cluster *cluster,
                 struct error *error);

#endif
