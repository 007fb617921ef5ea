#include "comm/ps/ps_context.h"

#include "memory/bf16.h"
#include "memory/device/fused_ops.h"

struct mailbox *mailboxes_take(const struct station *ctx, struct arena *arena, uint64_t count,
                               uint64_t capacity) {
  struct mailbox *boxes = arena_take(arena, count, sizeof *boxes);
  for (uint64_t i = 0; i < count; i++) {
    struct message *message = message_take_on(arena, ctx->wire, capacity);
    if (boxes)
      boxes[i].message = message;
  }
  return boxes;
}

bool station_load(const struct station *ctx, enum region_id region, uint64_t offset, uint64_t bytes,
                  bool narrow, void *out) {
  struct region *from = &ctx->memory->regions[region];
  return ctx->gpu ? fused_run(ctx->gpu,
                              &(struct fused){
                                  .op = {.kind = GPU_COPY, .bytes = bytes, .narrow_out = narrow},
                                  .operands = {{.buffer = out}, {from, offset}}})
                  : bf16_load(from, offset, bytes, narrow, out);
}

void station_store(const struct station *ctx, enum region_id region, uint64_t offset,
                   uint64_t bytes, void *in) {
  struct region *to = &ctx->memory->regions[region];
  if (ctx->gpu)
    fused_run(ctx->gpu, &(struct fused){.op = {.kind = GPU_COPY, .bytes = bytes},
                                        .operands = {{to, offset}, {.buffer = in}}});
  else
    region_store(to, offset, bytes, in);
}
