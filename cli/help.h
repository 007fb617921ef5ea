/* `trainmem help` and --help: as text, JSON or Markdown, as the man page, and as the completion
 * script for bash. All of these are made from the tables of commands, flags and keys. */
#pragma once

#include "run/scenario/arguments.h"

/* Returns the exit code. */
int help_command(const struct arguments *arguments, struct console *console);
