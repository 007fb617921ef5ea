#include "memory/device/host_view.h"

#include "base/numbers.h"
#include "memory/device/gpu.h"

static struct gpu_staging_window *stretch_of(const struct region *region) {
  return &region->device->gpu->desk->views[region->id];
}

static struct bits on_host(const struct region *region, uint64_t offset) {
  struct gpu_staging_window *view = stretch_of(region);
  return (struct bits){view->data + (offset - view->start),
                       view->check + code_check_bytes(region->code, offset - view->start)};
}

static void move(const struct region *region, struct bits to, struct bits from, uint64_t bytes) {
  gpu_copy(region->device->gpu, to.data, from.data, bytes);
  gpu_copy(region->device->gpu, to.check, from.check, code_check_bytes(region->code, bytes));
  region->device->gpu->counts.host_bytes += bytes;
}

void gpu_staging_flush(const struct region *region) {
  struct gpu_staging_window *view = stretch_of(region);
  if (view->dirty_end > view->dirty_start)
    move(region, region_device_bits(region, view->dirty_start), on_host(region, view->dirty_start),
         view->dirty_end - view->dirty_start);
  view->start = view->end = view->dirty_start = view->dirty_end = 0;
}

struct bits gpu_staging_get(const struct region *region, uint64_t offset, uint64_t bytes,
                        enum intent intent) {
  struct gpu_staging_window *view = stretch_of(region);
  uint64_t end = offset + bytes;
  bool overwrites = intent == TO_OVERWRITE;
  if (offset < view->start ||
      (overwrites ? offset > view->end || end > view->start + GPU_STAGING_BYTES : end > view->end)) {
    gpu_staging_flush(region);
    view->start = overwrites ? offset : offset - offset % PAGE_BYTES;
    view->end = overwrites ? offset : min_u64(region->bytes, view->start + GPU_STAGING_BYTES);
    move(region, on_host(region, view->start), region_device_bits(region, view->start),
         view->end - view->start);
  }
  view->end = max_u64(view->end, end);
  if (intent != TO_READ) {
    view->dirty_start = view->dirty_end ? min_u64(view->dirty_start, offset) : offset;
    view->dirty_end = max_u64(view->dirty_end, end);
  }
  return on_host(region, offset);
}
