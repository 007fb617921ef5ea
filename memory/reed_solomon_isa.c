/* The symbol codes' fast path: a granule at a time, for 8, 16 or 32 data symbols to a word. */
#include <string.h>

#include "memory/reed_solomon.h"

#define INLINE static inline __attribute__((always_inline))

enum { MAX_GRANULE_CHECKS = 64 };

#ifdef __AVX2__
#include <immintrin.h>

INLINE __m256i times(const struct gf_factor *factor, __m256i values) {
#ifdef __GFNI__
  return _mm256_gf2p8affine_epi64_epi8(values, _mm256_set1_epi64x((long long)factor->matrix), 0);
#else
  const __m256i mask = _mm256_set1_epi8(15);
  __m256i low = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)factor->nibbles[0]));
  __m256i high = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)factor->nibbles[1]));
  return _mm256_shuffle_epi8(low, values & mask) ^
         _mm256_shuffle_epi8(high, _mm256_srli_epi16(values, 4) & mask);
#endif
}

/* Four perfect shuffles put byte j of each run of eight into register j. */
INLINE void transpose(__m256i *v) {
  for (int pass = 0; pass < 4; pass++) {
    __m256i next[8];
    for (size_t i = 0; i < 4; i++) {
      next[2 * i] = _mm256_unpacklo_epi8(v[i], v[i + 4]);
      next[2 * i + 1] = _mm256_unpackhi_epi8(v[i], v[i + 4]);
    }
    for (size_t i = 0; i < 8; i++)
      v[i] = next[i];
  }
}

/* Each word's sum for one power. Runs of eight come back in address order, and a longer word's are
 * then folded onto its first. */
INLINE __m256i power_sum(const struct rs_tables *tables, int symbols, int power, const __m256i *v) {
  const __m128i order = _mm_setr_epi8(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15);
  const struct gf_factor *steps = tables->steps[power];
  __m256i sum = v[7];
  for (int j = 6; j >= 0; j--)
    sum = (power ? times(&steps[0], sum) : sum) ^ v[j];
  sum =
      _mm256_shuffle_epi8(_mm256_permute4x64_epi64(sum, 0xd8), _mm256_broadcastsi128_si256(order));
  if (symbols >= 16)
    sum ^= _mm256_srli_epi16(power ? times(&steps[3], sum) : sum, 8);
  if (symbols >= 32)
    sum ^= _mm256_srli_epi32(power ? times(&steps[4], sum) : sum, 16);
  return sum;
}

INLINE void copy_and_encode(const struct rs_tables *tables, int symbols, int checks, uint8_t *to,
                            const uint8_t *from, uint8_t *out) {
  __m256i v[8];
  __m256i sums[RS_MAX_CHECKS];
  __m256i solved[RS_MAX_CHECKS] = {0};
  for (size_t i = 0; i < 8; i++) {
    v[i] = _mm256_loadu_si256((const __m256i *)from + i);
    _mm256_storeu_si256((__m256i *)to + i, v[i]);
  }
  transpose(v);
  for (int power = 0; power < checks; power++)
    sums[power] = power_sum(tables, symbols, power, v);
  for (int i = 0; i < checks; i++)
    for (int power = 0; power < checks; power++)
      solved[i] ^= times(&tables->solve[i][power], sums[power]);
  if (symbols == 8) { /* two bytes for each run of eight, so twice a register's worth */
    __m256i low = _mm256_unpacklo_epi8(solved[0], solved[1]);
    __m256i high = _mm256_unpackhi_epi8(solved[0], solved[1]);
    _mm256_storeu_si256((__m256i *)out, _mm256_permute2x128_si256(low, high, 0x20));
    _mm256_storeu_si256((__m256i *)out + 1, _mm256_permute2x128_si256(low, high, 0x31));
    return;
  }
  __m256i first_bytes = checks == 2 ? _mm256_set1_epi16(0xff) : _mm256_set1_epi32(0xff);
  __m256i packed = _mm256_setzero_si256();
  for (int i = 0; i < checks; i++)
    packed |= _mm256_slli_epi32(solved[i] & first_bytes, 8 * i);
  _mm256_storeu_si256((__m256i *)out, packed);
}

#else

INLINE void copy_and_encode(const struct rs_tables *tables, int symbols, int checks, uint8_t *to,
                            const uint8_t *from, uint8_t *out) {
  uint8_t granule[GRANULE_BYTES];
  memcpy(granule, from, sizeof granule);
  memcpy(to, granule, sizeof granule);
  for (int word = 0; word < GRANULE_BYTES / symbols; word++)
    rs_encode(tables, symbols, checks, granule + word * symbols, out + word * checks);
}

#endif

typedef uint64_t lanes __attribute__((vector_size(32)));

INLINE bool load(const struct rs_tables *tables, int symbols, int checks, uint8_t *out,
                 const uint8_t *data, const uint8_t *check, size_t bytes) {
  const size_t granule_checks = (size_t)GRANULE_BYTES / symbols * checks;
  lanes wrong = {0};
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES, check += granule_checks) {
    lanes computed[MAX_GRANULE_CHECKS / sizeof(lanes)];
    code_prefetch(data + at);
    __builtin_prefetch(check + PREFETCH_BYTES / GRANULE_BYTES * granule_checks);
    copy_and_encode(tables, symbols, checks, out + at, data + at, (uint8_t *)computed);
    for (size_t i = 0; i < granule_checks / sizeof(lanes); i++) {
      lanes stored;
      memcpy(&stored, check + i * sizeof stored, sizeof stored);
      wrong |= computed[i] ^ stored;
    }
  }
  return (wrong[0] | wrong[1] | wrong[2] | wrong[3]) == 0;
}

INLINE void store(const struct rs_tables *tables, int symbols, int checks, uint8_t *data,
                  uint8_t *check, const uint8_t *in, size_t bytes) {
  const size_t granule_checks = (size_t)GRANULE_BYTES / symbols * checks;
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES, check += granule_checks) {
    code_prefetch(data + at);
    __builtin_prefetch(check + PREFETCH_BYTES / GRANULE_BYTES * granule_checks);
    copy_and_encode(tables, symbols, checks, data + at, in + at, check);
  }
}

#define KERNELS(name, symbols, checks)                                                             \
  static bool load_##name(uint8_t *out, const uint8_t *data, const uint8_t *check, size_t bytes) { \
    return load(&rs_##name, symbols, checks, out, data, check, bytes);                             \
  }                                                                                                \
  static void store_##name(uint8_t *data, uint8_t *check, const uint8_t *in, size_t bytes) {       \
    store(&rs_##name, symbols, checks, data, check, in, bytes);                                    \
  }                                                                                                \
  const struct code_kernels ISA_NAME(name##_kernels) = {.load = load_##name, .store = store_##name}

KERNELS(ddr5, 8, 2);
KERNELS(chipkill, 16, 2);
KERNELS(ssc_dsd, 32, 4);
