#include "report/html/downsample.h"

#include <float.h>
#include <math.h>
#include <string.h>

static double key_of(const struct downsample *downsample, double x) {
  return downsample->width > 0 ? floor(x / downsample->width) : x;
}

static void merge_bin(struct downsample_bin *bin, const struct downsample_bin *other) {
  bin->from = fmin(bin->from, other->from);
  bin->to = fmax(bin->to, other->to);
  bin->sum += other->sum;
  bin->weight += other->weight;
  bin->low = fmin(bin->low, other->low);
  bin->high = fmax(bin->high, other->high);
  bin->count += other->count;
}

/* Widens the bins. Widths are powers of two, so each new bin is made of whole old ones. */
static void coarsen(struct downsample *downsample) {
  struct downsample_bin *bins = downsample->bins;
  double span = fmax(bins[downsample->count - 1].to - bins[0].to, FLT_MIN);
  downsample->width = fmax(2 * downsample->width, exp2(ceil(log2(span / DOWNSAMPLE_BINS))));
  size_t last = 0;
  for (size_t i = 1; i < downsample->count; i++) {
    if (key_of(downsample, bins[i].to) == key_of(downsample, bins[last].to))
      merge_bin(&bins[last], &bins[i]);
    else
      bins[++last] = bins[i];
  }
  downsample->count = last + 1;
}

/* The index of the first bin whose key is at least `key`. */
static size_t find_bin(const struct downsample *downsample, double key) {
  size_t low = 0;
  for (size_t high = downsample->count; low < high;) {
    size_t middle = (low + high) / 2;
    if (key_of(downsample, downsample->bins[middle].to) < key)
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
  struct downsample_bin sample = {
      .from = from, .to = to, .sum = y * weight, .weight = weight, .low = y, .high = y, .count = 1};
  while (downsample->count == DOWNSAMPLE_BINS)
    coarsen(downsample);
  size_t place = find_bin(downsample, key_of(downsample, to));
  struct downsample_bin *bin = &downsample->bins[place];
  if (place < downsample->count && key_of(downsample, bin->to) == key_of(downsample, to)) {
    merge_bin(bin, &sample);
    return;
  }
  memmove(bin + 1, bin, (downsample->count - place) * sizeof *bin);
  downsample->count++;
  *bin = sample;
}

struct downsample_bin downsample_bounds(const struct downsample *downsample) {
  struct downsample_bin all = downsample->bins[0];
  for (size_t i = 1; i < downsample->count; i++)
    merge_bin(&all, &downsample->bins[i]);
  return all;
}
