/* Loads, work and stores in one kernel, on regions that lie on a GPU. To the regions, their
 * observer and their counts, it is as those loads and stores would be.
 *
 * The kernel leaves out each granule that does not verify or is marked lost. The processor then
 * does those through region_load() and region_store(), so they are corrected or listed as anywhere
 * else. */
#ifndef MEMORY_DEVICE_FUSED_OPS_H
#define MEMORY_DEVICE_FUSED_OPS_H

#include "memory/device/gpu.h"
#include "memory/region.h"

/* Somewhere in a region, or else a buffer on the device. */
struct operand {
  struct region *region;
  uint64_t offset;
  void *buffer;
};

struct fused {
  struct gpu_op op; /* without arrays; `padding_at` is an offset as the first operand's is */
  struct operand operands[GPU_ARRAYS];

  /* In place of op.span, if there are any. Those that are stored must not overlap. */
  const struct gpu_span *spans;
  uint64_t span_count;
  uint64_t *sums; /* by span, or NULL */

  /* For an update of one span: by chunk, a bit for each granule that is still to do. It is always
   * written, and with `resumes` it is read first. */
  uint16_t *pending;
  bool resumes;
};

/* Returns false if any granule was beyond correction. Nothing is stored there, but the rest may be.
 */
bool fused_run(struct gpu *gpu, const struct fused *work);

/* region_check(), for more than a piece. */
void fused_check(struct region *region, uint64_t offset, uint64_t bytes);

#endif
