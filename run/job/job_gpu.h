/* Forwards to the headers that now declare its functions. */
#ifndef RUN_JOB_JOB_GPU_H
#define RUN_JOB_JOB_GPU_H

#include "run/job/job_layout.h"
#include "run/job/scenario_checks.h"

#endif
