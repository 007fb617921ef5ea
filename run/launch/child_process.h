/* One child process, whose output is taken a line at a time. It leads a session of its own, so that
 * Ctrl-C reaches the supervisor alone, and so that all it leaves behind can be found and ended. */
#ifndef RUN_LAUNCH_CHILD_PROCESS_H
#define RUN_LAUNCH_CHILD_PROCESS_H

#include "run/launch/argv.h"
#include "run/launch/event_loop.h"

enum { CHILD_LINE_BYTES = 32768 };

struct child_stream {
  uv_pipe_t pipe;
  struct child *child;
  char text[CHILD_LINE_BYTES];
  size_t length;
};

typedef void child_listener(void *context, const char *line);

struct child {
  struct event_loop *event_loop;
  child_listener *listener;
  void *context;
  uv_process_t process;
  struct child_stream streams[2];
  int open_streams, open_handles;
  bool ending, exited, closing;
  uint64_t ending_ns, exited_ns; /* on the vigil's clock */
  int status, signal;            /* once it has exited */
};

/* After this succeeds, the child must stay where it is until child_tend() returns false. */
bool child_start(struct child *child, struct event_loop *event_loop, const struct argv *command,
                 child_listener *listener, void *context, struct error *error);

void child_signal(struct child *child, int number);

/* How many processes of its session run the program at this path. */
int child_count_running(const struct child *child, const char *program);

/* SIGTERM now, and SIGKILL a few seconds later. */
void child_end(struct child *child);

/* Call it after each turn of the vigil. Returns false once nothing is left of the child. */
bool child_tend(struct child *child);

#endif
