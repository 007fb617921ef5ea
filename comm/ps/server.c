#include "comm/ps/server.h"

#include "base/numbers.h"
#include "memory/bf16.h"
#include "memory/device/fused_ops.h"

struct mailbox *mailboxes_take(const struct station *at, struct arena *arena, uint64_t count,
                               uint64_t capacity) {
  struct mailbox *boxes = arena_take(arena, count, sizeof *boxes);
  for (uint64_t i = 0; i < count; i++) {
    struct message *message = message_take_on(arena, at->wire, capacity);
    if (boxes)
      boxes[i].message = message;
  }
  return boxes;
}

bool station_load(const struct station *at, enum region_id region, uint64_t offset, uint64_t bytes,
                  bool narrow, void *out) {
  struct region *from = &at->memory->regions[region];
  return at->gpu ? fused_run(at->gpu,
                             &(struct fused){
                                 .op = {.kind = GPU_COPY, .bytes = bytes, .narrow_out = narrow},
                                 .operands = {{.buffer = out}, {from, offset}}})
                 : bf16_load(from, offset, bytes, narrow, out);
}

void station_store(const struct station *at, enum region_id region, uint64_t offset, uint64_t bytes,
                   void *in) {
  struct region *to = &at->memory->regions[region];
  if (at->gpu)
    fused_run(at->gpu, &(struct fused){.op = {.kind = GPU_COPY, .bytes = bytes},
                                       .operands = {{to, offset}, {.buffer = in}}});
  else
    region_store(to, offset, bytes, in);
}

static int most_offers(const struct server *server) {
  return MAX_USERS * server->at.map->mesh.replicas;
}

void server_allocate(struct server *server, const struct station *at, struct cache *cache,
                     struct arena *arena) {
  const struct shard_map *map = at->map;
  uint64_t capacity = cache ? 0 : shards_narrow(map, shards_largest_block(map));
  bool pulls = at->place.role == ROLE_WORKER && !cache;
  *server = (struct server){.at = *at, .cache = cache};
  server->versions = arena_take(arena, shards_rounds(map), sizeof(struct version));
  server->moment_versions =
      arena_take(arena, cache ? shards_rounds(map) : 0, sizeof(struct version));
  server->pulled_for =
      arena_take(arena, pulls ? shards_stage_blocks(map, at->place.stage) : 0, sizeof(uint64_t));
  server->inbox = mailboxes_take(
      at, arena, pulls && !shards_borrows(map, at->rank) ? (uint64_t)shards_holders(map) : 0,
      capacity);
  server->offered = message_take_on(arena, at->wire, capacity);
  server->loaded = at->wire ? server->offered : message_take(arena, capacity);
  server->offers = arena_take(arena, (uint64_t)most_offers(server), sizeof *server->offers);
}

struct arena *server_wire(const struct server *server) {
  return server->cache ? NULL : server->at.wire;
}

static struct block block_of(const struct server *server, uint64_t round, int holder) {
  return shards_block(server->at.map, server->at.rank, round, holder);
}

static struct block owned_block(const struct server *server, uint64_t round) {
  return shards_owned_block(server->at.map, server->at.rank, round);
}

static bool accept_from(struct server *server, struct mailbox *box) {
  enum activity before = stopwatch_switch(server->at.watch, ACTIVITY_COMM);
  uint64_t start_ns = server->at.watch->since_ns;
  bool intact = comm_accept(server->at.comm, &box->request, box->message);
  stopwatch_switch(server->at.watch, before);
  server->stall_ns += server->at.watch->since_ns - start_ns;
  return intact;
}

void server_flush(struct server *server) {
  enum activity before = stopwatch_switch(server->at.watch, ACTIVITY_COMM);
  for (int slot = 0; slot < most_offers(server); slot++)
    comm_wait(server->at.comm, &server->offers[slot]);
  stopwatch_switch(server->at.watch, before);
}

static void keep_weights(struct server *server, const struct block *block,
                         struct message *message) {
  const struct station *at = &server->at;
  if (server->pulled_for[block->index] == at->comm->step)
    return;
  station_store(at, REGION_WEIGHTS, shards_narrow(at->map, block->weights_offset), message->bytes,
                message_payload(message));
  server->pulled_for[block->index] = at->comm->step;
}

static void send_weights(struct server *server, const struct block *block) {
  const struct station *at = &server->at;
  bool one_stage = block->users.stages[0] == block->users.stages[block->users.count - 1];
  int readers = at->map->mesh.replicated ? 0 : (one_stage ? 1 : MAX_USERS) * at->map->mesh.replicas;
  bool written = server->offered == server->loaded;
  for (int slot = 0; slot < readers; slot++) {
    int rank = shards_contributor(at->map, block, slot);
    if (rank == at->rank || shards_borrows(at->map, rank))
      continue;
    if (!written) {
      server_flush(server);
      message_copy(server->offered, server->loaded);
    }
    written = true;
    comm_send(at->comm, &server->offers[slot], server->offered, rank, TAG_WEIGHTS);
  }
}

