/* Where a run is, in steps and in time. Events and traces are stamped with it. */
#ifndef RUN_STEP_RUN_CLOCK_H
#define RUN_STEP_RUN_CLOCK_H

#include "base/clock.h"

struct run_clock {
  uint64_t step;      /* in progress or last finished, counted over all trials */
  uint64_t origin_ns; /* what clock_now_ns() read, or would have read, when the run began */
};

static inline uint64_t run_clock_ns(const struct run_clock *clock) {
  return clock_now_ns() - clock->origin_ns;
}

#endif
