/* Runs gpu_kernel_bodies.h on the CPU, a granule at a time, to redo what a kernel skipped. */
#include "memory/device/gpu_kernel_bodies.h"

/* XORs the checks of the given arrays into each group's first lane. Returns the OR of the results.
 */
static uint32_t xor_over_groups(const struct gpu_op *op, unsigned arrays,
                                struct lane_values *lanes) {
  uint32_t size = group_lanes(op->code.family, op);
  uint32_t any = 0;
  for (int i = 0; i < LANE_INPUTS; i++) {
    for (uint32_t first = 0; arrays >> i & 1 && first < GPU_GRANULE_LANES; first += size) {
      for (uint32_t lane = first + 1; lane < first + size; lane++)
        lanes[first].checks[i] ^= lanes[lane].checks[i];
      any |= lanes[first].checks[i];
    }
  }
  return any;
}

/* Returns whether the granule verified and was done. */
static bool run_granule(const struct gpu_op *op, const struct item *item, uint32_t into,
                        bool skipped, uint64_t *fold) {
  struct lane_values lanes[GPU_GRANULE_LANES] = {0};
  enum gpu_kind kind = op->kind;
  enum gpu_family family = op->code.family;
  uint64_t offset = item->offset + into;
  for (uint32_t i = 0; i < GPU_GRANULE_LANES; i++) {
    lane_fetch(kind, family, op, offset + i * GPU_LANE_BYTES, &lanes[i]);
    lane_verify(kind, family, op, offset + i * GPU_LANE_BYTES, &lanes[i]);
  }
  bool verified = xor_over_groups(op, gpu_loads(kind, op), lanes) == 0 && !skipped;
  for (uint32_t i = 0; i < GPU_GRANULE_LANES; i++) {
    if (verified)
      lane_work(kind, family, op, item, into + i * GPU_LANE_BYTES, &lanes[i]);
    else
      lane_skip(kind, op, offset + i * GPU_LANE_BYTES);
  }
  xor_over_groups(op, gpu_stores(kind), lanes);
  for (uint32_t i = 0; verified && i < GPU_GRANULE_LANES; i++) {
    lane_store(kind, family, op, offset + i * GPU_LANE_BYTES, &lanes[i]);
    *fold += lane_fold(&lanes[i]);
  }
  return verified;
}

static void run_item(const struct gpu_op *op, uint32_t index) {
  struct item item = item_at(op->kind, op, index);
  uint32_t failed = op->skips ? op->failed[index] : 0;
  uint64_t fold = 0;
  for (uint32_t granule = 0; granule * GRANULE_BYTES < item.bytes; granule++)
    if (!run_granule(op, &item, granule * GRANULE_BYTES, failed >> granule & 1, &fold))
      failed |= 1U << granule;
  if (failed) {
    op->failed[index] = op->kind == GPU_SUM ? 0xffff : (uint16_t)failed;
    op->results[0] = 1;
  } else if (item_is_summed(op->kind, op)) {
    op->results[1 + item.span] += item_term(op, &item, fold);
  }
}

static void hash_block(const struct gpu_op *op, uint64_t block) {
  memset(hash_sums_of(op, block, 0), 0, GPU_HASH_SUMS * sizeof(uint64_t));
  for (uint32_t lane = 0; lane < GPU_HASH_BLOCK_BYTES / GPU_LANE_BYTES; lane++)
    lane_hash(op, block, lane, hash_sums_of(op, block, lane));
}

void gpu_kernels_run_on_host(const struct gpu_op *op) {
  if (op->kind == GPU_HASH)
    for (uint64_t block = 0; block < op->bytes / GPU_HASH_BLOCK_BYTES; block++)
      hash_block(op, block);
  else
    for (uint32_t index = 0; index < gpu_items(op); index++)
      run_item(op, index);
}
