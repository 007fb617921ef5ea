/* The simulated transport that tests/support/loopback.h describes. */
#pragma once

#include "tests/support/loopback.h"

/* Runs the job's processes as threads, fills in `outcome`, and ends the calling process. */
_Noreturn void loopback_simulate(const struct loopback_job *job, struct loopback_outcome *outcome);
