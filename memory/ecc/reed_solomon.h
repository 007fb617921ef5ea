/* Reed-Solomon codes over GF(256) that correct one symbol. A symbol is what one x4 chip sends in
 * two beats, so each code survives the loss of a whole chip.
 *
 *   ddr5      RS(10,8), across a DDR5 sub-channel's ten chips
 *   chipkill  RS(18,16)
 *   ssc-dsd   RS(36,32), which could correct two symbols but corrects one so as to detect three
 *
 * Data symbol j has the locator a^j and check symbol i the locator a^(k + i), where a = 2 and k is
 * the number of data symbols. A word is a codeword when, for each power p below the number of check
 * symbols, its symbols times their locators to the p add up to zero. */
#pragma once

#include "memory/ecc/code.h"

enum { RS_MAX_CHECKS = 4, RS_MAX_SYMBOLS = 32, RS_COLUMNS = 8 };

/* Tables that multiply by a constant: the products with each low nibble and each high nibble. */
struct gf_factor {
  uint8_t nibbles[2][16];
};

/* For AVX-512 with GFNI. Two rounds of permutations sort a granule by symbol and then by word, so
 * that each eight bytes take one bit matrix of GF2P8AFFINEQB. The products are folded into one
 * register, with a section for each check symbol, and a last permutation sorts that by word. */
struct rs_wide {
  _Alignas(64) uint8_t halves[2][64]; /* round 1 picks half of the symbols of half of the words */
  uint32_t quarters[2][16]; /* round 2 joins two such results, and halves the symbols again */
  uint64_t matrices[RS_MAX_CHECKS][GRANULE_BYTES / 8];
  uint8_t by_word[64];
};

/* For byte shuffles, as reed_solomon_shuffle_encoder.h describes. Each 16 bytes are the products of
 * a constant with every nibble. */
struct rs_shuffles {
  /* [check symbol][low or high nibble][column][lane]: what the column's even symbol adds. */
  _Alignas(64) uint8_t columns[RS_MAX_CHECKS][2][RS_COLUMNS][2][16];
  /* [k]: what the XOR of a word's first k + 1 even symbols adds to the second of two checks. */
  uint8_t prefixes[RS_COLUMNS + 2][16];
  struct gf_factor feedback[RS_MAX_CHECKS]; /* the generator polynomial, lowest power first */
};

struct rs_tables {
  struct rs_wide wide;
  struct rs_shuffles shuffles;
  struct gf_factor steps[RS_MAX_CHECKS];                /* [p]: a^p */
  struct gf_factor solve[RS_MAX_CHECKS][RS_MAX_CHECKS]; /* turns power sums into check symbols */
};

/* Filled in before main(), by a constructor of this priority, and never changed. */
#define RS_TABLES_PRIORITY 101
extern struct rs_tables rs_ddr5, rs_chipkill, rs_ssc_dsd;

static inline uint8_t gf_times(const struct gf_factor *factor, uint8_t value) {
  return factor->nibbles[0][value & 15] ^ factor->nibbles[1][value >> 4];
}

/* The check symbols of one word: the reference that every kernel must match. */
void rs_encode(const struct rs_tables *tables, int symbols, int checks, const uint8_t *word,
               uint8_t *check);
