/* An owner's side of the cache: the writes that reach its master at any moment, and the blocks
 * whose copies have yet to be told of a change.
 *
 * A write that meets damage is put by until the ladder has rebuilt what it was to change, since
 * redundancy needs old XOR new. */
#ifndef COMM_PS_CACHE_HOME_H
#define COMM_PS_CACHE_HOME_H

#include "comm/active_message.h"
#include "comm/ps/server.h"

/* Of the owned regions, counted from master. */
struct parts {
  int first, count;
};

/* Whoever keeps redundancy. `deltas` are by owned region, and NULL when nobody does. */
struct keeper {
  uint8_t *const *deltas;
  void (*changed)(void *context, struct span span, struct parts parts);
  void *context;
};

/* Some bytes of a block, and what to change them by. */
struct edit {
  uint32_t offset, bytes;
  uint64_t value;
};
struct patch edit_to_patch(struct edit edit);

typedef void editor(void *bytes, uint64_t count, uint64_t value);

/* Applies a patch to the block at `offset`, all or nothing. `scratch` has room for a block, as has
 * `delta` unless it is NULL. Returns the span that it stored, which is empty after damage. */
struct span edit_region(struct region *region, uint64_t offset, struct patch patch, editor *edit,
                        uint8_t *scratch, uint8_t *delta);

struct home {
  struct station at;
  struct post *post;
  struct keeper keeper;
  editor *edit;
  uint8_t *scratch;
  struct letter **backlog;
  size_t backlog_count;
  uint64_t rounds;
  uint64_t *clocks; /* by round: the last step that the block has every update of */
  uint64_t *queue;  /* a ring of the rounds that are not published */
  bool *queued;
  uint64_t queue_first, queue_count;
};

void home_allocate(struct home *home, const struct station *at, struct post *post, editor *edit,
                   uint8_t *scratch, struct arena *arena);

/* Forgets all that is pending. The shard is at `step`. */
void home_reset(struct home *home, uint64_t step);

void home_write(struct home *home, const struct block *block, const uint8_t *data);
void home_patch(struct home *home, const struct block *block, struct patch patch);

/* Keeps a copy of a letter, and after home_catch_up() has this rank read it again. */
struct letter *home_put_by(struct home *home, const struct letter *letter, const uint8_t *payload);
void home_catch_up(struct home *home);

void home_mark_changed(struct home *home, const struct block *block, uint64_t clock);

/* Publishes as many changed blocks as may go now: with `in_order`, each after the last is done. */
bool home_publish(struct home *home, struct coherence *node, bool in_order);

#endif
