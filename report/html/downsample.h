/* Holds a series of any length, given in any order, in bounded memory. While the samples fit, each
 * has a bin of its own. After that, bins cover equal ranges of x, and each keeps the mean, minimum
 * and maximum of its samples, so that no dip or peak is lost. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { DOWNSAMPLE_BINS = 480 };

struct downsample_bin {
  double from, to;
  double sum, weight; /* the mean is their ratio */
  double low, high;
  uint64_t count;
};

/* Start from zeroes. The bins are in order of `to`. */
struct downsample {
  double width; /* 0 until samples have had to be merged */
  size_t count;
  struct downsample_bin bins[DOWNSAMPLE_BINS];
};

/* Adds the value `y`, which lasted from `from` to `to`. It is weighted by that length, or by 1 if
 * the two are equal. A sample that is not finite is left out. */
void downsample_add(struct downsample *downsample, double from, double to, double y);

/* Merges all the bins into one. */
struct downsample_bin downsample_bounds(const struct downsample *downsample);
