/* Conversions to and from bfloat16: a float's upper half, rounded to nearest with ties to even. */
#pragma once

#include "memory/region.h"

/* From floats to bfloat16, and back. `out` and `in` do not overlap. */
void bf16_narrow(void *out, const float *in, uint64_t count);
void bf16_widen(float *out, const void *in, uint64_t count);

/* Rounds floats to bfloat16's precision in place. They remain floats. */
void bf16_round(float *values, uint64_t count);

/* region_load() of `bytes` of floats. With `narrow`, `out` gets bfloat16 in half as many bytes. */
bool bf16_load(struct region *region, uint64_t offset, uint64_t bytes, bool narrow, void *out);
