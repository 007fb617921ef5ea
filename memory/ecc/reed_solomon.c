#include "memory/ecc/reed_solomon.h"

#include <isa-l/erasure_code.h>
#include <string.h>

#include "base/numbers.h"

struct rs_tables rs_ddr5, rs_chipkill, rs_ssc_dsd;

static uint8_t gf_power(int exponent) {
  uint8_t value = 1;
  while (exponent-- > 0)
    value = gf_mul(value, 2);
  return value;
}

static struct gf_factor factor_of(uint8_t constant) {
  struct gf_factor factor = {0};
  for (int nibble = 0; nibble < 16; nibble++) {
    factor.nibbles[0][nibble] = gf_mul(constant, (uint8_t)nibble);
    factor.nibbles[1][nibble] = gf_mul(constant, (uint8_t)(nibble << 4));
  }
  return factor;
}

/* GF2P8AFFINEQB takes an 8x8 bit matrix whose byte 7 - r lists the inputs of output bit r. */
static uint64_t matrix_of(uint8_t constant) {
  uint64_t matrix = 0;
  for (int in = 0; in < 8; in++)
    for (int out = 0; out < 8; out++)
      matrix |= (uint64_t)(gf_mul(constant, (uint8_t)(1 << in)) >> out & 1) << (8 * (7 - out) + in);
  return matrix;
}

/* The check symbols of the word that has 1 in symbol `at`, and 0 in the others. */
static void encode_unit(const struct rs_tables *tables, int symbols, int checks, int at,
                        uint8_t *check) {
  uint8_t unit[RS_MAX_SYMBOLS] = {0};
  unit[at] = 1;
  rs_encode(tables, symbols, checks, unit, check);
}

static void make_wide_tables(struct rs_tables *tables, int symbols, int checks) {
  struct rs_wide *wide = &tables->wide;
  int words = GRANULE_BYTES / symbols;
  int half = words / 2;
  for (int at = 0; at < 64; at++) {
    int word = at % words;
    for (int i = 0; i < 2; i++) {
      wide->halves[i][at] = (uint8_t)(at % half * symbols + i * symbols / 2 + at / half);
      wide->quarters[i][at / 4] =
          (uint32_t)(word / half * 64 + i * 32 + at / words * half + word % half) / 4;
    }
    wide->by_word[at] = (uint8_t)(at % checks * (64 / checks) + at / checks);
  }
  for (int at = 0; at < GRANULE_BYTES; at += 8) {
    uint8_t check[RS_MAX_CHECKS];
    encode_unit(tables, symbols, checks, at / words, check);
    for (int i = 0; i < checks; i++)
      wide->matrices[i][at / 8] = matrix_of(check[i]);
  }
}

static void make_shuffle_tables(struct rs_tables *tables, int symbols, int checks) {
  struct rs_shuffles *shuffles = &tables->shuffles;
  uint8_t check[RS_MAX_CHECKS];
  for (int at = 0; at < RS_MAX_SYMBOLS; at += 2) {
    encode_unit(tables, symbols, checks, at % symbols, check);
    for (int i = 0; i < checks; i++)
      for (int nibble = 0; nibble < 2; nibble++)
        memcpy(shuffles->columns[i][nibble][at % 16 / 2][at / 16],
               factor_of(check[i]).nibbles[nibble], 16);
  }
  /* The first prefix counts for symbol 0, and the second takes that back to count for symbol 2. */
  uint8_t first = shuffles->columns[1][0][0][0][1] ^ shuffles->columns[1][0][1][0][1];
  for (int k = 0; k < RS_COLUMNS + 2; k++)
    memcpy(shuffles->prefixes[k], factor_of(gf_mul(first, gf_power(2 * k))).nibbles[0], 16);
  uint8_t generator[RS_MAX_CHECKS + 1] = {1};
  for (int root = 0; root < checks; root++)
    for (int i = root + 1; i >= 0; i--)
      generator[i] = gf_mul(generator[i], gf_power(root)) ^ (i ? generator[i - 1] : 0);
  for (int i = 0; i < checks; i++)
    shuffles->feedback[i] = factor_of(generator[i]);
}

