/* bfloat16: a float's upper half, rounded to the nearest and on a tie to even. */
#ifndef MEMORY_BF16_H
#define MEMORY_BF16_H

#include "memory/region.h"

/* `out` and `in` do not overlap. */
void bf16_narrow(void *out, const float *in, uint64_t count);
void bf16_widen(float *out, const void *in, uint64_t count);
void bf16_round(float *values, uint64_t count);

/* Loads `bytes` of floats, and with `narrow` gives half as many of bfloat16. */
bool bf16_load(struct region *region, uint64_t offset, uint64_t bytes, bool narrow, void *out);

#endif
