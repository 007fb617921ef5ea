/* Where in a worker's `weights` each cached block lies, and which one should make way for another.
 * A cache with room for the whole stage keeps every block in its own place, and never evicts. */
#ifndef COMM_PS_CACHE_SLOTS_H
#define COMM_PS_CACHE_SLOTS_H

#include "base/arena.h"
#include "comm/ps/shards.h"

/* When a span of the weights will next be read: only the order of the answers matters. */
#define NEXT_USE_UNKNOWN UINT64_MAX
struct prefetch_hints {
  uint64_t (*next_use)(const void *context, uint64_t weights_offset,
                       uint64_t bytes); /* below 2^63 */
  const void *context;
};

struct slot {
  uint64_t line, index, weights_offset, bytes; /* the block's */
  uint64_t offset;                             /* in the region */
  uint64_t clock;                              /* the last step that the copy has all updates of */
  uint64_t used, key;
  uint32_t heap_place; /* from 1; 0 while it may not be evicted */
  bool taken;
  bool unread;   /* since it was fetched */
  bool spoiled;  /* its bytes are not to be used */
  bool modified; /* they are the only ones that are up to date */
  bool leaving;
};

struct slots {
  const struct shard_map *map;
  struct prefetch_hints prefetch_hints; /* without it, the least recently used goes first */
  bool bounded;
  uint64_t count, blocks;
  struct slot *all;
  uint32_t *by_index; /* from 1 */
  uint32_t *heap, *vacant;
  uint64_t heap_count, vacant_count, leaving, uses;
};

/* `count` is 0 for as many as there are blocks. */
void slots_allocate(struct slots *slots, const struct shard_map *map, int stage, uint64_t count,
                    struct prefetch_hints prefetch_hints, struct arena *arena);
void slots_reset(struct slots *slots);

struct slot *slots_find(const struct slots *slots, uint64_t index);      /* or NULL */
struct slot *slots_take(struct slots *slots, const struct block *block); /* NULL if all are taken */
void slots_give_back(struct slots *slots, struct slot *slot);

/* A slot is held from when it is taken. One that is let go may be chosen as the victim. */
void slots_hold(struct slots *slots, struct slot *slot);
void slots_let_go(struct slots *slots, struct slot *slot);
struct slot *slots_victim(const struct slots *slots); /* or NULL */

/* Asks again about every block, once the reader has moved on to other work. */
void slots_reconsider(struct slots *slots);

#endif
