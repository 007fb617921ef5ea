/* A monotonic clock, and a stopwatch that charges every instant to exactly one activity. */
#pragma once

#include <stdint.h>

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

uint64_t clock_now_ns(void);
double clock_seconds(uint64_t ns);
uint64_t clock_ns_of(double seconds); /* 0 for a negative number or NaN */

/* The time of day, for intervals that begin in one process and end in another. */
double clock_unix_s(void);

/* Pauses a polling loop that has waited `waited_ns` so far. It spins at first, then yields the
 * core, then sleeps, so that a short wait is quick and a long one leaves the core free. */
void clock_back_off(uint64_t waited_ns);

enum activity {
  ACTIVITY_COMPUTE,
  ACTIVITY_MEMORY,
  ACTIVITY_COMM,
  ACTIVITY_IDLE,
  ACTIVITY_DATA,
  ACTIVITY_RECOVERY,
  ACTIVITY_MEMTEST,
  ACTIVITY_COUNT,
};
extern const char *const activity_names[ACTIVITY_COUNT + 1];

struct stopwatch {
  uint64_t spent_ns[ACTIVITY_COUNT];
  uint64_t since_ns;
  enum activity current;
};

void stopwatch_start(struct stopwatch *watch);

/* Starts charging time to `next`. Returns the previous activity, for the caller to restore. */
enum activity stopwatch_switch(struct stopwatch *watch, enum activity next);

/* Returns an up-to-date copy of the stopwatch, to read or to pass to
 * stopwatch_charge_to_recovery(). */
struct stopwatch stopwatch_snapshot(struct stopwatch *watch);

/* Charges all the time since `mark` to recovery, because the work done in it was lost. */
void stopwatch_charge_to_recovery(struct stopwatch *watch, const struct stopwatch *mark);
