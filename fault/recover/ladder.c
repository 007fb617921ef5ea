#include "fault/recover/ladder.h"

#include "base/numbers.h"
#include "fault/recover/mirror.h"

enum {
  MAX_REPLAYS = 3, /* of one step */
  MAX_CLIMBS = 64, /* in one step, so that memory which never holds a repair ends the run */
  MAX_PASSES = 3,  /* in one climb: a repair can find its own source damaged, and mend that first */
};

const char *const rung_names[] = {"correct", "refetch", "rebuild", "replay", NULL};
const char *const phase_names[] = {"detect", "agree", "fetch", "verify", "replay", NULL};

void ladder_carve(struct ladder *ladder, struct server *server, struct loader *loader,
                  bool mirrored, struct arena *arena) {
  *ladder = (struct ladder){.server = server, .loader = loader, .mirrored = mirrored};
  courier_carve(&ladder->courier, server->comm, server->memory, arena);
  ladder->all = arena_take(arena, (uint64_t)grid_ranks(&server->map->grid), sizeof *ladder->all);
}

enum rung ladder_rung(enum region_id region) {
  if (region_is_owned(region))
    return RUNG_REBUILD;
  return region == REGION_GRADIENTS || region == REGION_ACTIVATIONS ? RUNG_REPLAY : RUNG_REFETCH;
}

/* Damage here is found by the passes, or spoils what they made. */
static bool needs_replay(enum region_id region) {
  return !region_is_owned(region) && region != REGION_REDUNDANCY;
}

static void rebuild(struct ladder *ladder, int rank, struct span span) {
  const struct shard_map *map = ladder->server->map;
  struct span copy = {REGION_REDUNDANCY, mirror_offset(map, rank, span.region, span.offset),
                      span.bytes};
  if (ladder->mirrored)
    transfer_run(&ladder->courier,
                 &(struct transfer){grid_keeper(&map->grid, rank), rank, copy, span, 0});
  else if (rank == ladder->server->comm->rank)
    damage_add(&ladder->server->memory->damage, span);
}

static void refetch_mirror(struct ladder *ladder, int rank, struct span span) {
  const struct shard_map *map = ladder->server->map;
  int ward = grid_ward(&map->grid, rank);
  uint64_t shard_bytes = shards_owned_bytes(map, ward);
  for (uint64_t at = span.offset, end = at + span.bytes; at < end;) {
    struct span source = {REGION_MASTER + at / shard_bytes, at % shard_bytes,
                          min_u64(end - at, shard_bytes - at % shard_bytes)};
    transfer_run(&ladder->courier,
                 &(struct transfer){ward, rank, source, {span.region, at, source.bytes}, 0});
    at += source.bytes;
  }
}

static void refetch_weights(struct ladder *ladder, int rank, struct span span) {
  const struct server *server = ladder->server;
  int stage = grid_place(&server->map->grid, rank).stage;
  for (uint64_t at = span.offset, end = at + span.bytes; at < end;) {
    struct block block = shards_find(server->map, stage, at);
    uint64_t into = at - block.weights_offset;
    uint64_t updated = block.owner == server->comm->rank ? server_updated_bytes(server, &block) : 0;
    struct span source = {REGION_MASTER, block.owned_offset + into,
                          min_u64(end - at, block.bytes - into)};
    transfer_run(&ladder->courier, &(struct transfer){block.owner,
                                                      rank,
                                                      source,
                                                      {span.region, at, source.bytes},
                                                      updated - min_u64(updated, into)});
    at += source.bytes;
  }
}

/* Gradients and activations need nothing here: the replay writes them afresh. */
static bool repair(struct ladder *ladder, int rank, struct span span, struct error *error) {
  const struct comm *comm = ladder->server->comm;
  if (region_is_owned(span.region))
    rebuild(ladder, rank, span);
  else if (span.region == REGION_REDUNDANCY)
    refetch_mirror(ladder, rank, span);
  else if (span.region == REGION_WEIGHTS)
    refetch_weights(ladder, rank, span);
  else if (span.region == REGION_DATA && rank == comm->rank)
    return loader_refetch(ladder->loader, comm->step, span, error);
  return true;
}

static const char *why_lost(const struct ladder *ladder, enum region_id region, int pass) {
  if (region_is_owned(region) && !ladder->mirrored && pass > 0)
    return "there is no second copy of it; set recovery.redundancy=mirror";
  if (needs_replay(region) && ladder->replays >= MAX_REPLAYS)
    return "the step has been replayed three times already";
  if (ladder->climbs > MAX_CLIMBS)
    return "damage keeps appearing faster than it can be repaired";
  if (pass < MAX_PASSES)
    return NULL;
  return region == REGION_WEIGHTS ? "its owner no longer has an intact copy from this step"
                                  : "the shard and its mirror are both damaged there";
}

/* Goes through everyone's damage. Returns whether there is any, and a rung for all of it. */
static bool survey(const struct ladder *ladder, struct climb *climb, int pass) {
  bool any = false;
  for (int rank = 0; rank < ladder->server->comm->ranks; rank++) {
    for (uint64_t i = 0; i < ladder->all[rank].count; i++) {
      climb->lost = ladder->all[rank].spans[i];
      climb->lost_rank = rank;
      climb->lost_because = why_lost(ladder, climb->lost.region, pass);
      if (climb->lost_because)
        return false;
      any = true;
    }
  }
  return any;
}

static bool repair_all(struct ladder *ladder, struct climb *climb, struct error *error) {
  const struct comm *comm = ladder->server->comm;
  bool ok = true;
  for (int rank = 0; rank < comm->ranks; rank++) {
    for (uint64_t i = 0; i < ladder->all[rank].count; i++) {
      struct span span = ladder->all[rank].spans[i];
      climb->used[ladder_rung(span.region)] = true;
      climb->replay |= needs_replay(span.region);
      if (rank == comm->rank)
        damage_add(&climb->mine, span);
      ok &= repair(ladder, rank, span, error);
    }
  }
  return ok;
}

bool ladder_climb(struct ladder *ladder, struct climb *climb, struct error *error) {
  struct comm *comm = ladder->server->comm;
  struct memory *memory = ladder->server->memory;
  if (ladder->step != comm->step)
    ladder->climbs = ladder->replays = 0;
  ladder->step = comm->step;
  ladder->climbs++;
  *climb = (struct climb){0};
  bool ok = true;
  for (int pass = 0;; pass++) {
    uint64_t start_ns = clock_now_ns();
    bool gathered = comm_gather_all(comm, &memory->damage, ladder->all, sizeof memory->damage);
    uint64_t agreed_ns = clock_now_ns();
    climb->phases_ns[PHASE_AGREE] += agreed_ns - start_ns;
    if (!gathered || !survey(ladder, climb, pass))
      break;
    memory->damage.count = 0;
    ladder->courier.verify_ns = 0;
    ok &= repair_all(ladder, climb, error);
    climb->phases_ns[PHASE_VERIFY] += ladder->courier.verify_ns;
    climb->phases_ns[PHASE_FETCH] += clock_now_ns() - agreed_ns - ladder->courier.verify_ns;
  }
  ladder->replays += climb->replay;
  return comm_agree(comm, ok, error);
}
