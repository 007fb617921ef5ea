/* One launch of a GPU kernel, as plain data for C and C++.
 *
 * Work is cut into items of a chunk each, which a warp takes 512 bytes at a time. A thread, or
 * lane, has 16 consecutive bytes of each array, so half a warp has a granule. Lanes verify what
 * they load, work on it, and encode what they store, all in registers. A granule with any input
 * that does not verify is left as it was, and reported. */
#ifndef MEMORY_DEVICE_GPU_OP_H
#define MEMORY_DEVICE_GPU_OP_H

#include "memory/element_math.h"

enum {
  GPU_LANE_BYTES = 16,
  GPU_GRANULE_LANES = 16,
  GPU_CHUNK_BYTES = 4096, /* as in the `stream` digest */
  GPU_ARRAYS = 7,
  GPU_HASH_BLOCK_BYTES = 1024, /* as in XXH3, with its 8 sums and 24 words of secret */
  GPU_HASH_SUMS = 8,
  GPU_SECRET_WORDS = 24,
};

/* With the arrays that each uses. */
enum gpu_kind {
  GPU_SUM,    /* 0: adds up a hash of each chunk's position and its sum of 64-bit words */
  GPU_NOISE,  /* 0: writes noise, or adds it */
  GPU_COPY,   /* 1 to 0 */
  GPU_REDUCE, /* the terms from 1 on, in order, to 0; and to 2 if there is one */
  GPU_UPDATE, /* AdamW on 0 to 2 by 3; old XOR new to 4 to 6 if there are any, or else zeros */
  GPU_APPLY,  /* XORs 1, times a coefficient in GF(256), into 0 */
  GPU_HASH,   /* XXH3's sums for each whole block of 0, to 1 */
  GPU_KINDS,
};

enum gpu_family { GPU_PLAIN, GPU_SECDED, GPU_TABLED };

/* Every code is affine over GF(2), so a word's check bits are those of zeros, XOR a term from each
 * of its lanes. A group is the lanes of one word, or one lane if words are shorter. */
struct gpu_code {
  enum gpu_family family;
  uint32_t group_lanes, group_check_bytes;
  uint32_t of_zeros;
  const uint32_t *terms; /* [nibble of the lane][its value][lane of the group], if tabled */
};

struct gpu_array {
  uint8_t *data;
  uint8_t *check; /* NULL in a buffer */
};

struct gpu_span {
  uint64_t offset; /* into every array */
  uint64_t state;  /* that keys its noise */
};

/* The constants of one AdamW step, with the bias corrections folded in. */
struct gpu_adamw {
  float decay, one_minus_beta1, beta2, one_minus_beta2, rate, root_correction2, eps;
};

struct gpu_op {
  enum gpu_kind kind;
  uint32_t span_count; /* 0 for `span` alone */
  const struct gpu_span *spans;
  struct gpu_span span;
  uint64_t bytes;    /* of each span: whole granules */
  uint64_t position; /* of their first byte in the longer ones that they are cut from */
  struct gpu_array arrays[GPU_ARRAYS];

  bool accumulates, rounds, sums; /* noise is added; rounded to bf16; summed as it is stored */
  bool unbroken;              /* its key runs on from the state, and is not drawn for each chunk */
  bool narrow_in, narrow_out; /* 1, or the buffer that is written, has bf16, and half the bytes */
  bool doubles_position;      /* the sum is of bf16, and positions are those of floats */
  uint8_t coefficient;
  uint32_t terms;
  uint64_t term_stride;
  int64_t padding_at; /* noise is zeros from this offset on */
  struct gpu_adamw adamw;

  /* The rest is set by whoever runs it. */
  bool skips; /* the granules that `failed` already has */
  struct gpu_code code;
  const uint64_t *secret;
  uint64_t key_mask; /* XXH3's, for 8 bytes */
  uint16_t *failed;  /* by item, a bit for each granule; a sum leaves out its whole chunk */
  uint64_t *results; /* whether any failed, and then each span's sum */
};

/* The arrays that it loads and verifies, and those that it encodes and stores, a bit each. */
ELEMENT unsigned gpu_loads(enum gpu_kind kind, const struct gpu_op *op) {
  return kind == GPU_UPDATE  ? 15U
         : kind == GPU_APPLY ? 3U
         : kind == GPU_COPY  ? 2U
         : kind == GPU_NOISE ? (unsigned)op->accumulates
                             : (unsigned)(kind == GPU_SUM);
}

ELEMENT unsigned gpu_stores(enum gpu_kind kind) {
  return kind == GPU_UPDATE ? 7U : (unsigned)(kind != GPU_SUM && kind != GPU_HASH);
}

ELEMENT bool gpu_is_narrow(enum gpu_kind kind, const struct gpu_op *op, int array) {
  return (kind == GPU_COPY || kind == GPU_REDUCE) &&
         (array == 1 ? op->narrow_in : op->narrow_out && array == (kind == GPU_COPY ? 0 : 2));
}

ELEMENT uint32_t gpu_span_items(const struct gpu_op *op) {
  return (uint32_t)((op->bytes + GPU_CHUNK_BYTES - 1) / GPU_CHUNK_BYTES);
}

ELEMENT uint32_t gpu_items(const struct gpu_op *op) {
  return gpu_span_items(op) * (op->span_count ? op->span_count : 1);
}

#endif
