/* The processor's own counts of this thread's cache and TLB misses, in user mode, through
 * perf_event_open. Virtual machines often have none, and a site may forbid them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The kernel counts page faults itself, so that count exists wherever the system call is allowed.
 */
enum perf_counter_id {
  PERF_CACHE_REFERENCES,
  PERF_CACHE_MISSES,
  PERF_TLB_MISSES,
  PERF_PAGE_FAULTS,
  PERF_COUNTER_COUNT
};
extern const char *const perf_counter_names[PERF_COUNTER_COUNT + 1];

/* With all zeros, it counts nothing. */
struct perf_counters {
  struct perf_counter {
    bool counting; /* becomes false permanently if the count would have a gap */
    int fd;
    uint64_t last;
  } counters[PERF_COUNTER_COUNT];
};

void perf_counters_open(struct perf_counters *perf);

/* Adds the events since the last call to `counts`, or discards them if `counts` is NULL. */
void perf_counters_take(struct perf_counters *perf, uint64_t *counts);
void perf_counters_close(struct perf_counters *perf);
