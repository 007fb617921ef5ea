/* SEC-DED: corrects any one bit of 72 and detects any two. */
#include "memory/secded.h"

#define FOUR(p, at, v)                                                                             \
  SECDED_SUM(p, at, v), SECDED_SUM(p, at, (v) + 1), SECDED_SUM(p, at, (v) + 2),                    \
      SECDED_SUM(p, at, (v) + 3)
#define NIBBLE(p, at)                                                                              \
  { FOUR(p, at, 0), FOUR(p, at, 4), FOUR(p, at, 8), FOUR(p, at, 12) }
#define BYTE(p)                                                                                    \
  { NIBBLE(p, 0), NIBBLE(p, 4) }

const uint8_t secded_nibbles[8][2][16] = {SECDED_PATTERNS(BYTE)};

uint8_t secded_encode(const uint8_t *word) {
  uint8_t check = 0;
  for (int byte = 0; byte < 8; byte++)
    check ^= secded_nibbles[byte][0][word[byte] & 15] ^ secded_nibbles[byte][1][word[byte] >> 4];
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
    if (secded_nibbles[bit / 8][bit / 4 % 2][1 << bit % 4] == wrong) {
      word[bit / 8] ^= (uint8_t)(1 << bit % 8);
      return WORD_CORRECTED;
    }
  }
  return WORD_UNCORRECTABLE;
}

const struct code code_secded = {8, 1, {ISA_EACH(secded_kernels)}, decode};
