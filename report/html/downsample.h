/* A series of any length, in any order, in bounded memory. While the samples fit, each has a cell
 * of its own. After that a cell is an equal stretch of x, and keeps its samples' mean and both
 * their extremes, so no dip or peak is lost. */
#ifndef REPORT_HTML_DOWNSAMPLE_H
#define REPORT_HTML_DOWNSAMPLE_H

#include <stddef.h>
#include <stdint.h>

enum { DOWNSAMPLE_CELLS = 480 };

struct thin_cell {
  double from, to;
  double sum, weight; /* the mean is their ratio */
  double low, high;
  uint64_t count;
};

/* Start from zeroes. The cells are in order of `to`. */
struct downsample {
  double width; /* 0 until samples have had to be merged */
  size_t count;
  struct thin_cell cells[DOWNSAMPLE_CELLS];
};

/* `y` held from `from` to `to`, and is weighted by that stretch, or by 1 if the two are equal.
 * A sample that is not finite is left out. */
void downsample_add(struct downsample *downsample, double from, double to, double y);

#endif
