#include "base/clock.h"

#include <math.h>
#include <sched.h>
#include <stddef.h>
#include <time.h>

enum { SPIN_NS = 5000, YIELD_NS = 2000000, SLEEP_NS = 100000 };

const char *const activity_names[] = {"compute", "memory",   "comm",    "idle",
                                      "data",    "recovery", "memtest", NULL};

uint64_t clock_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

double clock_seconds(uint64_t ns) {
  return (double)ns / (double)NS_PER_S;
}

uint64_t clock_ns_of(double seconds) {
  return (uint64_t)llround(fmin(fmax(seconds, 0), 1e9) * 1e9);
}

double clock_unix_s(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / (double)NS_PER_S;
}

void clock_back_off(uint64_t waited_ns) {
  if (waited_ns > YIELD_NS)
    nanosleep(&(struct timespec){.tv_nsec = SLEEP_NS}, NULL);
  else if (waited_ns > SPIN_NS)
    sched_yield();
}

void stopwatch_start(struct stopwatch *watch) {
  *watch = (struct stopwatch){.since_ns = clock_now_ns(), .current = ACTIVITY_IDLE};
}

enum activity stopwatch_switch(struct stopwatch *watch, enum activity next) {
  uint64_t now = clock_now_ns();
  enum activity previous = watch->current;
  watch->spent_ns[previous] += now - watch->since_ns;
  watch->since_ns = now;
  watch->current = next;
  return previous;
}

struct stopwatch stopwatch_snapshot(struct stopwatch *watch) {
  stopwatch_switch(watch, watch->current);
  return *watch;
}

void stopwatch_charge_to_recovery(struct stopwatch *watch, const struct stopwatch *mark) {
  enum activity current = watch->current;
  *watch = *mark;
  watch->current = ACTIVITY_RECOVERY;
  stopwatch_switch(watch, current);
}
