/* Starts a child process and watches it: reads its output a line at a time, ends it on a deadline
 * or a request to stop, and kills whatever it leaves behind. The child leads a session of its own,
 * so that Ctrl-C reaches only this process, and so that all its descendants can be found. */
#pragma once

#include <uv.h>

#include "base/files.h"
#include "run/launch/argv.h"

/* The libuv loop that watches the children. It counts the signals that ask this process to stop,
 * and keeps a clock for deadlines. That clock stands still while this process is suspended or
 * blocked, so that a child is not blamed for output that could not have been read. */
struct event_loop {
  uv_loop_t loop;
  uv_timer_t wakeup;
  uv_signal_t signals[3];
  int stop_requests;
  uint64_t last_request_ns, last_turn_ns; /* on the monotonic clock */
  uint64_t awake_ns;                      /* the clock for deadlines, which starts at 0 */
  struct path self; /* this program's path, read once because an upgrade may replace the file */
};

/* Close the loop only if this succeeds. */
bool event_loop_open(struct event_loop *loop, struct error *error);
void event_loop_close(struct event_loop *loop);

/* Handles pending events. If there are none, it first waits a fraction of a second for one. */
void event_loop_turn(struct event_loop *loop);

/* Handles pending signals without waiting, and returns whether any has asked for a stop. */
bool event_loop_stop_requested(struct event_loop *loop);

enum { CHILD_LINE_BYTES = 32768, CHILD_EXEC_FAILED = 127 };

struct child_options {
  int orphan_signal;   /* the kernel sends the child this signal if this process dies; or 0 */
  uint64_t timeout_ns; /* the child is ended after this long; 0 for no limit */
  bool discard_stdout;
  void (*on_line)(void *context, const char *line); /* of standard output or standard error */
  /* Optional, and called after each turn of the loop. It takes over the handling of requests to
   * stop. Without it, the first request ends the child and the second kills it. */
  void (*on_turn)(void *context);
  void *context;
};

struct child_stream {
  uv_pipe_t pipe;
  struct child *child;
  char line[CHILD_LINE_BYTES]; /* the part of a line that has arrived so far */
  size_t length;
};

struct child {
  struct event_loop *loop;
  struct child_options options;
  uv_process_t process;
  struct child_stream streams[2];
  char read_buffer[8192];
  int open_streams, open_handles;
  bool ending; /* child_end() has been called */
  bool exited, closing;
  uint64_t started_ns, ending_ns, exited_ns; /* on the event loop's clock */
  int status, signal;                        /* valid once the child has exited */
};

/* Runs a command until nothing is left of it. Fails only if no process could be started. */
bool child_run(struct child *child, struct event_loop *loop, const struct argv *command,
               const struct child_options *options, struct error *error);

/* The two halves of child_run(), for running several children at once. After a successful start,
 * call child_poll() after each turn of the loop, and do not move `child` until it returns false. */
bool child_start(struct child *child, struct event_loop *loop, const struct argv *command,
                 const struct child_options *options, struct error *error);
bool child_poll(struct child *child);

void child_signal(struct child *child, int number);

/* Sends SIGTERM now, and SIGKILL a few seconds later. */
void child_end(struct child *child);

/* Counts the processes in the child's session that run this same program. */
int child_count_ranks(const struct child *child);

/* Starts this program again with these arguments, in a session of its own and with its output
 * thrown away. It gets `orphan_signal` if this thread ends. Returns its process id, which the
 * caller must wait for, or -1. */
pid_t child_start_unwatched(const struct argv *arguments, int orphan_signal);

/* Call this first in main(). libuv has no hook between fork and exec, so a child with an orphan
 * signal starts as this program, which sets the signal here and then executes the real command. In
 * such a process the function does not return. */
void child_exec_if_wrapper(int count, char **words);
