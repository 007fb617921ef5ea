/* HBM3's kind of code: Reed-Solomon with 16-bit symbols, which corrects one of them in 32 bytes.
 *
 * It is RS(18,16) over GF(2^16), with the field polynomial x^16 + x^12 + x^3 + x + 1 and the
 * generator (x + 1)(x + a). Check symbol i has the locator a^i, and data symbol j has a^(j + 2).
 * Symbols are little-endian. A real die also covers 16 bits of metadata, which this leaves out. */
#pragma once

#include "memory/ecc/code.h"

enum { HBM3_WORD_BYTES = 32, HBM3_CHECK_BYTES = 4 };

/* Writes the check bytes of every word of a granule. */
void hbm3_encode(const uint8_t *granule, uint8_t *check);
