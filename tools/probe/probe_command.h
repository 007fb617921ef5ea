/* `trainmem probe`. Under a launcher the process is one rank. Otherwise it measures by itself, or
 * checks what it can and starts the ranks. */
#ifndef TOOLS_PROBE_PROBE_COMMAND_H
#define TOOLS_PROBE_PROBE_COMMAND_H

#include "run/scenario/arguments.h"

/* Returns the exit code. */
int probe_command(const struct arguments *arguments);

#endif
