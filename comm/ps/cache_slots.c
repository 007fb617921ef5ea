#include "comm/ps/cache_slots.h"

#include <string.h>

void slots_allocate(struct slots *slots, const struct shard_map *map, int stage, uint64_t count,
                    struct eviction_hints eviction_hints, struct arena *arena) {
  uint64_t blocks = shards_stage_blocks(map, stage);
  *slots = (struct slots){.map = map,
                          .eviction_hints = eviction_hints,
                          .bounded = count > 0,
                          .count = count ? count : blocks,
                          .blocks = blocks};
  slots->all = arena_alloc(arena, slots->count, sizeof *slots->all);
  slots->by_index = arena_alloc(arena, blocks, sizeof *slots->by_index);
  slots->heap = arena_alloc(arena, count, sizeof *slots->heap);
  slots->vacant = arena_alloc(arena, slots->count, sizeof *slots->vacant);
  if (slots->all)
    slots_reset(slots);
}

void slots_reset(struct slots *slots) {
  memset(slots->all, 0, slots->count * sizeof *slots->all);
  memset(slots->by_index, 0, slots->blocks * sizeof *slots->by_index);
  slots->heap_count = slots->evicting = 0;
  for (slots->vacant_count = 0; slots->vacant_count < slots->count; slots->vacant_count++)
    slots->vacant[slots->vacant_count] = (uint32_t)(slots->count - 1 - slots->vacant_count);
}

struct slot *slots_find(const struct slots *slots, uint64_t index) {
  return slots->by_index[index] ? &slots->all[slots->by_index[index] - 1] : NULL;
}

struct slot *slots_take(struct slots *slots, const struct block *block) {
  if (slots->vacant_count == 0)
    return NULL;
  uint32_t number = slots->vacant[--slots->vacant_count];
  uint64_t offset =
      slots->bounded ? number * shards_largest_block(slots->map) : block->weights_offset;
  slots->by_index[block->index] = number + 1;
  slots->all[number] = (struct slot){.line = block->line,
                                     .index = block->index,
                                     .weights_offset = block->weights_offset,
                                     .bytes = block->bytes,
                                     .offset = shards_narrow(slots->map, offset),
                                     .in_use = true,
                                     .unread = true};
  return &slots->all[number];
}

void slots_free(struct slots *slots, struct slot *slot) {
  slots_pin(slots, slot);
  slots->evicting -= slot->evicting;
  slots->by_index[slot->index] = 0;
  slots->vacant[slots->vacant_count++] = (uint32_t)(slot - slots->all);
  *slot = (struct slot){0};
}

static struct slot *in_heap(const struct slots *slots, uint64_t place) {
  return &slots->all[slots->heap[place - 1]];
}

static void put_in_heap(struct slots *slots, struct slot *slot, uint64_t place) {
  slots->heap[place - 1] = (uint32_t)(slot - slots->all);
  slot->heap_place = (uint32_t)place;
}

/* Moves a hole up or down the heap to where the slot belongs. The largest key is at the top. */
static void sift(struct slots *slots, struct slot *slot, uint64_t hole) {
  for (; hole > 1 && in_heap(slots, hole / 2)->key < slot->key; hole /= 2)
    put_in_heap(slots, in_heap(slots, hole / 2), hole);
  for (uint64_t child; (child = 2 * hole) <= slots->heap_count; hole = child) {
    if (child < slots->heap_count && in_heap(slots, child + 1)->key > in_heap(slots, child)->key)
      child++;
    if (in_heap(slots, child)->key <= slot->key)
      break;
    put_in_heap(slots, in_heap(slots, child), hole);
  }
  put_in_heap(slots, slot, hole);
}

void slots_pin(struct slots *slots, struct slot *slot) {
  if (slot->heap_place == 0)
    return;
  struct slot *last = in_heap(slots, slots->heap_count--);
  if (last != slot)
    sift(slots, last, slot->heap_place);
  slot->heap_place = 0;
}

/* Blocks whose next use is unknown are evicted first, and among them the least recently used. */
static void enqueue(struct slots *slots, struct slot *slot) {
  const struct eviction_hints *hints = &slots->eviction_hints;
  uint64_t next = NEXT_USE_UNKNOWN;
  if (hints->next_use)
    next = hints->next_use(hints->context, slot->weights_offset, slot->bytes);
  slot->key = next == NEXT_USE_UNKNOWN ? UINT64_MAX - slot->used : next;
  sift(slots, slot, ++slots->heap_count);
}

void slots_unpin(struct slots *slots, struct slot *slot) {
  if (!slots->bounded || slot->evicting)
    return;
  slots_pin(slots, slot);
  slot->used = ++slots->uses;
  enqueue(slots, slot);
}

struct slot *slots_victim(const struct slots *slots) {
  return slots->heap_count ? in_heap(slots, 1) : NULL;
}

void slots_refresh_hints(struct slots *slots) {
  uint64_t count = slots->eviction_hints.next_use ? slots->heap_count : 0;
  slots->heap_count -= count;
  while (slots->heap_count < count)
    enqueue(slots, in_heap(slots, slots->heap_count + 1));
}
