/* The commands that tools/ carries out by itself. Each shows its result or its error on the
 * console, and returns the exit code. */
#pragma once

#include "run/scenario/arguments.h"

int ecc_command(const struct arguments *arguments, struct console *console);
int export_command(const struct arguments *arguments, struct console *console);
int lifetime_command(const struct arguments *arguments, struct console *console);
int litmus_command(const struct arguments *arguments, struct console *console);
int plan_command(const struct arguments *arguments, struct console *console);
int probe_command(const struct arguments *arguments, struct console *console);
int sweep_command(const struct arguments *arguments, struct console *console);

/* The scenario keys that `litmus` takes. The list ends with NULL. */
extern const char *const litmus_keys[];
