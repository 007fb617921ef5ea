/* The bodies of the GPU kernels: everything that one lane, or thread of a warp, does.
 * gpu_kernels.cu runs them on the GPU and gpu_kernels_on_cpu.c on the CPU. Each of those supplies
 * only the loops and the exchanges between lanes. gpu_op.h defines items, chunks and groups.
 *
 * The `kind` and `family` parameters equal the op's. They are passed separately so that they can be
 * compile-time constants. */
#pragma once

#include "memory/device/gpu_op.h"
#include "memory/ecc/secded.h"

#ifdef __CUDA_ARCH__
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED
#endif

enum { LANE_WORDS = 4, LANE_INPUTS = 4 };

/* One lane's floats, and the same as bfloat16. Both are aligned, so that each moves in one access.
 */
struct __attribute__((aligned(16), may_alias)) quad {
  uint32_t words[LANE_WORDS];
};
struct __attribute__((aligned(8), may_alias)) pair {
  uint32_t words[2];
};
typedef uint32_t __attribute__((may_alias)) long_check;
typedef uint16_t __attribute__((may_alias)) short_check;

struct lane_values {
  struct quad of[LANE_INPUTS];
  uint32_t checks[LANE_INPUTS]; /* this lane's terms, to be XORed over its group */
};

/* One chunk of one span. */
struct item {
  uint32_t span;
  uint32_t bytes;
  uint32_t key; /* the noise key of its first float */
  uint64_t offset, position;
};

/* The same value as random_at(), which is XXH3 of the counter's 8 bytes, seeded by the key. */
ELEMENT uint64_t lane_random(const struct gpu_op *op, uint64_t key, uint64_t counter) {
  const uint64_t prime = UINT64_C(0x9fb21c651e98df25);
  uint64_t swapped =
      (key & 0xff) << 24 | (key & 0xff00) << 8 | (key >> 8 & 0xff00) | (key >> 24 & 0xff);
  uint64_t mixed = (counter << 32 | counter >> 32) ^ (op->key_mask - (key ^ swapped << 32));
  mixed = (mixed ^ (mixed << 49 | mixed >> 15) ^ (mixed << 24 | mixed >> 40)) * prime;
  mixed = (mixed ^ ((mixed >> 35) + sizeof counter)) * prime;
  return mixed ^ mixed >> 28;
}

ELEMENT struct item item_at(enum gpu_kind kind, const struct gpu_op *op, uint32_t index) {
  struct item item;
  item.span = op->span_count ? index / gpu_span_items(op) : 0;
  struct gpu_span span = op->span_count ? op->spans[item.span] : op->span;
  uint64_t into = (uint64_t)(index - item.span * gpu_span_items(op)) * GPU_CHUNK_BYTES;
  item.bytes =
      (uint32_t)(op->bytes - into < GPU_CHUNK_BYTES ? op->bytes - into : (uint64_t)GPU_CHUNK_BYTES);
  item.offset = span.offset + into;
  item.position = op->position + into;
  uint64_t keyed_at = op->running_key ? 0 : item.position - item.position % GPU_CHUNK_BYTES;
  uint64_t key =
      kind != GPU_NOISE || op->running_key ? span.state : lane_random(op, span.state, keyed_at);
  item.key = (uint32_t)key + (uint32_t)((item.position - keyed_at) / sizeof(float)) * NOISE_STRIDE;
  return item;
}

ELEMENT bool item_is_summed(enum gpu_kind kind, const struct gpu_op *op) {
  return kind == GPU_SUM || (kind == GPU_NOISE && op->sums);
}

/* An item's contribution to its span's sum. `fold` is the sum of lane_fold() over the item. */
ELEMENT uint64_t item_term(const struct gpu_op *op, const struct item *item, uint64_t fold) {
  return lane_random(op, item->position << op->sums_bf16, fold);
}

ELEMENT uint32_t bytes_xored(uint32_t word) {
  word ^= word >> 16;
  return (word ^ word >> 8) & 0xff;
}

/* The check byte of one word. With the matrix of secded.h, it depends only on the XOR of all the
 * bytes, and on the parity of each group of bits in four XOR sums: byte 0 alone, and the bytes
 * whose number has the bit 1, the bit 2 or the bit 4 set. */
