/* The supervisor's event loop. It counts requests to stop, and keeps a clock for deadlines that
 * stands still while this process is suspended or blocked, when it could not have heard anything.
 */
#ifndef RUN_LAUNCH_EVENT_LOOP_H
#define RUN_LAUNCH_EVENT_LOOP_H

#include <uv.h>

#include "base/error.h"

struct event_loop {
  uv_loop_t loop;
  uv_timer_t tick;
  uv_signal_t signals[3];
  int stops;         /* requests so far */
  uint64_t stop_ns;  /* of the last */
  uint64_t awake_ns; /* the clock */
  uint64_t turn_ns;  /* when it was last moved on */
};

bool event_loop_open(struct event_loop *event_loop, struct error *error);

/* Handles what has happened. If nothing has, it first waits, for a fraction of a second at most. */
void event_loop_turn(struct event_loop *event_loop);

/* Takes in any signals that have come, without waiting. */
bool event_loop_stop_requested(struct event_loop *event_loop);

void event_loop_close(struct event_loop *event_loop);

#endif
