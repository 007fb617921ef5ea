#include "comm/ps/cache.h"

#include <string.h>

#include "base/numbers.h"
#include "memory/bf16.h"

static struct region *weights(const struct cache *cache) {
  return &cache->at.memory->regions[REGION_WEIGHTS];
}

struct slot *cache_slot(const struct cache *cache, const struct block *block) {
  return shards_uses(block, cache->at.place.stage) ? slots_find(&cache->slots, block->index) : NULL;
}

static struct slot *slot_of_line(const struct cache *cache, uint64_t line) {
  struct block block = shards_line(cache->at.map, line);
  return cache_slot(cache, &block);
}

static struct span span_of(const struct cache *cache, const struct slot *slot) {
  return (struct span){REGION_WEIGHTS, slot->offset, shards_narrow(cache->at.map, slot->bytes)};
}

static void spoil(struct cache *cache, struct slot *slot) {
  struct memory *memory = cache->at.memory;
  if (slot->modified && !slot->spoiled) {
    memory->damage.orphaned = span_of(cache, slot);
    if (memory->listener.on_orphan)
      memory->listener.on_orphan(memory->listener.context, memory->damage.orphaned);
  }
  slot->spoiled = true;
}

bool cache_load_copy(struct cache *cache, struct slot *slot, uint64_t into, uint64_t bytes,
                     void *out) {
  const struct shard_map *map = cache->at.map;
  if (!slot->spoiled && !region_load(weights(cache), slot->offset + shards_narrow(map, into),
                                     shards_narrow(map, bytes), out))
    spoil(cache, slot);
  return !slot->spoiled;
}

static struct line_place locate(void *context, uint64_t line) {
  const struct cache *cache = context;
  struct block block = shards_line(cache->at.map, line);
  return (struct line_place){block.owner, block.round,
                             shards_uses(&block, cache->at.place.stage) ? block.index : NO_INDEX};
}

static void load_cargo(struct cache *cache, const struct block *block, enum side cargo,
                       struct letter *letter) {
  struct memory *memory = cache->at.memory;
  uint64_t moved = memory_moved_bytes(memory);
  enum activity before = stopwatch_switch(cache->at.watch, ACTIVITY_MEMORY);
  if (cargo == SIDE_HOME) {
    letter->spoiled = !bf16_load(&memory->regions[REGION_MASTER], block->owned_offset, block->bytes,
                                 cache->at.map->bf16, letter->payload);
    letter->clock = cache->home.clocks[block->round];
  } else if (cargo == SIDE_CACHE) {
    struct slot *slot = cache_slot(cache, block);
    letter->spoiled = !cache_load_copy(cache, slot, 0, block->bytes, letter->payload);
    letter->modified = slot->modified;
    letter->clock = slot->clock;
  } else {
    letter->spoiled = cache->in_hand->spoiled;
    letter->modified = cache->in_hand->modified;
    letter->clock = cache->in_hand->clock;
    if (!letter->spoiled)
      memcpy(letter->payload, cache->in_hand->payload, letter->bytes);
  }
  memory->cache_bytes += memory_moved_bytes(memory) - moved;
  stopwatch_switch(cache->at.watch, before);
}

static void send_note(void *context, const struct note *note, enum side cargo) {
  struct cache *cache = context;
  struct block block = shards_line(cache->at.map, note->line);
  struct letter *letter =
      post_draft(&cache->post, LETTER_NOTE,
                 cargo == SIDE_NONE ? 0 : shards_narrow(cache->at.map, block.bytes));
  if (!letter)
    return;
  letter->note = *note;
  if (cargo != SIDE_NONE)
    load_cargo(cache, &block, cargo, letter);
  if (note->to != cache->at.rank && !letter->spoiled)
    cache->counts.note_bytes[note->type] += letter->bytes;
  post_send(&cache->post, letter, note->to);
}

/* A spoiled write-back is of a copy that nobody could write to, or else is a loss that its sender
 * has reported. Either way the home keeps what it has. */
static void keep(void *context, uint64_t line, enum side side) {
  struct cache *cache = context;
  const struct letter *letter = cache->in_hand;
  struct block block = shards_line(cache->at.map, line);
  enum activity before = stopwatch_switch(cache->at.watch, ACTIVITY_MEMORY);
  if (side == SIDE_HOME && !letter->spoiled)
    home_write(&cache->home, &block, letter->payload);
  if (side == SIDE_CACHE) {
    struct slot *slot = cache_slot(cache, &block);
    slot->spoiled = letter->spoiled;
    slot->modified = letter->modified && !letter->spoiled;
    slot->clock = letter->clock;
    if (!letter->spoiled)
      region_store(weights(cache), slot->offset, letter->bytes, letter->payload);
    cache->at.memory->cache_bytes += letter->spoiled ? 0 : letter->bytes;
    /* A load may be waiting for stores that need this slot. */
    if (cache->options.edit || cache->reading.bytes == 0 || cache->reading.line != line)
      slots_let_go(&cache->slots, slot);
  }
  stopwatch_switch(cache->at.watch, before);
}

/* A copy that is not Modified only follows a write that its home has made. */
static void patch_copy(struct cache *cache, struct slot *slot, struct patch patch) {
  struct memory *memory = cache->at.memory;
  bool ours = coherence_is_modified(&cache->node, slot->line);
  struct span stored = {0};
  if (!slot->spoiled)
    stored =
        edit_region(weights(cache), slot->offset, patch, cache->options.edit, cache->scratch, NULL);
  memory->cache_bytes += ours ? 0 : 2 * stored.bytes;
  if (stored.bytes > 0) {
    slot->modified = ours;
    return;
  }
  spoil(cache, slot);
  if (ours) {
    cache->halted = true;
    cache->redo[cache->redo_count++] = (struct redo){slot->line, patch};
  }
}

