/* The slots of a worker's cache: where in `weights` each cached block lies, and which block to
 * evict. A cache with room for the whole stage keeps every block at its own offset, and never
 * evicts. */
#pragma once

#include "base/arena.h"
#include "comm/ps/shards.h"

#define NEXT_USE_UNKNOWN UINT64_MAX

/* `next_use` says when a span of the weights will next be read. Only the order of its answers
 * matters, and they must be below 2^63 or NEXT_USE_UNKNOWN. */
struct eviction_hints {
  uint64_t (*next_use)(const void *context, uint64_t weights_offset, uint64_t bytes);
  const void *context;
};

struct slot {
  uint64_t line, index, weights_offset, bytes; /* the block's */
  uint64_t offset;                             /* in the region */
  uint64_t clock;                              /* the last step that the copy has all updates of */
  uint64_t used;                               /* the value of `uses` when it was last unpinned */
  uint64_t key;                                /* the slot with the largest is evicted first */
  uint32_t heap_place;                         /* counted from 1; 0 while the slot is pinned */
  bool in_use;
  bool unread;   /* since it was fetched */
  bool poisoned; /* its bytes must not be used */
  bool modified; /* its bytes are the only ones that are up to date */
  bool evicting; /* its eviction has begun, but the protocol still needs it */
};

struct slots {
  const struct shard_map *map;
  struct eviction_hints eviction_hints; /* with no `next_use`, eviction is LRU */
  bool bounded;                         /* there may be fewer slots than blocks */
  uint64_t count, blocks;
  struct slot *all;
  uint32_t *by_index;      /* for each block, 1 + the number of its slot, or 0 */
  uint32_t *heap, *vacant; /* the numbers of the unpinned slots, and of the free ones */
  uint64_t heap_count, vacant_count, evicting, uses;
};

/* `count` is 0 for as many as there are blocks. */
void slots_allocate(struct slots *slots, const struct shard_map *map, int stage, uint64_t count,
                    struct eviction_hints eviction_hints, struct arena *arena);
void slots_reset(struct slots *slots);

struct slot *slots_find(const struct slots *slots, uint64_t index);      /* or NULL */
struct slot *slots_take(struct slots *slots, const struct block *block); /* NULL if none is free */
void slots_free(struct slots *slots, struct slot *slot);

/* A slot is pinned from when it is taken. Only an unpinned slot may be chosen as the victim. */
void slots_pin(struct slots *slots, struct slot *slot);
void slots_unpin(struct slots *slots, struct slot *slot);
struct slot *slots_victim(const struct slots *slots); /* or NULL */

/* Asks the hints about every block again, once the reader has moved on to other work. */
void slots_refresh_hints(struct slots *slots);
