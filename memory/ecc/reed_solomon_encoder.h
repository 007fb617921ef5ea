/* The Reed-Solomon codes' encoders for each instruction set, for 8, 16 or 32 data symbols to a
 * word. */
#pragma once

#include "memory/ecc/code_loops.h"
#include "memory/ecc/reed_solomon.h"

#if defined(ISA_IS_avx512)

/* The sum of the halves of `a`, and beside it that of the halves of `b`. */
INLINE __m512i rs_fold_halves(__m512i a, __m512i b) {
  return _mm512_shuffle_i64x2(a, b, 0x44) ^ _mm512_shuffle_i64x2(a, b, 0xee);
}

/* The comment on struct rs_wide describes the steps. */
INLINE void rs_encode_granule(const struct rs_tables *tables, int symbols, int checks,
                              const words *granule, uint8_t *check) {
  const struct rs_wide *wide = &tables->wide;
  __m512i v[4];
  __m512i sums[RS_MAX_CHECKS] = {0};
  for (size_t half = 0; half < 2; half++) {
    __m512i order = _mm512_load_si512(wide->halves[half]);
    __m512i first = _mm512_permutex2var_epi8((__m512i)granule[0], order, (__m512i)granule[1]);
    __m512i second = _mm512_permutex2var_epi8((__m512i)granule[2], order, (__m512i)granule[3]);
    for (size_t i = 0; i < 2; i++)
      v[2 * half + i] =
          _mm512_permutex2var_epi32(first, _mm512_load_si512(wide->quarters[i]), second);
  }
  for (int i = 0; i < checks; i++)
    for (size_t k = 0; k < 4; k++)
      sums[i] ^=
          _mm512_gf2p8affine_epi64_epi8(v[k], _mm512_load_si512(wide->matrices[i] + 8 * k), 0);
  __m512i all = rs_fold_halves(sums[0], sums[1]);
  if (checks == 4) {
    __m512i rest = rs_fold_halves(sums[2], sums[3]);
    all = _mm512_shuffle_i64x2(all, rest, 0x88) ^ _mm512_shuffle_i64x2(all, rest, 0xdd);
  }
  all = _mm512_permutexvar_epi8(_mm512_load_si512(wide->by_word), all);
  if (symbols == 8)
    *(words *)check = (words)all;
  else
    *(check_words *)check =
        (check_words)(_mm512_castsi512_si256(all) ^ _mm512_extracti64x4_epi64(all, 1));
}

#elif defined(ISA_IS_scalar)

INLINE void rs_encode_granule(const struct rs_tables *tables, int symbols, int checks,
                              const words *granule, uint8_t *check) {
  for (int word = 0; word < GRANULE_BYTES / symbols; word++)
    rs_encode(tables, symbols, checks, (const uint8_t *)granule + word * symbols,
              check + word * checks);
}

#else
#include "memory/ecc/reed_solomon_shuffle_encoder.h"
#endif

#define RS_ENCODER(name, symbols, checks)                                                          \
  static inline void name##_encode_granule(const words *granule, uint8_t *check) {                 \
    rs_encode_granule(&rs_##name, symbols, checks, granule, check);                                \
  }                                                                                                \
  DEFINE_ENCODER(name, GRANULE_BYTES / (symbols) * (checks), true)

RS_ENCODER(ddr5, 8, 2);
RS_ENCODER(chipkill, 16, 2);
RS_ENCODER(ssc_dsd, 32, 4);
