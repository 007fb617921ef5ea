/* The cached weight source. It drives comm/ps/cache.h through the phases of a step and of
 * recovery. */
#include "comm/ps/cache.h"

static void begin_passes(struct weight_source *source) {
  cache_begin(source->cache);
}

static void end_passes(struct weight_source *source) {
  struct comm *comm = source->ctx.comm;
  cache_quiesce(source->cache);
  COMM_INVARIANT(comm, source->cache->oldest_read >= *source->ctx.step - 1,
                 "rank %d has used stale weights", comm_world(comm)->rank);
}

static void begin_operation(struct weight_source *source) {
  slots_refresh_hints(&source->cache->slots);
}

static void end_operation(struct weight_source *source) {
  cache_end_read(source->cache);
}

/* A cache that can hold a whole table fetches all of it, as it would any other tensor. A smaller
 * cache fetches only the blocks whose rows are read. */
static bool acquire(struct weight_source *source, const struct weights_request *request) {
  struct cache *cache = source->cache;
  const struct weights_span nothing = {0};
  bool by_rows = request->is_table && cache->slots.bounded;
  cache->expected[0] = by_rows ? nothing : request->span;
  /* The protocol `none` keeps nothing, so a wrong guess would be a message that no read accounts
   * for. */
  cache->expected[1] = cache->options.protocol == PROTOCOL_NONE ? nothing : request->next;
  if (request->is_table && !by_rows) {
    cache_fetch(cache, request->span);
    cache->expected[0] = cache->expected[1] = nothing;
  }
  return true;
}

static bool load(struct weight_source *source, uint64_t offset, uint64_t bytes, void *out) {
  return cache_load(source->cache, offset, bytes, out) == ACCESS_DONE;
}

/* It keeps to the block that is being read, and stops before that ends: only a load of a block's
 * last byte ends the read. */
static uint64_t try_sums(struct weight_source *source, uint64_t offset, uint64_t bytes,
                         uint64_t *sums) {
  const struct ps_context *ctx = &source->ctx;
  const struct block *block = &source->cache->reading;
  uint64_t into = offset - block->weights_offset;
  uint64_t sum_bytes = shards_widen(ctx->map, SUM_BYTES);
  if (into >= block->bytes)
    return 0;
  if (into + bytes >= block->bytes)
    bytes = (block->bytes - into - 1) / sum_bytes * sum_bytes;
  const struct slot *slot = bytes > 0 ? cache_use_copy(source->cache) : NULL;
  if (!slot || slot->poisoned)
    return 0;
  uint64_t done = region_try_sums(&ctx->memory->regions[REGION_WEIGHTS],
                                  slot->offset + shards_narrow(ctx->map, into),
                                  shards_narrow(ctx->map, bytes), sums);
  return shards_widen(ctx->map, done);
}

static bool has_halted(struct weight_source *source) {
  return source->cache->halted;
}

static void mark_changed(struct weight_source *source, const struct block *block, uint64_t step) {
  home_mark_changed(&source->cache->home, block, step);
}

/* Poisons the copies that lie on lost memory. */
static void assess_damage(struct weight_source *source) {
  const struct region *weights = &source->ctx.memory->regions[REGION_WEIGHTS];
  for (uint64_t i = 0; weights->lost_pages > 0 && i < source->cache->slots.count; i++) {
    struct slot *slot = &source->cache->slots.all[i];
    uint64_t bytes = shards_narrow(source->ctx.map, slot->bytes);
    for (uint64_t at = 0; at < bytes && !slot->poisoned; at += GRANULE_BYTES)
      if (region_is_lost(weights, slot->offset + at))
        cache_poison(source->cache, slot);
  }
}

static bool is_publishing(const struct cache *cache) {
  return cache->home.queue_count > 0 || cache->node.publishing > 0;
}

