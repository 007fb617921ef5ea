#include "comm/ps/cache.h"

#include <string.h>

#include "base/numbers.h"
#include "memory/bf16.h"

static struct region *weights(const struct cache *cache) {
  return &cache->ctx.memory->regions[REGION_WEIGHTS];
}

struct slot *cache_slot(const struct cache *cache, const struct block *block) {
  return shards_uses(block, cache->ctx.place.stage) ? slots_find(&cache->slots, block->index)
                                                    : NULL;
}

static struct slot *slot_of_line(const struct cache *cache, uint64_t line) {
  struct block block = shards_line(cache->ctx.map, line);
  return cache_slot(cache, &block);
}

void cache_poison(struct cache *cache, struct slot *slot) {
  struct memory *memory = cache->ctx.memory;
  if (slot->modified && !slot->poisoned) {
    memory->damage.lost_dirty_block =
        (struct span){REGION_WEIGHTS, slot->offset, shards_narrow(cache->ctx.map, slot->bytes)};
    if (memory->listener.on_lost_dirty_block)
      memory->listener.on_lost_dirty_block(memory->listener.context,
                                           memory->damage.lost_dirty_block);
  }
  slot->poisoned = true;
}

/* Loads part of a copy, and poisons the copy if that fails. Returns whether the bytes are sound. */
static bool load_copy(struct cache *cache, struct slot *slot, uint64_t into, uint64_t bytes,
                      void *out) {
  const struct shard_map *map = cache->ctx.map;
  if (!slot->poisoned && !region_load(weights(cache), slot->offset + shards_narrow(map, into),
                                      shards_narrow(map, bytes), out))
    cache_poison(cache, slot);
  return !slot->poisoned;
}

struct slot *cache_use_copy(struct cache *cache) {
  struct slot *slot = cache_slot(cache, &cache->reading);
  bool usable = slot && coherence_is_readable(&cache->node, slot->line) &&
                (slot->poisoned || slot->clock >= cache->min_clock) &&
                (!cache->options.edit || store_buffer_allows_load(&cache->stores, slot->line));
  if (!usable)
    return NULL;
  slot->unread = false;
  if (!slot->poisoned)
    cache->oldest_read = min_u64(cache->oldest_read, slot->clock);
  return slot;
}

void cache_try_pending_load(struct cache *cache) {
  struct pending_load *load = &cache->load;
  struct slot *slot = load->done ? NULL : cache_use_copy(cache);
  if (!slot)
    return;
  bool stalled = cache->ctx.watch->current == ACTIVITY_COMM;
  if (stalled)
    stopwatch_switch(cache->ctx.watch, ACTIVITY_MEMORY);
  load->done = true;
  if (!load_copy(cache, slot, load->into, load->bytes, load->out))
    cache->halted = true;
  if (stalled)
    stopwatch_switch(cache->ctx.watch, ACTIVITY_COMM);
}

static struct line_place locate(void *context, uint64_t line) {
  const struct cache *cache = context;
  struct block block = shards_line(cache->ctx.map, line);
  return (struct line_place){block.owner, block.round,
                             shards_uses(&block, cache->ctx.place.stage) ? block.index : NO_INDEX};
}

static void load_payload(struct cache *cache, const struct block *block, enum side data,
                         struct am_message *message) {
  struct memory *memory = cache->ctx.memory;
  uint64_t moved = memory_moved_bytes(memory);
  enum activity before = stopwatch_switch(cache->ctx.watch, ACTIVITY_MEMORY);
  if (data == SIDE_HOME) {
    message->poisoned = !bf16_load(&memory->regions[REGION_MASTER], block->owned_offset,
                                   block->bytes, cache->ctx.map->bf16, message->payload);
    message->clock = cache->home.clocks[block->round];
  } else if (data == SIDE_CACHE) {
    struct slot *slot = cache_slot(cache, block);
    message->poisoned = !load_copy(cache, slot, 0, block->bytes, message->payload);
    message->modified = slot->modified;
    message->clock = slot->clock;
  } else {
    message->poisoned = cache->delivering->poisoned;
    message->modified = cache->delivering->modified;
    message->clock = cache->delivering->clock;
    if (!message->poisoned)
      memcpy(message->payload, cache->delivering->payload, message->bytes);
  }
  memory->cache_bytes += memory_moved_bytes(memory) - moved;
  stopwatch_switch(cache->ctx.watch, before);
}

