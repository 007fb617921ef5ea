#include "report/thinning.h"

#include <float.h>
#include <math.h>
#include <string.h>

static double key_of(const struct thinning *thinning, double x) {
  return thinning->width > 0 ? floor(x / thinning->width) : x;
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
static void coarsen(struct thinning *thinning) {
  struct thin_cell *cells = thinning->cells;
  double span = fmax(cells[thinning->count - 1].to - cells[0].to, FLT_MIN);
  thinning->width = fmax(2 * thinning->width, exp2(ceil(log2(span / THINNING_CELLS))));
  size_t last = 0;
  for (size_t i = 1; i < thinning->count; i++) {
    if (key_of(thinning, cells[i].to) == key_of(thinning, cells[last].to))
      absorb(&cells[last], &cells[i]);
    else
      cells[++last] = cells[i];
  }
  thinning->count = last + 1;
}

static size_t place_of(const struct thinning *thinning, double key) {
  size_t low = 0;
  for (size_t high = thinning->count; low < high;) {
    size_t middle = (low + high) / 2;
    if (key_of(thinning, thinning->cells[middle].to) < key)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

void thinning_add(struct thinning *thinning, double from, double to, double y) {
  if (!(fabs(from) <= FLT_MAX && fabs(to) <= FLT_MAX && fabs(y) <= FLT_MAX && from <= to))
    return;
  double weight = to > from ? to - from : 1;
  struct thin_cell sample = {from, to, y * weight, weight, y, y, 1};
  while (thinning->count == THINNING_CELLS)
    coarsen(thinning);
  size_t place = place_of(thinning, key_of(thinning, to));
  struct thin_cell *cell = &thinning->cells[place];
  if (place < thinning->count && key_of(thinning, cell->to) == key_of(thinning, to)) {
    absorb(cell, &sample);
    return;
  }
  memmove(cell + 1, cell, (thinning->count++ - place) * sizeof *cell);
  *cell = sample;
}
