/* One run of a sweep: a `trainmem run` in a process of its own, which cannot outlive the sweep. */
#ifndef TOOLS_SWEEP_SWEEP_CHILD_H
#define TOOLS_SWEEP_SWEEP_CHILD_H

#include "report/text/console.h"
#include "run/launch/argv.h"
#include "run/launch/event_loop.h"

struct sweep_child {
  /* The caller sets these, and zeroes the rest. */
  struct event_loop *loop;
  struct console *console;
  const char *label; /* goes in front of the run's lines */
  const char *folder;

  uint64_t start_ns;
  char error_message[sizeof(struct error)]; /* the last that the run printed */
  char first_note[200];                     /* if MPI did not start, this is mpirun's reason */
};

/* Runs `trainmem run ARGUMENTS`, and ends it if a stop is requested. Returns the run's result or,
 * if it wrote none, only a status, exit code and error. Returns NULL if it could not be started. */
json_t *sweep_child_run(struct sweep_child *run, const struct argv *arguments, struct error *error);

#endif
