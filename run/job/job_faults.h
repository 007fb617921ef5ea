/* Prepares each entry of a job's fault list, reading any FIT table, error log or replay that it
 * names, and warns of entries that are unlikely to inject a fault. */
#ifndef RUN_JOB_JOB_FAULTS_H
#define RUN_JOB_JOB_FAULTS_H

#include "run/job/job.h"

bool job_open_faults(struct job *job, struct error *error);

#endif
