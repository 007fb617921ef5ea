/* A worker's `weights` as a cache of blocks, under one of the protocols of
 * comm/coherence/coherence.h. This is the protocol's port: it moves the bytes, between protected
 * regions and letters.
 *
 * Bytes that fail to verify are not sent. The note goes without them, the copy that it fills is
 * spoiled, and whoever reads that halts. Once the ladder has been climbed, spoiled copies are
 * evicted, to be fetched again. If the bytes were of a Modified block, they are lost.
 *
 * A rank answers other ranks from cache_begin() until cache_settle(), whenever it polls or waits.
 */
#ifndef COMM_PS_CACHE_H
#define COMM_PS_CACHE_H

#include "comm/coherence/store_buffer.h"
#include "comm/ps/cache_home.h"
#include "comm/ps/cache_slots.h"

enum { CACHE_PREFETCH = 4 }; /* the most blocks that are fetched ahead of the reader */

struct cache_options {
  enum protocol_kind protocol;
  enum consistency consistency;
  uint64_t lease;
  const int *group_of;
  uint64_t slots; /* 0 for the whole stage */
  struct prefetch_hints prefetch_hints;
  editor *edit; /* NULL unless workers write */
};

/* A load that waits for its block. */
struct wish {
  uint64_t into, bytes;
  void *out;
  bool granted;
};

struct cache {
  struct station at;
  struct cache_options options;
  struct post post;
  struct coherence node;
  struct store_buffer stores;
  struct slots slots;
  struct home home;
  struct cache_counts counts;
  uint64_t reads, hits;
  uint8_t *scratch;
  const struct letter *in_hand;
  bool serving;
  bool halted; /* a load or store has met a spoiled copy */

  struct block reading; /* empty between reads */
  struct wish wish;
  struct weights_span expected[2];
  uint64_t least_clock, oldest_read; /* that a copy must have, and that any read copy had */

  struct redo {
    uint64_t line;
    struct patch patch;
  } redo[2 * STORE_BUFFER_DEPTH]; /* stores that met a spoiled copy */
  size_t redo_count;
};

/* cache.c. The cache must not move. Reset it before its arena is cleared. */
void cache_allocate(struct cache *cache, const struct station *at,
                    const struct cache_options *options, struct arena *arena);

/* Empties it, as every rank must at once, and frees its envelopes. The shard is at `step`. */
void cache_reset(struct cache *cache, uint64_t step);

/* About the most that its envelopes take, which are not in the arena. */
uint64_t cache_envelope_bytes(const struct cache *cache);

void cache_begin(struct cache *cache);
bool cache_serve(struct cache *cache); /* returns whether there was anything to do */

/* Spoils the copies that lie on lost memory. A Modified one goes in the damage as `orphaned`. */
void cache_assess(struct cache *cache);

/* For the two halves of the cache. */
struct slot *cache_slot(const struct cache *cache, const struct block *block);
bool cache_load_copy(struct cache *cache, struct slot *slot, uint64_t into, uint64_t bytes,
                     void *out);
bool cache_evict(struct cache *cache, struct slot *slot);
void cache_grant_wish(struct cache *cache);

/* cache_access.c. Offsets and sizes are of fp32 values; what is loaded is as it is stored. */
enum access {
  ACCESS_DONE,
  ACCESS_HALTED,
  ACCESS_LATER, /* it waits for a lease to end: see cache_converge() */
};

/* The span that is about to be read from start to end, and the one that is likely to follow. */
void cache_expect(struct cache *cache, struct weights_span now, struct weights_span next);
enum access cache_load(struct cache *cache, uint64_t weights_offset, uint64_t bytes, void *out);

/* Has each block of a span arrive, and loads nothing from it. */
void cache_fetch(struct cache *cache, struct weights_span span);

/* region_try_sum(), for a span within the block that is being read. */
bool cache_try_sum(struct cache *cache, uint64_t weights_offset, uint64_t bytes, uint64_t *sum);

/* Ends the read of a block, which otherwise lasts until its end or a load from another. */
void cache_put_down(struct cache *cache);

/* Edits as much of a span as lies in one block, and says how much that was. */
enum access cache_store(struct cache *cache, uint64_t weights_offset, uint64_t *bytes,
                        uint64_t value);
enum access cache_fence(struct cache *cache);

/* cache_together.c. All ranks call these together, and each ends with no letter in flight. */
void cache_settle(struct cache *cache);

/* Calls `work` until it is done everywhere. It returns false when it must wait for a lease. Time is
 * logical, so once no rank can go on, the clock does. */
void cache_converge(struct cache *cache, bool (*work)(void *context), void *context);

/* Ends a synchronous step: its changes are seen by every read after this. */
void cache_publish(struct cache *cache);

void cache_write_back(struct cache *cache); /* every Modified block */
void cache_mend(struct cache *cache);       /* after a climb of the ladder */

#endif