static void apply(void *context, uint64_t line, enum side side, struct patch patch) {
  struct cache *cache = context;
  struct block block = shards_line(cache->at.map, line);
  enum activity before = stopwatch_switch(cache->at.watch, ACTIVITY_MEMORY);
  if (side == SIDE_HOME)
    home_patch(&cache->home, &block, patch);
  else
    patch_copy(cache, cache_slot(cache, &block), patch);
  stopwatch_switch(cache->at.watch, before);
}

bool cache_evict(struct cache *cache, struct slot *slot) {
  if (slot->leaving || !coherence_evict(&cache->node, slot->line))
    return false;
  if (slot->taken) {
    slots_hold(&cache->slots, slot);
    slot->leaving = true;
    cache->slots.leaving++;
  }
  return true;
}

static bool reserve(void *context, uint64_t line) {
  struct cache *cache = context;
  struct slots *slots = &cache->slots;
  struct block block = shards_line(cache->at.map, line);
  if (slots->vacant_count == 0 && slots->leaving == 0 && slots_victim(slots))
    cache->counts.evictions += cache_evict(cache, slots_victim(slots));
  return slots_take(slots, &block) != NULL;
}

static void release(void *context, uint64_t line) {
  struct cache *cache = context;
  slots_give_back(&cache->slots, slot_of_line(cache, line));
}

static void filled(void *context, uint64_t line) {
  struct cache *cache = context;
  if (cache->reading.bytes > 0 && cache->reading.line == line)
    cache_grant_wish(cache);
}

static void read_note(void *context, const struct letter *letter) {
  struct cache *cache = context;
  cache->in_hand = letter;
  coherence_deliver(&cache->node, &letter->note);
  cache->in_hand = NULL;
  struct slot *slot = cache->options.edit ? slot_of_line(cache, letter->note.line) : NULL;
  if (slot)
    slot->modified &= coherence_is_modified(&cache->node, slot->line);
}

void cache_allocate(struct cache *cache, const struct station *at,
                    const struct cache_options *options, struct arena *arena) {
  const struct shard_map *map = at->map;
  *cache = (struct cache){.at = *at, .options = *options};
  cache->scratch = arena_take(arena, options->edit ? shards_largest_block(map) : 0, 1);
  post_open(&cache->post, at->comm, shards_largest_block(map));
  cache->post.readers[LETTER_NOTE] = (struct post_reader){read_note, cache};
  slots_allocate(&cache->slots, map, at->place.stage, options->slots, options->prefetch_hints,
                 arena);
  home_allocate(&cache->home, at, &cache->post, options->edit, cache->scratch, arena);
  coherence_allocate(&cache->node,
                     &(struct coherence_options){
                         .protocol = options->protocol,
                         .node = at->rank,
                         .nodes = mesh_ranks(&map->mesh),
                         .caches = mesh_workers(&map->mesh),
                         .group_of = options->group_of,
                         .home_lines = cache->home.rounds,
                         .cache_lines = cache->slots.blocks,
                         .lease = options->lease,
                         .port = {cache, locate, send_note, keep, apply, reserve, release, filled}},
                     arena);
  store_buffer_start(&cache->stores, &cache->node, options->consistency);
}

void cache_reset(struct cache *cache, uint64_t step) {
  home_reset(&cache->home, step);
  post_close(&cache->post);
  coherence_reset(&cache->node);
  coherence_tick(&cache->node, step);
  store_buffer_start(&cache->stores, &cache->node, cache->options.consistency);
  slots_reset(&cache->slots);
  cache->reading = (struct block){0};
  cache->serving = false;
  cache->redo_count = 0;
}

/* An owner may have an answer in flight for each block that any of its readers has asked for. */
uint64_t cache_envelope_bytes(const struct cache *cache) {
  const struct mesh *mesh = &cache->at.map->mesh;
  uint64_t asked = divide_up((CACHE_PREFETCH + 1) *
                                 (uint64_t)(mesh->servers ? mesh_workers(mesh) : mesh->replicas),
                             (uint64_t)shards_holders(cache->at.map));
  return (POST_CROWD + (cache->home.rounds ? asked + (uint64_t)mesh->replicas : 0)) *
         cache->post.capacity;
}

/* Under `none`, nothing would ever tell a block that was fetched in vain that it is out of date. */
void cache_begin(struct cache *cache) {
  cache->serving = true;
  cache->halted = false;
  cache->oldest_read = UINT64_MAX;
  for (uint64_t i = 0; cache->options.protocol == PROTOCOL_NONE && i < cache->slots.count; i++)
    if (cache->slots.all[i].taken)
      cache_evict(cache, &cache->slots.all[i]);
}

bool cache_serve(struct cache *cache) {
  if (!cache->serving || cache->post.closed)
    return false;
  bool any = post_serve(&cache->post);
  any |=
      home_publish(&cache->home, &cache->node, cache->options.consistency != CONSISTENCY_RELEASE);
  for (; cache->redo_count > 0 && !cache->halted; cache->redo_count--)
    if (!store_buffer_add(&cache->stores, cache->redo[cache->redo_count - 1].line,
                          cache->redo[cache->redo_count - 1].patch))
      break;
  if (cache->options.edit)
    store_buffer_drain(&cache->stores, NULL);
  return any;
}

void cache_assess(struct cache *cache) {
  for (uint64_t i = 0; weights(cache)->lost_pages > 0 && i < cache->slots.count; i++) {
    struct slot *slot = &cache->slots.all[i];
    struct span span = span_of(cache, slot);
    for (uint64_t at = 0; at < span.bytes && !slot->spoiled; at += GRANULE_BYTES)
      if (region_is_lost(weights(cache), span.offset + at))
        spoil(cache, slot);
  }
}
