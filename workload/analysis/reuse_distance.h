/* Reuse distance: the distinct bytes that a rank touches between two uses of the same byte. An LRU
 * cache must be that large for the second use to hit. It is worked out by tracing two steps of the
 * schedule a layer at a time, with every expert in use. */
#pragma once

#include "workload/parallel/partition.h"

/* The mean is weighted by the bytes used. Both are NaN for a region that the rank does not have,
 * for the `embedding` model, and for a schedule too long to trace. */
struct reuse {
  double mean_bytes, most_bytes;
};

void reuse_measure(const struct partition *partition, int rank,
                   struct reuse by_region[REGION_COUNT]);
