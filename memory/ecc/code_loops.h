/* Building blocks for loops that are fused with a code, for use in *_isa.c files. A code supplies
 * only an encoder, which computes the check bytes of a granule held in vector registers. So the
 * bits that are verified are the bits that are used, and memory is read only once. */
#pragma once

#include <string.h>

#include "memory/ecc/code.h"
#include "memory/vector.h"

enum { GRANULE_VECTORS = GRANULE_BYTES / VECTOR_BYTES };

struct encoder {
  void (*encode)(const words *granule, uint8_t *check);
  size_t check_bytes; /* of a granule */
  bool slow;          /* encoding takes about as long as reading DRAM */
};

/* Defines NAME_encoder from the function NAME_encode_granule. */
#define DEFINE_ENCODER(name, granule_checks, slow)                                                 \
  _Static_assert((granule_checks) % 4 == 0 && (granule_checks) <= MAX_GRANULE_CHECKS,              \
                 "granule_compare() would leave check bytes out");                                 \
  static const struct encoder name##_encoder = {name##_encode_granule, granule_checks, slow}

/* Declares a function that instantiates a loop, with the encoder inlined into it. */
#define CODE_KERNEL __attribute__((flatten)) static
#define FUSED_KERNEL(name)                                                                         \
  CODE_KERNEL size_t name(const void *parameters, const struct stored_bits *spans, size_t bytes,   \
                          const volatile size_t *poisoned)

/* How many bytes ahead the loops prefetch, as measured fastest in whole runs. Reads do best with a
 * short distance. A caller that computes between pieces needs the whole of its next piece, so that
 * DRAM stays busy meanwhile. Prefetching into L1 helps only a loop that fills no buffer and is too
 * slow to catch up with its prefetches; it slows the other loops' steps by up to a quarter. */
enum prefetch_distance {
  PREFETCH_NONE = 0,
  PREFETCH_NEAR = 1536,
  PREFETCH_INTO_L1 = 3072,
  PREFETCH_NEXT_PIECE = 4096
};
enum { PREFETCH_CHECKS_BYTES = 512 };

/* The prefetched addresses may lie past the end of the region. A loop with no code is short enough
 * for the processor to run ahead by itself, and prefetching only slows it. */
INLINE void granule_prefetch(struct encoder encoder, const uint8_t *data, const uint8_t *check,
                             enum prefetch_distance ahead) {
  if (encoder.check_bytes == 0)
    return;
  for (size_t line = 0; ahead == PREFETCH_INTO_L1 && line < GRANULE_BYTES; line += 64)
    __builtin_prefetch(data + ahead + line, 0, 3);
  for (size_t line = 0; ahead != PREFETCH_INTO_L1 && ahead && line < GRANULE_BYTES; line += 64)
    __builtin_prefetch(data + ahead + line, 0, 2);
  __builtin_prefetch(check + PREFETCH_CHECKS_BYTES);
}

/* Reads a granule into registers. The empty asm keeps the compiler from reading the memory a second
 * time to save a register, or from delaying the read until after a test for a SIGBUS. */
INLINE void granule_read(words *granule, const uint8_t *from) {
  for (size_t i = 0; i < GRANULE_VECTORS; i++) {
    words taken = ((const words *)from)[i];
    __asm__ volatile("" : "+" VECTOR_CONSTRAINT(taken));
    granule[i] = taken;
  }
}

/* A non-temporal write needs an aligned address. */
INLINE void granule_write(uint8_t *to, const words *granule, bool nontemporal) {
  for (size_t i = 0; nontemporal && i < GRANULE_VECTORS; i++)
    STORE_NONTEMPORAL((words *)to + i, granule[i]);
  for (size_t i = 0; !nontemporal && i < GRANULE_VECTORS; i++)
    ((words *)to)[i] = granule[i];
}

typedef uint64_t check_words
    __attribute__((vector_size(VECTOR_BYTES < 32 ? VECTOR_BYTES : 32), may_alias, aligned(1)));

/* Accumulates the differences between computed and stored check bits. */
struct mismatch {
  check_words wide;
  uint32_t narrow;
  bool has_wide; /* lets the compiler drop the test of `wide` */
};

INLINE void granule_compare(struct encoder encoder, const words *granule, const uint8_t *check,
                            struct mismatch *mismatch) {
  check_words computed[MAX_GRANULE_CHECKS / sizeof(check_words)];
  encoder.encode(granule, (uint8_t *)computed);
  for (size_t i = 0; i < encoder.check_bytes / sizeof(check_words); i++)
    mismatch->wide |= computed[i] ^ ((const check_words *)check)[i];
  mismatch->has_wide = encoder.check_bytes >= sizeof(check_words);
  size_t wide_bytes = encoder.check_bytes - encoder.check_bytes % sizeof(check_words);
  for (size_t at = wide_bytes; at < encoder.check_bytes; at += sizeof(uint32_t)) {
    uint32_t both[2];
    memcpy(&both[0], (const uint8_t *)computed + at, sizeof *both);
    memcpy(&both[1], check + at, sizeof *both);
    mismatch->narrow |= both[0] ^ both[1];
  }
}

INLINE bool all_matched(const struct mismatch *mismatch) {
  uint64_t wrong = mismatch->narrow;
#if defined(ISA_IS_scalar) || defined(ISA_IS_neon)
  wrong |= mismatch->wide[0] | mismatch->wide[1];
#else
  wrong |=
      mismatch->has_wide && !_mm256_testz_si256((__m256i)mismatch->wide, (__m256i)mismatch->wide);
#endif
  return wrong == 0;
}

/* Reads the granule at `at` into registers, and returns whether it verified. */
INLINE bool granule_load(struct encoder encoder, words *granule, struct stored_bits bits, size_t at,
                         enum prefetch_distance ahead) {
  const uint8_t *check = bits.check + at / GRANULE_BYTES * encoder.check_bytes;
  struct mismatch mismatch = {0};
  granule_prefetch(encoder, bits.data + at, check, ahead);
  granule_read(granule, bits.data + at);
  granule_compare(encoder, granule, check, &mismatch);
  return all_matched(&mismatch);
}

INLINE void granule_store(struct encoder encoder, const words *granule, struct stored_bits bits,
                          size_t at) {
  granule_write(bits.data + at, granule, false);
  encoder.encode(granule, bits.check + at / GRANULE_BYTES * encoder.check_bytes);
}
