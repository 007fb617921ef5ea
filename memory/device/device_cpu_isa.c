/* The CPU as a device. It works on a region one piece at a time, so that a load, the arithmetic and
 * the store all hit the L1 cache. */
#include <isa-l/erasure_code.h>

#include "base/numbers.h"
#include "base/random.h"
#include "memory/bf16.h"
#include "memory/element_math.h"
#include "memory/fused_access.h"
#include "memory/vector.h"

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

static bool load_for_peer(struct region *region, uint64_t offset, uint64_t bytes, bool to_bf16,
                          void *out) {
  _Alignas(64) uint8_t narrowed[PIECE_BYTES / 2];
  bool intact = true;
  if (bytes < NONTEMPORAL_MIN_BYTES)
    return bf16_load(region, offset, bytes, to_bf16, out);
  if (!to_bf16)
    return region_load_nontemporal(region, offset, bytes, out);
  for (uint64_t at = 0; at < bytes; at += PIECE_BYTES) {
    uint64_t part = min_u64(PIECE_BYTES, bytes - at);
    words *to = (words *)((uint8_t *)out + at / 2);
    intact &= bf16_load(region, offset + at, part, true, narrowed);
    for (uint64_t i = 0; i < part / 2 / VECTOR_BYTES; i++)
      STORE_NONTEMPORAL(to + i, ((const words *)narrowed)[i]);
  }
  return intact;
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
  const float *sum = floats_at(reduction, reduction->terms[0], at, count, total);
  if (reduction->term_count > 1 && sum != total)
    sum = memcpy(total, sum, count * sizeof(float));
  for (int term = 1; term < reduction->term_count; term++) {
    const float *values = floats_at(reduction, reduction->terms[term], at, count, widened);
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

static void apply_delta(struct region *region, uint64_t offset, uint64_t bytes, const void *delta,
                        uint8_t coefficient) {
  _Alignas(64) uint8_t product[PIECE_BYTES];
  uint8_t table[32];
  if (coefficient == 1) {
    region_xor(region, offset, bytes, delta);
    return;
  }
  ec_init_tables(1, 1, &coefficient, table);
  for (uint64_t at = 0; at < bytes; at += PIECE_BYTES) {
    uint64_t part = min_u64(PIECE_BYTES, bytes - at);
    ec_encode_data((int)part, 1, 1, table, &(uint8_t *){(uint8_t *)delta + at},
                   &(uint8_t *){product});
    region_xor(region, offset + at, part, product);
  }
}

const struct device ISA_NAME(device_cpu) = {.name = "cpu",
                                            .map = arena_map,
                                            .unmap = arena_unmap,
                                            .load = bf16_load,
                                            .load_for_peer = load_for_peer,
                                            .store = region_store,
                                            .store_zeros = store_zeros,
                                            .reduce = reduce,
                                            .apply_delta = apply_delta,
                                            .pack = pack,
                                            .unpack = unpack,
                                            .fill_noise = fill_noise,
                                            .hash = hash};
