/* The loops of the other codes, with no check bits. */
#include "memory/ecc/code_loops.h"

static inline void encode(const words *granule, uint8_t *check) {
  (void)granule;
  (void)check;
}

CODE_KERNELS(none, encode, 0, false);
