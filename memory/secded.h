/* The parity matrix of the Hsiao (72,64) code, shared by its decoder and its kernels.
 *
 * Data bit i of byte j has as its column the pattern for byte j rotated left by i. The patterns are
 * the seven rotation classes of weight 3 and one of weight 5, so the 64 columns are distinct, of
 * odd and least possible weight, and every check bit covers 26 data bits. */
#ifndef MEMORY_SECDED_H
#define MEMORY_SECDED_H

#include "memory/code.h"

#define SECDED_PATTERNS(X) X(0x07), X(0x0b), X(0x0d), X(0x13), X(0x15), X(0x19), X(0x25), X(0x1f)

#define SECDED_COLUMN(pattern, bit) ((((pattern) << (bit)) | ((pattern) >> (8 - (bit)))) & 0xff)

/* The check bits that a nibble of `value`, starting at bit `at` of its byte, contributes. */
#define SECDED_SUM(pattern, at, value)                                                             \
  (((value)&1) * SECDED_COLUMN(pattern, at) ^                                                      \
   ((value) >> 1 & 1) * SECDED_COLUMN(pattern, (at) + 1) ^                                         \
   ((value) >> 2 & 1) * SECDED_COLUMN(pattern, (at) + 2) ^                                         \
   ((value) >> 3) * SECDED_COLUMN(pattern, (at) + 3))

/* [byte of the word][low or high nibble][its value] */
extern const uint8_t secded_nibbles[8][2][16];

/* The check byte of one word: the reference that every kernel must match. */
uint8_t secded_encode(const uint8_t *word);

ISA_DECLARE(struct code_kernels, secded_kernels);

#endif