static void make_tables(struct rs_tables *tables, int symbols, int checks) {
  uint8_t locators[RS_MAX_CHECKS * RS_MAX_CHECKS];
  uint8_t inverse[RS_MAX_CHECKS * RS_MAX_CHECKS];
  for (int power = 0; power < checks; power++) {
    tables->steps[power] = factor_of(gf_power(power));
    for (int i = 0; i < checks; i++)
      locators[power * checks + i] = gf_power(power * (symbols + i));
  }
  gf_invert_matrix(locators, inverse, checks);
  for (int i = 0; i < checks * checks; i++)
    tables->solve[i / checks][i % checks] = factor_of(inverse[i]);
  make_wide_tables(tables, symbols, checks);
  make_shuffle_tables(tables, symbols, checks);
}

__attribute__((constructor(RS_TABLES_PRIORITY))) static void make_all_tables(void) {
  make_tables(&rs_ddr5, 8, 2);
  make_tables(&rs_chipkill, 16, 2);
  make_tables(&rs_ssc_dsd, 32, 4);
}

/* Adds `count` symbols, highest locator first, to Horner's sum for each power. */
static inline void add_symbols(const struct rs_tables *tables, int checks, const uint8_t *symbols,
                               int count, uint8_t *sums) {
  checks = (int)min_u64((uint64_t)checks, RS_MAX_CHECKS); /* shows the compiler the arrays' bound */
  for (int j = count; j-- > 0;)
    for (int power = 0; power < checks; power++)
      sums[power] = (power ? gf_times(&tables->steps[power], sums[power]) : sums[0]) ^ symbols[j];
}

void rs_encode(const struct rs_tables *tables, int symbols, int checks, const uint8_t *word,
               uint8_t *check) {
  uint8_t sums[RS_MAX_CHECKS] = {0};
  add_symbols(tables, checks, word, symbols, sums);
  for (int i = 0; i < checks; i++) {
    check[i] = 0;
    for (int power = 0; power < checks; power++)
      check[i] ^= gf_times(&tables->solve[i][power], sums[power]);
  }
}

/* One wrong symbol makes the sums a geometric series: its error, times powers of its locator. */
static inline enum word_state decode(const struct rs_tables *tables, int symbols, int checks,
                                     uint8_t *word, uint8_t *check, uint64_t *syndrome) {
  uint8_t sums[RS_MAX_CHECKS] = {0};
  add_symbols(tables, checks, check, checks, sums);
  add_symbols(tables, checks, word, symbols, sums);
  *syndrome = 0;
  for (int power = 0; power < checks; power++)
    *syndrome |= (uint64_t)sums[power] << 8 * power;
  if (*syndrome == 0)
    return WORD_CLEAN;
  uint8_t locator = gf_mul(sums[1], gf_inv(sums[0]));
  for (int power = 1; power < checks; power++)
    if (sums[power] != gf_mul(sums[power - 1], locator))
      return WORD_UNCORRECTABLE;
  uint8_t candidate = 1;
  for (int at = 0; at < symbols + checks;
       at++, candidate = gf_times(&tables->steps[1], candidate)) {
    if (candidate == locator) {
      *(at < symbols ? &word[at] : &check[at - symbols]) ^= sums[0];
      return WORD_CORRECTED;
    }
  }
  return WORD_UNCORRECTABLE;
}

#define SYMBOL_CODE(name, symbols, checks)                                                         \
  static enum word_state decode_##name(uint8_t *word, uint8_t *check, uint64_t *syndrome) {        \
    return decode(&rs_##name, symbols, checks, word, check, syndrome);                             \
  }                                                                                                \
  const struct code code_##name = {.word_bytes = (symbols),                                        \
                                   .check_bytes = (checks),                                        \
                                   .symbol_bits = 8,                                               \
                                   .beats = 2,                                                     \
                                   .decode = decode_##name}

SYMBOL_CODE(ddr5, 8, 2);
SYMBOL_CODE(chipkill, 16, 2);
SYMBOL_CODE(ssc_dsd, 32, 4);
