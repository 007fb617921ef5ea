#include "memory/ecc/ddr5_ondie.h"

#include <isa-l/erasure_code.h>
#include <string.h>

#include "memory/ecc/reed_solomon.h"

enum { RANK_CHECKS = DDR5_CHIPS - DDR5_DATA_CHIPS, NO_BIT = 8 * ON_DIE_WORD_BYTES };

/* Filled in before main() and never changed. Both codes are linear, so a check is the XOR of what
 * each byte adds to it. */
static struct {
  uint8_t on_die_terms[ON_DIE_WORD_BYTES][256];
  uint8_t bit_of_syndrome[256];
  uint16_t rank_terms[DDR5_DATA_CHIPS][256]; /* chip 8's byte, and above it chip 9's */
} tables;

static void make_on_die_tables(void) {
  uint8_t syndrome = gf_mul(0x80, 2);
  memset(tables.bit_of_syndrome, NO_BIT, sizeof tables.bit_of_syndrome);
  for (int bit = 0; bit < NO_BIT; bit++, syndrome = gf_mul(syndrome, 2)) {
    tables.bit_of_syndrome[syndrome] = (uint8_t)bit;
    for (int value = 0; value < 256; value++)
      if (value >> bit % 8 & 1)
        tables.on_die_terms[bit / 8][value] ^= syndrome;
  }
}

__attribute__((constructor(RS_TABLES_PRIORITY + 1))) static void make_tables(void) {
  make_on_die_tables();
  for (int chip = 0; chip < DDR5_DATA_CHIPS; chip++) {
    uint8_t unit[DDR5_DATA_CHIPS] = {0};
    uint8_t check[RANK_CHECKS];
    unit[chip] = 1;
    rs_encode(&rs_ddr5, DDR5_DATA_CHIPS, RANK_CHECKS, unit, check);
    for (int value = 0; value < 256; value++)
      tables.rank_terms[chip][value] =
          (uint16_t)(gf_mul(check[1], (uint8_t)value) << 8 | gf_mul(check[0], (uint8_t)value));
  }
}

static uint8_t on_die_check(const uint8_t *bytes) {
  uint8_t check = 0;
  for (int at = 0; at < ON_DIE_WORD_BYTES; at++)
    check ^= tables.on_die_terms[at][bytes[at]];
  return check;
}

static uint8_t *bytes_of_chip(uint8_t *word, uint8_t *check, size_t chip) {
  return chip < DDR5_DATA_CHIPS ? word + chip * ON_DIE_WORD_BYTES
                                : check + (chip - DDR5_DATA_CHIPS) * ON_DIE_WORD_BYTES;
}

static void encode_word(const uint8_t *word, uint8_t *check) {
  uint8_t *on_die = check + DDR5_RANK_CHECK_BYTES;
  for (size_t at = 0; at < ON_DIE_WORD_BYTES; at++) {
    uint16_t both = 0;
    for (size_t chip = 0; chip < DDR5_DATA_CHIPS; chip++)
      both ^= tables.rank_terms[chip][word[chip * ON_DIE_WORD_BYTES + at]];
    check[at] = (uint8_t)both;
    check[ON_DIE_WORD_BYTES + at] = (uint8_t)(both >> 8);
  }
  for (size_t chip = 0; chip < DDR5_DATA_CHIPS; chip++)
    on_die[chip] = on_die_check(word + chip * ON_DIE_WORD_BYTES);
  for (size_t chip = 0; chip < RANK_CHECKS; chip++)
    on_die[DDR5_DATA_CHIPS + chip] = on_die_check(check + chip * ON_DIE_WORD_BYTES);
}

void ddr5_ondie_encode(const uint8_t *granule, uint8_t *check) {
  for (size_t word = 0; word < GRANULE_BYTES / DDR5_ONDIE_WORD_BYTES; word++)
    encode_word(granule + word * DDR5_ONDIE_WORD_BYTES, check + word * DDR5_ONDIE_CHECK_BYTES);
}

uint8_t ddr5_ondie_correct_chip(uint8_t *bytes, uint8_t check) {
  uint8_t syndrome = on_die_check(bytes) ^ check;
  uint8_t bit = tables.bit_of_syndrome[syndrome];
  if (bit != NO_BIT)
    bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
  return syndrome;
}

/* Decodes the rank's word that has byte `at` of every chip. */
static enum word_state decode_across_chips(uint8_t *word, uint8_t *check, size_t at,
                                           uint64_t *syndrome) {
  uint8_t symbols[DDR5_CHIPS];
  for (size_t chip = 0; chip < DDR5_CHIPS; chip++)
    symbols[chip] = bytes_of_chip(word, check, chip)[at];
  enum word_state state = code_ddr5.decode(symbols, symbols + DDR5_DATA_CHIPS, syndrome);
  for (size_t chip = 0; state == WORD_CORRECTED && chip < DDR5_DATA_CHIPS; chip++)
    word[chip * ON_DIE_WORD_BYTES + at] = symbols[chip];
  return state;
}

/* The syndrome has the rank's last nonzero one in its low 16 bits, and above them a bit for each
 * chip whose own was nonzero. */
static enum word_state decode(uint8_t *word, uint8_t *check, uint64_t *syndrome) {
  uint64_t chips = 0;
  *syndrome = 0;
  for (size_t chip = 0; chip < DDR5_CHIPS; chip++)
    if (ddr5_ondie_correct_chip(bytes_of_chip(word, check, chip),
                                check[DDR5_RANK_CHECK_BYTES + chip]))
      chips |= 1U << chip;
  enum word_state state = WORD_CLEAN;
  for (size_t at = 0; at < ON_DIE_WORD_BYTES && state != WORD_UNCORRECTABLE; at++) {
    uint64_t of_rank = 0;
    state = decode_across_chips(word, check, at, &of_rank);
    if (state != WORD_CLEAN)
      *syndrome = of_rank;
  }
  *syndrome |= chips << 16;
  if (state == WORD_UNCORRECTABLE || *syndrome == 0)
    return state;
  encode_word(word, check);
  return WORD_CORRECTED;
}

const struct code code_ddr5_ondie = {.word_bytes = DDR5_ONDIE_WORD_BYTES,
                                     .check_bytes = DDR5_ONDIE_CHECK_BYTES,
                                     .symbol_bits = 1,
                                     .beats = 32,
                                     .decode = decode,
                                     .on_die_check_bytes = DDR5_CHIPS,
                                     .on_die_check = on_die_check};
