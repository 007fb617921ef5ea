/* The part of comm/ps/cache.h that makes a worker's loads and stores, and prefetches for them. */
#include "base/numbers.h"
#include "comm/ps/cache.h"

/* A wait for other ranks. Work that is done for them meanwhile counts as stalled too. */
struct stall {
  uint64_t start_ns, since_ns;
  enum activity before;
};

static void stall_poll(struct cache *cache, struct stall *stall) {
  if (stall->start_ns == 0) {
    stall->before = stopwatch_switch(cache->ctx.watch, ACTIVITY_COMM);
    stall->start_ns = cache->ctx.watch->since_ns;
  }
  comm_idle(cache->ctx.comm, false, &stall->since_ns);
}

static void stall_end(struct cache *cache, const struct stall *stall) {
  if (stall->start_ns > 0) {
    stopwatch_switch(cache->ctx.watch, stall->before);
    cache->counts.stall_ns += cache->ctx.watch->since_ns - stall->start_ns;
  }
}

static bool may_wait(const struct cache *cache) {
  return comm_ok(cache->ctx.comm) && !coherence_awaits_clock(&cache->node);
}

static enum access outcome(const struct cache *cache, bool done) {
  if (cache->halted || !comm_ok(cache->ctx.comm))
    return ACCESS_HALTED;
  return done ? ACCESS_DONE : ACCESS_LATER;
}

/* Prefetches a block, but never by evicting another that is yet to be read. Returns whether to go
 * on. */
static bool fetch_ahead(struct cache *cache, const struct block *block) {
  const struct slot *victim = slots_victim(&cache->slots);
  if (cache_slot(cache, block))
    return true;
  return (cache->slots.vacant_count > 0 || (victim && !victim->unread)) &&
         coherence_read(&cache->node, block->line);
}

static void prefetch(struct cache *cache) {
  const struct block *reading = &cache->reading;
  uint64_t left =
      cache->slots.bounded ? min_u64(CACHE_PREFETCH, (cache->slots.count - 1) / 2) : CACHE_PREFETCH;
  for (size_t i = 0; i < COUNT_OF(cache->expected); i++) {
    struct weights_span span = cache->expected[i];
    uint64_t at =
        i == 0 ? max_u64(span.offset, reading->weights_offset + reading->bytes) : span.offset;
    for (; left > 0 && at < span.offset + span.bytes; left--) {
      struct block block = shards_find(cache->ctx.map, cache->ctx.rank, at);
      if (!fetch_ahead(cache, &block))
        return;
      at = block.weights_offset + block.bytes;
    }
  }
}

void cache_end_read(struct cache *cache) {
  struct block block = cache->reading;
  struct slot *slot = cache_slot(cache, &block);
  cache->reading.bytes = 0;
  if (slot && coherence_is_readable(&cache->node, block.line))
    slots_unpin(&cache->slots, slot);
  if (block.bytes > 0)
    coherence_end_read(&cache->node, block.line);
}

/* A prefetched block does not count as a hit, because it cost the same messages as a miss. */
static void begin_read(struct cache *cache, uint64_t weights_offset) {
  cache_end_read(cache);
  comm_poll(cache->ctx.comm);
  cache->reading = shards_find(cache->ctx.map, cache->ctx.rank, weights_offset);
  struct slot *slot = cache_slot(cache, &cache->reading);
  cache->reads++;
  cache->hits += slot && !slot->unread && slot->clock >= cache->min_clock &&
                 coherence_is_readable(&cache->node, slot->line);
}

/* Asks for the block that is being read, after evicting a copy of it that is too old. */
static void demand(struct cache *cache) {
  uint64_t line = cache->reading.line;
  struct slot *slot = cache_slot(cache, &cache->reading);
  if (coherence_is_busy(&cache->node, line) ||
      (cache->options.edit && !store_buffer_allows_load(&cache->stores, line)))
    return;
  if (slot && coherence_is_readable(&cache->node, line))
    cache_evict(cache, slot);
  else
    coherence_read(&cache->node, line);
}

/* Waits for the pending load, and returns whether it was made. The first load from a block also
 * prefetches, once the block itself has been asked for. */
static bool await_load(struct cache *cache, bool first) {
  struct stall stall = {0};
  for (;;) {
    cache_try_pending_load(cache);
    if (!cache->load.done)
      demand(cache);
    struct slot *slot = cache_slot(cache, &cache->reading);
    if (slot && first && cache->expected[0].bytes > 0) {
      slots_pin(&cache->slots, slot);
      prefetch(cache);
      first = false;
    }
    if (cache->load.done || !may_wait(cache))
      break;
    stall_poll(cache, &stall);
  }
  stall_end(cache, &stall);
  bool done = cache->load.done;
  cache->load.done = true;
  return done;
}

enum access cache_load(struct cache *cache, uint64_t weights_offset, uint64_t bytes, void *out) {
  const struct block *block = &cache->reading;
  for (uint64_t done = 0; done < bytes && !cache->halted;) {
    bool first = weights_offset + done - block->weights_offset >= block->bytes;
    if (first)
      begin_read(cache, weights_offset + done);
    uint64_t into = weights_offset + done - block->weights_offset;
    cache->load =
        (struct pending_load){.into = into,
                              .bytes = min_u64(bytes - done, block->bytes - into),
                              .out = (uint8_t *)out + shards_narrow(cache->ctx.map, done)};
    if (!await_load(cache, first))
      return outcome(cache, false);
    done += cache->load.bytes;
    if (into + cache->load.bytes == block->bytes)
      cache_end_read(cache);
  }
  return outcome(cache, true);
}

void cache_fetch(struct cache *cache, struct weights_span span) {
  for (uint64_t at = span.offset; at < span.offset + span.bytes && !cache->halted;) {
    begin_read(cache, at);
    at = cache->reading.weights_offset + cache->reading.bytes;
    cache->load = (struct pending_load){0};
    await_load(cache, true);
  }
  cache_end_read(cache);
}

enum access cache_store(struct cache *cache, uint64_t weights_offset, uint64_t *bytes,
                        uint64_t value) {
  struct block block = shards_find(cache->ctx.map, cache->ctx.rank, weights_offset);
  uint64_t into = weights_offset - block.weights_offset;
  struct patch patch = {(uint32_t)into, (uint32_t)min_u64(*bytes, block.bytes - into), value};
  struct stall stall = {0};
  bool added = false;
  while (!cache->halted) {
    added = store_buffer_add(&cache->stores, block.line, patch);
    if (added || !may_wait(cache))
      break;
    stall_poll(cache, &stall);
  }
  stall_end(cache, &stall);
  comm_poll(cache->ctx.comm);
  *bytes = added ? patch.bytes : 0;
  return outcome(cache, added);
}

enum access cache_fence(struct cache *cache) {
  struct stall stall = {0};
  while ((cache->stores.count > 0 || (cache->failed_store_count > 0 && !cache->halted)) &&
         may_wait(cache))
    stall_poll(cache, &stall);
  stall_end(cache, &stall);
  if (comm_ok(cache->ctx.comm) && coherence_awaits_clock(&cache->node))
    return ACCESS_LATER;
  return outcome(cache, true);
}
