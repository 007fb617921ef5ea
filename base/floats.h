/* Checks on arrays of 32-bit floats. */
#ifndef BASE_FLOATS_H
#define BASE_FLOATS_H

#include <stdbool.h>
#include <stddef.h>

/* Whether none of them is a NaN or an infinity. */
bool floats_are_finite(const void *values, size_t count);

#endif
