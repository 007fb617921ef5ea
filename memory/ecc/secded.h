/* SEC-DED, a Hsiao (72,64) code, which corrects any one wrong bit and detects any two. This is its
 * parity-check matrix, shared by the decoder and the kernels.
 *
 * The eight check bits form two groups of four, and so do the bits of each data byte. The column of
 * data bit i in bytes 1 to 7 is check bit i plus an even pattern in the other group. In byte 0 it
 * is the other three bits of its own group. That uses all 56 columns of weight 3 and eight of
 * weight 5, and every check bit covers 26 data bits, as Hsiao's construction asks.
 *
 * The patterns are linear in the byte's number, so a kernel can XOR bytes together first and needs
 * only four table look-ups for a word. */
#pragma once

#include "memory/ecc/code.h"

#define SECDED_GROUP(bit) ((bit) / 2 % 2 ? 0xcc : 0x33)
#define SECDED_PATTERN(byte) ((byte) % 2 * 0x0f ^ (byte) / 2 % 2 * 0x55 ^ (byte) / 4 * 0xa5)

/* The column of data bit `bit` of byte `byte` is check bit `bit`, XOR these extra bits. */
#define SECDED_EXTRA(byte, bit)                                                                    \
  ((byte) ? SECDED_PATTERN(byte) & ~SECDED_GROUP(bit) : SECDED_GROUP(bit))
#define SECDED_COLUMN(byte, bit) (1 << (bit) ^ SECDED_EXTRA(byte, bit))

/* A table of the XOR of TERM(byte, at + i) over the set bits i of each nibble. */
#define SECDED_SUM(TERM, byte, at, nibble)                                                         \
  ((nibble) % 2 * TERM(byte, at) ^ (nibble) / 2 % 2 * TERM(byte, (at) + 1) ^                       \
   (nibble) / 4 % 2 * TERM(byte, (at) + 2) ^ (nibble) / 8 * TERM(byte, (at) + 3))
#define SECDED_FOUR(TERM, byte, at, n)                                                             \
  SECDED_SUM(TERM, byte, at, n), SECDED_SUM(TERM, byte, at, (n) + 1),                              \
      SECDED_SUM(TERM, byte, at, (n) + 2), SECDED_SUM(TERM, byte, at, (n) + 3)
#define SECDED_TABLE(TERM, byte, at)                                                               \
  {                                                                                                \
    SECDED_FOUR(TERM, byte, at, 0), SECDED_FOUR(TERM, byte, at, 4),                                \
        SECDED_FOUR(TERM, byte, at, 8), SECDED_FOUR(TERM, byte, at, 12)                            \
  }

#define SECDED_EACH_BYTE(X) X(0), X(1), X(2), X(3), X(4), X(5), X(6), X(7)

/* The check byte of one word: the reference that every kernel must match. */
uint8_t secded_encode(const uint8_t *word);
