#include "report/html/downsample.h"

#include <float.h>
#include <math.h>
#include <string.h>

static double key_of(const struct downsample *downsample, double x) {
  return downsample->width > 0 ? floor(x / downsample->width) : x;
}

static void absorb(struct thin_cell *cell, const struct thin_cell *other) {
  cell->from = fmin(cell->from, other->from);
  cell->to = fmax(cell->to, other->to);
  cell->sum += other->sum;
  cell->weight += other->weight;
  cell->low = fmin(cell->low, other->low);
  cell->high = fmax(cell->high, other->high);
  cell->count += other->count;
}

/* Widths are powers of two, so a new cell is made of whole old ones. */
static void coarsen(struct downsample *downsample) {
  struct thin_cell *cells = downsample->cells;
  double span = fmax(cells[downsample->count - 1].to - cells[0].to, FLT_MIN);
  downsample->width = fmax(2 * downsample->width, exp2(ceil(log2(span / DOWNSAMPLE_CELLS))));
  size_t last = 0;
  for (size_t i = 1; i < downsample->count; i++) {
    if (key_of(downsample, cells[i].to) == key_of(downsample, cells[last].to))
      absorb(&cells[last], &cells[i]);
    else
      cells[++last] = cells[i];
  }
  downsample->count = last + 1;
}

static size_t place_of(const struct downsample *downsample, double key) {
  size_t low = 0;
  for (size_t high = downsample->count; low < high;) {
    size_t middle = (low + high) / 2;
    if (key_of(downsample, downsample->cells[middle].to) < key)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

void downsample_add(struct downsample *downsample, double from, double to, double y) {
  if (!(fabs(from) <= FLT_MAX && fabs(to) <= FLT_MAX && fabs(y) <= FLT_MAX && from <= to))
    return;
  double weight = to > from ? to - from : 1;
  struct thin_cell sample = {from, to, y * weight, weight, y, y, 1};
  while (downsample->count == DOWNSAMPLE_CELLS)
    coarsen(downsample);
  size_t place = place_of(downsample, key_of(downsample, to));
  struct thin_cell *cell = &downsample->cells[place];
  if (place < downsample->count && key_of(downsample, cell->to) == key_of(downsample, to)) {
    absorb(cell, &sample);
    return;
  }
  memmove(cell + 1, cell, (downsample->count++ - place) * sizeof *cell);
  *cell = sample;
}
