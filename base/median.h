/* The middle of some figures. */
#ifndef BASE_MEDIAN_H
#define BASE_MEDIAN_H

#include <stddef.h>

/* Sorts them, and returns their median. There must be at least one, and no NaN. */
double median_sort(double *values, size_t count);

#endif
