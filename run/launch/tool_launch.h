/* A command whose ranks give one result and are never launched again: `litmus` or `probe`. One
 * process starts them, takes rank 0's result, and leaves nothing behind. */
#ifndef RUN_LAUNCH_TOOL_LAUNCH_H
#define RUN_LAUNCH_TOOL_LAUNCH_H

#include "comm/comm.h"
#include "report/text/console.h"
#include "run/launch/argv.h"
#include "run/scenario/arguments.h"

struct tool {
  const char *command;
  const char *work; /* for messages: "the tests" */
  int ranks;
  const struct argv *mpi_args; /* NULL keeps the ranks on this host, even in a batch job */
  const struct argv *settings; /* the words that follow the command */
};

/* The caller frees the result. */
bool tool_launch(struct console *console, const struct tool *tool, json_t **result,
                 struct error *error);

/* What a rank does. `work` is for all ranks together, and must fail on all or none. `show` is for
 * rank 0 when there is no launching process to hand the result to, and returns the exit code. */
struct tool_rank {
  bool (*work)(const struct arguments *arguments, struct console *console, struct comm *comm,
               json_t **result, struct error *error);
  int (*show)(const struct arguments *arguments, struct console *console, json_t *result);
};

/* Returns the exit code. A process that no launcher started is the only rank. */
int tool_serve(const struct arguments *arguments, const struct tool_rank *rank);

#endif
