/* Byte shuffles within lanes of 16 bytes. NEON has one such lane to a register, AVX2 has two and
 * AVX-512 has four, so the codes' kernels for all three are one source. */
#pragma once

#include "memory/vector.h"

typedef uint8_t octets __attribute__((vector_size(VECTOR_BYTES)));

/* A kernel works on a batch of registers at a time: a granule, or under NEON half of one. */
enum { BATCH_VECTORS = VECTOR_BYTES == 64 ? 4 : 8 };

/* Each of these works on every lane alike:
 *
 *   zip_low(n, a, b)     interleaves the lower halves of a and b, in units of n bytes: 1, 2, 4 or 8
 *   zip_high(n, a, b)    does the same with the upper halves
 *   fold_halves(a, b)    is zip_low(8, a, b) ^ zip_high(8, a, b)
 *   look_up(table, i)    replaces each byte of i, which is below 16, with that byte of the table
 *   in_each_lane(bytes)  loads 16 bytes
 *   shifted_down_4(a)    has each byte's high nibble in its low nibble, and anything above that
 */
#if defined(ISA_IS_neon)
#include <arm_neon.h>

#define ZIP(half, bits, lanes)                                                                     \
  (octets) vzip##half##q_u##bits((uint##bits##x##lanes##_t)a, (uint##bits##x##lanes##_t)b)

INLINE octets zip_low(int n, octets a, octets b) {
  return n == 1 ? ZIP(1, 8, 16) : n == 2 ? ZIP(1, 16, 8) : n == 4 ? ZIP(1, 32, 4) : ZIP(1, 64, 2);
}

INLINE octets zip_high(int n, octets a, octets b) {
  return n == 1 ? ZIP(2, 8, 16) : n == 2 ? ZIP(2, 16, 8) : n == 4 ? ZIP(2, 32, 4) : ZIP(2, 64, 2);
}

INLINE octets look_up(octets table, octets indices) {
  return (octets)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)indices);
}

INLINE octets in_each_lane(const uint8_t *bytes) {
  return (octets)vld1q_u8(bytes);
}

INLINE octets shifted_down_4(octets a) {
  return a >> 4;
}

#else

#if defined(ISA_IS_avx2)
typedef __m256i x86_vector;
#define X86(name) _mm256_##name
#define X86_BROADCAST_LANE _mm256_broadcastsi128_si256
#else
typedef __m512i x86_vector;
#define X86(name) _mm512_##name
#define X86_BROADCAST_LANE _mm512_broadcast_i32x4
#endif

#define ZIP(half, bits) (octets) X86(unpack##half##_epi##bits)((x86_vector)a, (x86_vector)b)

INLINE octets zip_low(int n, octets a, octets b) {
  return n == 1 ? ZIP(lo, 8) : n == 2 ? ZIP(lo, 16) : n == 4 ? ZIP(lo, 32) : ZIP(lo, 64);
}

INLINE octets zip_high(int n, octets a, octets b) {
  return n == 1 ? ZIP(hi, 8) : n == 2 ? ZIP(hi, 16) : n == 4 ? ZIP(hi, 32) : ZIP(hi, 64);
}

INLINE octets look_up(octets table, octets indices) {
  return (octets)X86(shuffle_epi8)((x86_vector)table, (x86_vector)indices);
}

INLINE octets in_each_lane(const uint8_t *bytes) {
  return (octets)X86_BROADCAST_LANE(_mm_loadu_si128((const __m128i *)bytes));
}

INLINE octets shifted_down_4(octets a) {
  return (octets)X86(srli_epi16)((x86_vector)a, 4);
}

#endif

INLINE octets fold_halves(octets a, octets b) {
#if defined(ISA_IS_avx2) /* a blend needs no shuffle pipe */
  return (octets)(_mm256_blend_epi32((__m256i)a, (__m256i)b, 0xcc) ^
                  _mm256_alignr_epi8((__m256i)b, (__m256i)a, 8));
#else
  return zip_low(8, a, b) ^ zip_high(8, a, b);
#endif
}

#if !defined(ISA_IS_neon)
/* Interleaves the two halves of each lane, in units of two bytes. */
INLINE __m256i zip_halves(__m256i a) {
  static const uint8_t order[16] = {0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15};
  return _mm256_shuffle_epi8(a,
                             _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)order)));
}

/* Interleaves the two lanes, in units of two bytes. */
INLINE __m256i zip_lanes(__m256i a) {
  return zip_halves(_mm256_permute4x64_epi64(a, 0xd8));
}
#endif
