/* DDR5 with both of its codes: each chip's own single-error correction, under the rank's RS(10,8).
 *
 * An x4 chip protects 128 bits at a time, which is two bursts, so a codeword here is 16 bytes from
 * each of ten chips. Chips 0 to 7 hold the data in address order. The check bytes are those of
 * chips 8 and 9, and then one on-die check byte for each chip. Byte j of every chip makes up one
 * word of the code `ddr5`.
 *
 * The on-die code is a (136,128) Hamming code, shortened from the cyclic one over GF(256): bit k of
 * a chip's data has the syndrome a^(k + 8). Vendors do not publish theirs. */
#pragma once

#include "memory/ecc/code.h"

enum {
  DDR5_DATA_CHIPS = 8,
  DDR5_CHIPS = 10,
  DDR5_ONDIE_WORD_BYTES = DDR5_DATA_CHIPS * ON_DIE_WORD_BYTES,
  DDR5_RANK_CHECK_BYTES = (DDR5_CHIPS - DDR5_DATA_CHIPS) * ON_DIE_WORD_BYTES,
  DDR5_ONDIE_CHECK_BYTES = DDR5_RANK_CHECK_BYTES + DDR5_CHIPS,
};

/* Writes the check bytes of every word of a granule. */
void ddr5_ondie_encode(const uint8_t *granule, uint8_t *check);

/* What a chip does to its ON_DIE_WORD_BYTES as it reads them: it flips the bit that the syndrome
 * names, if any, whether or not that bit was wrong. Returns the syndrome, which no host sees. */
uint8_t ddr5_ondie_correct_chip(uint8_t *bytes, uint8_t check);
