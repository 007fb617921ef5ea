/* How the processor reaches a region's bits, wherever they are.
 *
 * Of a region on a GPU it has one stretch at a time, in pinned memory, which is fetched ahead and
 * written back late. So whatever is not worth a kernel works there as it does anywhere: starting
 * weights, digests, checkpoints, decoding, repairs and faults. */
#ifndef MEMORY_DEVICE_HOST_VIEW_H
#define MEMORY_DEVICE_HOST_VIEW_H

#include "memory/region.h"

/* The span is whole codewords, or whole granules to overwrite, and at most GPU_VIEW_BYTES / 2. Its
 * bits stay where they are until the region's next view of another. */
struct bits view_on_gpu(const struct region *region, uint64_t offset, uint64_t bytes,
                        enum intent intent);

/* Where they are in the region itself. */
static inline struct bits view_in_place(const struct region *region, uint64_t offset) {
  return (struct bits){region->data + offset,
                       region->check + code_check_bytes(region->code, offset)};
}

static inline struct bits view_of(const struct region *region, uint64_t offset, uint64_t bytes,
                                  enum intent intent) {
  return region->gpu ? view_on_gpu(region, offset, bytes, intent) : view_in_place(region, offset);
}

/* Writes back what was changed, and forgets the rest. */
void view_close(const struct region *region);

#endif
