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

void moments_add(struct moments *moments, double value) {
  moments->count++;
  moments->sum += value;
  moments->squares += value * value;
}

/* The 97.5% point of Student's distribution. Beyond the table, the first terms of its expansion
 * about the normal one are right to three digits. */
static double student_quantile(double freedom) {
  static const double table[] = {12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262};
  if ((size_t)freedom <= COUNT_OF(table))
    return table[(size_t)freedom - 1];
  return 1.959964 + 2.372272 / freedom + 2.822499 / (freedom * freedom);
}

struct interval mean_interval(const struct moments *moments) {
  double count = moments->count;
  if (count < 2)
    return (struct interval){NAN, NAN};
  double mean = moments->sum / count;
  double variance = fmax(0, moments->squares - count * mean * mean) / (count - 1);
  double half = student_quantile(count - 1) * sqrt(variance / count);
  return (struct interval){mean - half, mean + half};
}

/* The number of values below the median is binomial, so values are left out at each end for as long
 * as the chance of having so few is at most 2.5%. */
struct interval median_interval(const double *sorted, size_t count) {
  double n = (double)count;
  double chance = 0;
  size_t outside = 0;
  for (; outside < count; outside++) {
    double k = (double)outside;
    chance += exp(lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1) - n * M_LN2);
    if (chance > 0.025)
      break;
  }
  if (outside == 0)
    return (struct interval){NAN, NAN};
  return (struct interval){sorted[outside - 1], sorted[count - outside]};
}

double daly_interval_s(double cost_s, double mtbf_s) {
  double f = cost_s / (2 * mtbf_s);
  return f < 1 ? sqrt(2 * cost_s * mtbf_s) * (1 + sqrt(f) / 3 + f / 9) - cost_s : mtbf_s;
}

double upper_median_of_positive(double *values, size_t count) {
  size_t kept = 0;
  for (size_t i = 0; i < count; i++)
    if (values[i] > 0)
      values[kept++] = values[i];
  if (kept == 0)
    return NAN;
  median_sort(values, kept);
  return values[kept / 2];
}
