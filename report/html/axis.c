#include "report/html/axis.h"

#include <math.h>

#include "base/text.h"

/* The tolerance for floating-point error when ticks are placed, as a fraction of a step. */
#define SLACK 1e-6

/* The smallest step of the form 1, 2 or 5 times a power of ten that is at least `least`. */
static double round_step(double least) {
  double power = pow(10, floor(log10(least)));
  double leading = least / power - SLACK;
  if (leading <= 2)
    return power * (leading <= 1 ? 1 : 2);
  return power * (leading <= 5 ? 5 : 10);
}

/* Uses just enough digits to tell apart ticks that are `step` apart. */
static struct shown linear_label(double value, double step, double largest) {
  struct shown shown = {"0"};
  int decimals = -(int)floor(log10(step) + SLACK);
  if (value == 0)
    return shown;
  if (largest >= 1e9 || decimals > 6)
    text_format(shown.text, sizeof shown.text, "%.*g", (int)ceil(log10(largest / step)) + 1, value);
  else if (largest >= 1e6 && step >= 1e4)
    text_format(shown.text, sizeof shown.text, "%gM", value / 1e6);
  else if (largest >= 1e4 && step >= 1e3)
    text_format(shown.text, sizeof shown.text, "%gk", value / 1e3);
  else
    text_format(shown.text, sizeof shown.text, "%.*f", decimals > 0 ? decimals : 0, value);
  return shown;
}

static void add_tick(struct scale *scale, double at, struct shown label) {
  if (scale->count < SCALE_TICKS)
    scale->ticks[scale->count++] = (struct scale_tick){at, label};
}

static void fit_linear(struct scale *scale, const struct axis *axis, int steps) {
  double low = axis->omits_zero ? scale->low : fmin(0, scale->low);
  double high = axis->omits_zero ? scale->high : fmax(0, scale->high);
  double largest = fmax(fabs(low), fabs(high));
  if (high - low <= 1e-9 * largest) {
    double margin = largest > 0 && axis->quantity != QUANTITY_COUNT ? largest / 10 : 1;
    low -= low == 0 ? 0 : fmax(margin, largest * 1e-6);
    high += margin;
  }
  struct quantity_unit unit = quantity_unit(fmax(fabs(low), fabs(high)), axis->quantity);
  double step = round_step((high - low) / unit.size / steps);
  if (axis->quantity == QUANTITY_COUNT)
    step = fmax(1, step);
  double stride = step * unit.size;
  scale->low = axis->tight ? low : floor(low / stride + SLACK) * stride;
  scale->high =
      axis->tight ? high : fmax(scale->low + stride, ceil(high / stride - SLACK) * stride);
  largest = fmax(fabs(scale->low), fabs(scale->high)) / unit.size;
  double first = ceil(scale->low / stride - SLACK);
  for (int i = 0; i < SCALE_TICKS && first + i <= scale->high / stride + SLACK; i++)
    add_tick(scale, (first + i) * stride, linear_label((first + i) * step, step, largest));
  text_format(scale->title, sizeof scale->title, unit.name[0] ? "%s (%s)" : "%s%s", axis->title,
              unit.name);
}

/* Tick 0 is at 1. Ticks go by doublings if `binary`, by 1, 2, 5, 10 if `fine`, and otherwise by
 * powers of ten. */
static double log_tick_value(int tick, bool binary, bool fine) {
  static const double leading[] = {1, 2, 5};
  if (binary || !fine)
    return pow(binary ? 2 : 10, tick);
  int decade = (int)floor(tick / 3.0);
  return leading[tick - 3 * decade] * pow(10, decade);
}

static struct shown log_label(double value, enum quantity quantity) {
  if (quantity == QUANTITY_SECONDS && value >= 1) {
    struct shown shown = quantity_show(value, QUANTITY_NUMBER);
    text_append(shown.text, sizeof shown.text, " s");
    return shown;
  }
  bool unitless = quantity == QUANTITY_GBPS || quantity == QUANTITY_COUNT;
  return quantity_show(value, unitless ? QUANTITY_NUMBER : quantity);
}

static void fit_log(struct scale *scale, const struct axis *axis, int steps) {
  bool binary = axis->quantity == QUANTITY_BINARY_BYTES;
  bool fine = !binary && 3 * log10(scale->high / scale->low) <= steps + 1;
  int first = (int)floor(binary ? log2(scale->low) : (fine ? 3 : 1) * log10(scale->low)) - 1;
  while (log_tick_value(first + 1, binary, fine) <= scale->low * (1 + SLACK))
    first++;
  int last = first + 1;
  while (log_tick_value(last, binary, fine) < scale->high * (1 - SLACK))
    last++;
  int stride = fine ? 1 : (last - first + steps - 1) / steps;
  if (!axis->tight || last - first < 3) {
    scale->low = log_tick_value(first, binary, fine);
    scale->high = log_tick_value(last, binary, fine);
  }
  for (int tick = first; tick <= last; tick++) {
    double at = log_tick_value(tick, binary, fine);
    if (tick % stride == 0 && at >= scale->low * (1 - SLACK) && at <= scale->high * (1 + SLACK))
      add_tick(scale, at, log_label(at, axis->quantity));
  }
  text_format(scale->title, sizeof scale->title, "%s%s, log scale", axis->title,
              axis->quantity == QUANTITY_GBPS ? " (GB/s)" : "");
}

struct scale scale_fit(const struct axis *axis, double low, double high, int steps) {
  bool empty = !(low <= high);
  struct scale scale = {.low = empty ? 0 : low, .high = empty ? 1 : high};
  scale.log = axis->log && scale.low > 0;
  if (steps < 2)
    steps = 2;
  if (scale.log)
    fit_log(&scale, axis, steps);
  else
    fit_linear(&scale, axis, steps);
  return scale;
}

double scale_share(const struct scale *scale, double value) {
  return scale->log ? log(value / scale->low) / log(scale->high / scale->low)
                    : (value - scale->low) / (scale->high - scale->low);
}
