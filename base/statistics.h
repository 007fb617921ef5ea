/* Intervals for what was counted, and the checkpoint interval that follows from a failure rate. */
#ifndef BASE_STATISTICS_H
#define BASE_STATISTICS_H

#include <stdint.h>

struct interval {
  double low, high;
};

/* 95%, for the share of `total` that `count` is. */
struct interval wilson_interval(uint64_t count, uint64_t total);

/* 95% and exact, for the mean of a Poisson variable that came out as `count`. */
struct interval poisson_interval(uint64_t count);

/* Daly's estimate (2006) of the best time to work between checkpoints. */
double daly_interval_s(double cost_s, double mtbf_s);

#endif
