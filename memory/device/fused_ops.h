/* Runs a GPU kernel that loads, computes and stores on a GPU's regions. The regions, their observer
 * and their counters see the same as they would from separate loads and stores.
 *
 * The kernel skips each granule that does not verify or is marked lost. The CPU then redoes those
 * granules through region_load() and region_store(), which correct or report them as usual. */
#pragma once

#include "memory/device/gpu.h"
#include "memory/region.h"

/* A place in a region or, if `region` is NULL, in a buffer on the GPU. */
struct fused_operand {
  struct region *region;
  uint64_t offset;
  void *buffer;
};

struct fused_op {
  struct gpu_op
      op; /* without its arrays; `padding_at` is an offset in the first operand's region */
  struct fused_operand operands[GPU_ARRAYS];

  /* If there are any spans, they replace op.span. Spans that are stored must not overlap. */
  const struct gpu_span *spans;
  uint64_t span_count;
  uint64_t *sums; /* receives each span's sum, unless NULL */

  /* For a GPU_UPDATE of one span: a mask for each chunk, which receives the granules that could not
   * be updated. With `resumes`, only the granules in those masks are updated. */
  uint16_t *pending;
  bool resumes;

  bool checks; /* a GPU_SUM stands for region_check(), and so is not counted as traffic */
};

/* Returns false if any granule was uncorrectable. Other granules may have been stored even so. */
bool fused_run(struct gpu *gpu, const struct fused_op *work);