ELEMENT uint32_t secded_check(uint32_t low, uint32_t high) {
  const uint32_t patterns = (uint32_t)(SECDED_PATTERN(1) << 8 | SECDED_PATTERN(2) << 16) |
                            (uint32_t)SECDED_PATTERN(4) << 24;
  uint32_t both = low ^ high;
  uint32_t sums =
      (low & 0xff) | ((both ^ (both >> 24) * 0x010100U) & 0xffff00) | bytes_xored(high) << 24;
  sums ^= sums >> 4;
  sums ^= sums >> 1;
  return bytes_xored(both ^ ((sums & 0x01010101U) * 0xff & ((patterns & 0xcccccc00U) | 0x33)) ^
                     ((sums >> 2 & 0x01010101U) * 0xff & ((patterns & 0x33333300U) | 0xcc)));
}

ELEMENT uint32_t group_lanes(enum gpu_family family, const struct gpu_op *op) {
  return family == GPU_TABLED ? op->code.group_lanes : 1;
}

ELEMENT uint32_t place_in_group(enum gpu_family family, const struct gpu_op *op, uint64_t offset) {
  return (uint32_t)(offset / GPU_LANE_BYTES) & (group_lanes(family, op) - 1);
}

/* This lane's contribution to the check bytes of its group. */
ELEMENT uint32_t lane_term(enum gpu_family family, const struct gpu_op *op, uint64_t offset,
                           const struct quad *quad) {
  if (family == GPU_SECDED)
    return secded_check(quad->words[0], quad->words[1]) |
           secded_check(quad->words[2], quad->words[3]) << 8;
  uint32_t place = place_in_group(family, op, offset);
  uint32_t term = place == 0 ? op->code.of_zeros : 0;
  UNROLLED
  for (uint32_t nibble = 0; nibble < 2 * GPU_LANE_BYTES; nibble++)
    term ^= op->code.terms[(16 * nibble + (quad->words[nibble / 8] >> 4 * (nibble % 8) & 15)) *
                               op->code.group_lanes +
                           place];
  return term;
}

ELEMENT bool is_coded(enum gpu_family family, const struct gpu_op *op, int array) {
  return family != GPU_UNCODED && op->arrays[array].check;
}

/* The address of a group's check bytes for its first lane, which moves them; otherwise NULL. */
ELEMENT uint8_t *check_of(enum gpu_family family, const struct gpu_op *op, int array,
                          uint64_t offset) {
  uint32_t lanes = group_lanes(family, op);
  uint32_t per_granule =
      family == GPU_SECDED ? 32 : op->code.group_check_bytes * (GPU_GRANULE_LANES / lanes);
  if (!is_coded(family, op, array) || place_in_group(family, op, offset) > 0)
    return NULL;
  return op->arrays[array].check + offset / GPU_LANE_BYTES * per_granule / GPU_GRANULE_LANES;
}

ELEMENT bool has_long_checks(enum gpu_family family, const struct gpu_op *op) {
  return family == GPU_TABLED && op->code.group_check_bytes == sizeof(uint32_t);
}

ELEMENT struct quad quad_load(const uint8_t *data, uint64_t offset, bool narrow) {
  if (!narrow)
    return *(const struct quad *)(data + offset);
  struct pair pair = *(const struct pair *)(data + offset / 2);
  struct quad quad = {{pair.words[0] << 16, pair.words[0] & 0xffff0000U, pair.words[1] << 16,
                       pair.words[1] & 0xffff0000U}};
  return quad;
}

/* Values that are stored as bfloat16 must already have been rounded. */
ELEMENT void quad_store(uint8_t *data, uint64_t offset, bool narrow, struct quad quad) {
  struct pair pair = {{quad.words[0] >> 16 | quad.words[1], quad.words[2] >> 16 | quad.words[3]}};
  if (narrow)
    *(struct pair *)(data + offset / 2) = pair;
  else
    *(struct quad *)(data + offset) = quad;
}

