/* A worker's loads and stores, and what it fetches ahead of them. */
#include "base/numbers.h"
#include "comm/ps/cache.h"

/* A wait for other ranks. Work that is done for them meanwhile counts as stalled too. */
struct stall {
  uint64_t start_ns, since_ns;
  enum activity before;
};

static void stall_turn(struct cache *cache, struct stall *stall) {
  if (stall->start_ns == 0) {
    stall->before = stopwatch_switch(cache->at.watch, ACTIVITY_COMM);
    stall->start_ns = cache->at.watch->since_ns;
  }
  comm_idle(cache->at.comm, false, &stall->since_ns);
}

static void stall_end(struct cache *cache, const struct stall *stall) {
  if (stall->start_ns > 0) {
    stopwatch_switch(cache->at.watch, stall->before);
    cache->counts.stall_ns += cache->at.watch->since_ns - stall->start_ns;
  }
}

static bool may_wait(const struct cache *cache) {
  return comm_ok(cache->at.comm) && !coherence_awaits_clock(&cache->node);
}

static enum access outcome(const struct cache *cache, bool done) {
  return cache->halted || !comm_ok(cache->at.comm) ? ACCESS_HALTED
         : done                                    ? ACCESS_DONE
                                                   : ACCESS_LATER;
}

void cache_expect(struct cache *cache, struct weights_span now, struct weights_span next) {
  cache->expected[0] = now;
  /* With nothing kept, a wrong guess would be a message that no read accounts for. */
  cache->expected[1] = cache->options.protocol == PROTOCOL_NONE ? (struct weights_span){0} : next;
}

/* It never evicts another block that is yet to be read. Returns whether to go on. */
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
      struct block block = shards_find(cache->at.map, cache->at.rank, at);
      if (!fetch_ahead(cache, &block))
        return;
      at = block.weights_offset + block.bytes;
    }
  }
}

void cache_put_down(struct cache *cache) {
  struct block block = cache->reading;
  struct slot *slot = cache_slot(cache, &block);
  cache->reading.bytes = 0;
  if (slot && coherence_is_readable(&cache->node, block.line))
    slots_let_go(&cache->slots, slot);
  if (block.bytes > 0)
    coherence_put_down(&cache->node, block.line);
}

/* The copy of the block that is being read, if a load may use it now. */
static struct slot *usable_copy(const struct cache *cache) {
  struct slot *slot = cache_slot(cache, &cache->reading);
  bool usable = slot && coherence_is_readable(&cache->node, slot->line) &&
                (slot->spoiled || slot->clock >= cache->least_clock) &&
                (!cache->options.edit || store_buffer_allow_load(&cache->stores, slot->line));
  return usable ? slot : NULL;
}

static void note_use(struct cache *cache, struct slot *slot) {
  slot->unread = false;
  cache->oldest_read =
      slot->spoiled ? cache->oldest_read : min_u64(cache->oldest_read, slot->clock);
}

void cache_grant_wish(struct cache *cache) {
  struct wish *wish = &cache->wish;
  struct slot *slot = wish->granted ? NULL : usable_copy(cache);
  if (!slot)
    return;
  enum activity before = cache->at.watch->current;
  if (before == ACTIVITY_COMM)
    stopwatch_switch(cache->at.watch, ACTIVITY_MEMORY);
  wish->granted = true;
  note_use(cache, slot);
  cache->halted |= !cache_load_copy(cache, slot, wish->into, wish->bytes, wish->out);
  if (before == ACTIVITY_COMM)
    stopwatch_switch(cache->at.watch, before);
}

/* A block that was fetched ahead is no hit: it cost the same messages. */
static void take_up(struct cache *cache, uint64_t weights_offset) {
  cache_put_down(cache);
  comm_poll(cache->at.comm);
  cache->reading = shards_find(cache->at.map, cache->at.rank, weights_offset);
  struct slot *slot = cache_slot(cache, &cache->reading);
  cache->reads++;
  cache->hits += slot && !slot->unread && slot->clock >= cache->least_clock &&
                 coherence_is_readable(&cache->node, slot->line);
}

