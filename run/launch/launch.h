/* One launch of the MPI job, from starting mpirun until nothing is left of it. It shows progress,
 * passes on a request to stop, and ends a job that has lost a rank or fallen silent. */
#ifndef RUN_LAUNCH_LAUNCH_H
#define RUN_LAUNCH_LAUNCH_H

#include "run/launch/child_process.h"
#include "run/launch/mpirun_output.h"

/* How a launch came to an end. It means a failure only if the ranks left no result. */
struct loss {
  char why[512];
  char host[72];   /* "" if not known */
  double detect_s; /* from the last sign of life */
  double noticed_unix_s;
};

struct launch {
  /* The caller sets these, and zeroes the rest. */
  struct event_loop *event_loop;
  struct console *console;
  uint64_t start_within_ns; /* until the ranks make promises of their own */
  const char *self;         /* this program */
  int ranks_to_count;       /* at start-up, if they are all here and mpirun would not miss one */

  struct relayed said;
  struct loss loss;
  bool cut_short;     /* we ended it, for a lost rank or for silence */
  struct child child; /* with its exit status */
  struct mpirun_output notices;
  uint64_t heard_ns, heard_awake_ns, notice_awake_ns;
  int ranks_counted;
  uint64_t counted_awake_ns; /* when that last changed */
  int stops_passed;
};

/* Fails only if no process could be started. */
bool launch_run(struct launch *launch, const struct argv *command, struct error *error);

/* Whether MPI came up. */
bool launch_got_going(const struct launch *launch);

/* Whether mpirun saw a process die, as opposed to refusing its arguments or missing a host. */
bool launch_saw_death(const struct launch *launch);

#endif
