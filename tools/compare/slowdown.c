#include "tools/compare/slowdown.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "base/statistics.h"

enum {
  WARM_UP_PARTS = 10, /* the first tenth of a run is warm-up */
  MIN_BATCH_STEPS = 2,
  SLICES = 256,                    /* in which autocorrelation is measured */
  CORRELATION_TIMES_PER_BATCH = 5, /* neighbouring batches then correlate by about 0.05 */
  MAX_PAIRS = PACE_MAX_BATCHES * PACE_MAX_BATCHES,
};

#define ONE_SIDED_RISK 0.025
#define PRECISION 1e-6 /* of a step log, whose times are kept as floats */

const char *const speed_verdict_names[] = {"too_few_steps", "not_slower", "unsure", "slower", NULL};

#define NORMAL_QUANTILE 1.96     /* 2.5% of a normal variable lies above it */
#define DEVIATION_PER_MAD 1.4826 /* a normal variable's deviation, over its median absolute one */
#define OUTLIER_DEVIATIONS 3.0

/* The next three constants were chosen by simulation, and tests/tools/compare.c holds them to their
 * rate of false alarms. */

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
  double sorted[RUN_NOISE_MAX_SLICES];
  memcpy(sorted, values, count * sizeof *values);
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

/* How far apart long-lasting noise may put two runs of one job, as the logarithm of a ratio. */
static double run_noise_allowance(const struct run_noise *a, const struct run_noise *b) {
  /* Runs of one job have the same kind of noise, so both are used to tell how smooth it is. */
  double correlation = fmax(0, (a->correlation + b->correlation) / 2);

  /* Fewer slices show less of the correlation that there is. */
  double shortness = RUN_NOISE_MAX_SLICES / (double)min_u64(a->slices, b->slices);
  double deviations = SMOOTH_RUN_DEVIATIONS * pow(correlation, CORRELATION_POWER) * shortness;

  double from_drift = deviations * hypot(a->robust_deviation, b->robust_deviation);
  double from_run_to_run = NORMAL_QUANTILE * M_SQRT2 * RUN_NOISE_MIN_DEVIATION;
  return hypot(from_drift, from_run_to_run);
}

static bool is_warm(const struct step_log *log, size_t index) {
  const struct logged_step *step = &log->steps[index];
  return index >= divide_up(log->count, WARM_UP_PARTS) && !step->opens_launch && step->seconds > 0;
}

/* Divides the warm steps into `parts` stretches of nearly equal length. */
static void cut(const struct step_log *log, size_t warm_steps, size_t parts,
                struct batch_stats *out) {
  size_t index = 0;
  for (size_t part = 0; part < parts; part++) {
    size_t length = share_start(warm_steps, parts, part + 1) - share_start(warm_steps, parts, part);
    double seconds = 0;
    double bytes = 0;
    double *best = out[part].best;
    best[PER_STEP] = best[PER_BYTE] = INFINITY;
    for (size_t taken = 0; taken < length; index++) {
      const struct logged_step *step = &log->steps[index];
      if (!is_warm(log, index))
        continue;
      seconds += step->seconds;
      bytes += step->useful_bytes;
      best[PER_STEP] = fmin(best[PER_STEP], step->seconds);
      if (step->useful_bytes > 0)
        best[PER_BYTE] = fmin(best[PER_BYTE], (double)step->seconds / step->useful_bytes);
      taken++;
    }
    out[part].mean[PER_STEP] = seconds / (double)length;
    out[part].mean[PER_BYTE] = bytes > 0 ? seconds / bytes : NAN;
  }
}

static double covariance(const double *centred, size_t count, size_t lag) {
  double sum = 0;
  for (size_t i = lag; i < count; i++)
    sum += centred[i] * centred[i - lag];
  return sum;
}

/* The integrated autocorrelation time in slices, by Geyer's initial positive sequence. It uses the
 * slices' order rather than their times, so that one stall does not hide the correlation. */
static double autocorrelation_time(const struct batch_stats *slices, size_t count) {
  double ranks[SLICES] = {0};
  for (size_t i = 0; i < count; i++)
    for (size_t other = 0; other < count; other++)
      ranks[i] += COMPARE(slices[i].mean[PER_STEP], slices[other].mean[PER_STEP]);
  double variance = covariance(ranks, count, 0);
  double sum = 0;
  for (size_t lag = 0; lag + 1 < count; lag += 2) {
    double pair = covariance(ranks, count, lag) + covariance(ranks, count, lag + 1);
    if (pair <= 0)
      break;
    sum += pair;
  }
  return variance > 0 ? fmax(1, 2 * sum / variance - 1) : 1;
}

static void choose_batches(struct run_speed *pace, const struct step_log *log) {
  struct batch_stats slices[SLICES];
  size_t count = min_u64(pace->steps, SLICES);
  cut(log, pace->steps, count, slices);
  double independent_samples = (double)count / autocorrelation_time(slices, count);
  pace->batches =
      min_u64((size_t)(independent_samples / CORRELATION_TIMES_PER_BATCH), PACE_MAX_BATCHES);
  pace->batches = max_u64(pace->batches, PACE_MIN_BATCHES);
  pace->drifts = independent_samples < fmin(2 * PACE_MIN_BATCHES, (double)count / 2);
}

