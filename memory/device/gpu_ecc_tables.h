/* For gpu.c: what kernels need to know of the code and of XXH3, and the host's half of a hash. */
#ifndef MEMORY_DEVICE_GPU_ECC_TABLES_H
#define MEMORY_DEVICE_GPU_ECC_TABLES_H

#include "memory/device/gpu_op.h"
#include "memory/ecc/code.h"

enum { GPU_MOST_TERMS = 2 * GPU_LANE_BYTES * 16 * GPU_GRANULE_LANES };

/* Works the terms out from the code's own encoder, so a new code needs no kernel. `terms` is left
 * for the caller to point at them. False for a code with other than 2 or 4 check bytes to a group.
 */
bool gpu_describe_code(const struct code *code, struct gpu_code *described, uint32_t *terms);

void gpu_hash_secret(uint64_t *words);

/* XXH3's running sums, between blocks. */
struct gpu_hash {
  uint64_t sums[GPU_HASH_SUMS];
  uint64_t blocks;
};
void gpu_hash_start(struct gpu_hash *hash);
void gpu_hash_add_block(struct gpu_hash *hash, const uint64_t *sums);

/* After any block, the rest must be at least as long as one. */
uint64_t gpu_hash_finish(const struct gpu_hash *hash, const void *rest, uint64_t bytes);

#endif