/* A round that is done again after a repair reloads its source, which the step needed only once. */
static void offer_weights(struct server *server, const struct block *block, bool again) {
  const struct station *at = &server->at;
  struct message *message = server->loaded;
  if (message == server->offered)
    server_flush(server);
  message->bytes = shards_narrow(at->map, block->bytes);
  message->intact = station_load(at, REGION_MASTER, block->owned_offset, block->bytes,
                                 at->map->bf16, message_payload(message));
  at->memory->wasted_bytes += again ? block->bytes : 0;
  send_weights(server, block);
  if (message->intact && at->place.role == ROLE_WORKER)
    keep_weights(server, block, message);
}

static bool is_remote(const struct server *server, const struct block *block) {
  return block->bytes > 0 && block->owner != server->at.rank &&
         !shards_borrows(server->at.map, server->at.rank);
}

/* The vote that ends the pull is clean only if the lender has them all. */
static void leave_to_lender(struct server *server, uint64_t round) {
  for (int holder = 0; holder < shards_holders(server->at.map); holder++) {
    struct block block = block_of(server, round, holder);
    if (block.bytes > 0)
      server->pulled_for[block.index] = server->at.comm->step;
  }
}

void server_pull(struct server *server, uint64_t round, bool again) {
  const struct station *at = &server->at;
  bool borrows = shards_borrows(at->map, at->rank);
  if (borrows)
    leave_to_lender(server, round);
  for (int holder = 0; holder < shards_holders(at->map); holder++) {
    struct block block = block_of(server, round, holder);
    if (is_remote(server, &block))
      comm_receive(at->comm, &server->inbox[holder].request, server->inbox[holder].message,
                   shards_narrow(at->map, block.bytes), block.owner, TAG_WEIGHTS);
  }
  struct block owned = owned_block(server, round);
  if (owned.bytes > 0 && !(borrows && at->map->mesh.replicated))
    offer_weights(server, &owned, again);
  for (int holder = 0; holder < shards_holders(at->map); holder++) {
    struct block block = block_of(server, round, holder);
    if (is_remote(server, &block) && accept_from(server, &server->inbox[holder]))
      keep_weights(server, &block, server->inbox[holder].message);
  }
  comm_poll(at->comm);
}

static bool is_stale(const struct server *server, const struct block *block) {
  return block->bytes > 0 && server->pulled_for[block->index] != server->at.comm->step;
}

bool server_pull_pending(const struct server *server, uint64_t round) {
  for (int holder = 0; holder < shards_holders(server->at.map); holder++) {
    struct block block = block_of(server, round, holder);
    if (is_stale(server, &block))
      return true;
  }
  return false;
}

bool server_acquire(struct server *server, uint64_t weights_offset, uint64_t bytes) {
  const struct station *at = &server->at;
  uint64_t last = shards_find(at->map, at->rank, weights_offset + bytes - 1).index;
  uint64_t first = shards_find(at->map, at->rank, weights_offset).index;
  bool current = true;
  /* Within a run, only the last round has empty blocks, and they come after the others. */
  for (uint64_t index = first; index <= last; index++)
    current &= server->pulled_for[index] == at->comm->step;
  server->reads += last + 1 - first - (first + 1 == server->reading);
  server->reading = 1 + last;
  return current || comm_fail_defect(at->comm, "rank %d was about to use stale weights", at->rank);
}

uint64_t server_updated_bytes(const struct server *server, const struct version *versions,
                              const struct block *block) {
  const struct version *version = &versions[block->round];
  return version->step == server->at.comm->step ? block->bytes : version->ahead_bytes;
}

void server_restate(struct server *server, uint64_t step, uint64_t ahead_bytes, bool pulled) {
  const struct station *at = &server->at;
  server->updating_step = 0;
  for (uint64_t round = 0, rounds = shards_rounds(at->map); round < rounds; round++) {
    struct block block = owned_block(server, round);
    uint64_t ahead = ahead_bytes - min_u64(ahead_bytes, block.owned_offset);
    server->versions[round] = block.bytes > 0 && ahead >= block.bytes
                                  ? (struct version){step + 1, 0}
                                  : (struct version){step, block.bytes ? ahead : 0};
    if (server->cache)
      server->moment_versions[round] = server->versions[round];
  }
  for (uint64_t i = 0; !server->cache && i < shards_stage_blocks(at->map, at->place.stage); i++)
    server->pulled_for[i] = pulled ? step + 1 : 0;
}

bool server_progress(const struct server *server, uint64_t step, uint64_t *bytes) {
  *bytes = 0;
  for (uint64_t round = 0, rounds = shards_rounds(server->at.map); round < rounds; round++) {
    struct block block = owned_block(server, round);
    const struct version *version = &server->versions[round];
    uint64_t ahead = version->step == step ? block.bytes : block.bytes ? version->ahead_bytes : 0;
    if (ahead > 0 && (block.owned_offset != *bytes || version->ahead_bytes == block.bytes))
      return false;
    *bytes += ahead;
  }
  return true;
}
