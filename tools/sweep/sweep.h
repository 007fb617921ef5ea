/* `trainmem sweep`: runs every combination of some keys' values, and tabulates the results. It runs
 * every row once before it repeats any, so that drift in the machine's speed affects all rows
 * alike. */
#ifndef TOOLS_SWEEP_SWEEP_H
#define TOOLS_SWEEP_SWEEP_H

#include "run/scenario/arguments.h"

/* Returns the exit code. */
int sweep_command(const struct arguments *arguments);

#endif
