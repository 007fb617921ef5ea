/* Checks that a job can have what it asks for of detectors, clipping and faults in flight. */
#pragma once

#include "run/job/job.h"

/* A part of job_prepare(), once the fault sources are open. */
bool job_check_detectors(struct job *job, struct error *error);