/* Does nothing but load, so that several calls' loads can be in flight at once. */
ELEMENT void lane_fetch(enum gpu_kind kind, enum gpu_family family, const struct gpu_op *op,
                        uint64_t offset, struct lane_values *lane) {
  UNROLLED
  for (int i = 0; i < LANE_INPUTS; i++) {
    if (!(gpu_loads(kind, op) >> i & 1))
      continue;
    const uint8_t *check = check_of(family, op, i, offset);
    lane->of[i] = quad_load(op->arrays[i].data, offset, gpu_is_bf16(kind, op, i));
    lane->checks[i] = 0;
    if (check)
      lane->checks[i] =
          has_long_checks(family, op) ? *(const long_check *)check : *(const short_check *)check;
  }
}

/* After this, a group has verified if each input's `checks` XOR to zero over its lanes. */
ELEMENT void lane_verify(enum gpu_kind kind, enum gpu_family family, const struct gpu_op *op,
                         uint64_t offset, struct lane_values *lane) {
  UNROLLED
  for (int i = 0; i < LANE_INPUTS; i++)
    if (gpu_loads(kind, op) >> i & 1 && is_coded(family, op, i))
      lane->checks[i] ^= lane_term(family, op, offset, &lane->of[i]);
}

ELEMENT void make_noise(const struct gpu_op *op, const struct item *item, uint32_t into,
                        struct quad *quad) {
  UNROLLED
  for (uint32_t i = 0; i < LANE_WORDS; i++) {
    float noise = noise_of(item->key + (into / 4 + i) * NOISE_STRIDE);
    uint32_t bits = bits_of(op->accumulates ? float_of(quad->words[i]) + noise : noise);
    bool padding = (int64_t)(item->offset + into + 4 * i) >= op->padding_at;
    if (op->rounds)
      bits = bits_rounded(bits);
    quad->words[i] = padding ? 0 : bits;
  }
}

ELEMENT void round_quad(struct quad *quad) {
  UNROLLED
  for (int i = 0; i < LANE_WORDS; i++)
    quad->words[i] = bits_rounded(quad->words[i]);
}

ELEMENT void add_terms(const struct gpu_op *op, uint64_t offset, struct quad *sum) {
  *sum = quad_load(op->arrays[1].data, offset, op->bf16_in);
  for (uint32_t term = 1; term < op->terms; term++) {
    struct quad next = quad_load(op->arrays[1].data + term * op->term_stride, offset, op->bf16_in);
    UNROLLED
    for (int i = 0; i < LANE_WORDS; i++)
      sum->words[i] = bits_of(float_of(sum->words[i]) + float_of(next.words[i]));
  }
  if (op->bf16_out)
    round_quad(sum);
  if (op->arrays[2].data)
    quad_store(op->arrays[2].data, offset, op->bf16_out, *sum);
}

/* The formulas must round exactly as those of workload/optimizer/adamw_isa.c do. */
ELEMENT void apply_adamw(const struct gpu_op *op, uint64_t offset, struct quad *of) {
  const struct adamw_step *k = &op->adamw;
  struct quad deltas[3];
  UNROLLED
  for (int i = 0; i < LANE_WORDS; i++) {
    float weight = float_of(of[0].words[i]);
    float moment1 = float_of(of[1].words[i]);
    float moment2 = float_of(of[2].words[i]);
    float gradient = float_of(of[3].words[i]);
    moment1 += k->one_minus_beta1 * (gradient - moment1);
    moment2 = k->beta2 * moment2 + k->one_minus_beta2 * gradient * gradient;
    weight =
        weight * k->decay - k->rate * moment1 / (sqrtf(moment2) * k->root_correction2 + k->eps);
    const float moved[3] = {weight, moment1, moment2};
    UNROLLED
    for (int part = 0; part < 3; part++) {
      deltas[part].words[i] = of[part].words[i] ^ bits_of(moved[part]);
      of[part].words[i] = bits_of(moved[part]);
    }
  }
  UNROLLED
  for (int part = 0; part < 3; part++)
    if (op->arrays[LANE_INPUTS].data)
      quad_store(op->arrays[LANE_INPUTS + part].data, offset, false, deltas[part]);
}

