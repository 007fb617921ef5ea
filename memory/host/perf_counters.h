/* The processor's own counts of this thread's cache and TLB misses, in user mode, through
 * perf_event_open. Virtual machines often have none, and a site may forbid them. */
#ifndef MEMORY_HOST_PERF_COUNTERS_H
#define MEMORY_HOST_PERF_COUNTERS_H

#include <stdbool.h>
#include <stdint.h>

/* The kernel counts page faults itself, so that count exists wherever the system call is allowed.
 */
enum miss_event { MISS_CACHE_REFERENCES, MISS_CACHE, MISS_TLB, MISS_PAGE_FAULTS, MISS_EVENTS };
extern const char *const miss_event_names[MISS_EVENTS + 1];

/* With all zeros, it counts nothing. */
struct perf_counters {
  struct perf_counter {
    bool counting; /* becomes false permanently if the count would have a gap */
    int fd;
    uint64_t last;
  } counters[MISS_EVENTS];
};

void perf_counters_open(struct perf_counters *perf);

/* Adds the events since the last call to `counts`, or discards them if `counts` is NULL. */
void perf_counters_take(struct perf_counters *perf, uint64_t *counts);
void perf_counters_close(struct perf_counters *perf);

#endif
