/* Moves protected data from one key to another, verifying it on the way. A key is a mask that the
 * stored bits are XORed with; see struct rekey. Under a key and then under its inverse, every data
 * bit and check bit holds both values, and the data is kept. */
#pragma once

#include "memory/region.h"

/* Where a span of a region lies for now, and under which key. The key 0 leaves the bits plain. */
struct keyed_bits {
  struct stored_bits bits;
  uint64_t key;
};

/* Errors are recorded against the region's span as a load's are: corrected if the code can, and
 * otherwise marked lost. Their addresses and bits are those of `from`. */
void rekey_span(struct region *region, uint64_t offset, uint64_t bytes, struct keyed_bits from,
                struct keyed_bits to);
