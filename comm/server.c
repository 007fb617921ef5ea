#include "comm/server.h"

#include "base/numbers.h"

static size_t replicas(const struct server *server) {
  return (size_t)server->map->grid.replicas;
}

/* There is a mailbox for every user and replica, but only the first `buffers` need a message. */
static struct mailbox *carve_mailboxes(struct server *server, size_t buffers, struct arena *arena) {
  uint64_t capacity = shards_largest_block(server->map);
  struct mailbox *boxes = arena_take(arena, MAX_USERS * replicas(server), sizeof *boxes);
  for (size_t i = 0; i < buffers; i++) {
    struct message *message = message_take(arena, capacity);
    if (boxes)
      boxes[i].message = message;
  }
  return boxes;
}

void server_carve(struct server *server, const struct server_options *options,
                  struct arena *arena) {
  const struct shard_map *map = options->map;
  *server = (struct server){.map = map,
                            .comm = options->comm,
                            .memory = options->memory,
                            .watch = options->watch,
                            .place = grid_place(&map->grid, options->rank)};
  uint64_t rounds = shards_most_rounds(map);
  size_t users = shards_shared_bytes(map, server->place.stage) ? MAX_USERS : 1;
  server->versions = arena_take(arena, rounds, sizeof *server->versions);
  server->pulled_for = arena_take(arena, rounds * replicas(server), sizeof *server->pulled_for);
  server->gradients = arena_take(arena, MAX_USERS * replicas(server), sizeof(void *));
  server->inbox = carve_mailboxes(server, users * replicas(server), arena);
  server->outbox = carve_mailboxes(server, users * replicas(server), arena);
}

static struct block block_of(const struct server *server, uint64_t round, size_t replica) {
  return shards_block(server->map, server->place.stage, round, (int)replica);
}

static struct block owned_block(const struct server *server, uint64_t round) {
  return shards_owned_block(server->map, server->comm->rank, round);
}

/* The rank behind mailbox `slot` for a block: they go by user, then replica. */
static int user_rank(const struct server *server, const struct block *block, size_t slot) {
  return grid_rank(&server->map->grid, block->users.stages[slot / replicas(server)],
                   (int)(slot % replicas(server)));
}

static bool accept_from(struct server *server, struct mailbox *box) {
  enum activity before = stopwatch_switch(server->watch, ACTIVITY_COMM);
  bool intact = comm_accept(server->comm, &box->request, box->message);
  stopwatch_switch(server->watch, before);
  return intact;
}

void server_flush(struct server *server) {
  enum activity before = stopwatch_switch(server->watch, ACTIVITY_COMM);
  for (size_t slot = 0; slot < MAX_USERS * replicas(server); slot++)
    comm_wait(server->comm, &server->outbox[slot].request);
  stopwatch_switch(server->watch, before);
}

/* A round that is done again after a repair reloads its sources, which the step needed only once.
 */
static void load_message(struct server *server, enum region_id region, uint64_t offset,
                         uint64_t bytes, bool again, struct message *message) {
  message->bytes = bytes;
  message->intact = region_load(&server->memory->regions[region], offset, bytes, message->payload);
  server->memory->wasted_bytes += again ? bytes : 0;
}

static void keep_weights(struct server *server, const struct block *block, size_t replica,
                         const struct message *message) {
  uint64_t *pulled_for = &server->pulled_for[block->round * replicas(server) + replica];
  if (*pulled_for == server->comm->step)
    return;
  region_store(&server->memory->regions[REGION_WEIGHTS], block->weights_offset, block->bytes,
               message->payload);
  *pulled_for = server->comm->step;
}

static void offer_weights(struct server *server, const struct block *block, bool again) {
  struct message *message = server->outbox[0].message;
  bool one_stage = block->users.stages[0] == block->users.stages[block->users.count - 1];
  server_flush(server);
  load_message(server, REGION_MASTER, block->owned_offset, block->bytes, again, message);
  for (size_t slot = 0; slot < (one_stage ? 1 : MAX_USERS) * replicas(server); slot++) {
    int rank = user_rank(server, block, slot);
    if (rank != server->comm->rank)
      comm_send(server->comm, &server->outbox[slot].request, message, rank, TAG_WEIGHTS);
  }
  if (message->intact)
    keep_weights(server, block, (size_t)server->place.replica, message);
}

static bool is_remote(const struct server *server, const struct block *block) {
  return block->bytes > 0 && block->owner != server->comm->rank;
}

void server_pull(struct server *server, uint64_t round, bool again) {
  for (size_t replica = 0; replica < replicas(server); replica++) {
    struct block block = block_of(server, round, replica);
    struct mailbox *box = &server->inbox[replica];
    if (is_remote(server, &block))
      comm_receive(server->comm, &box->request, box->message, block.bytes, block.owner,
                   TAG_WEIGHTS);
  }
  struct block owned = owned_block(server, round);
  if (owned.bytes > 0)
    offer_weights(server, &owned, again);
  for (size_t replica = 0; replica < replicas(server); replica++) {
    struct block block = block_of(server, round, replica);
    if (is_remote(server, &block) && accept_from(server, &server->inbox[replica]))
      keep_weights(server, &block, replica, server->inbox[replica].message);
  }
  comm_poll(server->comm);
}

