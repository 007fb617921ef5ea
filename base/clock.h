/* A monotonic clock, and a stopwatch that charges every instant to exactly one activity. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <stdint.h>

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

uint64_t clock_now_ns(void);
double clock_seconds(uint64_t ns);
uint64_t clock_ns_of(double seconds); /* 0 for what is negative or no number */

/* The time of day, for intervals that begin in one process and end in another. */
double clock_unix_s(void);

/* One turn of a polling loop that has waited `waited_ns` so far: it returns at once at first, then
 * yields the core, then sleeps, so that a short wait is quick and a long one leaves the core free.
 */
void clock_back_off(uint64_t waited_ns);

enum activity {
  ACTIVITY_COMPUTE,
  ACTIVITY_MEMORY,
  ACTIVITY_COMM,
  ACTIVITY_IDLE,
  ACTIVITY_DATA,
  ACTIVITY_RECOVERY,
  ACTIVITY_COUNT,
};
extern const char *const activity_names[ACTIVITY_COUNT + 1];

struct stopwatch {
  uint64_t spent_ns[ACTIVITY_COUNT];
  uint64_t since_ns;
  enum activity current;
};

void stopwatch_start(struct stopwatch *watch);

/* Returns the activity that was current, for the caller to switch back to. */
enum activity stopwatch_switch(struct stopwatch *watch, enum activity next);

/* A copy that is up to date, for reading or for stopwatch_write_off(). */
struct stopwatch stopwatch_mark(struct stopwatch *watch);

/* Moves all the time since `mark` to recovery, now that the work is known to be lost. */
void stopwatch_write_off(struct stopwatch *watch, const struct stopwatch *mark);

#endif
