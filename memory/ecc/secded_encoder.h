/* SEC-DED's encoder for each instruction set. */
#pragma once

#include "memory/ecc/code_loops.h"
#include "memory/ecc/secded.h"

#if defined(ISA_IS_avx512)

/* GF2P8AFFINEQB takes an 8x8 bit matrix whose byte 7 - r lists the inputs of output bit r. */
#define INPUT(p, r, i) ((uint64_t)(SECDED_COLUMN(p, i) >> (r)&1) << (i))
#define ROW(p, r)                                                                                  \
  ((INPUT(p, r, 0) | INPUT(p, r, 1) | INPUT(p, r, 2) | INPUT(p, r, 3) | INPUT(p, r, 4) |           \
    INPUT(p, r, 5) | INPUT(p, r, 6) | INPUT(p, r, 7))                                              \
   << 8 * (7 - (r)))
#define MATRIX(p)                                                                                  \
  (ROW(p, 0) | ROW(p, 1) | ROW(p, 2) | ROW(p, 3) | ROW(p, 4) | ROW(p, 5) | ROW(p, 6) | ROW(p, 7))
#define GATHER(j) (UINT64_C(0x3830282018100800) + UINT64_C(0x0101010101010101) * (j))

/* Transposing eight words puts byte j of each into lane j, where one instruction applies that
 * byte's own matrix. The check bytes are then the XOR of the eight lanes. */
static inline void secded_encode_granule(const words *granule, uint8_t *check) {
  static const uint64_t matrices[8] = {SECDED_EACH_BYTE(MATRIX)};
  static const uint64_t transpose[8] = {SECDED_EACH_BYTE(GATHER)};
  __m512i v[4];
  for (size_t i = 0; i < 4; i++) {
    v[i] = _mm512_permutexvar_epi8(_mm512_loadu_si512(transpose), (__m512i)granule[i]);
    v[i] = _mm512_gf2p8affine_epi64_epi8(v[i], _mm512_loadu_si512(matrices), 0);
  }
  __m512i low = _mm512_unpacklo_epi64(v[0], v[1]) ^ _mm512_unpackhi_epi64(v[0], v[1]);
  __m512i high = _mm512_unpacklo_epi64(v[2], v[3]) ^ _mm512_unpackhi_epi64(v[2], v[3]);
  __m512i sum = _mm512_permutex2var_epi64(low, _mm512_setr_epi64(0, 1, 8, 9, 4, 5, 12, 13), high) ^
                _mm512_permutex2var_epi64(low, _mm512_setr_epi64(2, 3, 10, 11, 6, 7, 14, 15), high);
  *(check_words *)check =
      (check_words)(_mm512_castsi512_si256(sum) ^ _mm512_extracti64x4_epi64(sum, 1));
}

#elif defined(ISA_IS_scalar)

static inline void secded_encode_granule(const words *granule, uint8_t *check) {
  for (size_t word = 0; word < GRANULE_BYTES / 8; word++)
    check[word] = secded_encode((const uint8_t *)granule + 8 * word);
}

#else
#include "memory/ecc/byte_shuffles.h"

/* SECDED_EXTRA depends only on a bit's group, and bits i and i + 4 share one. So a byte's two
 * nibbles can be XORed and looked up together. */
INLINE octets secded_extra(const uint8_t *table, octets bytes) {
  return look_up(table, (bytes ^ (octets)((pairs)bytes >> 4)) & 15);
}

/* Zipping two registers splits their contents by the top bit of the position in a lane. Four rounds
 * would put byte j of all the words of eight registers into a register of its own. We XOR on the
 * way, since only five sums of bytes are needed. They are byte 0, all eight, and those whose number
 * has the bit 1, 2 or 4 set. */
INLINE octets secded_encode_eight(const words *v) {
#define EXTRAS(byte) SECDED_TABLE(SECDED_EXTRA, byte, 0)
  static const uint8_t extras[8][16] = {SECDED_EACH_BYTE(EXTRAS)};
  octets zero[2];
  octets fours[2];
  octets twos[2];
  octets all[2];
  for (size_t odd = 0; odd < 2; odd++) { /* a lane holds an even word and an odd one */
    octets half[4];
    for (size_t i = 0; i < 4; i++)
      half[i] =
          odd ? zip_high((octets)v[i], (octets)v[i + 4]) : zip_low((octets)v[i], (octets)v[i + 4]);
    octets low[2] = {zip_low(half[0], half[2]), zip_low(half[1], half[3])};
    octets high[2] = {zip_high(half[0], half[2]), zip_high(half[1], half[3])};
    zero[odd] = zip_low(low[0], low[1]);
    fours[odd] = zip_low(high[0], high[1]) ^ zip_high(high[0], high[1]);
    twos[odd] = zip_high(low[0] ^ high[0], low[1] ^ high[1]);
    all[odd] = zip_low(low[0] ^ high[0], low[1] ^ high[1]) ^ twos[odd];
  }
  octets ones = zip_high(all[0], all[1]);
  return in_address_order(
      zip_low(all[0], all[1]) ^ ones ^ secded_extra(extras[1], ones) ^
      secded_extra(extras[2], zip_low(twos[0], twos[1]) ^ zip_high(twos[0], twos[1])) ^
      secded_extra(extras[4], zip_low(fours[0], fours[1]) ^ zip_high(fours[0], fours[1])) ^
      secded_extra(extras[0], zip_low(zero[0], zero[1])));
}

static inline void secded_encode_granule(const words *granule, uint8_t *check) {
  for (size_t i = 0; i < GRANULE_VECTORS / 8; i++)
    ((words *)check)[i] = (words)secded_encode_eight(granule + 8 * i);
}

#endif

DEFINE_ENCODER(secded, GRANULE_BYTES / 8, false);
