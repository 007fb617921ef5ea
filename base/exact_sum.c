#include "base/exact_sum.h"

#include <math.h>

enum { DIGIT_BITS = 32, LOWEST_BIT = -160 };
#define BASE (INT64_C(1) << DIGIT_BITS)

static double digit_weight(int digit) {
  return ldexp(1, LOWEST_BIT + DIGIT_BITS * digit);
}

void exact_sum_add(struct exact_sum *sum, double term) {
  if (!(fabs(term) < digit_weight(EXACT_SUM_DIGITS))) {
    sum->above += !(term < 0);
    sum->below += !(term > 0);
    return;
  }
  for (int i = EXACT_SUM_DIGITS - 1; i >= 0 && term != 0; i--) {
    double weight = digit_weight(i);
    int64_t digit = (int64_t)(term / weight);
    sum->digits[i] += (uint64_t)digit;
    term -= (double)digit * weight;
  }
}

double exact_sum_value(const struct exact_sum *sum) {
  if (sum->above && sum->below)
    return NAN;
  if (sum->above || sum->below)
    return sum->above ? INFINITY : -INFINITY;
  /* Once the carries are made, no partial sum from the top has more bits than the whole. */
  int64_t digits[EXACT_SUM_DIGITS];
  int64_t carry = 0;
  for (int i = 0; i < EXACT_SUM_DIGITS; i++) {
    int64_t total = (int64_t)sum->digits[i] + carry;
    digits[i] = (int64_t)((uint64_t)total % BASE);
    carry = (total - digits[i]) / BASE;
  }
  double value = (double)carry * digit_weight(EXACT_SUM_DIGITS);
  for (int i = EXACT_SUM_DIGITS - 1; i >= 0; i--)
    value += (double)digits[i] * digit_weight(i);
  return value;
}
