/* The parameter server, with owners colocated on workers. It moves opaque, versioned blocks:
 * weights from each owner to all who use them, and gradients back. All ranks go through the rounds
 * in the same order, and start every transfer of a round before they wait for any, so none can
 * deadlock.
 *
 * A block that fails to verify is not sent. An empty message takes its place, and the round stays
 * pending until it is done again. */
#ifndef COMM_SERVER_H
#define COMM_SERVER_H

#include "base/clock.h"
#include "comm/comm.h"
#include "comm/shards.h"
#include "memory/region.h"

/* An owned block is at `step`, except that its first `ahead_bytes` are at the step after: an update
 * that meets damage stops there. */
struct version {
  uint64_t step;
  uint64_t ahead_bytes;
};

struct mailbox {
  struct message *message;
  struct request request;
};

struct server {
  const struct shard_map *map;
  struct comm *comm;
  struct memory *memory;
  struct stopwatch *watch;
  struct place place;
  struct version *versions; /* of the block that this rank owns in each round */
  uint64_t *pulled_for;     /* by round and owning replica: the step that our copy serves */
  struct mailbox *inbox;    /* by user and replica */
  struct mailbox *outbox;   /* likewise */
  const void **gradients;   /* what server_push() returns */
  uint64_t acquired, hits;
};

struct server_options {
  const struct shard_map *map;
  int rank;
  struct comm *comm;
  struct memory *memory;
  struct stopwatch *watch;
};

void server_carve(struct server *server, const struct server_options *options, struct arena *arena);

/* Brings this round's blocks of `weights` up to date for the step in hand. `again` says that
 * the round has been tried before in this step. */
void server_pull(struct server *server, uint64_t round, bool again);
bool server_pull_pending(const struct server *server, uint64_t round);

/* Sends this round's gradients to their owners. For the block that this rank owns it returns every
 * contribution, ordered by user and then replica, or none if any is missing. */
struct contributions {
  const void *const *parts;
  int count;
};
struct contributions server_push(struct server *server, uint64_t round, bool again);
bool server_update_pending(const struct server *server, uint64_t round);

/* Waits until everything sent has been taken. */
void server_flush(struct server *server);

/* Compute brackets each use of a tensor's weights with these. Acquiring fails if a block is not
 * the version that the step needs. Releasing polls for messages. */
bool server_acquire(struct server *server, uint64_t weights_offset, uint64_t bytes);
void server_release(struct server *server);

/* How many of an owned block's first bytes have moved on from the weights that this step uses. */
uint64_t server_updated_bytes(const struct server *server, const struct block *block);

/* Declares that the shard is at `step` but for its first `ahead_bytes`, and whether `weights`
 * already serve the step after. */
void server_restate(struct server *server, uint64_t step, uint64_t ahead_bytes, bool pulled);

/* How many of the shard's first bytes are at `step`. False if any later ones are too. */
bool server_progress(const struct server *server, uint64_t step, uint64_t *bytes);

#endif
