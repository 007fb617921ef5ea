#include "tools/compare/run_noise.h"

#include <math.h>

#include "base/median.h"
#include "base/numbers.h"

#define NORMAL_QUANTILE 1.96     /* 2.5% of a normal variable lies above it */
#define DEVIATION_PER_MAD 1.4826 /* a normal variable's deviation, over its median absolute one */
#define OUTLIER_DEVIATIONS 3.0

/* The next three were chosen by simulation, and tests/tools/compare.c holds them to their rate of
 * false alarms. */

/* What is allowed for a perfectly smooth run. It is well above NORMAL_QUANTILE because a run shows
 * only the part of a drift that is quicker than the run. */
#define SMOOTH_RUN_DEVIATIONS 5.0

/* It is above 1 to discount the small correlations that independent slices show by chance. */
#define CORRELATION_POWER 1.25

/* Two runs of one job seldom have deviations that differ by more than this factor. */
#define UNLIKE_DEVIATION_RATIO 4.0

static double deviation_of(const double *values, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; i++)
    sum += values[i];
  double squares = 0;
  for (size_t i = 0; i < count; i++)
    squares += pow(values[i] - sum / (double)count, 2);
  return sqrt(squares / (double)(count - 1));
}

/* Pulls outliers in towards the median. */
static void winsorise(double *values, size_t count) {
  double sorted[RUN_NOISE_MOST_SLICES];
  for (size_t i = 0; i < count; i++)
    sorted[i] = values[i];
  double median = median_sort(sorted, count);
  for (size_t i = 0; i < count; i++)
    sorted[i] = fabs(values[i] - median);
  double reach = OUTLIER_DEVIATIONS * DEVIATION_PER_MAD * median_sort(sorted, count);
  for (size_t i = 0; i < count; i++)
    values[i] = fmin(median + reach, fmax(median - reach, values[i]));
}

/* By von Neumann's ratio. Independent values differ from their neighbours by twice their variance,
 * in the mean square, and correlated ones by less. */
static double neighbour_correlation(const double *values, size_t count, double deviation) {
  double squares = 0;
  for (size_t i = 1; i < count; i++)
    squares += pow(values[i] - values[i - 1], 2);
  double mean_square = squares / (double)(count - 1);
  return deviation > 0 ? 1 - mean_square / (2 * deviation * deviation) : 0;
}

struct run_noise run_noise_of(const double *step_s, size_t slices) {
  double levels[RUN_NOISE_MOST_SLICES] = {0};
  for (size_t i = 0; i < slices; i++)
    levels[i] = log(step_s[i]);
  struct run_noise noise = {.slices = slices, .deviation = deviation_of(levels, slices)};
  winsorise(levels, slices);
  noise.robust_deviation = deviation_of(levels, slices);
  noise.correlation = neighbour_correlation(levels, slices, noise.robust_deviation);
  return noise;
}

double run_noise_allowance(const struct run_noise *a, const struct run_noise *b) {
  /* Runs of one job have the same kind of noise, so both are used to tell how smooth it is. */
  double correlation = fmax(0, (a->correlation + b->correlation) / 2);

  /* Fewer slices show less of the correlation that there is. */
  double shortness = RUN_NOISE_MOST_SLICES / (double)min_u64(a->slices, b->slices);
  double deviations = SMOOTH_RUN_DEVIATIONS * pow(correlation, CORRELATION_POWER) * shortness;

  double from_drift = deviations * hypot(a->robust_deviation, b->robust_deviation);
  double from_run_to_run = NORMAL_QUANTILE * M_SQRT2 * RUN_NOISE_LEAST_DEVIATION;
  return hypot(from_drift, from_run_to_run);
}

bool run_noise_is_unlike(const struct run_noise *a, const struct run_noise *b) {
  return b->deviation > UNLIKE_DEVIATION_RATIO * a->deviation;
}
