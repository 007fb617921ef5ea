/* This process's GPU: finding and opening it, its memory, and kernel launches. Every call returns
 * only when its work is done, and calls the keepalive while it waits.
 *
 * A CUDA failure, such as an error that the GPU's own ECC could not correct, ends the CUDA context.
 * After the first failure, every call does nothing except make sure that `*failure` has an error.
 */
#pragma once

#include "base/arena.h"
#include "base/keepalive.h"
#include "memory/damage.h"
#include "memory/device/device.h"
#include "memory/device/gpu_runtime.h"
#include "memory/ecc/code.h"

/* The limits of one launch. */
enum { GPU_MAX_ITEMS = 1 << 18, GPU_MAX_SPANS = 1 << 14, GPU_MAX_HASH_BLOCKS = 1 << 15 };
enum { GPU_STAGING_BYTES = 256 * 1024, GPU_MIN_CAPABILITY = 80 };

struct gpu_options {
  struct gpu_properties facts;
  const struct code *code;
  struct keepalive keepalive;
  const uint64_t *timeout_ns; /* for one call; its owner may change it at any time */
  struct error *failure;
};

/* Running totals. Every member must be a uint64_t, because callers sum them as an array. */
struct gpu_counts {
  uint64_t launches;
  uint64_t kernel_ns;    /* timed by CUDA events */
  uint64_t kernel_bytes; /* data loaded and stored, in buffers too */
  uint64_t host_bytes;   /* copied to the host and back, to be worked on there */
};

/* The host's copy of part of a region: see memory/device/gpu_staging.h. */
struct gpu_staging_window {
  uint64_t start, end, dirty_start, dirty_end;
  _Alignas(64) uint8_t data[GPU_STAGING_BYTES];
  uint8_t check[GPU_STAGING_BYTES / 4];
};

/* Pinned host memory for the inputs and results of launches. */
struct gpu_pinned {
  struct gpu_span spans[GPU_MAX_SPANS];
  uint16_t failed[GPU_MAX_ITEMS];
  uint64_t results[1 + GPU_MAX_SPANS];
  _Alignas(64) uint64_t hash_sums[GPU_MAX_HASH_BLOCKS][GPU_HASH_SUMS];
  struct gpu_staging_window windows[REGION_COUNT];
};

struct gpu {
  struct gpu_options options;
  struct device device;
  struct gpu_queue *queue; /* NULL until it is opened */
  struct gpu_pinned *pinned;
  struct gpu_tables *tables; /* on the device */
  struct gpu_code code;
  uint64_t key_mask;
  struct gpu_counts counts;
  struct error error;
};

/* Describes visible GPU number `place`, modulo their count. Fails as bad input, with the reason, if
 * there is no GPU that the kernels can run on. */
bool gpu_find(int place, struct gpu_properties *facts, struct error *error);

/* Call gpu_close() even if this fails. */
bool gpu_open(struct gpu *gpu, const struct gpu_options *options, struct error *error);
void gpu_close(struct gpu *gpu);

/* False once the GPU has failed. */
bool gpu_ok(const struct gpu *gpu);

/* As arena_map(), in GPU memory or else in pinned host memory. The contents are undefined. */
bool gpu_map(struct arena *arena, bool pinned, struct error *error);
void gpu_unmap(struct arena *arena, bool pinned);

/* Empties every region's staging window without writing it back, when the regions are made anew. */
void gpu_discard_staging(struct gpu *gpu);

/* Either end may be in GPU memory or in host memory. */
void gpu_copy(struct gpu *gpu, void *to, const void *from, uint64_t bytes);

/* Runs an op, after filling in its members from `code` on. It takes the op's spans from
 * pinned->spans and, if op->skips, the granules to skip from pinned->failed. It leaves the sums in
 * pinned->results. If it returns false, pinned->failed has the granules that were left undone. */
bool gpu_run(struct gpu *gpu, struct gpu_op *op);

/* Runs one of `probe gpu`'s kernels, and returns its nanoseconds, timed by CUDA events. Unless
 * `result` is NULL, the kernel's `to` is a copy of its `bytes`, which is copied back afterwards. */
uint64_t gpu_run_probe(struct gpu *gpu, struct gpu_probe probe, void *result, uint64_t bytes);

/* hash_bytes() of a buffer on the device. */
uint64_t gpu_hash(struct gpu *gpu, const void *buffer, uint64_t bytes);
