/* Refuses a job that does not fit in its hosts' memory, with advice: what takes the memory, and
 * which batch, number of hosts or model size would fit. Each remedy is laid out and checked first.
 */
#pragma once

#include "run/job/job.h"

bool memory_check_job(const struct job *job, struct error *error);
