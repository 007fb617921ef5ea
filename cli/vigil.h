/* The supervisor's event loop. It counts requests to stop, and keeps a clock for deadlines that
 * stands still while this process is suspended or blocked, when it could not have heard anything.
 */
#ifndef CLI_VIGIL_H
#define CLI_VIGIL_H

#include <uv.h>

#include "base/error.h"

struct vigil {
  uv_loop_t loop;
  uv_timer_t tick;
  uv_signal_t signals[3];
  int stops;         /* requests so far */
  uint64_t stop_ns;  /* of the last */
  uint64_t awake_ns; /* the clock */
  uint64_t turn_ns;  /* when it was last moved on */
};

bool vigil_open(struct vigil *vigil, struct error *error);

/* Handles what has happened. If nothing has, it first waits, for a fraction of a second at most. */
void vigil_turn(struct vigil *vigil);

/* Takes in any signals that have come, without waiting. */
bool vigil_stop_requested(struct vigil *vigil);

void vigil_close(struct vigil *vigil);

#endif
