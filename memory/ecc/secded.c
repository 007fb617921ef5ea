#include "memory/ecc/secded.h"

#define BYTE(byte)                                                                                 \
  { SECDED_TABLE(SECDED_COLUMN, byte, 0), SECDED_TABLE(SECDED_COLUMN, byte, 4) }

/* [byte of the word][low or high nibble][its value] */
static const uint8_t nibbles[8][2][16] = {SECDED_EACH_BYTE(BYTE)};

uint8_t secded_encode(const uint8_t *word) {
  uint8_t check = 0;
  for (int byte = 0; byte < 8; byte++)
    check ^= nibbles[byte][0][word[byte] & 15] ^ nibbles[byte][1][word[byte] >> 4];
  return check;
}

static enum word_state decode(uint8_t *word, uint8_t *check, uint64_t *syndrome) {
  uint8_t wrong = secded_encode(word) ^ *check;
  *syndrome = wrong;
  if (wrong == 0)
    return WORD_CLEAN;
  if ((wrong & (wrong - 1)) == 0) {
    *check ^= wrong;
    return WORD_CORRECTED;
  }
  for (int bit = 0; bit < 64; bit++) {
    if (SECDED_COLUMN(bit / 8, bit % 8) == wrong) {
      word[bit / 8] ^= (uint8_t)(1 << bit % 8);
      return WORD_CORRECTED;
    }
  }
  return WORD_UNCORRECTABLE;
}

const struct code code_secded = {
    .word_bytes = 8, .check_bytes = 1, .symbol_bits = 1, .beats = 1, .decode = decode};
