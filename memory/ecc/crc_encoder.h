/* The CRC's encoder for each instruction set. ISA-L's own is made for long buffers, and on a
 * granule would spend most of its time starting and finishing. */
#pragma once

#include "memory/ecc/code_loops.h"
#include "memory/ecc/crc.h"

#if defined(ISA_IS_avx512)

INLINE uint32_t crc_of_granule(const words *granule) {
  __m512i sum = _mm512_setzero_si512();
  for (size_t i = 0; i < GRANULE_VECTORS; i++) {
    __m512i factors = _mm512_load_si512(crc_tables.factors + 8 * i);
    sum ^= _mm512_clmulepi64_epi128((__m512i)granule[i], factors, 0x00) ^
           _mm512_clmulepi64_epi128((__m512i)granule[i], factors, 0x11);
  }
  __m256i half = _mm512_castsi512_si256(sum) ^ _mm512_extracti64x4_epi64(sum, 1);
  __m128i last = _mm256_castsi256_si128(half) ^ _mm256_extracti128_si256(half, 1);
  return (uint32_t)_mm_crc32_u64(_mm_crc32_u64(0, (uint64_t)last[0]), (uint64_t)last[1]) ^
         crc_tables.of_zeros;
}

#elif defined(ISA_IS_scalar)

INLINE uint32_t crc_of_granule(const words *granule) {
  return crc_encode((const uint8_t *)granule);
}

#elif defined(ISA_IS_avx2) || defined(ISA_IS_avx512bw)

/* Each step of a CRC waits for the one before, so the four quarters of the granule run side by
 * side. A quarter's remainder counts as part of the word after that quarter, and multiplying it by
 * that word's factor moves it to the granule's second-last word. */
INLINE uint32_t crc_of_granule(const words *granule) {
  enum { QUARTER = GRANULE_BYTES / 8 / 4 };
  _Alignas(VECTOR_BYTES) uint64_t copy[4][QUARTER];
  uint64_t crcs[4] = {UINT32_MAX};
  __m128i carried = _mm_setzero_si128();
  for (size_t i = 0; i < GRANULE_VECTORS; i++)
    ((words *)copy)[i] = granule[i];
  __asm__("" : "+m"(copy)); /* loading the words is faster than extracting them */
  for (size_t i = 0; i < QUARTER; i++)
    for (size_t part = 0; part < (i < QUARTER - 2 ? 4 : 3); part++)
      crcs[part] = _mm_crc32_u64(crcs[part], copy[part][i]);
  for (size_t part = 0; part < 3; part++)
    carried ^= _mm_clmulepi64_si128(
        _mm_cvtsi64_si128((long long)crcs[part]),
        _mm_cvtsi64_si128((long long)crc_tables.factors[(part + 1) * QUARTER]), 0);
  uint64_t crc = _mm_crc32_u64(crcs[3], copy[3][QUARTER - 2] ^ (uint64_t)carried[0]);
  return ~(uint32_t)_mm_crc32_u64(crc, copy[3][QUARTER - 1]);
}

#else
#include <arm_acle.h>

INLINE uint32_t crc_of_granule(const words *granule) {
  uint32_t crc = UINT32_MAX;
  for (size_t i = 0; i < GRANULE_VECTORS; i++)
    crc = __crc32cd(__crc32cd(crc, granule[i][0]), granule[i][1]);
  return ~crc;
}

#endif

static inline void crc_encode_granule(const words *granule, uint8_t *check) {
  uint32_t crc = crc_of_granule(granule);
  memcpy(check, &crc, sizeof crc);
}

DEFINE_ENCODER(crc, sizeof(uint32_t), false);
