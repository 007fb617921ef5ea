#include "memory/ecc/crc.h"

#include <isa-l/crc.h>
#include <string.h>

#include "base/numbers.h"

#define POLYNOMIAL 0x82f63b78U /* every polynomial here is reflected: bit 0 is x^31 */

struct crc_tables crc_tables;

uint32_t crc_encode(const uint8_t *granule) {
  return ~crc32_iscsi_base((unsigned char *)granule, GRANULE_BYTES, UINT32_MAX);
}

/* A word with n more words after it is multiplied by x^(64 n). The factors also divide by x^33,
 * because the product of two reflected polynomials comes out that much too high. */
__attribute__((constructor)) static void make_tables(void) {
  static const uint8_t zeros[GRANULE_BYTES];
  uint32_t factor = 1U << 31;
  for (int power = 0; power > -33; power--)
    factor = factor >> 31 ? (factor ^ POLYNOMIAL) << 1 | 1 : factor << 1;
  for (size_t word = COUNT_OF(crc_tables.factors); word-- > 0;) {
    crc_tables.factors[word] = factor;
    factor = crc32_iscsi_base((unsigned char *)zeros, 8, factor);
  }
  crc_tables.of_zeros = crc_encode(zeros);
}

static enum word_state decode(uint8_t *word, uint8_t *check, uint64_t *syndrome) {
  uint32_t stored = 0;
  memcpy(&stored, check, sizeof stored);
  *syndrome = stored ^ crc_encode(word);
  return *syndrome ? WORD_UNCORRECTABLE : WORD_CLEAN;
}

const struct code code_crc = {.word_bytes = GRANULE_BYTES,
                              .check_bytes = sizeof(uint32_t),
                              .symbol_bits = 1,
                              .beats = 32,
                              .decode = decode};