/* XORs `term` times `coefficient` into `sum`, in GF(256) with ISA-L's polynomial. */
ELEMENT void add_multiple(uint32_t coefficient, struct quad term, struct quad *sum) {
  for (; coefficient; coefficient >>= 1) {
    UNROLLED
    for (int i = 0; i < LANE_WORDS; i++) {
      sum->words[i] ^= coefficient & 1 ? term.words[i] : 0;
      term.words[i] =
          (term.words[i] & 0x7f7f7f7fU) << 1 ^ (term.words[i] >> 7 & 0x01010101U) * 0x1d;
    }
  }
}

/* The op's work for a lane of a granule that verified, `into` bytes into its item. It leaves in
 * `lane` the values to store, and this lane's terms of their check bits. */
ELEMENT void lane_work(enum gpu_kind kind, enum gpu_family family, const struct gpu_op *op,
                       const struct item *item, uint32_t into, struct lane_values *lane) {
  uint64_t offset = item->offset + into;
  if (kind == GPU_NOISE)
    make_noise(op, item, into, &lane->of[0]);
  if (kind == GPU_COPY)
    lane->of[0] = lane->of[1];
  if (kind == GPU_COPY && op->bf16_out)
    round_quad(&lane->of[0]);
  if (kind == GPU_REDUCE)
    add_terms(op, offset, &lane->of[0]);
  if (kind == GPU_UPDATE)
    apply_adamw(op, offset, lane->of);
  if (kind == GPU_APPLY)
    add_multiple(op->coefficient, lane->of[1], &lane->of[0]);
  UNROLLED
  for (int i = 0; i < LANE_INPUTS; i++)
    if (gpu_stores(kind) >> i & 1 && is_coded(family, op, i))
      lane->checks[i] = lane_term(family, op, offset, &lane->of[i]);
}

/* For a lane of a granule that is skipped. Nothing changes there, so an update's deltas are zero.
 */
ELEMENT void lane_skip(enum gpu_kind kind, const struct gpu_op *op, uint64_t offset) {
  const struct quad zeros = {{0, 0, 0, 0}};
  UNROLLED
  for (int i = LANE_INPUTS; i < GPU_ARRAYS; i++)
    if (kind == GPU_UPDATE && op->arrays[LANE_INPUTS].data)
      quad_store(op->arrays[i].data, offset, false, zeros);
}

/* Call this after `checks` have been XORed over the group. */
ELEMENT void lane_store(enum gpu_kind kind, enum gpu_family family, const struct gpu_op *op,
                        uint64_t offset, const struct lane_values *lane) {
  UNROLLED
  for (int i = 0; i < LANE_INPUTS; i++) {
    if (!(gpu_stores(kind) >> i & 1))
      continue;
    uint8_t *check = check_of(family, op, i, offset);
    quad_store(op->arrays[i].data, offset, gpu_is_bf16(kind, op, i), lane->of[i]);
    if (check && has_long_checks(family, op))
      *(long_check *)check = lane->checks[i];
    else if (check)
      *(short_check *)check = (uint16_t)lane->checks[i];
  }
}

ELEMENT uint64_t long_word(const struct quad *quad, int half) {
  return quad->words[2 * half] | (uint64_t)quad->words[2 * half + 1] << 32;
}

ELEMENT uint64_t lane_fold(const struct lane_values *lane) {
  return long_word(&lane->of[0], 0) + long_word(&lane->of[0], 1);
}

/* Adds this lane's share to two of a block's eight XXH3 sums. Every fourth lane adds to the same
 * two. */
ELEMENT void lane_hash(const struct gpu_op *op, uint64_t block, uint32_t lane, uint64_t *sums) {
  struct quad quad =
      quad_load(op->arrays[0].data, block * GPU_HASH_BLOCK_BYTES + lane * GPU_LANE_BYTES, false);
  UNROLLED
  for (int half = 0; half < 2; half++) {
    uint64_t keyed = long_word(&quad, half) ^ op->secret[lane / 4 + 2 * (lane % 4) + half];
    sums[half] += (keyed & 0xffffffffU) * (keyed >> 32) + long_word(&quad, 1 - half);
  }
}

ELEMENT uint64_t *hash_sums_of(const struct gpu_op *op, uint64_t block, uint32_t lane) {
  return (uint64_t *)op->arrays[1].data + block * GPU_HASH_SUMS + 2 * (lane % 4);
}
