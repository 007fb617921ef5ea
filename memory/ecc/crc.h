/* CRC-32C over each granule. It detects any error of up to five bits there, and corrects none. */
#pragma once

#include "memory/ecc/code.h"

/* Constants for carry-less multiplication. Multiply each 64-bit word of a granule by its factor,
 * and XOR the products into 16 bytes. The granule's CRC is the remainder of those, XOR `of_zeros`.
 */
struct crc_tables {
  _Alignas(64) uint64_t factors[GRANULE_BYTES / 8];
  uint32_t of_zeros;
};

/* Filled in before main() and never changed. */
extern struct crc_tables crc_tables;

/* The reference that every kernel must match. */
uint32_t crc_encode(const uint8_t *granule);
