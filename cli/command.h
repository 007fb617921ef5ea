/* The command line: trainmem COMMAND [SCENARIO] [key=value ...] [flags]. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include "cli/option.h"

enum flag {
  FLAG_RANKS = 1 << 0,
  FLAG_OUT = 1 << 1,
  FLAG_MPI_ARGS = 1 << 2,
  FLAG_MARKDOWN = 1 << 3,
  FLAG_JSON = 1 << 4,
  FLAG_HELP = 1 << 5,
  FLAG_TRIALS = 1 << 7,
  FLAG_ERRORS = 1 << 8,
  FLAG_TOLERANCE = 1 << 9,
  FLAG_SEED = 1 << 10,
  FLAG_RESUME = 1 << 11,
  FLAG_RANK_LIST = 1 << 13,
  FLAG_REPEAT = 1 << 14,
  FLAG_EXPORT = 1 << 15,
  FLAG_MARGIN = 1 << 16,
  FLAG_MTBF = 1 << 17,
  FLAG_CHECKPOINT_COST = 1 << 18,
  FLAG_RESTART_COST = 1 << 19,
  FLAG_FROM = 1 << 20,
  FLAG_GPUS = 1 << 21,
  FLAG_MAN = 1 << 22,
  FLAG_BASH = 1 << 23,
  FLAG_SUPERVISED = 1 << 6, /* what the supervisor adds for its ranks */
  FLAG_RELAUNCH = 1 << 12,  /* likewise, after the first launch */
};

struct flag_row {
  enum flag flag;
  const char *name;
  const char *value; /* what follows it, or NULL */
  const char *help;  /* NULL hides it */
};
extern const struct flag_row flag_rows[]; /* ends with a NULL name */

struct command;

struct arguments {
  int count;
  char **words; /* as main() got them */
  const struct command *command;
  const char *subject; /* the scenario, folder or topic; or NULL */
  const char *other;   /* the second folder of `compare`, or NULL */
  char **overrides;
  size_t override_count;
  unsigned flags;
  int ranks;       /* 0 when not given */
  uint64_t trials; /* 0 when not given */
  uint64_t errors, seed;
  uint64_t repeat, gpus;                       /* 0 when not given */
  uint64_t mtbf_ns, checkpoint_ns, restart_ns; /* likewise; `flags` tells that from a given 0 */
  double tolerance, margin;
  const char *out, *mpi_args, *rank_list, *export_to, *from; /* "" when not given */
  /* From the supervisor, a JSON object: why, host, dead_hosts, detect_s and noticed_unix_s. */
  const char *relaunch;
};

struct command {
  const char *name;
  const char *usage;
  const char *help;
  bool takes_overrides;
  unsigned flags;
  int (*run)(const struct arguments *arguments); /* returns the exit code */
};
extern const struct command commands[]; /* ends with a NULL name */
extern const struct option_table forecast_options;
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
