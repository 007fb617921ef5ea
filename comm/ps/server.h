/* A rank's part in the parameter server: the versions of the blocks that it owns, and the way in
 * which it comes by weights.
 *
 * Where workers hold all of their stage and owners push it to them between steps, no protocol need
 * keep track of copies. All ranks go through the rounds in the same order, and start every transfer
 * of a round before they wait for any, so none can deadlock. A block that fails to verify is not
 * sent: an empty message takes its place, and the round stays pending until it is done again.
 *
 * In every other case weights come through comm/ps/cache.h. */
#ifndef COMM_PS_SERVER_H
#define COMM_PS_SERVER_H

#include "base/clock.h"
#include "comm/comm.h"
#include "comm/ps/shards.h"
#include "memory/region.h"

/* An owned block is at `step`, except that its first `ahead_bytes` are at the step after: an update
 * that meets damage stops there. On a GPU it goes round the damage, and then `ahead_bytes` is the
 * whole block, though not all of it is ahead. */
struct version {
  uint64_t step;
  uint64_t ahead_bytes;
};

struct mailbox {
  struct message *message;
  struct request request;
};

/* What every part of the server works with. */
struct station {
  const struct shard_map *map;
  int rank;
  struct place place;
  struct comm *comm;
  struct memory *memory;
  struct stopwatch *watch;
  struct gpu *gpu;
  struct arena
      *wire; /* NULL unless the regions are on a GPU; then buffers for them are carved from it */
};

struct server {
  struct station at;
  struct cache *cache;              /* NULL unless weights come through one */
  struct version *versions;         /* of the block that this rank owns in each round */
  struct version *moment_versions;  /* likewise, where moments are updated ahead of master */
  uint64_t updating_step;           /* the last whose update this rank has begun */
  uint64_t *pulled_for;             /* by block: the step that our copy serves */
  struct mailbox *inbox;            /* by holder */
  struct message *loaded, *offered; /* the same message on a GPU */
  struct request *offers;           /* by contributor */
  uint64_t reading;                 /* 1 + the block that this operation last acquired, or 0 */
  uint64_t reads, stall_ns;         /* as a cache counts them */
};

void server_allocate(struct server *server, const struct station *at, struct cache *cache,
                     struct arena *arena);

/* The arena for deltas, if updates run on the GPU. With a cache they do not, since its letters are
 * on the host. */
struct arena *server_wire(const struct server *server);

/* Brings this round's blocks of `weights` up to date for the step in hand. `again` says that
 * the round has been tried before in this step. */
void server_pull(struct server *server, uint64_t round, bool again);
bool server_pull_pending(const struct server *server, uint64_t round);

/* Waits until everything sent has been taken. */
void server_flush(struct server *server);

/* Fails if a block of the span is not the version that the step needs. */
bool server_acquire(struct server *server, uint64_t weights_offset, uint64_t bytes);

/* How many of an owned block's first bytes have reached this step, by one list of versions. */
uint64_t server_updated_bytes(const struct server *server, const struct version *versions,
                              const struct block *block);

/* Declares that the shard is at `step` but for its first `ahead_bytes`, and whether `weights`
 * already serve the step after. */
void server_restate(struct server *server, uint64_t step, uint64_t ahead_bytes, bool pulled);

/* How many of the shard's first bytes are at `step`. False if any later ones are too. */
bool server_progress(const struct server *server, uint64_t step, uint64_t *bytes);

/* `count` mailboxes, each with a message. */
struct mailbox *mailboxes_take(const struct station *at, struct arena *arena, uint64_t count,
                               uint64_t capacity);

/* bf16_load() and region_store(), with a buffer that is on the GPU if the region is. */
bool station_load(const struct station *at, enum region_id region, uint64_t offset, uint64_t bytes,
                  bool narrow, void *out);
void station_store(const struct station *at, enum region_id region, uint64_t offset, uint64_t bytes,
                   void *in);

#endif
