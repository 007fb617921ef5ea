/* A GPU op, which is one kernel launch, and the ways to run it. This header is C and CUDA C++.
 *
 * Work is cut into items of one chunk each, and a warp takes an item 512 bytes at a time. A thread,
 * or lane, has 16 consecutive bytes of each array, so half a warp has a granule. Lanes verify what
 * they load, compute, and encode what they store, all in registers. If any input of a granule does
 * not verify, the granule is left as it was, and reported. */
#pragma once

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

/* The numbers are indices into the op's `arrays`. */
enum gpu_kind {
  GPU_SUM,    /* sums, over the chunks of 0, a hash of the chunk's position and its 64-bit words */
  GPU_NOISE,  /* writes noise to 0, or adds noise to it */
  GPU_COPY,   /* copies 1 to 0 */
  GPU_REDUCE, /* adds up the terms that start at 1, in order, into 0, and into 2 if that is set */
  GPU_UPDATE, /* AdamW on 0 to 2, with the gradient in 3; 4 to 6, if set, receive old XOR new */
  GPU_APPLY,  /* XORs 1, times a coefficient in GF(256), into 0 */
  GPU_HASH,   /* writes XXH3's sums for each whole block of 0 to 1 */
  GPU_KINDS,
};

/* How a kernel computes check bits: not at all, by SEC-DED's formula, or from a table. */
enum gpu_family { GPU_UNCODED, GPU_SECDED, GPU_TABLED };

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
  uint64_t state;  /* the seed of its noise */
};

/* The constants of one AdamW step, with the bias corrections folded in. */
struct adamw_step {
  float decay, one_minus_beta1, beta2, one_minus_beta2, rate, root_correction2, eps;
  float gradient_scale; /* from clipping; the GPU's kernel has none, and needs this to be 1 */
};

struct gpu_op {
  enum gpu_kind kind;
  uint32_t span_count; /* of `spans`; if 0, the op covers only `span` */
  const struct gpu_span *spans;
  struct gpu_span span;
  uint64_t bytes;    /* of each span: whole granules */
  uint64_t position; /* where the spans start within the longer spans that they were cut from */
  struct gpu_array arrays[GPU_ARRAYS];

  bool accumulates; /* GPU_NOISE: adds to the values that are there */
  bool rounds;      /* GPU_NOISE: rounds to bfloat16 */
  bool sums;        /* GPU_NOISE: sums what it stores, as GPU_SUM would */
  bool running_key; /* GPU_NOISE: the key runs on from the state, and is not drawn for each chunk */
  bool bf16_in;     /* GPU_COPY, GPU_REDUCE: array 1 holds bfloat16, in half as many bytes */
  bool bf16_out;    /* likewise for the buffer that they write */
  bool sums_bf16;   /* GPU_SUM: the data is bfloat16, and positions count as for floats */
  uint8_t coefficient; /* GPU_APPLY */
  uint32_t terms;      /* GPU_REDUCE */
  uint64_t term_stride;
  int64_t padding_at; /* GPU_NOISE: writes zeros from this offset on */
  struct adamw_step adamw;

  /* fused_run() and gpu_run() set the rest. */
  bool skips; /* the granules already marked in `failed` are to be skipped */
  struct gpu_code code;
  const uint64_t *secret; /* XXH3's */
  uint64_t key_mask;      /* what XXH3 derives from the secret for an input of 8 bytes */
  uint16_t *failed;  /* for each item, a mask of the granules not done; a sum fails a whole chunk */
  uint64_t *results; /* whether any granule failed, followed by each span's sum */
};

/* A mask of the arrays that an op loads and verifies. */
ELEMENT unsigned gpu_loads(enum gpu_kind kind, const struct gpu_op *op) {
  switch (kind) {
  case GPU_UPDATE:
    return 0xf;
  case GPU_APPLY:
    return 0x3;
  case GPU_COPY:
    return 0x2;
  case GPU_NOISE:
    return op->accumulates;
  default:
    return kind == GPU_SUM;
  }
}

/* A mask of the arrays that an op encodes and stores. */
ELEMENT unsigned gpu_stores(enum gpu_kind kind) {
  return kind == GPU_UPDATE ? 7U : (unsigned)(kind != GPU_SUM && kind != GPU_HASH);
}

/* Whether one of an op's arrays holds bfloat16. */
ELEMENT bool gpu_is_bf16(enum gpu_kind kind, const struct gpu_op *op, int array) {
  if (kind != GPU_COPY && kind != GPU_REDUCE)
    return false;
  int written_buffer = kind == GPU_COPY ? 0 : 2;
  return array == 1 ? op->bf16_in : op->bf16_out && array == written_buffer;
}

ELEMENT uint32_t gpu_span_items(const struct gpu_op *op) {
  return (uint32_t)((op->bytes + GPU_CHUNK_BYTES - 1) / GPU_CHUNK_BYTES);
}

ELEMENT uint32_t gpu_items(const struct gpu_op *op) {
  return gpu_span_items(op) * (op->span_count ? op->span_count : 1);
}

#ifdef __cplusplus
extern "C" {
#endif

/* Loads all the kernels. CUDA would otherwise load each kernel at its first launch, which can wait
 * for an NCCL call that itself waits for this rank. Returns CUDA's status. */
int gpu_kernels_load(void);

/* Queues the op on a CUDA stream, for a device with this many multiprocessors. */
void gpu_kernels_launch(const struct gpu_op *op, int multiprocessors, void *stream);

/* Runs the op at once on the CPU. Its arrays must be in host memory. */
void gpu_kernels_run_on_host(const struct gpu_op *op);

#ifdef __cplusplus
}
#endif
