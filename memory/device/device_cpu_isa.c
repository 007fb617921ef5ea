/* The CPU as a device. It works on a region one piece at a time, so that a load, the arithmetic and
 * the store all hit the L1 cache. */
#include <isa-l/erasure_code.h>

#include "base/numbers.h"
#include "base/random.h"
#include "memory/bf16.h"
#include "memory/element_math.h"

static void pack(const struct device *device, void *to, const float *from, uint64_t count,
                 bool bf16) {
  (void)device;
  if (bf16)
    bf16_narrow(to, from, count);
  else
    memcpy(to, from, count * sizeof(float));
}

static void unpack(const struct device *device, float *to, const void *from, uint64_t count,
                   bool bf16) {
  (void)device;
  if (bf16)
    bf16_widen(to, from, count);
  else
    memcpy(to, from, count * sizeof(float));
}

static void fill_noise(const struct device *device, float *to, uint32_t key, uint64_t count,
                       bool bf16) {
  (void)device;
  for (uint64_t i = 0; i < count; i++, key += NOISE_STRIDE)
    to[i] = noise_of(key);
  if (bf16)
    bf16_round(to, count);
}

static uint64_t hash(const struct device *device, const void *buffer, uint64_t bytes) {
  (void)device;
  return hash_bytes(buffer, bytes);
}

static void store_zeros(struct region *region, uint64_t offset, uint64_t bytes) {
  static _Alignas(64) const uint8_t zeros[PIECE_BYTES];
  for (uint64_t at = 0; at < bytes; at += PIECE_BYTES)
    region_store(region, offset + at, min_u64(PIECE_BYTES, bytes - at), zeros);
}

/* The floats at `at` of one of a reduction's buffers. Under bf16 they are widened into `room`. */
static const float *floats_at(const struct buffer_sum *reduction, const uint8_t *buffer,
                              uint64_t at, uint64_t count, float *room) {
  if (!reduction->bf16)
    return (const float *)(buffer + at);
  bf16_widen(room, buffer + at / 2, count);
  return room;
}

static void reduce_piece(const struct buffer_sum *reduction, uint64_t at, uint64_t count) {
  _Alignas(64) float total[PIECE_FLOATS];
  _Alignas(64) float widened[PIECE_FLOATS];
  const float *sum = floats_at(reduction, reduction->terms, at, count, total);
  if (reduction->term_count > 1 && sum != total)
    sum = memcpy(total, sum, count * sizeof(float));
  for (int term = 1; term < reduction->term_count; term++) {
    const uint8_t *buffer = reduction->terms + (uint64_t)term * reduction->term_stride;
    const float *values = floats_at(reduction, buffer, at, count, widened);
    for (uint64_t i = 0; i < count; i++)
      total[i] += values[i];
  }
  if (reduction->copy) {
    uint8_t *copy = reduction->copy;
    pack(NULL, copy + (reduction->bf16 ? at / 2 : at), sum, count, reduction->bf16);
    sum = floats_at(reduction, copy, at, count, widened);
  }
  region_store(reduction->region, reduction->offset + at, count * sizeof(float), sum);
}

static void reduce(const struct buffer_sum *reduction) {
  for (uint64_t at = 0; at < reduction->bytes; at += PIECE_BYTES)
    reduce_piece(reduction, at, min_u64(PIECE_BYTES, reduction->bytes - at) / sizeof(float));
}

/* `table` is ISA-L's table for the coefficient, or NULL if the coefficient is 1. */
static void apply_to_piece(struct region *region, uint64_t offset, uint64_t bytes, uint8_t *delta,
                           uint8_t *table) {
  typedef uint64_t word __attribute__((may_alias, aligned(4)));
  _Alignas(64) uint8_t piece[PIECE_BYTES];
  if (!region_load(region, offset, bytes, piece)) {
    for (uint64_t at = 0; at < bytes; at += GRANULE_BYTES)
      if (!region_is_lost(region, offset + at))
        apply_to_piece(region, offset + at, GRANULE_BYTES, delta + at, table);
    return;
  }
  if (table)
    ec_encode_data_update((int)bytes, 1, 1, 0, table, delta, &(uint8_t *){piece});
  else
    for (uint64_t i = 0; i < bytes / sizeof(word); i++)
      ((word *)piece)[i] ^= ((const word *)delta)[i];
  region_store(region, offset, bytes, piece);
}

static void apply_delta(struct region *region, uint64_t offset, uint64_t bytes, const void *delta,
                        uint8_t coefficient) {
  uint8_t table[32];
  ec_init_tables(1, 1, &coefficient, table);
  for (uint64_t at = 0; at < bytes; at += PIECE_BYTES)
    apply_to_piece(region, offset + at, min_u64(PIECE_BYTES, bytes - at), (uint8_t *)delta + at,
                   coefficient == 1 ? NULL : table);
}

const struct device ISA_NAME(device_cpu) = {.name = "cpu",
                                            .map = arena_map,
                                            .unmap = arena_unmap,
                                            .load = bf16_load,
                                            .store = region_store,
                                            .store_zeros = store_zeros,
                                            .reduce = reduce,
                                            .apply_delta = apply_delta,
                                            .pack = pack,
                                            .unpack = unpack,
                                            .fill_noise = fill_noise,
                                            .hash = hash};
