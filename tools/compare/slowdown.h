/* Estimates how much slower one run's steps are than another's, with a confidence interval.
 *
 * Step times are autocorrelated, so each run is cut into a few batches that are long enough
 * to be nearly independent. A batch's mean includes stalls that keep recurring, and ranking the
 * batches discounts a stall that came once. No random number is drawn.
 *
 * The interval is then widened for noise that lasts too long to average out within a run. A run
 * whose step times drift may lie above or below the job's usual level from start to end. That
 * cannot be seen directly, but it is likelier the more the run varies, and the more smoothly. */
#pragma once

#include "tools/compare/step_log.h"

enum { PACE_MIN_BATCHES = 5, PACE_MAX_BATCHES = 16, PACE_MIN_STEPS = 12 };

enum { RUN_NOISE_MAX_SLICES = 16 };

/* Runs of one job also differ in ways that do not change within a run, such as where its pages lie.
 * This is the deviation of the log step time that is assumed for that. */
#define RUN_NOISE_MIN_DEVIATION 0.01

/* Statistics of the logarithm of the mean step time, over consecutive slices of a run. */
struct run_noise {
  size_t slices;
  double deviation;
  double robust_deviation; /* winsorised, so that one stall is not taken for drift */
  double correlation;      /* between neighbouring slices, also winsorised */
};

enum pace_unit { PER_STEP, PER_BYTE, PACE_UNITS };

/* Seconds per step and per byte, over some consecutive steps. */
struct batch_stats {
  double mean[PACE_UNITS], best[PACE_UNITS];
};

/* The speed of one run. */
struct run_speed {
  size_t steps, warm_up_steps; /* the steps that are used, and those left out */
  double step_bytes;           /* the mean over the steps that are used */
  size_t batches;              /* 0 with too few steps */
  struct batch_stats batch[PACE_MAX_BATCHES];
  double step_s; /* the median batch's, or NaN */
  bool drifts;   /* even the longest batches are not independent */
  struct run_noise noise;
};

struct run_speed run_speed_of(const struct step_log *log);

enum speed_verdict { SPEED_TOO_FEW_STEPS, SPEED_NOT_SLOWER, SPEED_UNSURE, SPEED_SLOWER };
extern const char *const speed_verdict_names[];

struct slowdown {
  enum speed_verdict verdict;
  enum pace_unit unit;     /* a byte, if the jobs' steps move different amounts */
  double share, low, high; /* B's time over A's, less 1, and its 95% interval; or NaN */

  /* A lower bound on the slowdown: B's batches at their fastest steps against A's slowest batch,
   * less the noise from run to run. Stalls cannot raise it. A node that turns slow part of the way
   * through does, although the interval mistakes that for noise. */
  double at_least;
};

struct slowdown slowdown_between(const struct run_speed *a, const struct run_speed *b,
                                 double margin);

/* The most pairs, out of m x n, that can be in the wrong order while the Mann-Whitney test still
 * rejects at 2.5% on one side. m and n are from PACE_MIN_BATCHES to PACE_MAX_BATCHES. */
size_t slowdown_critical_pairs(size_t m, size_t n);
