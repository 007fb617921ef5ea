/* The loops that make a code's fast path out of one function: that which computes the check bytes
 * of a granule that is in registers. So what is checked is what is delivered, and memory is passed
 * over once. It is for *_isa.c files. */
#ifndef MEMORY_ECC_CODE_LOOPS_H
#define MEMORY_ECC_CODE_LOOPS_H

#include <string.h>

#include "memory/ecc/code.h"
#include "memory/element_math.h"
#include "memory/vector.h"

enum { GRANULE_VECTORS = GRANULE_BYTES / VECTOR_BYTES, MAX_GRANULE_CHECKS = 64 };

struct encoder {
  void (*encode)(const words *granule, uint8_t *check);
  size_t check_bytes; /* of a granule: 4, or a multiple of 32 up to MAX_GRANULE_CHECKS */
  bool slow;          /* it takes about as long as DRAM does */
};

/* How far ahead the loops ask for memory, as was found fastest in whole runs. Reading is best
 * served from near by. A caller that computes between pieces needs the whole of its next one, so
 * that DRAM stays busy meanwhile. Asking into L1 helps only a loop that has no buffer and is slow
 * enough not to catch up, and costs the others up to a quarter of a step. */
enum ahead { NOT_AHEAD = 0, NEAR = 1536, INTO_L1 = 3072, NEXT_PIECE = 4096 };
enum { CHECKS_AHEAD_BYTES = 512 };

/* It may reach past the end of the region. */
INLINE void ask_ahead(struct encoder encoder, const uint8_t *data, const uint8_t *check,
                      enum ahead ahead) {
  for (size_t line = 0; ahead == INTO_L1 && line < GRANULE_BYTES; line += 64)
    __builtin_prefetch(data + ahead + line, 0, 3);
  for (size_t line = 0; ahead != INTO_L1 && ahead && line < GRANULE_BYTES; line += 64)
    __builtin_prefetch(data + ahead + line, 0, 2);
  if (encoder.check_bytes)
    __builtin_prefetch(check + CHECKS_AHEAD_BYTES);
}

/* The empty statement keeps the compiler from reading memory twice to save a register, or after an
 * alarm has been looked at. */
INLINE void take_granule(words *granule, const uint8_t *from) {
  for (size_t i = 0; i < GRANULE_VECTORS; i++) {
    words taken = ((const words *)from)[i];
    __asm__ volatile("" : "+" VECTOR_CONSTRAINT(taken));
    granule[i] = taken;
  }
}

/* Check bits that were not as they should be. */
typedef uint64_t check_words
    __attribute__((vector_size(VECTOR_BYTES < 32 ? VECTOR_BYTES : 32), may_alias, aligned(1)));
struct mismatch {
  check_words wide;
  uint32_t narrow;
};

INLINE void compare(struct encoder encoder, const words *granule, const uint8_t *check,
                    struct mismatch *mismatch) {
  check_words computed[MAX_GRANULE_CHECKS / sizeof(check_words)];
  encoder.encode(granule, (uint8_t *)computed);
  for (size_t i = 0; i < encoder.check_bytes / sizeof(check_words); i++)
    mismatch->wide |= computed[i] ^ ((const check_words *)check)[i];
  if (encoder.check_bytes == sizeof(uint32_t)) {
    uint32_t both[2];
    memcpy(&both[0], computed, sizeof *both);
    memcpy(&both[1], check, sizeof *both);
    mismatch->narrow |= both[0] ^ both[1];
  }
}

INLINE bool all_matched(const struct mismatch *mismatch) {
  uint64_t wrong = mismatch->narrow;
  for (size_t i = 0; i < sizeof(check_words) / sizeof wrong; i++)
    wrong |= mismatch->wide[i];
  return wrong == 0;
}

/* It gives the sum if `sums`, and otherwise a copy. */
INLINE bool loop_load(struct encoder encoder, bool sums, void *out, const uint8_t *data,
                      const uint8_t *check, size_t bytes) {
  struct mismatch mismatch = {0};
  words total = {0};
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES, check += encoder.check_bytes) {
    words granule[GRANULE_VECTORS];
    ask_ahead(encoder, data + at, check, sums && encoder.slow ? INTO_L1 : NEAR);
    take_granule(granule, data + at);
    for (size_t i = 0; i < GRANULE_VECTORS; i++) {
      if (sums)
        total += granule[i];
      else
        ((words *)out)[at / VECTOR_BYTES + i] = granule[i];
    }
    compare(encoder, granule, check, &mismatch);
  }
  uint64_t sum = 0;
  for (size_t i = 0; i < VECTOR_BYTES / sizeof sum; i++)
    sum += total[i];
  if (sums)
    *(uint64_t *)out = sum;
  return all_matched(&mismatch);
}

INLINE void loop_store(struct encoder encoder, bool past_cache, uint8_t *data, uint8_t *check,
                       const uint8_t *in, size_t bytes) {
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES, check += encoder.check_bytes) {
    words granule[GRANULE_VECTORS];
    ask_ahead(encoder, data + at, check, past_cache && CAN_BYPASS ? NOT_AHEAD : NEXT_PIECE);
    take_granule(granule, in + at);
    for (size_t i = 0; past_cache && i < GRANULE_VECTORS; i++)
      STORE_PAST_CACHE((words *)(data + at) + i, granule[i]);
    for (size_t i = 0; !past_cache && i < GRANULE_VECTORS; i++)
      ((words *)(data + at))[i] = granule[i];
    encoder.encode(granule, check);
  }
}

