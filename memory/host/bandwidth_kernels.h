/* STREAM-like kernels on unprotected memory. They give a run's bandwidth ceiling and the figures of
 * `probe bandwidth`. They count each byte read and each byte written, but not the line that a cache
 * fetches before a write. */
#ifndef MEMORY_HOST_BANDWIDTH_KERNELS_H
#define MEMORY_HOST_BANDWIDTH_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/keepalive.h"
#include "memory/isa.h"

enum plain_kind {
  PLAIN_READ,   /* reads each byte */
  PLAIN_SUM,    /* adds up floats */
  PLAIN_COPY,   /* reads one half and writes the other */
  PLAIN_TRIAD,  /* reads two thirds, b and c, and writes b + PLAIN_SCALE * c to the last */
  PLAIN_UPDATE, /* reads each byte and writes it back changed */
  PLAIN_KINDS,
};
extern const char *const plain_kind_names[PLAIN_KINDS + 1];

enum { PLAIN_UNIT_BYTES = 256, PLAIN_SCALE = 3 };

/* Sizes are multiples of PLAIN_UNIT_BYTES, and what is written is aligned to 64. `bypass` uses
 * non-temporal stores, which are faster only when the buffer does not fit in the cache. */
struct plain_kernels {
  uint64_t (*read)(const void *buffer, size_t bytes); /* returns the XOR of all words */
  double (*sum)(const void *buffer, size_t bytes);
  void (*copy)(void *to, const void *from, size_t bytes, bool bypass);
  void (*triad)(void *to, const void *b, const void *c, size_t bytes, bool bypass);
  void (*update)(void *buffer, size_t bytes); /* adds 1 to each word */
  bool can_bypass;
};
ISA_DECLARE(struct plain_kernels, plain_kernels);

/* Whether `bypass` makes any difference. */
bool plain_can_bypass(enum isa isa, enum plain_kind kind);

/* The result of one pass of the read kernel or the sum kernel. */
struct plain_outcome {
  uint64_t parity;
  double sum;
};

/* One kernel looping over a buffer. It can be paused anywhere in a pass. */
struct plain_flow {
  const struct plain_kernels *kernels;
  enum plain_kind kind;
  bool bypass;
  uint8_t *buffer;
  uint64_t array_bytes; /* the buffer is one, two or three arrays, and the last is written */
  uint64_t at;          /* the position in each array */
  uint64_t passes;      /* completed */
  struct plain_outcome so_far, expected;
  uint64_t wrong_passes; /* passes whose result was not `expected` */
};

/* `buffer` is aligned to 64, and has room for a unit in each array. Any remainder is unused. */
struct plain_flow plain_flow_over(enum isa isa, enum plain_kind kind, bool bypass, void *buffer,
                                  uint64_t bytes);

/* Sizes here count bytes read plus bytes written. plain_advance() moves `bytes`, rounded up to
 * whole units, and returns how much it moved. */
uint64_t plain_pass_bytes(const struct plain_flow *loop);
uint64_t plain_advance(struct plain_flow *loop, uint64_t bytes);
uint64_t plain_left_in_pass(const struct plain_flow *loop); /* 0 between passes */

/* Makes one whole pass over a buffer, and returns the bytes moved. */
uint64_t plain_pass(enum isa isa, enum plain_kind kind, bool bypass, void *buffer, size_t bytes);

/* Fills the buffer of a loop that has not started, and sets the result that each pass must give. */
void plain_prepare(struct plain_flow *loop, struct keepalive keepalive);

/* Finishes the current pass, or makes a first one. Fails unless every pass gave what was expected
 * and every word of the buffer is what it should be. */
bool plain_verify(struct plain_flow *loop, struct keepalive keepalive, struct error *error);

/* memcpy() for a destination that will not be read soon, and so need not be fetched first. Another
 * thread may read it only after a sequentially consistent fence. */
void plain_copy_past_cache(void *to, const void *from, size_t bytes);

#endif
