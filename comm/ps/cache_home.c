#include "comm/ps/cache_home.h"

#include <string.h>

#include "base/numbers.h"

static void xor_bytes(uint8_t *restrict target, const uint8_t *restrict source, uint64_t bytes) {
  for (uint64_t i = 0; i < bytes; i++)
    target[i] ^= source[i];
}

struct span edit_region(struct region *region, uint64_t offset, struct patch patch,
                        edit_function *edit, uint8_t *scratch, uint8_t *delta) {
  uint64_t lead = patch.offset % GRANULE_BYTES;
  struct span span = {region->id, offset + patch.offset - lead,
                      round_up(lead + patch.bytes, GRANULE_BYTES)};
  if (!region_load(region, span.offset, span.bytes, scratch)) {
    region->memory->wasted_bytes += span.bytes;
    return (struct span){region->id, span.offset, 0};
  }
  if (delta)
    memcpy(delta, scratch, span.bytes);
  edit(scratch + lead, patch.bytes, patch.value);
  if (delta)
    xor_bytes(delta, scratch, span.bytes);
  region_store(region, span.offset, span.bytes, scratch);
  return span;
}

static void handle_deferred_write(void *context, const struct am_message *message) {
  struct home *home = context;
  struct block block = shards_line(home->ctx.map, message->subject);
  if (message->bytes > 0)
    home_write(home, &block, message->payload);
  else
    home_patch(home, &block, message->coherence.patch);
}

void home_allocate(struct home *home, const struct ps_context *ctx, struct am_endpoint *am,
                   edit_function *edit, struct arena *arena) {
  *home = (struct home){.ctx = *ctx, .am = am, .edit = edit};
  home->rounds = shards_owned_bytes(ctx->map, ctx->rank) ? shards_rounds(ctx->map) : 0;
  home->scratch = arena_alloc(arena, edit ? shards_largest_block(ctx->map) : 0, 1);
  home->clocks = arena_alloc(arena, home->rounds, sizeof *home->clocks);
  home->queue = arena_alloc(arena, home->rounds, sizeof *home->queue);
  home->queued = arena_alloc(arena, home->rounds, sizeof *home->queued);
  am->handlers[AM_WRITE] = (struct am_handler){handle_deferred_write, home};
}

void home_reset(struct home *home, uint64_t step) {
  home->queue_count = 0;
  for (uint64_t round = 0; round < home->rounds; round++) {
    home->clocks[round] = step;
    home->queued[round] = false;
  }
}

static const struct region_range only_master = {.first = 0, .count = 1};

void home_write(struct home *home, const struct block *block, const uint8_t *data) {
  struct memory *memory = home->ctx.memory;
  struct region *master = &memory->regions[REGION_MASTER];
  struct span span = {REGION_MASTER, block->owned_offset, block->bytes};
  uint8_t *delta = home->redundancy.deltas[0];
  memory->cache_bytes += delta ? span.bytes : 0;
  if (delta && !region_load(master, span.offset, span.bytes, delta)) {
    struct am_message write = {.kind = AM_WRITE, .subject = block->line, .bytes = span.bytes};
    am_defer(home->am, &write, data);
    return;
  }
  region_store(master, span.offset, span.bytes, data);
  memory->cache_bytes += span.bytes;
  if (delta) {
    xor_bytes(delta, data, span.bytes);
    home->redundancy.changed(home->redundancy.context, span, only_master);
  }
}

void home_patch(struct home *home, const struct block *block, struct patch patch) {
  uint8_t *delta = home->redundancy.deltas[0];
  struct span span = edit_region(&home->ctx.memory->regions[REGION_MASTER], block->owned_offset,
                                 patch, home->edit, home->scratch, delta);
  struct am_message write = {.kind = AM_WRITE, .subject = block->line, .coherence.patch = patch};
  if (span.bytes == 0)
    am_defer(home->am, &write, NULL);
  else if (delta)
    home->redundancy.changed(home->redundancy.context, span, only_master);
}

void home_mark_changed(struct home *home, const struct block *block, uint64_t clock) {
  home->clocks[block->round] = clock;
  if (!home->queued[block->round])
    home->queue[(home->queue_first + home->queue_count++) % home->rounds] = block->round;
  home->queued[block->round] = true;
}

bool home_publish(struct home *home, struct coherence *node, enum consistency model) {
  bool in_order = model != CONSISTENCY_RELEASE;
  uint64_t before = home->queue_count;
  while (home->queue_count > 0 && !am_is_congested(home->am) &&
         !(in_order && node->publishing > 0)) {
    uint64_t round = home->queue[home->queue_first];
    if (!coherence_publish(node, shards_owned_block(home->ctx.map, home->ctx.rank, round).line))
      break;
    home->queued[round] = false;
    home->queue_first = (home->queue_first + 1) % home->rounds;
    home->queue_count--;
    comm_heartbeat(home->ctx.comm);
  }
  return home->queue_count < before;
}