static bool publish_all(void *context) {
  struct cache *cache = context;
  uint64_t start_ns = clock_now_ns();
  stopwatch_switch(cache->ctx.watch, ACTIVITY_COMM);
  for (uint64_t since_ns = 0;
       is_publishing(cache) && comm_ok(cache->ctx.comm) && !coherence_awaits_clock(&cache->node);)
    comm_idle(cache->ctx.comm, false, &since_ns);
  if (cache->ctx.place.role == ROLE_WORKER)
    cache->counts.stall_ns += clock_now_ns() - start_ns;
  return !is_publishing(cache) && cache->node.visible_at <= cache->node.clock;
}

static void publish(struct weight_source *source) {
  struct cache *cache = source->cache;
  coherence_set_clock(&cache->node, cache->node.clock + 1);
  cache_run_until_done(cache, publish_all, cache);
}

enum copies { POISONED_COPIES, MODIFIED_COPIES };

static bool is_among(const struct cache *cache, const struct slot *slot, enum copies copies) {
  return copies == POISONED_COPIES ? slot->poisoned
                                   : coherence_is_modified(&cache->node, slot->line);
}

/* Collective: every rank must call it. */
static void evict_all(struct cache *cache, enum copies copies) {
  struct comm *comm = cache->ctx.comm;
  cache->serving = true;
  for (struct slot *slot = cache->slots.all; slot < cache->slots.all + cache->slots.count; slot++)
    for (uint64_t since_ns = 0; comm_ok(comm) && slot->in_use && is_among(cache, slot, copies);) {
      bool began = !am_is_congested(&cache->am) && cache_evict(cache, slot);
      comm_idle(comm, began, &since_ns);
    }
  cache_quiesce(cache);
}

static void write_back(struct weight_source *source) {
  struct cache *cache = source->cache;
  if (cache->options.edit)
    evict_all(cache, MODIFIED_COPIES);
}

/* The deferred writes go first, so that nothing is read or published without them. */
static void repair(struct weight_source *source) {
  struct cache *cache = source->cache;
  am_retry_deferred(&cache->am);
  evict_all(cache, POISONED_COPIES);
}

static void reset(struct weight_source *source, uint64_t step) {
  struct cache *cache = source->cache;
  home_reset(&cache->home, step);
  am_close(&cache->am);
  coherence_reset(&cache->node);
  coherence_set_clock(&cache->node, step);
  cache->stores.count = 0;
  slots_reset(&cache->slots);
  cache->reading = (struct block){0};
  cache->serving = false;
  cache->failed_store_count = 0;
}

static bool serve(struct weight_source *source) {
  struct cache *cache = source->cache;
  if (!cache->serving || cache->am.paused)
    return false;
  bool handled = am_serve(&cache->am);
  bool published = home_publish(&cache->home, &cache->node, cache->options.consistency);
  while (cache->failed_store_count > 0 && !cache->halted) {
    const struct failed_store *store = &cache->failed_stores[cache->failed_store_count - 1];
    if (!store_buffer_add(&cache->stores, store->line, store->patch))
      break;
    cache->failed_store_count--;
  }
  if (cache->options.edit)
    store_buffer_drain(&cache->stores, NULL);
  return handled || published;
}

static void stop_serving(struct weight_source *source) {
  source->cache->serving = false;
}

static struct weight_source_counts counts(const struct weight_source *source) {
  const struct cache *cache = source->cache;
  return (struct weight_source_counts){cache->reads, cache->hits, cache->counts,
                                       cache->node.counts};
}

const struct weight_source_ops weight_source_cached = {
    .begin_passes = begin_passes,
    .end_passes = end_passes,
    .begin_operation = begin_operation,
    .end_operation = end_operation,
    .acquire = acquire,
    .load = load,
    .try_sums = try_sums,
    .has_halted = has_halted,
    .mark_changed = mark_changed,
    .publish = publish,
    .write_back = write_back,
    .assess_damage = assess_damage,
    .repair = repair,
    .reset = reset,
    .serve = serve,
    .stop_serving = stop_serving,
    .counts = counts,
};
