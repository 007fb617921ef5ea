/* An owner's side of the cache, which is the home of its blocks. It applies the writes that may
 * reach its master copy at any moment, and queues the blocks whose copies have yet to be told of a
 * change.
 *
 * A write that meets damage is deferred until the recovery ladder has rebuilt the bytes that it was
 * to change, because redundancy needs the old bytes XOR the new. */
#pragma once

#include "comm/active_message.h"
#include "comm/coherence/coherence.h"
#include "comm/ps/server.h"

/* Some of the owned regions (master and the moments), counted from master. */
struct region_range {
  int first, count;
};

/* How a home keeps redundancy up to date. It writes old XOR new to `deltas`, and calls
 * `changed`. */
struct redundancy_hook {
  uint8_t *const *deltas; /* by owned region; each is NULL without redundancy */
  void (*changed)(void *context, struct span span, struct region_range regions);
  void *context;
};

/* Changes the bytes that a patch covers, according to the patch's value. */
typedef void edit_function(void *bytes, uint64_t count, uint64_t value);

/* Applies a patch to the block at `offset`, wholly or not at all. `scratch` has room for a block,
 * as has `delta` unless it is NULL. Returns the span that it stored, which is empty after
 * damage. */
struct span edit_region(struct region *region, uint64_t offset, struct patch patch,
                        edit_function *edit, uint8_t *scratch, uint8_t *delta);

struct home {
  struct ps_context ctx;
  struct am_endpoint *am;
  struct redundancy_hook redundancy;
  edit_function *edit;
  uint8_t *scratch; /* for edit_region() */
  uint64_t rounds;  /* 0 if this rank owns nothing */
  uint64_t *clocks; /* by round: the last step of which the block has every update */
  uint64_t *queue;  /* a ring of the rounds whose changes are not published */
  bool *queued;     /* by round */
  uint64_t queue_first, queue_count;
};

void home_allocate(struct home *home, const struct ps_context *ctx, struct am_endpoint *am,
                   edit_function *edit, struct arena *arena);

/* Forgets the changes that are not published, with the shard at `step`. */
void home_reset(struct home *home, uint64_t step);

/* These change an owned block in master, and keep redundancy up to date. */
void home_write(struct home *home, const struct block *block, const uint8_t *data);
void home_patch(struct home *home, const struct block *block, struct patch patch);

/* Queues a block for publishing. It has every update up to step `clock`. */
void home_mark_changed(struct home *home, const struct block *block, uint64_t clock);

/* Publishes as many changed blocks as may go now, and returns whether there were any. Under models
 * stronger than `release`, each must be done before the next begins. */
bool home_publish(struct home *home, struct coherence *node, enum consistency model);