bool server_pull_pending(const struct server *server, uint64_t round) {
  for (size_t replica = 0; replica < replicas(server); replica++)
    if (block_of(server, round, replica).bytes > 0 &&
        server->pulled_for[round * replicas(server) + replica] != server->comm->step)
      return true;
  return false;
}

/* Hands over this rank's accumulators for a block. Those that it owns go straight to its inbox. */
static void offer_gradients(struct server *server, const struct block *block, size_t owner,
                            bool again) {
  for (int user = 0; block->bytes > 0 && user < block->users.count; user++) {
    if (block->users.stages[user] != server->place.stage)
      continue;
    struct mailbox *boxes = is_remote(server, block) ? server->outbox : server->inbox;
    struct mailbox *box = &boxes[(size_t)user * replicas(server) + owner];
    load_message(
        server, REGION_GRADIENTS,
        shards_gradients_offset(server->map, server->place.stage, block->weights_offset, user),
        block->bytes, again, box->message);
    if (is_remote(server, block))
      comm_send(server->comm, &box->request, box->message, block->owner, TAG_GRADIENTS);
  }
}

struct contributions server_push(struct server *server, uint64_t round, bool again) {
  struct block owned = owned_block(server, round);
  size_t expected = owned.bytes > 0 ? (size_t)owned.users.count * replicas(server) : 0;
  for (size_t slot = 0; slot < expected; slot++) {
    struct mailbox *box = &server->inbox[slot];
    int rank = user_rank(server, &owned, slot);
    if (rank != server->comm->rank)
      comm_receive(server->comm, &box->request, box->message, owned.bytes, rank, TAG_GRADIENTS);
  }
  server_flush(server);
  /* Our own block comes last, so that the others are on their way while we load it. */
  for (size_t turn = 1; turn <= replicas(server); turn++) {
    size_t owner = ((size_t)server->place.replica + turn) % replicas(server);
    struct block block = block_of(server, round, owner);
    offer_gradients(server, &block, owner, again);
  }
  bool complete = true;
  for (size_t slot = 0; slot < expected; slot++) {
    struct mailbox *box = &server->inbox[slot];
    bool local = user_rank(server, &owned, slot) == server->comm->rank;
    complete &= local ? box->message->intact != 0 : accept_from(server, box);
    server->gradients[slot] = box->message->payload;
  }
  comm_poll(server->comm);
  return (struct contributions){server->gradients, complete ? (int)expected : 0};
}

bool server_update_pending(const struct server *server, uint64_t round) {
  return owned_block(server, round).bytes > 0 && server->versions[round].step != server->comm->step;
}

bool server_acquire(struct server *server, uint64_t weights_offset, uint64_t bytes) {
  const struct shard_map *map = server->map;
  bool current = true;
  uint64_t last = shards_find(map, server->place.stage, weights_offset + bytes - 1).round;
  for (uint64_t round = shards_find(map, server->place.stage, weights_offset).round; round <= last;
       round++)
    current &= !server_pull_pending(server, round);
  server->acquired++;
  server->hits += current;
  return current || fail_system(&comm_whole(server->comm)->error,
                                "rank %d was about to use stale weights", server->comm->rank);
}

void server_release(struct server *server) {
  comm_poll(server->comm);
}

uint64_t server_updated_bytes(const struct server *server, const struct block *block) {
  const struct version *version = &server->versions[block->round];
  return version->step == server->comm->step ? block->bytes : version->ahead_bytes;
}

void server_restate(struct server *server, uint64_t step, uint64_t ahead_bytes, bool pulled) {
  for (uint64_t round = 0; round < shards_most_rounds(server->map); round++) {
    struct block block = owned_block(server, round);
    uint64_t ahead = ahead_bytes - min_u64(ahead_bytes, block.owned_offset);
    server->versions[round] = block.bytes > 0 && ahead >= block.bytes
                                  ? (struct version){step + 1, 0}
                                  : (struct version){step, block.bytes ? ahead : 0};
    for (size_t replica = 0; replica < replicas(server); replica++)
      server->pulled_for[round * replicas(server) + replica] = pulled ? step + 1 : 0;
  }
}

bool server_progress(const struct server *server, uint64_t step, uint64_t *bytes) {
  *bytes = 0;
  for (uint64_t round = 0; round < shards_most_rounds(server->map); round++) {
    struct block block = owned_block(server, round);
    const struct version *version = &server->versions[round];
    uint64_t ahead = version->step == step ? block.bytes : version->ahead_bytes;
    if (ahead > 0 && block.owned_offset != *bytes)
      return false;
    *bytes += ahead;
  }
  return true;
}