static void send_msg(void *context, const struct coherence_msg *msg, enum side data) {
  struct cache *cache = context;
  struct block block = shards_line(cache->ctx.map, msg->line);
  struct am_message *message = am_create(
      &cache->am, AM_COHERENCE, data == SIDE_NONE ? 0 : shards_narrow(cache->ctx.map, block.bytes));
  message->coherence = *msg;
  if (data != SIDE_NONE)
    load_payload(cache, &block, data, message);
  if (msg->to != cache->ctx.rank && !message->poisoned)
    cache->counts.payload_bytes[msg->type] += message->bytes;
  am_send(&cache->am, message, msg->to);
}

static void fill_slot(struct cache *cache, struct slot *slot, const struct am_message *message) {
  slot->poisoned = message->poisoned;
  slot->modified = message->modified && !message->poisoned;
  slot->clock = message->clock;
  if (!message->poisoned) {
    region_store(weights(cache), slot->offset, message->bytes, message->payload);
    cache->ctx.memory->cache_bytes += message->bytes;
  }
  /* The block that is being read stays pinned, unless workers write: the load may then be waiting
   * for stores that need this slot. */
  if (cache->options.edit || cache->reading.bytes == 0 || cache->reading.line != slot->line)
    slots_unpin(&cache->slots, slot);
}

/* A home ignores a poisoned write-back. Either nobody had written to that copy, or its sender has
 * reported the loss. */
static void store_data(void *context, uint64_t line, enum side side) {
  struct cache *cache = context;
  struct block block = shards_line(cache->ctx.map, line);
  enum activity before = stopwatch_switch(cache->ctx.watch, ACTIVITY_MEMORY);
  if (side == SIDE_CACHE)
    fill_slot(cache, cache_slot(cache, &block), cache->delivering);
  else if (!cache->delivering->poisoned)
    home_write(&cache->home, &block, cache->delivering->payload);
  stopwatch_switch(cache->ctx.watch, before);
}

/* If the copy is Modified, this is the worker's own store. Otherwise the copy is only following a
 * write that its home has made. */
static void patch_copy(struct cache *cache, struct slot *slot, struct patch patch) {
  struct memory *memory = cache->ctx.memory;
  bool ours = coherence_is_modified(&cache->node, slot->line);
  struct span stored = {0};
  if (!slot->poisoned)
    stored = edit_region(weights(cache), slot->offset, patch, cache->options.edit,
                         cache->home.scratch, NULL);
  if (!ours)
    memory->cache_bytes += 2 * stored.bytes;
  if (stored.bytes > 0) {
    slot->modified = ours;
    return;
  }
  cache_poison(cache, slot);
  if (ours) {
    cache->halted = true;
    cache->failed_stores[cache->failed_store_count++] = (struct failed_store){slot->line, patch};
  }
}

static void apply(void *context, uint64_t line, enum side side, struct patch patch) {
  struct cache *cache = context;
  struct block block = shards_line(cache->ctx.map, line);
  enum activity before = stopwatch_switch(cache->ctx.watch, ACTIVITY_MEMORY);
  if (side == SIDE_HOME)
    home_patch(&cache->home, &block, patch);
  else
    patch_copy(cache, cache_slot(cache, &block), patch);
  stopwatch_switch(cache->ctx.watch, before);
}

bool cache_evict(struct cache *cache, struct slot *slot) {
  if (slot->evicting || !coherence_evict(&cache->node, slot->line))
    return false;
  if (slot->in_use) {
    slots_pin(&cache->slots, slot);
    slot->evicting = true;
    cache->slots.evicting++;
  }
  return true;
}

static bool reserve(void *context, uint64_t line) {
  struct cache *cache = context;
  struct slots *slots = &cache->slots;
  struct block block = shards_line(cache->ctx.map, line);
  if (slots->vacant_count == 0 && slots->evicting == 0 && slots_victim(slots))
    cache->counts.evictions += cache_evict(cache, slots_victim(slots));
  return slots_take(slots, &block) != NULL;
}

static void release(void *context, uint64_t line) {
  struct cache *cache = context;
  slots_free(&cache->slots, slot_of_line(cache, line));
}

static void filled(void *context, uint64_t line) {
  struct cache *cache = context;
  if (cache->reading.bytes > 0 && cache->reading.line == line)
    cache_try_pending_load(cache);
}

