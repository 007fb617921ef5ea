#include "base/median.h"

#include <stdlib.h>

static int ascending(const void *first, const void *second) {
  double a = *(const double *)first;
  double b = *(const double *)second;
  return (a > b) - (a < b);
}

double median_sort(double *values, size_t count) {
  qsort(values, count, sizeof *values, ascending);
  return values[(count - 1) / 2] / 2 + values[count / 2] / 2;
}