/* Returns whether the granule verified. */
INLINE bool take_verified(struct encoder encoder, words *granule, struct bits bits, size_t at,
                          enum ahead ahead) {
  const uint8_t *check = bits.check + at / GRANULE_BYTES * encoder.check_bytes;
  struct mismatch mismatch = {0};
  ask_ahead(encoder, bits.data + at, check, ahead);
  take_granule(granule, bits.data + at);
  compare(encoder, granule, check, &mismatch);
  return all_matched(&mismatch);
}

INLINE void put_granule(struct encoder encoder, const words *granule, struct bits bits, size_t at) {
  for (size_t i = 0; i < GRANULE_VECTORS; i++)
    ((words *)(bits.data + at))[i] = granule[i];
  encoder.encode(granule, bits.check + at / GRANULE_BYTES * encoder.check_bytes);
}

INLINE size_t loop_update(struct encoder encoder, const struct adamw_step *step,
                          const struct bits *arrays, size_t bytes, const volatile size_t *alarm) {
  const struct adamw_step k = *step;
  const struct bits weights = arrays[0], moment1 = arrays[1], moment2 = arrays[2],
                    gradients = arrays[3];
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES) {
    union {
      words granule[GRANULE_VECTORS];
      float values[GRANULE_BYTES / sizeof(float)];
    } w, m, v, g;
    if (!take_verified(encoder, w.granule, weights, at, NEAR) ||
        !take_verified(encoder, m.granule, moment1, at, NEAR) ||
        !take_verified(encoder, v.granule, moment2, at, NEAR) ||
        !take_verified(encoder, g.granule, gradients, at, NEAR) || *alarm)
      return at;
    for (size_t i = 0; i < GRANULE_BYTES / sizeof(float); i++) {
      move_moments(&k, &m.values[i], &v.values[i], g.values[i]);
      w.values[i] = moved_weight(&k, w.values[i], m.values[i], v.values[i]);
    }
    put_granule(encoder, m.granule, moment1, at);
    put_granule(encoder, v.granule, moment2, at);
    put_granule(encoder, w.granule, weights, at);
  }
  return bytes;
}

INLINE size_t loop_add(struct encoder encoder, struct bits sums, const float *terms, size_t bytes) {
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES) {
    words granule[GRANULE_VECTORS];
    if (!take_verified(encoder, granule, sums, at, NEXT_PIECE))
      return at;
    for (size_t i = 0; i < GRANULE_VECTORS; i++)
      granule[i] = (words)((floats)granule[i] + ((const floats *)terms)[at / VECTOR_BYTES + i]);
    put_granule(encoder, granule, sums, at);
  }
  return bytes;
}

/* Defines the table NAME_kernels for this instruction set. */
#define CODE_KERNEL __attribute__((flatten)) static
#define CODE_KERNELS(name, encode, granule_checks, slow)                                           \
  _Static_assert((granule_checks) == 4 ||                                                          \
                     ((granule_checks) % 32 == 0 && (granule_checks) <= MAX_GRANULE_CHECKS),       \
                 "compare() would leave check bytes out");                                         \
  static const struct encoder name##_encoder = {encode, granule_checks, slow};                     \
  CODE_KERNEL bool name##_load(uint8_t *out, const uint8_t *data, const uint8_t *check,            \
                               size_t bytes) {                                                     \
    return loop_load(name##_encoder, false, out, data, check, bytes);                              \
  }                                                                                                \
  CODE_KERNEL bool name##_load_sum(uint64_t *sum, const uint8_t *data, const uint8_t *check,       \
                                   size_t bytes) {                                                 \
    return loop_load(name##_encoder, true, sum, data, check, bytes);                               \
  }                                                                                                \
  CODE_KERNEL void name##_store(uint8_t *data, uint8_t *check, const uint8_t *in, size_t bytes) {  \
    loop_store(name##_encoder, false, data, check, in, bytes);                                     \
  }                                                                                                \
  CODE_KERNEL void name##_store_past_cache(uint8_t *data, uint8_t *check, const uint8_t *in,       \
                                           size_t bytes) {                                         \
    loop_store(name##_encoder, true, data, check, in, bytes);                                      \
  }                                                                                                \
  CODE_KERNEL size_t name##_add(struct bits sums, const float *terms, size_t bytes) {              \
    return loop_add(name##_encoder, sums, terms, bytes);                                           \
  }                                                                                                \
  CODE_KERNEL size_t name##_update(const struct adamw_step *step, const struct bits *arrays,       \
                                   size_t bytes, const volatile size_t *alarm) {                   \
    return loop_update(name##_encoder, step, arrays, bytes, alarm);                                \
  }                                                                                                \
  const struct code_kernels ISA_NAME(name##_kernels) = {                                           \
      name##_load,     name##_store, name##_store_past_cache,                                      \
      name##_load_sum, name##_add,   name##_update}

#endif
