#include "base/random.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t random_key(uint64_t seed, enum purpose purpose, uint64_t subject) {
  const uint64_t parts[] = {seed, purpose, subject};
  return XXH3_64bits(parts, sizeof parts);
}

uint64_t random_at(uint64_t key, uint64_t counter) {
  return XXH3_64bits_withSeed(&counter, sizeof counter, key);
}

uint64_t random_below(struct random *random, uint64_t bound) {
  __uint128_t scaled = (__uint128_t)random_at(random->key, random->counter++) * bound;
  return (uint64_t)(scaled >> 64);
}

double random_fraction(struct random *random) {
  return ((double)(random_at(random->key, random->counter++) >> 12) + 0.5) * 0x1p-52;
}

void random_floats(uint64_t key, uint64_t first, size_t count, float deviation, float *out) {
  const float sqrt_3 = 1.7320508F; /* a uniform variable's half-width over its deviation */
  const float scale = deviation * sqrt_3 * 0x1p-23F;
  for (size_t i = 0; i < count; i++) {
    int32_t centred = (int32_t)(random_at(key, first + i) >> 40) - (1 << 23);
    out[i] = (float)(centred | 1) * scale;
  }
}

uint64_t hash_bytes(const void *data, size_t bytes) {
  return XXH3_64bits(data, bytes);
}
