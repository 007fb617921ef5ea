/* Noise in step times that lasts too long to average out within a run.
 *
 * A run whose step times drift may lie above or below the job's usual level from start to end. That
 * cannot be seen directly, but it is likelier the more the run varies, and the more smoothly. */
#ifndef TOOLS_COMPARE_RUN_NOISE_H
#define TOOLS_COMPARE_RUN_NOISE_H

#include <stdbool.h>
#include <stddef.h>

enum { RUN_NOISE_MOST_SLICES = 16 };

/* Runs of one job also differ in ways that do not change within a run, such as where its pages lie.
 * This is the deviation of the log step time that is assumed for that. */
#define RUN_NOISE_LEAST_DEVIATION 0.01

/* All of it is of the logarithms of the slices' step times. */
struct run_noise {
  size_t slices;
  double deviation;
  double robust_deviation; /* with outliers pulled in, so that one stall is not taken for drift */
  double correlation;      /* of neighbouring slices, likewise */
};

/* `step_s` has the mean step time in each of 2 to RUN_NOISE_MOST_SLICES consecutive slices of a
 * run. */
struct run_noise run_noise_of(const double *step_s, size_t slices);

/* How far apart two runs of one job may lie by such noise, as the logarithm of a ratio. */
double run_noise_allowance(const struct run_noise *a, const struct run_noise *b);

/* Whether B varies so much more than A that it has changed speed, and is not just as noisy. */
bool run_noise_is_unlike(const struct run_noise *a, const struct run_noise *b);

#endif
