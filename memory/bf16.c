#include "memory/bf16.h"

#include "base/numbers.h"
#include "memory/element_math.h"

typedef uint32_t float_bits __attribute__((may_alias));
typedef uint16_t half_bits __attribute__((may_alias));

void bf16_narrow(void *restrict out, const float *restrict in, uint64_t count) {
  for (uint64_t i = 0; i < count; i++)
    ((half_bits *)out)[i] = (uint16_t)(bits_rounded(((const float_bits *)in)[i]) >> 16);
}

void bf16_widen(float *restrict out, const void *restrict in, uint64_t count) {
  for (uint64_t i = 0; i < count; i++)
    ((float_bits *)out)[i] = (uint32_t)((const half_bits *)in)[i] << 16;
}

void bf16_round(float *values, uint64_t count) {
  for (uint64_t i = 0; i < count; i++)
    ((float_bits *)values)[i] = bits_rounded(((float_bits *)values)[i]);
}

bool bf16_load(struct region *region, uint64_t offset, uint64_t bytes, bool narrow, void *out) {
  _Alignas(64) float piece[PIECE_FLOATS];
  bool intact = true;
  if (!narrow)
    return region_load(region, offset, bytes, out);
  for (uint64_t at = 0; at < bytes; at += PIECE_BYTES) {
    uint64_t part = min_u64(PIECE_BYTES, bytes - at);
    intact &= region_load(region, offset + at, part, piece);
    bf16_narrow((uint8_t *)out + at / 2, piece, part / sizeof(float));
  }
  return intact;
}
