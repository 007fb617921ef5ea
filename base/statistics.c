#include "base/statistics.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"

static int ascending(const void *left, const void *right) {
  return COMPARE(*(const double *)left, *(const double *)right);
}

double median_sort(double *values, size_t count) {
  qsort(values, count, sizeof *values, ascending);
  return values[(count - 1) / 2] / 2 + values[count / 2] / 2;
}

struct interval wilson_interval(uint64_t count, uint64_t total) {
  const double z = 1.959963984540054;
  double n = (double)total;
  double k = (double)count;
  if (total == 0)
    return (struct interval){0, 1};
  double half = z * sqrt(k * (n - k) / n + z * z / 4);
  return (struct interval){count == 0 ? 0 : (k + z * z / 2 - half) / (n + z * z),
                           count == total ? 1 : (k + z * z / 2 + half) / (n + z * z)};
}

/* The Poisson probability of `count` or fewer events. Terms more than ten standard deviations below
 * `count` are negligible. */
static double poisson_at_most(double count, double mean) {
  double chance = 0;
  uint64_t terms = (uint64_t)fmin(count, 20 * sqrt(count) + 40);
  for (uint64_t i = 0; i <= terms; i++)
    chance += exp((count - (double)i) * log(mean) - mean - lgamma(count - (double)i + 1));
  return chance;
}

static double poisson_mean_for(double count, double chance) {
  double low = fmax(0, count - 4 * sqrt(count));
  double high = count + 4 * sqrt(count) + 8;
  for (int i = 0; i < 50; i++) {
    double middle = (low + high) / 2;
    if (poisson_at_most(count, middle) > chance)
      low = middle;
    else
      high = middle;
  }
  return low;
}

struct interval poisson_interval(uint64_t count) {
  return (struct interval){count ? poisson_mean_for((double)count - 1, 0.975) : 0,
                           poisson_mean_for((double)count, 0.025)};
}

double daly_interval_s(double cost_s, double mtbf_s) {
  double f = cost_s / (2 * mtbf_s);
  return f < 1 ? sqrt(2 * cost_s * mtbf_s) * (1 + sqrt(f) / 3 + f / 9) - cost_s : mtbf_s;
}
