/* Reed-Solomon codes over GF(256) that correct one symbol, shared by the decoder and the kernels.
 *
 * Data symbol j has the locator a^j and check symbol i the locator a^(k + i), where a = 2 and k is
 * the number of data symbols. A word is a codeword when, for each power p below the number of check
 * symbols, its symbols times their locators to the p add up to zero. */
#ifndef MEMORY_ECC_REED_SOLOMON_H
#define MEMORY_ECC_REED_SOLOMON_H

#include "memory/ecc/code.h"

enum { RS_MAX_CHECKS = 4, RS_MAX_LEVELS = 5 };

/* Multiplication by a constant. */
struct gf_factor {
  uint8_t nibbles[2][16];
};

/* For AVX-512. Two rounds of permutations sort a granule by symbol and then by word, so that each
 * eight bytes take one bit matrix of GF2P8AFFINEQB. The products are folded into one register, with
 * a section for each check symbol, and a last permutation sorts that by word. */
struct rs_wide {
  _Alignas(64) uint8_t halves[2][64]; /* from half of the words, half of their symbols */
  uint32_t quarters[2][16];           /* from two of those, half of the symbols again */
  uint64_t matrices[RS_MAX_CHECKS][GRANULE_BYTES / 8];
  uint8_t by_word[64];
};

struct rs_tables {
  struct rs_wide wide;
  struct gf_factor steps[RS_MAX_CHECKS][RS_MAX_LEVELS]; /* [p][level]: a^(p * 2^level) */
  struct gf_factor solve[RS_MAX_CHECKS]
                        [RS_MAX_CHECKS]; /* from the data's sums to the check symbols */
};

/* Filled in before main() and never changed. */
extern struct rs_tables rs_ddr5, rs_chipkill, rs_ssc_dsd;

static inline uint8_t gf_times(const struct gf_factor *factor, uint8_t value) {
  return factor->nibbles[0][value & 15] ^ factor->nibbles[1][value >> 4];
}

/* The check symbols of one word: the reference that every kernel must match. */
void rs_encode(const struct rs_tables *tables, int symbols, int checks, const uint8_t *word,
               uint8_t *check);

#endif
