/* A worker's `weights` region as a cache of blocks, under one of the protocols of
 * comm/coherence/coherence.h. This is the protocol's port: it moves the bytes between protected
 * regions and active messages.
 *
 * Bytes that fail to verify are not sent. The message goes without them, the copy that it fills is
 * poisoned, and whoever reads that copy halts. After the recovery ladder, poisoned copies are
 * evicted, to be fetched again. If the bytes were of a Modified block, they are lost.
 *
 * A rank answers other ranks whenever it polls or waits, from cache_begin() until
 * cache_quiesce(). */
#pragma once

#include "comm/coherence/store_buffer.h"
#include "comm/ps/cache_home.h"
#include "comm/ps/cache_slots.h"

enum { CACHE_PREFETCH = 4 }; /* the most blocks that are fetched ahead of the reader */

struct cache_options {
  enum protocol_kind protocol;
  enum consistency consistency;
  uint64_t lease;
  const int *group_of;
  uint64_t slots; /* 0 for room for the whole stage */
  struct eviction_hints eviction_hints;
  edit_function *edit; /* how a store changes a block; NULL unless workers write */
};

struct cache {
  struct ps_context ctx;
  struct cache_options options;
  struct am_endpoint am;
  struct coherence node;
  struct store_buffer stores;
  struct slots slots;
  struct home home;
  struct cache_counts counts;
  uint64_t reads, hits;
  const struct am_message *delivering; /* the message that the protocol is handling */
  bool serving;
  bool halted; /* a load or store has met a poisoned copy */

  struct block reading; /* empty between reads */
  struct pending_load { /* of a part of that block */
    uint64_t into, bytes;
    void *out;
    bool done;
  } load;
  struct weights_span expected[2]; /* to prefetch: the span being read, and the likely next */
  uint64_t min_clock;              /* a copy with an older clock must be fetched again */
  uint64_t oldest_read; /* the oldest clock of any copy that was read since cache_begin() */

  struct failed_store { /* that met a poisoned copy, and is to be made again after the repair */
    uint64_t line;
    struct patch patch;
  } failed_stores[2 * STORE_BUFFER_DEPTH];
  size_t failed_store_count;
};

/* ---- Set-up, the port and collectives (cache.c) ---- */

/* The cache must not move. Reset its weight source before its arena is cleared. */
void cache_allocate(struct cache *cache, const struct ps_context *ctx,
                    const struct cache_options *options, struct arena *arena);

/* Roughly the most memory that its message buffers take. They are not in the arena. */
uint64_t cache_message_buffer_bytes(const struct cache *cache);

/* Begins an attempt at a step's passes. */
void cache_begin(struct cache *cache);

/* Collective: every rank must call it. Serves until no message is in flight anywhere. */
void cache_quiesce(struct cache *cache);

/* Collective: every rank must call it. Calls `work` until it is done on every rank, and then
 * quiesces. `work` returns false when it must wait for a lease. Time is logical, so the clock moves
 * on once no rank can make progress. */
void cache_run_until_done(struct cache *cache, bool (*work)(void *context), void *context);

/* These five are only for the other files of the cache. cache_slot() may return NULL. */
struct slot *cache_slot(const struct cache *cache, const struct block *block);
bool cache_evict(struct cache *cache, struct slot *slot);

/* Marks a copy as unusable. A Modified one is reported as a lost dirty block. */
void cache_poison(struct cache *cache, struct slot *slot);

/* The copy of the block that is being read, marked as read, or NULL if no load may use it yet. */
struct slot *cache_use_copy(struct cache *cache);

/* Completes the pending load, if its copy can be used. */
void cache_try_pending_load(struct cache *cache);

/* ---- Loads and stores (cache_access.c). Offsets and sizes are of fp32 values. ---- */

enum access {
  ACCESS_DONE,
  ACCESS_HALTED,
  ACCESS_LATER, /* it must wait for a lease to end: see cache_run_until_done() */
};

/* Gives the bytes as they are stored, which under bf16 is half as many. */
enum access cache_load(struct cache *cache, uint64_t weights_offset, uint64_t bytes, void *out);

/* Brings each block of a span into the cache, and loads nothing from it. */
void cache_fetch(struct cache *cache, struct weights_span span);

/* Ends the read of a block. A read also ends at the block's last byte, or at a load from
 * another. */
void cache_end_read(struct cache *cache);

/* Edits as much of a span as lies in one block, and sets `bytes` to how much that was. */
enum access cache_store(struct cache *cache, uint64_t weights_offset, uint64_t *bytes,
                        uint64_t value);

/* Waits until all earlier stores are done. */
enum access cache_fence(struct cache *cache);
