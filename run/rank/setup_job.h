/* The first half of a rank's start-up, which allocates no training state. */
#pragma once

#include "run/rank/rank.h"

/* Collective, spares included: reads the scenario and any saved history, finds the hosts, prepares
 * the job, and checks that it can run. If any rank finds a problem, all get the same error. */
bool setup_job(struct rank *rank, struct error *error);
