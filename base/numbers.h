/* Small arithmetic helpers that every module needs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b))) /* -1, 0 or 1, for qsort() */
#define KIB UINT64_C(1024)
#define MIB (KIB * KIB)
#define GIB (KIB * MIB)

/* From `first` up to, but not including, `end`. */
struct range {
  uint64_t first, end;
};

static inline uint64_t range_length(struct range range) {
  return range.end - range.first;
}

static inline uint64_t min_u64(uint64_t a, uint64_t b) {
  return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b) {
  return a > b ? a : b;
}

static inline uint64_t divide_up(uint64_t value, uint64_t unit) {
  return (value + unit - 1) / unit;
}

static inline uint64_t round_up(uint64_t value, uint64_t unit) {
  return divide_up(value, unit) * unit;
}

/* Returns where share `index` begins when `total` items are split into `shares` contiguous runs of
 * nearly equal length. The longer runs come first. */
static inline uint64_t share_start(uint64_t total, uint64_t shares, uint64_t index) {
  return total / shares * index + min_u64(index, total % shares);
}

/* Whether none of `count` 32-bit floats is a NaN or an infinity. Adding one to an exponent of all
 * ones carries into the sign bit, so the loop needs no branch and is vectorised. */
static inline bool floats_are_finite(const void *values, size_t count) {
  const uint32_t exponent = 0x7f800000;
  const uint32_t exponent_one = 0x00800000;
  uint32_t carries = 0;
  for (size_t i = 0; i < count; i++) {
    uint32_t bits = 0;
    memcpy(&bits, (const char *)values + i * sizeof bits, sizeof bits);
    carries |= (bits & exponent) + exponent_one;
  }
  return carries >> 31 == 0;
}
