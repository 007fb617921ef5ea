/* Medians, confidence intervals for counts, and the optimal checkpoint interval. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Sorts the values and returns their median. There must be at least one, and no NaN. */
double median_sort(double *values, size_t count);

struct interval {
  double low, high;
};

/* The 95% Wilson score interval for the proportion `count` / `total`. */
struct interval wilson_interval(uint64_t count, uint64_t total);

/* The exact 95% interval for the mean of a Poisson variable that was observed to be `count`. */
struct interval poisson_interval(uint64_t count);

/* Daly's estimate (2006) of the best time to work between checkpoints. */
double daly_interval_s(double cost_s, double mtbf_s);
