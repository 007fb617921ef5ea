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

/* Running sums of some values, for their mean. Start from zeroes. */
struct moments {
  double count, sum, squares;
};
void moments_add(struct moments *moments, double value);

/* Student's 95% interval for the mean. It is NaN with fewer than two values. */
struct interval mean_interval(const struct moments *moments);

/* An interval that holds the median with a chance of at least 95%, from the order of sorted values.
 * It is NaN with fewer than six. */
struct interval median_interval(const double *sorted, size_t count);

/* Daly's estimate (2006) of the best time to work between checkpoints. */
double daly_interval_s(double cost_s, double mtbf_s);

/* The median of the values that are above 0, or NaN if none is. Of an even number it is the higher
 * of the middle two, so that of two values the lower stands out. It reorders the values. */
double upper_median_of_positive(double *values, size_t count);
