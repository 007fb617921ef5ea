/* Fits a linear or logarithmic axis with round ticks to a range of values. */
#pragma once

#include "report/text/quantity.h"

struct axis {
  const char *title; /* without the unit, unless the quantity has none of its own */
  enum quantity quantity;
  bool log;
  bool omits_zero; /* a linear axis need not reach 0 */
  bool tight;      /* the axis ends where the data does, not at a tick */
};

enum { SCALE_TICKS = 24 };

struct scale {
  double low, high;
  bool log;
  char title[160]; /* with the unit that the labels are in */
  int count;
  struct scale_tick {
    double at;
    struct shown label;
  } ticks[SCALE_TICKS];
};

/* Covers `low` to `high` in about `steps` steps at most. With no data, `low` is above `high`. */
struct scale scale_fit(const struct axis *axis, double low, double high, int steps);

/* Where a value lies along the scale: 0 at the low end and 1 at the high end. */
double scale_share(const struct scale *scale, double value);
