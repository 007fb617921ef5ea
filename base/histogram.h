/* Percentiles of durations in fixed memory, however long the run. Buckets are logarithmic, and a
 * percentile is within 1% of the exact one. The count and the maximum are exact. */
#pragma once

#include <stdint.h>

enum {
  HISTOGRAM_FINE_BITS = 6,
  HISTOGRAM_BUCKETS = (65 - HISTOGRAM_FINE_BITS) << HISTOGRAM_FINE_BITS
};

struct histogram {
  uint64_t count;
  uint64_t max;
  uint64_t buckets[HISTOGRAM_BUCKETS];
};

void histogram_add(struct histogram *histogram, uint64_t value);

void histogram_merge(struct histogram *into, const struct histogram *other);

/* Returns the least value that `share` (0 to 1) of all values do not exceed, or 0 if empty. */
uint64_t histogram_percentile(const struct histogram *histogram, double share);
