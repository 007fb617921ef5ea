/* This process's GPU. Every call returns when its work is done, and keeps its pulse going
 * meanwhile.
 *
 * CUDA's failures, such as an error that the GPU's own ECC could not correct, end the context. From
 * the first on, every call does nothing but see that `*failure` has an error. */
#ifndef MEMORY_DEVICE_GPU_H
#define MEMORY_DEVICE_GPU_H

#include "base/arena.h"
#include "base/keepalive.h"
#include "memory/damage.h"
#include "memory/device/device.h"
#include "memory/device/gpu_driver.h"
#include "memory/ecc/code.h"

/* Of one launch. */
enum { GPU_MOST_ITEMS = 1 << 18, GPU_MOST_SPANS = 1 << 14, GPU_MOST_HASH_BLOCKS = 1 << 15 };
enum { GPU_STAGING_BYTES = 256 * 1024, GPU_LEAST_CAPABILITY = 80 };

struct gpu_options {
  struct gpu_facts facts;
  const struct code *code;
  struct keepalive keepalive;
  const uint64_t *patience_ns; /* with one call; it may change */
  struct error *failure;
};

/* Running totals, all uint64_t. */
struct gpu_counts {
  uint64_t launches;
  uint64_t kernel_ns, kernel_bytes; /* by events; data loaded and stored, buffers too */
  uint64_t host_bytes;              /* copied to the host and back, to be worked on there */
};

/* A part of a region, on the host: see memory/device/host_view.h. */
struct gpu_staging_window {
  uint64_t start, end, dirty_start, dirty_end;
  _Alignas(64) uint8_t data[GPU_STAGING_BYTES];
  uint8_t check[GPU_STAGING_BYTES / 4];
};

/* What launches take and give, in pinned memory. */
struct gpu_desk {
  struct gpu_span spans[GPU_MOST_SPANS];
  uint16_t failed[GPU_MOST_ITEMS];
  uint64_t results[1 + GPU_MOST_SPANS];
  _Alignas(64) uint64_t hash_sums[GPU_MOST_HASH_BLOCKS][GPU_HASH_SUMS];
  struct gpu_staging_window views[REGION_COUNT];
};

struct gpu {
  struct gpu_options options;
  struct device device;
  struct gpu_queue *queue; /* NULL until it is opened */
  struct gpu_desk *desk;
  struct gpu_tables *tables; /* on the device */
  struct gpu_code code;
  uint64_t key_mask;
  struct gpu_counts counts;
  struct error error;
};

/* Fails with exit code 2, and says why, unless there is a GPU that the kernels run on. Of several,
 * it examines the one that is `place` on from the first, going round. */
bool gpu_find(int place, struct gpu_facts *facts, struct error *error);

/* Close it either way. */
bool gpu_open(struct gpu *gpu, const struct gpu_options *options, struct error *error);
void gpu_close(struct gpu *gpu);
bool gpu_ok(const struct gpu *gpu);

/* As arena_map(). The contents are undefined, and only a pinned one's can be reached from the host.
 */
bool gpu_map(struct arena *arena, bool pinned, struct error *error);
void gpu_unmap(struct arena *arena, bool pinned);

/* Empties every region's staging window without writing it back, when the regions are made anew. */
void gpu_discard_staging(struct gpu *gpu);

/* Between any two kinds of memory. */
void gpu_copy(struct gpu *gpu, void *to, const void *from, uint64_t bytes);

/* Fills in the op's last members, but for `skips`. Its spans, and with `skips` its first masks, are
 * the desk's. The results come back there too, and so do the masks if it returns false. */
bool gpu_run(struct gpu *gpu, struct gpu_op *op);

/* Returns the nanoseconds that it took, by events. */
uint64_t gpu_try(struct gpu *gpu, const struct gpu_trial *trial);

/* hash_bytes() of a buffer on the device. */
uint64_t gpu_hash(struct gpu *gpu, const void *buffer, uint64_t bytes);

#endif
