#include "tools/compare/slowdown.h"

#include <math.h>

#include "base/median.h"
#include "base/numbers.h"

enum {
  WARM_UP_PARTS = 10,
  LEAST_BATCH_STEPS = 2,
  SLICES = 256,          /* in which autocorrelation is measured */
  MEMORIES_IN_BATCH = 5, /* neighbouring batches then correlate by about 0.05 */
  MOST_PAIRS = PACE_MOST_BATCHES * PACE_MOST_BATCHES,
};

#define ONE_SIDED_RISK 0.025
#define PRECISION 1e-6 /* of a log, which is kept as floats */

const char *const speed_verdict_names[] = {"too_few_steps", "not_slower", "unsure", "slower", NULL};

static bool is_warm(const struct step_log *log, size_t index) {
  const struct logged_step *step = &log->steps[index];
  return index >= divide_up(log->count, WARM_UP_PARTS) && !step->opens_launch && step->seconds > 0;
}

static struct stretch take_stretch(const struct step_log *log, size_t *index, size_t length) {
  struct stretch stretch = {.best = {INFINITY, INFINITY}};
  double seconds = 0;
  double bytes = 0;
  for (size_t taken = 0; taken < length; ++*index) {
    const struct logged_step *step = &log->steps[*index];
    if (!is_warm(log, *index))
      continue;
    seconds += step->seconds;
    bytes += step->useful_bytes;
    stretch.best[PER_STEP] = fmin(stretch.best[PER_STEP], step->seconds);
    if (step->useful_bytes > 0)
      stretch.best[PER_BYTE] =
          fmin(stretch.best[PER_BYTE], (double)step->seconds / step->useful_bytes);
    taken++;
  }
  stretch.mean[PER_STEP] = seconds / (double)length;
  stretch.mean[PER_BYTE] = bytes > 0 ? seconds / bytes : NAN;
  return stretch;
}

static void cut(const struct step_log *log, size_t warm_steps, size_t parts, struct stretch *out) {
  size_t index = 0;
  for (size_t part = 0; part < parts; part++)
    out[part] = take_stretch(log, &index,
                             share_start(warm_steps, parts, part + 1) -
                                 share_start(warm_steps, parts, part));
}

static double covariance(const double *centred, size_t count, size_t lag) {
  double sum = 0;
  for (size_t i = lag; i < count; i++)
    sum += centred[i] * centred[i - lag];
  return sum;
}

/* The integrated autocorrelation time, by Geyer's initial positive sequence. It is of ranks, so
 * that one stall does not hide it. */
static double memory_of(const struct stretch *slices, size_t count) {
  double ranks[SLICES] = {0};
  for (size_t i = 0; i < count; i++)
    for (size_t other = 0; other < count; other++)
      ranks[i] += (slices[i].mean[PER_STEP] > slices[other].mean[PER_STEP]) -
                  (slices[i].mean[PER_STEP] < slices[other].mean[PER_STEP]);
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

static void choose_batches(struct pace *pace, const struct step_log *log) {
  struct stretch slices[SLICES];
  size_t count = min_u64(pace->steps, SLICES);
  cut(log, pace->steps, count, slices);
  double memories = (double)count / memory_of(slices, count);
  pace->batches = min_u64((size_t)(memories / MEMORIES_IN_BATCH), PACE_MOST_BATCHES);
  pace->batches = max_u64(pace->batches, PACE_LEAST_BATCHES);
  pace->wanders = memories < fmin(2 * PACE_LEAST_BATCHES, (double)count / 2);
}

static struct run_noise noise_of_log(const struct step_log *log, size_t warm_steps) {
  struct stretch slices[RUN_NOISE_MOST_SLICES];
  double step_s[RUN_NOISE_MOST_SLICES];
  size_t count = min_u64(warm_steps, RUN_NOISE_MOST_SLICES);
  cut(log, warm_steps, count, slices);
  for (size_t i = 0; i < count; i++)
    step_s[i] = slices[i].mean[PER_STEP];
  return run_noise_of(step_s, count);
}

struct pace pace_of(const struct step_log *log) {
  struct pace pace = {.step_s = NAN};
  double means[PACE_MOST_BATCHES];
  double bytes = 0;
  for (size_t i = 0; i < log->count; i++) {
    pace.steps += is_warm(log, i);
    bytes += is_warm(log, i) ? log->steps[i].useful_bytes : 0;
  }
  pace.warm_up_steps = log->count - pace.steps;
  pace.step_bytes = pace.steps ? bytes / (double)pace.steps : NAN;
  if (pace.steps < LEAST_BATCH_STEPS * PACE_LEAST_BATCHES)
    return pace;
  choose_batches(&pace, log);
  cut(log, pace.steps, pace.batches, pace.batch);
  for (size_t i = 0; i < pace.batches; i++)
    means[i] = pace.batch[i].mean[PER_STEP];
  pace.step_s = median_sort(means, pace.batches);
  pace.noise = noise_of_log(log, pace.steps);
  return pace;
}

/* The orderings with k such pairs are the coefficients of a Gaussian binomial, which is the
 * product of (1 - q^(n+i)) / (1 - q^i) for i from 1 to m. */
size_t slowdown_critical_pairs(size_t m, size_t n) {
  double ways[MOST_PAIRS + 1] = {1};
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

static bool has_bytes(const struct pace *pace) {
  for (size_t i = 0; i < pace->batches; i++)
    if (!isfinite(pace->batch[i].mean[PER_BYTE]))
      return false;
  return pace->step_bytes > 0;
}

static double least_ratio(const struct pace *a, const struct pace *b, enum pace_unit unit) {
  double worst = 0;
  double best = 0;
  for (size_t i = 0; i < a->batches; i++)
    worst = fmax(worst, a->batch[i].mean[unit]);
  for (size_t i = 0; i < b->batches; i++)
    best += b->batch[i].best[unit];

  /* A change of speed within B is what this bound is there to find, so it must not pass for B's
   * noise. A's noise then stands for both. */
  const struct run_noise *b_noise =
      run_noise_is_unlike(&a->noise, &b->noise) ? &a->noise : &b->noise;
  return best / (double)b->batches / worst / exp(run_noise_allowance(&a->noise, b_noise));
}

/* Hodges and Lehmann's estimate. The interval that goes with it holds only the noise from batch to
 * batch, so the noise from run to run is added to each side, as independent errors add. */
struct slowdown slowdown_between(const struct pace *a, const struct pace *b, double margin) {
  bool unlike = has_bytes(a) && has_bytes(b) && fabs(b->step_bytes / a->step_bytes - 1) > PRECISION;
  enum pace_unit unit = unlike ? PER_BYTE : PER_STEP;
  struct slowdown slowdown = {SPEED_TOO_FEW_STEPS, unit, NAN, NAN, NAN, NAN};
  double ratios[MOST_PAIRS];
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
  slowdown.verdict = fmax(slowdown.low, slowdown.at_least) > margin + PRECISION ? SPEED_SLOWER
                     : slowdown.high > margin + PRECISION                       ? SPEED_UNSURE
                                                                                : SPEED_NOT_SLOWER;
  return slowdown;
}