static struct run_noise noise_of_log(const struct step_log *steps, size_t warm_steps) {
  struct batch_stats slices[RUN_NOISE_MAX_SLICES];
  double levels[RUN_NOISE_MAX_SLICES] = {0};
  size_t count = min_u64(warm_steps, RUN_NOISE_MAX_SLICES);
  cut(steps, warm_steps, count, slices);
  for (size_t i = 0; i < count; i++)
    levels[i] = log(slices[i].mean[PER_STEP]);
  struct run_noise noise = {.slices = count, .deviation = deviation_of(levels, count)};
  winsorise(levels, count);
  noise.robust_deviation = deviation_of(levels, count);
  noise.correlation = neighbour_correlation(levels, count, noise.robust_deviation);
  return noise;
}

struct run_speed run_speed_of(const struct step_log *log) {
  struct run_speed pace = {.step_s = NAN};
  double means[PACE_MAX_BATCHES];
  double bytes = 0;
  for (size_t i = 0; i < log->count; i++) {
    if (!is_warm(log, i))
      continue;
    pace.steps++;
    bytes += log->steps[i].useful_bytes;
  }
  pace.warm_up_steps = log->count - pace.steps;
  pace.step_bytes = pace.steps ? bytes / (double)pace.steps : NAN;
  if (pace.steps < MIN_BATCH_STEPS * PACE_MIN_BATCHES)
    return pace;
  choose_batches(&pace, log);
  cut(log, pace.steps, pace.batches, pace.batch);
  for (size_t i = 0; i < pace.batches; i++)
    means[i] = pace.batch[i].mean[PER_STEP];
  pace.step_s = median_sort(means, pace.batches);
  pace.noise = noise_of_log(log, pace.steps);
  return pace;
}

/* The numbers of orderings with k pairs out of order are the coefficients of a Gaussian binomial,
 * which is the product of (1 - q^(n+i)) / (1 - q^i) for i from 1 to m. */
size_t slowdown_critical_pairs(size_t m, size_t n) {
  double ways[MAX_PAIRS + 1] = {1};
  double all = 1;
  for (size_t i = 1; i <= m; i++) {
    for (size_t k = m * n; k >= n + i; k--)
      ways[k] -= ways[k - n - i];
    for (size_t k = i; k <= m * n; k++)
      ways[k] += ways[k - i];
    all = all * (double)(n + i) / (double)i;
  }
  size_t pairs = 0;
  double tail = ways[0];
  while (tail + ways[pairs + 1] <= ONE_SIDED_RISK * all)
    tail += ways[++pairs];
  return pairs;
}

static bool has_bytes(const struct run_speed *pace) {
  for (size_t i = 0; i < pace->batches; i++)
    if (!isfinite(pace->batch[i].mean[PER_BYTE]))
      return false;
  return pace->step_bytes > 0;
}

/* See `at_least` in struct slowdown. */
static double least_ratio(const struct run_speed *a, const struct run_speed *b,
                          enum pace_unit unit) {
  double worst = 0;
  double best = 0;
  for (size_t i = 0; i < a->batches; i++)
    worst = fmax(worst, a->batch[i].mean[unit]);
  for (size_t i = 0; i < b->batches; i++)
    best += b->batch[i].best[unit];

  /* A change of speed within B is what this bound is there to find, so it must not pass for B's
   * noise. A's noise then stands for both. */
  const struct run_noise *b_noise =
      b->noise.deviation > UNLIKE_DEVIATION_RATIO * a->noise.deviation ? &a->noise : &b->noise;
  return best / (double)b->batches / worst / exp(run_noise_allowance(&a->noise, b_noise));
}

/* The Hodges-Lehmann estimate. The interval that goes with it holds only the noise from batch to
 * batch, so the noise from run to run is added to each side, as independent errors add. */
struct slowdown slowdown_between(const struct run_speed *a, const struct run_speed *b,
                                 double margin) {
  bool unlike = has_bytes(a) && has_bytes(b) && fabs(b->step_bytes / a->step_bytes - 1) > PRECISION;
  enum pace_unit unit = unlike ? PER_BYTE : PER_STEP;
  struct slowdown slowdown = {SPEED_TOO_FEW_STEPS, unit,        .share = NAN,
                              .low = NAN,          .high = NAN, .at_least = NAN};
  double ratios[MAX_PAIRS];
  size_t count = 0;
  for (size_t i = 0; i < a->batches; i++)
    for (size_t j = 0; j < b->batches; j++)
      ratios[count++] = b->batch[j].mean[unit] / a->batch[i].mean[unit];
  if (count == 0)
    return slowdown;
  size_t spare = slowdown_critical_pairs(a->batches, b->batches);
  double ratio = median_sort(ratios, count);
  double allowance = run_noise_allowance(&a->noise, &b->noise);
  double below = hypot(log(ratio / ratios[spare]), allowance);
  double above = hypot(log(ratios[count - 1 - spare] / ratio), allowance);
  slowdown.share = ratio - 1;
  slowdown.low = ratio / exp(below) - 1;
  slowdown.high = ratio * exp(above) - 1;
  slowdown.at_least = least_ratio(a, b, unit) - 1;
  if (fmax(slowdown.low, slowdown.at_least) > margin + PRECISION)
    slowdown.verdict = SPEED_SLOWER;
  else
    slowdown.verdict = slowdown.high > margin + PRECISION ? SPEED_UNSURE : SPEED_NOT_SLOWER;
  return slowdown;
}
