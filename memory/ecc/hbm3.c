#include "memory/ecc/hbm3.h"

#include <string.h>

enum {
  DATA_SYMBOLS = HBM3_WORD_BYTES / 2,
  CHECK_SYMBOLS = HBM3_CHECK_BYTES / 2,
  SYMBOLS = DATA_SYMBOLS + CHECK_SYMBOLS,
  WORDS = GRANULE_BYTES / HBM3_WORD_BYTES,
  POLYNOMIAL = 0x100b, /* without its x^16 */
};

static uint16_t times_a(uint16_t value) {
  return (uint16_t)(value << 1 ^ (value >> 15 ? POLYNOMIAL : 0));
}

/* Divides by the generator in a shift register. The words' registers take each step together, so
 * that the compiler can keep them in one vector. */
void hbm3_encode(const uint8_t *granule, uint8_t *check) {
  uint16_t data[WORDS][DATA_SYMBOLS];
  uint16_t low[WORDS] = {0};
  uint16_t high[WORDS] = {0};
  memcpy(data, granule, sizeof data);
  for (int symbol = DATA_SYMBOLS; symbol-- > 0;) {
    for (int word = 0; word < WORDS; word++) {
      uint16_t feedback = data[word][symbol] ^ high[word];
      high[word] = low[word] ^ feedback ^ times_a(feedback);
      low[word] = times_a(feedback);
    }
  }
  for (size_t word = 0; word < WORDS; word++)
    memcpy(check + word * HBM3_CHECK_BYTES, (uint16_t[]){low[word], high[word]}, HBM3_CHECK_BYTES);
}

/* With one wrong symbol, the plain sum is its error, and the weighted sum is that error times its
 * locator. */
static enum word_state decode(uint8_t *word, uint8_t *check, uint64_t *syndrome) {
  uint16_t symbols[SYMBOLS];
  uint16_t sum = 0;
  uint16_t weighted_sum = 0;
  memcpy(symbols, check, HBM3_CHECK_BYTES);
  memcpy(symbols + CHECK_SYMBOLS, word, HBM3_WORD_BYTES);
  for (int at = SYMBOLS; at-- > 0;) {
    sum ^= symbols[at];
    weighted_sum = times_a(weighted_sum) ^ symbols[at];
  }
  *syndrome = (uint64_t)weighted_sum << 16 | sum;
  if (*syndrome == 0)
    return WORD_CLEAN;
  uint16_t candidate = sum;
  for (int at = 0; at < SYMBOLS; at++, candidate = times_a(candidate)) {
    if (candidate == weighted_sum) {
      symbols[at] ^= sum;
      memcpy(check, symbols, HBM3_CHECK_BYTES);
      memcpy(word, symbols + CHECK_SYMBOLS, HBM3_WORD_BYTES);
      return WORD_CORRECTED;
    }
  }
  return WORD_UNCORRECTABLE;
}

const struct code code_hbm3 = {.word_bytes = HBM3_WORD_BYTES,
                               .check_bytes = HBM3_CHECK_BYTES,
                               .symbol_bits = 16,
                               .beats = 4,
                               .decode = decode};
