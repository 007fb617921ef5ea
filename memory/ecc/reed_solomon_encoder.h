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
#include "memory/ecc/byte_shuffles.h"

INLINE octets rs_times(const struct gf_factor *factor, octets values) {
  return look_up(factor->nibbles[0], values & 15) ^ look_up(factor->nibbles[1], values >> 4);
}

/* Four perfect shuffles put byte j of each run of eight into register j. */
INLINE void rs_transpose(octets *v) {
  for (int pass = 0; pass < 4; pass++) {
    octets next[8];
    for (size_t i = 0; i < 4; i++) {
      next[2 * i] = zip_low(v[i], v[i + 4]);
      next[2 * i + 1] = zip_high(v[i], v[i + 4]);
    }
    for (size_t i = 0; i < 8; i++)
      v[i] = next[i];
  }
}

/* Each word's sum for one power. A longer word's runs of eight are folded onto its first. */
INLINE octets rs_power_sum(const struct rs_tables *tables, int symbols, int power,
                           const octets *v) {
  const struct gf_factor *steps = tables->steps[power];
  octets sum = v[7];
  for (int j = 6; j >= 0; j--)
    sum = (power ? rs_times(&steps[0], sum) : sum) ^ v[j];
  sum = in_address_order(sum);
  if (symbols >= 16)
    sum ^= (octets)((pairs)(power ? rs_times(&steps[3], sum) : sum) >> 8);
  if (symbols >= 32)
    sum ^= (octets)((quads)(power ? rs_times(&steps[4], sum) : sum) >> 16);
  return sum;
}

INLINE void rs_encode_eight(const struct rs_tables *tables, int symbols, int checks,
                            const words *in, words *out) {
  octets v[8];
  octets sums[RS_MAX_CHECKS];
  octets solved[RS_MAX_CHECKS] = {0};
  for (size_t i = 0; i < 8; i++)
    v[i] = (octets)in[i];
  rs_transpose(v);
  for (int power = 0; power < checks; power++)
    sums[power] = rs_power_sum(tables, symbols, power, v);
  for (int i = 0; i < checks; i++)
    for (int power = 0; power < checks; power++)
      solved[i] ^= rs_times(&tables->solve[i][power], sums[power]);
  if (symbols == 8) { /* two bytes for each run of eight, so twice a register's worth */
    zip_whole(out, solved[0], solved[1]);
    return;
  }
  uint32_t first_bytes = checks == 2 ? 0x00ff00ff : 0xff;
  quads packed = {0};
  for (int i = 0; i < checks; i++)
    packed |= ((quads)solved[i] & first_bytes) << 8 * i;
  *out = (words)packed;
}

INLINE void rs_encode_granule(const struct rs_tables *tables, int symbols, int checks,
                              const words *granule, uint8_t *check) {
  for (int i = 0; i < GRANULE_VECTORS; i += 8)
    rs_encode_eight(tables, symbols, checks, granule + i, (words *)check + i * checks / symbols);
}

#endif

#define RS_ENCODER(name, symbols, checks)                                                          \
  static inline void name##_encode_granule(const words *granule, uint8_t *check) {                 \
    rs_encode_granule(&rs_##name, symbols, checks, granule, check);                                \
  }                                                                                                \
  DEFINE_ENCODER(name, GRANULE_BYTES / (symbols) * (checks), true)

RS_ENCODER(ddr5, 8, 2);
RS_ENCODER(chipkill, 16, 2);
RS_ENCODER(ssc_dsd, 32, 4);
