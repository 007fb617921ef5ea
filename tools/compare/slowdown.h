/* How much slower one run's steps are than another's, and how sure that is.
 *
 * Neighbouring steps are slow together, so each run is cut into a few batches that are long enough
 * to be nearly independent. A batch's mean counts stalls that keep coming back, and ranking the
 * batches discounts one that came once. The interval is then widened for noise that outlasts the
 * batches: see tools/compare/run_noise.h. No random number is drawn. */
#ifndef TOOLS_COMPARE_SLOWDOWN_H
#define TOOLS_COMPARE_SLOWDOWN_H

#include "tools/compare/run_noise.h"
#include "tools/compare/step_log.h"

enum { PACE_LEAST_BATCHES = 5, PACE_MOST_BATCHES = 16, PACE_LEAST_STEPS = 12 };

enum pace_unit { PER_STEP, PER_BYTE, PACE_UNITS };

/* Seconds for each unit, over some steps in a row. */
struct stretch {
  double mean[PACE_UNITS], best[PACE_UNITS];
};

struct pace {
  size_t steps, warm_up_steps; /* those that are used, and those left out */
  double step_bytes;           /* their mean */
  size_t batches;              /* 0 with too few steps */
  struct stretch batch[PACE_MOST_BATCHES];
  double step_s; /* the median batch's, or NaN */
  bool wanders;  /* even the longest batches are not independent */
  struct run_noise noise;
};

struct pace pace_of(const struct step_log *log);

enum speed_verdict { SPEED_TOO_FEW_STEPS, SPEED_NOT_SLOWER, SPEED_UNSURE, SPEED_SLOWER };
extern const char *const speed_verdict_names[];

struct slowdown {
  enum speed_verdict verdict;
  enum pace_unit unit;     /* a byte, if the jobs' steps move different amounts */
  double share, low, high; /* B's time over A's, less 1, and its 95% interval; or NaN */

  /* The same if each batch of B had gone at its best step, and all of A at its worst batch, less
   * the noise from run to run. No stall can raise it, but a node that turns slow part of the way
   * through does, though the interval takes that for noise. */
  double at_least;
};

struct slowdown slowdown_between(const struct pace *a, const struct pace *b, double margin);

/* The most pairs, out of m x n, that can be in the wrong order while Mann and Whitney's test still
 * rejects at 2.5% on one side. m and n are from PACE_LEAST_BATCHES to PACE_MOST_BATCHES. */
size_t slowdown_critical_pairs(size_t m, size_t n);

#endif
