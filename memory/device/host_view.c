#include "memory/device/host_view.h"

#include "base/numbers.h"

static struct gpu_view *stretch_of(const struct region *region) {
  return &region->gpu->desk->views[region->id];
}

static struct bits on_host(const struct region *region, uint64_t offset) {
  struct gpu_view *view = stretch_of(region);
  return (struct bits){view->data + (offset - view->start),
                       view->check + code_check_bytes(region->code, offset - view->start)};
}

static void move(const struct region *region, struct bits to, struct bits from, uint64_t bytes) {
  gpu_copy(region->gpu, to.data, from.data, bytes);
  gpu_copy(region->gpu, to.check, from.check, code_check_bytes(region->code, bytes));
  region->gpu->counts.host_bytes += bytes;
}

void view_close(const struct region *region) {
  struct gpu_view *view = stretch_of(region);
  if (view->dirty_end > view->dirty_start)
    move(region, view_in_place(region, view->dirty_start), on_host(region, view->dirty_start),
         view->dirty_end - view->dirty_start);
  view->start = view->end = view->dirty_start = view->dirty_end = 0;
}

struct bits view_on_gpu(const struct region *region, uint64_t offset, uint64_t bytes,
                        enum intent intent) {
  struct gpu_view *view = stretch_of(region);
  uint64_t end = offset + bytes;
  bool overwrites = intent == TO_OVERWRITE;
  if (offset < view->start ||
      (overwrites ? offset > view->end || end > view->start + GPU_VIEW_BYTES : end > view->end)) {
    view_close(region);
    view->start = overwrites ? offset : offset - offset % PAGE_BYTES;
    view->end = overwrites ? offset : min_u64(region->bytes, view->start + GPU_VIEW_BYTES);
    move(region, on_host(region, view->start), view_in_place(region, view->start),
         view->end - view->start);
  }
  view->end = max_u64(view->end, end);
  if (intent != TO_READ) {
    view->dirty_start = view->dirty_end ? min_u64(view->dirty_start, offset) : offset;
    view->dirty_end = max_u64(view->dirty_end, end);
  }
  return on_host(region, offset);
}
