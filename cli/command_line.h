/* The tables of commands and flags, and the parser that they drive. A command line has the form
 * trainmem COMMAND [SCENARIO] [key=value ...] [flags]. */
#pragma once

#include "run/scenario/arguments.h"

struct flag_row {
  enum flag flag;
  const char *value;    /* what the help calls the value, or NULL if the flag takes none */
  struct option option; /* its key is the flag's name, and a NULL `help` hides the flag */
};
extern const struct flag_row flag_rows[]; /* ends with a `flag` of 0 */

enum command_id {
  COMMAND_RUN,
  COMMAND_PLAN,
  COMMAND_CAMPAIGN,
  COMMAND_ECC,
  COMMAND_LIFETIME,
  COMMAND_LITMUS,
  COMMAND_PROBE,
  COMMAND_SWEEP,
  COMMAND_COMPARE,
  COMMAND_FORECAST,
  COMMAND_REPORT,
  COMMAND_EXPORT,
  COMMAND_STATUS,
  COMMAND_HELP,
  COMMAND_VERSION,
  COMMAND_COUNT,
};

struct command {
  enum command_id id;
  const char *name;
  const char *usage;
  const char *help;
  bool takes_overrides; /* words of the form key=value */
  unsigned flags;       /* the flags that it accepts */
};
extern const struct command commands[]; /* ends with a NULL name */

/* Returns NULL, with an error that lists the commands, if there is none of that name. */
const struct command *command_find(const char *name, struct error *error);

/* Parses the arguments of main(). Free them either way. */
bool arguments_parse(struct arguments *arguments, int count, char **words, struct error *error);
void arguments_free(struct arguments *arguments);
