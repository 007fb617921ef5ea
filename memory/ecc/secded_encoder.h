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
INLINE octets secded_extra(int byte, octets bytes) {
#define EXTRAS(byte) SECDED_TABLE(SECDED_EXTRA, byte, 0)
  static const uint8_t extras[8][16] = {SECDED_EACH_BYTE(EXTRAS)};
  return look_up(in_each_lane(extras[byte]), (bytes ^ shifted_down_4(bytes)) & 15);
}

/* XORs of some of the bytes of eight words to a lane. The names list the bytes that go into the
 * lane's lower half, and then those that go into its upper half. */
struct secded_sums {
  octets of_0_and_1, of_02_and_13, of_26_and_37, of_0246_and_1357;
};

/* Three rounds of zips sort the bytes of four registers by their place in the word. */
INLINE struct secded_sums secded_sum_four(const words *v) {
  octets first[2]; /* bytes 0 to 3 of four words */
  octets both[2];  /* the same, XOR bytes 4 to 7 */
  for (size_t i = 0; i < 2; i++) {
    octets even_words = zip_low(1, (octets)v[2 * i], (octets)v[2 * i + 1]);
    octets odd_words = zip_high(1, (octets)v[2 * i], (octets)v[2 * i + 1]);
    first[i] = zip_low(1, even_words, odd_words);
    both[i] = first[i] ^ zip_high(1, even_words, odd_words);
  }
  struct secded_sums sums = {.of_0_and_1 = zip_low(4, first[0], first[1]),
                             .of_26_and_37 = zip_high(4, both[0], both[1])};
  sums.of_02_and_13 = sums.of_0_and_1 ^ zip_high(4, first[0], first[1]);
  sums.of_0246_and_1357 = sums.of_26_and_37 ^ zip_low(4, both[0], both[1]);
  return sums;
}

/* A check byte is the XOR of all eight bytes, and of the extra bits of four sums: byte 0, and the
 * bytes whose number has the bit 1, 2 or 4 set. Each lane gets the check bytes of `a`'s eight words
 * and then those of `b`'s. */
INLINE octets secded_checks(struct secded_sums a, struct secded_sums b) {
  octets zero = zip_low(8, a.of_0_and_1, b.of_0_and_1);
  octets ones = zip_high(8, a.of_0246_and_1357, b.of_0246_and_1357);
  octets all = zip_low(8, a.of_0246_and_1357, b.of_0246_and_1357) ^ ones;
  octets twos = fold_halves(a.of_26_and_37, b.of_26_and_37);
  octets fours = fold_halves(a.of_02_and_13, b.of_02_and_13) ^ all;
  return all ^ secded_extra(0, zero) ^ secded_extra(1, ones) ^ secded_extra(2, twos) ^
         secded_extra(4, fours);
}

/* A lane of data holds two words, so address order takes two check bytes from each lane in turn. */
static inline void secded_encode_granule(const words *granule, uint8_t *check) {
#if defined(ISA_IS_avx512bw)
  static const uint16_t order[32] = {0, 8, 16, 24, 1, 9, 17, 25, 2, 10, 18, 26, 3, 11, 19, 27};
  struct secded_sums sums = secded_sum_four(granule);
  *(check_words *)check = (check_words)_mm512_castsi512_si256(
      _mm512_permutexvar_epi16(_mm512_loadu_si512(order), (__m512i)secded_checks(sums, sums)));
#elif defined(ISA_IS_avx2)
  octets checks = secded_checks(secded_sum_four(granule), secded_sum_four(granule + 4));
  *(check_words *)check = (check_words)zip_lanes((__m256i)checks);
#else
  for (size_t i = 0; i < GRANULE_VECTORS; i += BATCH_VECTORS)
    ((words *)check)[i / BATCH_VECTORS] =
        (words)secded_checks(secded_sum_four(granule + i), secded_sum_four(granule + i + 4));
#endif
}

#endif

DEFINE_ENCODER(secded, GRANULE_BYTES / 8, false);