static void handle_message(void *context, const struct am_message *message) {
  struct cache *cache = context;
  cache->delivering = message;
  coherence_deliver(&cache->node, &message->coherence);
  cache->delivering = NULL;
  struct slot *slot = cache->options.edit ? slot_of_line(cache, message->coherence.line) : NULL;
  if (slot && !coherence_is_modified(&cache->node, slot->line))
    slot->modified = false;
}

void cache_allocate(struct cache *cache, const struct ps_context *ctx,
                    const struct cache_options *options, struct arena *arena) {
  const struct shard_map *map = ctx->map;
  *cache = (struct cache){.ctx = *ctx, .options = *options};

  am_open(&cache->am, ctx->comm, TAG_ACTIVE_MESSAGES, shards_largest_block(map));
  cache->am.handlers[AM_COHERENCE] = (struct am_handler){handle_message, cache};
  slots_allocate(&cache->slots, map, ctx->place.stage, options->slots, options->eviction_hints,
                 arena);
  home_allocate(&cache->home, ctx, &cache->am, options->edit, arena);
  coherence_allocate(&cache->node,
                     &(struct coherence_options){.protocol = options->protocol,
                                                 .node = ctx->rank,
                                                 .nodes = mesh_ranks(&map->mesh),
                                                 .caches = mesh_workers(&map->mesh),
                                                 .group_of = options->group_of,
                                                 .home_lines = cache->home.rounds,
                                                 .cache_lines = cache->slots.blocks,
                                                 .lease = options->lease,
                                                 .port = {.context = cache,
                                                          .locate = locate,
                                                          .send = send_msg,
                                                          .store_data = store_data,
                                                          .apply = apply,
                                                          .reserve = reserve,
                                                          .release = release,
                                                          .filled = filled}},
                     arena);
  cache->stores = (struct store_buffer){.node = &cache->node, .model = options->consistency};
}

/* An owner may have an answer in flight for each block that any of its readers has asked for. */
uint64_t cache_message_buffer_bytes(const struct cache *cache) {
  const struct mesh *mesh = &cache->ctx.map->mesh;
  uint64_t readers = (uint64_t)(mesh->servers ? mesh_workers(mesh) : mesh->replicas);
  uint64_t asked =
      divide_up((CACHE_PREFETCH + 1) * readers, (uint64_t)shards_holders(cache->ctx.map));
  uint64_t answers = cache->home.rounds ? asked + (uint64_t)mesh->replicas : 0;
  return (AM_CONGESTION_LIMIT + answers) * cache->am.capacity;
}

void cache_begin(struct cache *cache) {
  cache->serving = true;
  cache->halted = false;
  cache->oldest_read = UINT64_MAX;
  /* The protocol `none` would never invalidate a block that was prefetched but not read. */
  for (uint64_t i = 0; cache->options.protocol == PROTOCOL_NONE && i < cache->slots.count; i++)
    if (cache->slots.all[i].in_use)
      cache_evict(cache, &cache->slots.all[i]);
}

void cache_quiesce(struct cache *cache) {
  enum activity before = cache->ctx.watch->current;
  stopwatch_switch(cache->ctx.watch, before == ACTIVITY_RECOVERY ? before : ACTIVITY_IDLE);
  cache->serving = true;
  am_quiesce(&cache->am);
  cache->serving = false;
  stopwatch_switch(cache->ctx.watch, before);
}

/* No rank serves between quiescing and moving its clock, so no message meets a clock that is older
 * than its sender's. */
void cache_run_until_done(struct cache *cache, bool (*work)(void *context), void *context) {
  for (;;) {
    cache->serving = true;
    uint64_t waiting = !work(context);
    uint64_t start_ns = clock_now_ns();
    cache_quiesce(cache);
    if (waiting && cache->ctx.place.role == ROLE_WORKER)
      cache->counts.stall_ns += clock_now_ns() - start_ns;
    if (!coherence_uses_leases(cache->options.protocol))
      return;
    comm_allreduce(cache->ctx.comm, &waiting, 1, REDUCE_MAX);
    if (!comm_ok(cache->ctx.comm) || !waiting)
      return;
    coherence_set_clock(&cache->node, cache->node.clock + 1);
    cache->counts.lease_waits += cache->ctx.rank == 0;
  }
}