/* Asks for the block that is being read, after evicting a copy of it that is too old. */
static void demand(struct cache *cache) {
  uint64_t line = cache->reading.line;
  struct slot *slot = cache_slot(cache, &cache->reading);
  if (coherence_is_busy(&cache->node, line) ||
      (cache->options.edit && !store_buffer_allow_load(&cache->stores, line)))
    return;
  if (slot && coherence_is_readable(&cache->node, line))
    cache_evict(cache, slot);
  else
    coherence_read(&cache->node, line);
}

/* At the first load from a block it fetches ahead too, once the block itself has been asked for. */
static bool await_wish(struct cache *cache, bool first) {
  struct stall stall = {0};
  for (cache_grant_wish(cache);; cache_grant_wish(cache)) {
    if (!cache->wish.granted)
      demand(cache);
    struct slot *slot = cache_slot(cache, &cache->reading);
    if (slot && first && cache->expected[0].bytes > 0) {
      slots_hold(&cache->slots, slot);
      prefetch(cache);
      first = false;
    }
    if (cache->wish.granted || !may_wait(cache))
      break;
    stall_turn(cache, &stall);
  }
  stall_end(cache, &stall);
  bool granted = cache->wish.granted;
  cache->wish.granted = true;
  return granted;
}

static bool is_reading(const struct cache *cache, uint64_t weights_offset) {
  return weights_offset - cache->reading.weights_offset < cache->reading.bytes;
}

enum access cache_load(struct cache *cache, uint64_t weights_offset, uint64_t bytes, void *out) {
  const struct block *block = &cache->reading;
  for (uint64_t done = 0; done < bytes && !cache->halted;) {
    bool first = !is_reading(cache, weights_offset + done);
    if (first)
      take_up(cache, weights_offset + done);
    uint64_t into = weights_offset + done - block->weights_offset;
    cache->wish = (struct wish){into, min_u64(bytes - done, block->bytes - into),
                                (uint8_t *)out + shards_narrow(cache->at.map, done), false};
    if (!await_wish(cache, first))
      return outcome(cache, false);
    done += cache->wish.bytes;
    if (into + cache->wish.bytes == block->bytes)
      cache_put_down(cache);
  }
  return outcome(cache, true);
}

void cache_fetch(struct cache *cache, struct weights_span span) {
  for (uint64_t at = span.offset; at < span.offset + span.bytes && !cache->halted;) {
    take_up(cache, at);
    at = cache->reading.weights_offset + cache->reading.bytes;
    cache->wish = (struct wish){0};
    await_wish(cache, true);
  }
  cache_put_down(cache);
}

bool cache_try_sum(struct cache *cache, uint64_t weights_offset, uint64_t bytes, uint64_t *sum) {
  const struct shard_map *map = cache->at.map;
  struct slot *slot = is_reading(cache, weights_offset) && is_reading(cache, weights_offset + bytes)
                          ? usable_copy(cache)
                          : NULL;
  if (!slot || slot->spoiled)
    return false;
  note_use(cache, slot);
  return region_try_sum(&cache->at.memory->regions[REGION_WEIGHTS],
                        slot->offset + shards_narrow(map, weights_offset - slot->weights_offset),
                        shards_narrow(map, bytes), sum);
}

enum access cache_store(struct cache *cache, uint64_t weights_offset, uint64_t *bytes,
                        uint64_t value) {
  struct block block = shards_find(cache->at.map, cache->at.rank, weights_offset);
  uint64_t into = weights_offset - block.weights_offset;
  struct edit edit = {(uint32_t)into, (uint32_t)min_u64(*bytes, block.bytes - into), value};
  struct stall stall = {0};
  bool added = false;
  while (!cache->halted &&
         !(added = store_buffer_add(&cache->stores, block.line, edit_to_patch(edit))) &&
         may_wait(cache))
    stall_turn(cache, &stall);
  stall_end(cache, &stall);
  comm_poll(cache->at.comm);
  *bytes = added ? edit.bytes : 0;
  return outcome(cache, added);
}

enum access cache_fence(struct cache *cache) {
  struct stall stall = {0};
  while ((!store_buffer_are_empty(&cache->stores) || (cache->redo_count > 0 && !cache->halted)) &&
         may_wait(cache))
    stall_turn(cache, &stall);
  stall_end(cache, &stall);
  return comm_ok(cache->at.comm) && coherence_awaits_clock(&cache->node) ? ACCESS_LATER
                                                                         : outcome(cache, true);
}
