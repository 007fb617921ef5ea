/* `trainmem litmus`. Under a launcher the process is one rank. Otherwise it checks its keys, starts
 * the ranks, and judges the outcomes that they saw. */
#ifndef TOOLS_LITMUS_LITMUS_COMMAND_H
#define TOOLS_LITMUS_LITMUS_COMMAND_H

#include "run/scenario/arguments.h"

/* The scenario keys that the command takes. The list ends with NULL. */
extern const char *const litmus_keys[];

/* Returns the exit code. */
int litmus_command(const struct arguments *arguments);

#endif
