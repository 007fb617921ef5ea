/* The command line: trainmem COMMAND [SCENARIO] [key=value ...] [flags]. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include "run/scenario/arguments.h"

struct flag_row {
  enum flag flag;
  const char *name;
  const char *value; /* what follows it, or NULL */
  const char *help;  /* NULL hides it */
};
extern const struct flag_row flag_rows[]; /* ends with a NULL name */

struct command {
  const char *name;
  const char *usage;
  const char *help;
  bool takes_overrides;
  unsigned flags;
  int (*run)(const struct arguments *arguments); /* returns the exit code */
};
extern const struct command commands[]; /* ends with a NULL name */
extern const char *const litmus_keys[]; /* the scenario keys that `litmus` takes; ends with NULL */

/* Free the arguments either way. */
bool arguments_parse(struct arguments *arguments, int count, char **words, struct error *error);
void arguments_free(struct arguments *arguments);
const struct command *command_find(const char *name, struct error *error);

int command_run(const struct arguments *arguments);
int command_campaign(const struct arguments *arguments);
int command_ecc(const struct arguments *arguments);
int command_litmus(const struct arguments *arguments);
int command_plan(const struct arguments *arguments);
int command_probe(const struct arguments *arguments);
int command_sweep(const struct arguments *arguments);
int command_compare(const struct arguments *arguments);
int command_forecast(const struct arguments *arguments);
int command_report(const struct arguments *arguments);
int command_status(const struct arguments *arguments);
int command_help(const struct arguments *arguments);
int command_version(const struct arguments *arguments);

#endif
