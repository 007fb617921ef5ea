/* Opens a source for each entry of a job's fault list, and warns of entries that will give none. */
#ifndef CLI_JOB_FAULTS_H
#define CLI_JOB_FAULTS_H

#include "cli/job.h"

bool job_open_faults(struct job *job, struct error *error);

#endif
