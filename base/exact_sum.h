/* A sum of doubles in fixed point. Adding two such sums is adding their words as integers, so an
 * all-reduce gives the same bits in whatever order it adds. A zeroed sum is 0.
 *
 * It holds the bits from 2^-160 to 2^159, which covers any sum of floats, and has room for 2^31
 * terms. Lower bits are dropped from each term, and a larger term counts as infinite. */
#pragma once

#include <stdint.h>

enum { EXACT_SUM_DIGITS = 10 };

struct exact_sum {
  uint64_t digits[EXACT_SUM_DIGITS]; /* in base 2^32, lowest first, signed and without carrying */
  uint64_t above, below;             /* how many terms were beyond the range; a NaN is both */
};

void exact_sum_add(struct exact_sum *sum, double term);

/* The sum itself if a double can hold it, and otherwise a neighbour of it. */
double exact_sum_value(const struct exact_sum *sum);
