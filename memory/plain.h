/* Unprotected kernels that do nothing but move memory. What they reach is a run's ceiling. */
#ifndef MEMORY_PLAIN_H
#define MEMORY_PLAIN_H

#include <stddef.h>
#include <stdint.h>

#include "memory/isa.h"

enum plain_kind {
  PLAIN_READ,   /* reads each byte */
  PLAIN_UPDATE, /* reads each byte and writes it back changed */
  PLAIN_COPY,   /* reads one half and writes the other */
  PLAIN_KINDS,
};

/* One pass over `bytes`, a multiple of PLAIN_UNIT_BYTES, at an address aligned to 64. `bypass`
 * lets a copy write past the cache, which is faster only when the buffer does not fit in it.
 * Returns the bytes read plus the bytes written. */
enum { PLAIN_UNIT_BYTES = 512 };
uint64_t plain_pass(enum isa isa, enum plain_kind kind, bool bypass, void *buffer, size_t bytes);

/* memcpy() for a destination that will not be read soon, and so need not be fetched first. Another
 * thread may read it only after a sequentially consistent fence. */
void plain_copy_past_cache(void *to, const void *from, size_t bytes);

struct plain_kernels {
  uint64_t (*read)(const void *buffer, size_t bytes); /* returns the XOR of all words */
  void (*update)(void *buffer, size_t bytes);         /* adds 1 to each word */
  void (*copy)(void *to, const void *from, size_t bytes, bool bypass);
};
ISA_DECLARE(struct plain_kernels, plain_kernels);

#endif
