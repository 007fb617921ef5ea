/* CRC-32C of a granule, shared by the decoder and the kernels. */
#ifndef MEMORY_ECC_CRC_H
#define MEMORY_ECC_CRC_H

#include "memory/ecc/code.h"

/* For carry-less multiplication. The products of a granule's 64-bit words with their factors add up
 * to 16 bytes, whose remainder differs from the granule's CRC by that of a granule of zeros. */
struct crc_tables {
  _Alignas(64) uint64_t factors[GRANULE_BYTES / 8];
  uint32_t of_zeros;
};

/* Filled in before main() and never changed. */
extern struct crc_tables crc_tables;

/* The reference that every kernel must match. */
uint32_t crc_encode(const uint8_t *granule);

#endif
