#include "fault/recover/mirror.h"

#include "base/numbers.h"

void mirror_carve(struct mirror *mirror, bool enabled, struct server *server,
                  const struct kernels *kernels, struct arena *arena) {
  *mirror = (struct mirror){.enabled = enabled, .server = server, .kernels = kernels};
  if (!enabled)
    return;
  uint64_t capacity = OWNED_REGIONS * shards_largest_block(server->map);
  mirror->outgoing.message = message_take(arena, capacity);
  mirror->incoming = message_take(arena, capacity);
  mirror->piece = arena_take(arena, PIECE_BYTES, 1);
}

uint64_t mirror_offset(const struct shard_map *map, int owner, enum region_id region,
                       uint64_t offset) {
  return (uint64_t)(region - REGION_MASTER) * shards_owned_bytes(map, owner) + offset;
}

void mirror_flush(struct mirror *mirror) {
  struct server *server = mirror->server;
  enum activity before = stopwatch_switch(server->watch, ACTIVITY_COMM);
  comm_wait(server->comm, &mirror->outgoing.request);
  stopwatch_switch(server->watch, before);
}

uint8_t *mirror_delta(struct mirror *mirror) {
  if (!mirror->enabled)
    return NULL;
  mirror_flush(mirror);
  return mirror->outgoing.message->payload;
}

static void apply(struct mirror *mirror, uint64_t offset, uint64_t bytes, const uint8_t *delta) {
  struct region *region = &mirror->server->memory->regions[REGION_REDUNDANCY];
  if (region_load(region, offset, bytes, mirror->piece)) {
    mirror->kernels->xor_into(mirror->piece, delta, bytes);
    region_store(region, offset, bytes, mirror->piece);
    return;
  }
  /* Only the damaged granules may stay behind. A sound one that missed its delta would be stale,
   * and nothing would show it. */
  for (uint64_t at = 0; bytes > GRANULE_BYTES && at < bytes; at += GRANULE_BYTES)
    apply(mirror, offset + at, GRANULE_BYTES, delta + at);
}

static void receive_delta(struct mirror *mirror, uint64_t round) {
  struct server *server = mirror->server;
  int ward = grid_ward(&server->map->grid, server->comm->rank);
  uint64_t capacity = OWNED_REGIONS * shards_owned_block(server->map, ward, round).bytes;
  const struct message *message = mirror->incoming;
  if (capacity == 0)
    return;
  enum activity before = stopwatch_switch(server->watch, ACTIVITY_COMM);
  bool intact = comm_receive_now(server->comm, mirror->incoming, capacity, ward, TAG_REDUNDANCY);
  stopwatch_switch(server->watch, before);
  const uint8_t *delta = message->payload;
  for (uint64_t at = 0; intact && at < message->bytes / OWNED_REGIONS; at += PIECE_BYTES) {
    uint64_t bytes = min_u64(PIECE_BYTES, message->bytes / OWNED_REGIONS - at);
    for (enum region_id region = REGION_MASTER; region_is_owned(region); region++, delta += bytes)
      apply(mirror, mirror_offset(server->map, ward, region, message->offset + at), bytes, delta);
  }
}

void mirror_exchange(struct mirror *mirror, uint64_t round, struct span updated) {
  struct server *server = mirror->server;
  struct message *message = mirror->outgoing.message;
  if (!mirror->enabled)
    return;
  if (shards_owned_block(server->map, server->comm->rank, round).bytes > 0) {
    message->intact = updated.bytes > 0;
    message->offset = updated.offset;
    message->bytes = OWNED_REGIONS * updated.bytes;
    comm_send(server->comm, &mirror->outgoing.request, message,
              grid_keeper(&server->map->grid, server->comm->rank), TAG_REDUNDANCY);
  }
  receive_delta(mirror, round);
}

/* The region starts as zeros, so a block's contents are its first delta. */
void mirror_fill(struct mirror *mirror) {
  struct server *server = mirror->server;
  uint64_t rounds = mirror->enabled ? shards_most_rounds(server->map) : 0;
  for (uint64_t round = 0; round < rounds; round++) {
    struct block block = shards_owned_block(server->map, server->comm->rank, round);
    uint8_t *delta = mirror_delta(mirror);
    for (uint64_t at = 0; at < block.bytes; at += PIECE_BYTES) {
      uint64_t bytes = min_u64(PIECE_BYTES, block.bytes - at);
      for (enum region_id region = REGION_MASTER; region_is_owned(region); region++, delta += bytes)
        region_load(&server->memory->regions[region], block.owned_offset + at, bytes, delta);
    }
    bool intact = server->memory->damage.count == 0;
    mirror_exchange(mirror, round,
                    (struct span){REGION_MASTER, block.owned_offset, intact ? block.bytes : 0});
  }
  mirror_flush(mirror);
}
