/* The data caches between one CPU and memory, as hwloc reports them. */
#ifndef MEMORY_HOST_CPU_CACHES_H
#define MEMORY_HOST_CPU_CACHES_H

#include <stdint.h>

enum { MAX_CACHE_LEVELS = 5 };

struct caches {
  int count; /* 0 if they are not known */
  struct cache_level {
    char name[8];
    uint64_t bytes;
    uint64_t instances;       /* in the host */
  } levels[MAX_CACHE_LEVELS]; /* the nearest first */
};

/* Finds the caches of the CPU that this thread is running on. */
void caches_examine(struct caches *caches);

uint64_t caches_largest_bytes(const struct caches *caches); /* of one instance */

/* The name of the nearest cache that can hold `bytes` for each of `ranks` ranks spread over the
 * host, or else "memory". NULL if the caches are not known. */
const char *caches_holder(const struct caches *caches, uint64_t bytes, uint64_t ranks);

#endif
