#include "base/histogram.h"

#include <math.h>

#include "base/numbers.h"

enum { FINE = 1 << HISTOGRAM_FINE_BITS };

static uint64_t bucket_of(uint64_t value) {
  if (value < FINE)
    return value;
  uint64_t shift = (uint64_t)(63 - __builtin_clzll(value) - HISTOGRAM_FINE_BITS);
  return shift * FINE + (value >> shift);
}

static uint64_t middle_of(uint64_t bucket) {
  if (bucket < FINE)
    return bucket;
  uint64_t shift = bucket / FINE - 1;
  return ((FINE + bucket % FINE) << shift) + (UINT64_C(1) << shift) / 2;
}

void histogram_add(struct histogram *histogram, uint64_t value) {
  histogram->buckets[bucket_of(value)]++;
  histogram->count++;
  histogram->max = max_u64(histogram->max, value);
}

void histogram_merge(struct histogram *into, const struct histogram *other) {
  into->count += other->count;
  into->max = max_u64(into->max, other->max);
  for (uint64_t bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++)
    into->buckets[bucket] += other->buckets[bucket];
}

uint64_t histogram_percentile(const struct histogram *histogram, double share) {
  uint64_t wanted = max_u64(1, (uint64_t)ceil(share * (double)histogram->count));
  uint64_t seen = 0;
  for (uint64_t bucket = 0; wanted < histogram->count && bucket < HISTOGRAM_BUCKETS; bucket++) {
    seen += histogram->buckets[bucket];
    if (seen >= wanted)
      return min_u64(middle_of(bucket), histogram->max);
  }
  return histogram->max;
}
