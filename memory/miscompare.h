/* The bits of one error, as they lay in memory: what was expected there, and what was found. */
#pragma once

#include "memory/ecc/code.h"

/* Any part may be unknown, such as what an uncorrectable word should have been. */
struct miscompare {
  const uint8_t *address; /* in this process; NULL if it is unknown, or on a GPU */
  uint32_t bytes;         /* in `found`, from 1 to 8; 0 if the bits are unknown */
  bool has_expected;
  uint64_t expected, found;
};

/* The first 8 bytes or fewer in which two copies of the bytes at `address` differ. Its `bytes` is 0
 * if they are equal. */
struct miscompare miscompare_of_bytes(const uint8_t *address, const uint8_t *expected,
                                      const uint8_t *found, size_t bytes);

/* The same for the codeword at `place`, which was read as `found`. `corrected` is what the decoder
 * made of it, and holds NULLs if the word is uncorrectable. */
struct miscompare miscompare_of_codeword(const struct code *code, struct stored_bits place,
                                         struct stored_bits corrected, struct stored_bits found);

/* Reads the bytes again, past the cache, and returns whether they are still wrong. If they are, the
 * cells hold the wrong bits; if not, the bits were changed on their way from the cells. It needs an
 * address and bits, and must come before anything is stored there. */
bool miscompare_persists(const struct miscompare *miscompare);
