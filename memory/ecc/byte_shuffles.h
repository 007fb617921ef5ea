/* Byte shuffles within lanes of 16 bytes. AVX2 has two such lanes to a register and NEON has one,
 * so the codes' kernels for both are one source. */
#pragma once

#include "memory/vector.h"

typedef uint8_t octets __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t pairs __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t quads __attribute__((vector_size(VECTOR_BYTES)));

/* zip_low() and zip_high() interleave the lower or upper halves of each lane of two registers.
 * look_up() indexes a table of 16 bytes. Zipping eight consecutive registers down to one gives a
 * byte for each run of eight bytes, and in_address_order() sorts those bytes by the runs'
 * addresses. */
#ifdef ISA_IS_avx2

INLINE octets zip_low(octets a, octets b) {
  return (octets)_mm256_unpacklo_epi8((__m256i)a, (__m256i)b);
}

INLINE octets zip_high(octets a, octets b) {
  return (octets)_mm256_unpackhi_epi8((__m256i)a, (__m256i)b);
}

INLINE octets look_up(const uint8_t *table, octets indices) {
  __m256i in_both_lanes = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
  return (octets)_mm256_shuffle_epi8(in_both_lanes, (__m256i)indices);
}

INLINE octets in_address_order(octets runs) {
  const __m128i order = _mm_setr_epi8(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15);
  return (octets)_mm256_shuffle_epi8(_mm256_permute4x64_epi64((__m256i)runs, 0xd8),
                                     _mm256_broadcastsi128_si256(order));
}

/* Interleaves two whole registers. */
INLINE void zip_whole(words *out, octets a, octets b) {
  __m256i low = (__m256i)zip_low(a, b);
  __m256i high = (__m256i)zip_high(a, b);
  out[0] = (words)_mm256_permute2x128_si256(low, high, 0x20);
  out[1] = (words)_mm256_permute2x128_si256(low, high, 0x31);
}

#else
#include <arm_neon.h>

INLINE octets zip_low(octets a, octets b) {
  return (octets)vzip1q_u8((uint8x16_t)a, (uint8x16_t)b);
}

INLINE octets zip_high(octets a, octets b) {
  return (octets)vzip2q_u8((uint8x16_t)a, (uint8x16_t)b);
}

INLINE octets look_up(const uint8_t *table, octets indices) {
  return (octets)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)indices);
}

INLINE octets in_address_order(octets runs) {
  return runs;
}

INLINE void zip_whole(words *out, octets a, octets b) {
  out[0] = (words)zip_low(a, b);
  out[1] = (words)zip_high(a, b);
}

#endif
