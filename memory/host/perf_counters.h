/* The processor's own counts of this thread's cache and TLB misses, in user mode, through
 * perf_event_open. Virtual machines often have none, and a site may forbid them. */
#ifndef MEMORY_HOST_PERF_COUNTERS_H
#define MEMORY_HOST_PERF_COUNTERS_H

#include <stdbool.h>
#include <stdint.h>

/* The kernel counts the last itself, so it is there on any machine that allows the call. */
enum miss_event { MISS_CACHE_REFERENCES, MISS_CACHE, MISS_TLB, MISS_PAGE_FAULTS, MISS_EVENTS };
extern const char *const miss_event_names[MISS_EVENTS + 1];

/* Zeroed, it counts nothing. */
struct perf_counters {
  struct miss_counter {
    bool counting; /* false for good once a count would have a gap in it */
    int fd;
    uint64_t last;
  } counters[MISS_EVENTS];
};

void perf_counters_open(struct perf_counters *misses);

/* Adds what has happened since the last call to `counts`, by event, unless that is NULL. */
void perf_counters_take(struct perf_counters *misses, uint64_t *counts);
void perf_counters_close(struct perf_counters *misses);

#endif
