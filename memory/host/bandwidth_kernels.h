/* STREAM-like kernels on unprotected memory. They give a run's bandwidth ceiling and the figures of
 * `probe bandwidth`. They count each byte read and each byte written, but not the line that a cache
 * fetches before a write. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/keepalive.h"
#include "memory/isa.h"

enum bandwidth_kind {
  BANDWIDTH_READ,   /* reads each byte */
  BANDWIDTH_SUM,    /* adds up floats */
  BANDWIDTH_COPY,   /* reads one half and writes the other */
  BANDWIDTH_TRIAD,  /* reads two thirds, b and c, and writes b + BANDWIDTH_SCALE * c to the last */
  BANDWIDTH_UPDATE, /* reads each byte and writes it back changed */
  BANDWIDTH_KINDS,
};
extern const char *const bandwidth_kind_names[BANDWIDTH_KINDS + 1];

enum { BANDWIDTH_UNIT_BYTES = 256, BANDWIDTH_SCALE = 3 };

/* Sizes are multiples of BANDWIDTH_UNIT_BYTES, and what is written is aligned to 64. `bypass` uses
 * non-temporal stores, which are faster only when the buffer does not fit in the cache. */
struct bandwidth_kernels {
  uint64_t (*read)(const void *buffer, size_t bytes); /* returns the XOR of all words */
  double (*sum)(const void *buffer, size_t bytes);
  void (*copy)(void *to, const void *from, size_t bytes, bool bypass);
  void (*triad)(void *to, const void *b, const void *c, size_t bytes, bool bypass);
  void (*update)(void *buffer, size_t bytes); /* adds 1 to each word */
  bool can_bypass;
};
ISA_DECLARE(struct bandwidth_kernels, bandwidth_kernels);

/* Whether `bypass` makes any difference. */
bool bandwidth_can_bypass(enum isa isa, enum bandwidth_kind kind);

/* The result of one pass of the read kernel or the sum kernel. */
struct bandwidth_outcome {
  uint64_t parity;
  double sum;
};

/* One kernel looping over a buffer. It can be paused anywhere in a pass. */
struct bandwidth_loop {
  const struct bandwidth_kernels *kernels;
  enum bandwidth_kind kind;
  bool bypass;
  uint8_t *buffer;
  uint64_t array_bytes; /* the buffer is one, two or three arrays, and the last is written */
  uint64_t at;          /* the position in each array */
  uint64_t passes;      /* completed */
  struct bandwidth_outcome so_far, expected;
  uint64_t wrong_passes; /* passes whose result was not `expected` */
};

/* `buffer` is aligned to 64, and has room for a unit in each array. Any remainder is unused. */
struct bandwidth_loop bandwidth_loop_over(enum isa isa, enum bandwidth_kind kind, bool bypass,
                                          void *buffer, uint64_t bytes);

/* Sizes here count bytes read plus bytes written. bandwidth_advance() moves `bytes`, rounded up to
 * whole units, and returns how much it moved. */
uint64_t bandwidth_pass_bytes(const struct bandwidth_loop *loop);
uint64_t bandwidth_advance(struct bandwidth_loop *loop, uint64_t bytes);

/* Fills the buffer of a loop that has not started, and sets the result that each pass must give. */
void bandwidth_prepare(struct bandwidth_loop *loop, struct keepalive keepalive);

/* Finishes the current pass, or makes a first one. Fails unless every pass gave what was expected
 * and every word of the buffer is what it should be. */
bool bandwidth_verify(struct bandwidth_loop *loop, struct keepalive keepalive, struct error *error);

/* memcpy() for a destination that will not be read soon, and so need not be fetched first. Another
 * thread may read it only after a sequentially consistent fence. */
void bandwidth_copy_nontemporal(void *to, const void *from, size_t bytes);
