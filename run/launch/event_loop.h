/* The libuv loop of a process that watches child processes. It counts the signals that ask it to
 * stop, and keeps a clock for deadlines. That clock stands still while this process is suspended or
 * blocked, so that a child is not blamed for output that could not have been read. */
#ifndef RUN_LAUNCH_EVENT_LOOP_H
#define RUN_LAUNCH_EVENT_LOOP_H

#include <uv.h>

#include "base/files.h"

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

#endif
