/* `trainmem plan`: works out a run's memory, traffic and reuse distances, without MPI and without
 * allocating its state. */
#ifndef TOOLS_PLAN_PLAN_H
#define TOOLS_PLAN_PLAN_H

#include "run/scenario/arguments.h"

/* Returns the exit code. */
int plan_command(const struct arguments *arguments);

#endif
