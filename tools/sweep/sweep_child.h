/* One run of a sweep: a `trainmem run` in a process of its own, which cannot outlive the sweep. */
#ifndef TOOLS_SWEEP_SWEEP_CHILD_H
#define TOOLS_SWEEP_SWEEP_CHILD_H

#include "report/text/console.h"
#include "run/launch/argv.h"
#include "run/launch/event_loop.h"

struct sweep_child {
  /* The caller sets these, and zeroes the rest. */
  struct event_loop *event_loop;
  struct console *console;
  const char *self;  /* this program */
  const char *label; /* for its progress */
  const char *folder;

  uint64_t start_ns;
  char complaint[sizeof(struct error)];
  char first_note[200]; /* which, if MPI did not start, is mpirun's reason */
};

/* Runs it with these arguments, and ends it if a stop is requested. The caller gets its result, or
 * if it wrote none, only a status, exit code and error. NULL if no process could be started. */
json_t *sweep_child_run(struct sweep_child *run, const struct argv *arguments, struct error *error);

/* For main(): if this process is such a run, ties it to the sweep, and takes the words that said so
 * off the command line. Returns false if the sweep is gone already. */
bool sweep_child_enter(int *count, char ***words);

#endif
