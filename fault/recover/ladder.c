#include "fault/recover/ladder.h"

#include <string.h>

#include "base/numbers.h"

enum {
  MAX_REPLAYS = 3, /* of one step */
  MAX_CLIMBS = 64, /* in one step, so that memory which never holds a repair ends the run */
  MAX_PASSES = 16, /* in one climb: a repair can find more damage, or a page that must be retired */
};

const char *const rung_names[] = {"correct", "refetch",  "rebuild",  "replay",
                                  "replace", "rollback", "relaunch", NULL};
const char *const phase_names[] = {"detect", "agree", "fetch", "verify", "replay", NULL};

void ladder_allocate(struct ladder *ladder, struct server *server, struct loader *loader,
                     const struct stripes *stripes, struct arena *arena) {
  *ladder = (struct ladder){.server = server, .loader = loader, .stripes = stripes};
  courier_allocate(&ladder->courier, stripes->shares ? stripes->data + stripes->shares - 1 : 1,
                   server->at.comm, server->at.memory, arena);
  ladder->all = arena_take(arena, (uint64_t)mesh_ranks(&server->at.map->mesh), sizeof *ladder->all);
}

enum rung ladder_rung(enum region_id region) {
  if (region_is_owned(region))
    return RUNG_REBUILD;
  return region == REGION_GRADIENTS || region == REGION_ACTIVATIONS ? RUNG_REPLAY : RUNG_REFETCH;
}

/* Whether only the forward and backward passes depend on it. */
static bool serves_passes(enum region_id region) {
  return !region_is_owned(region) && region != REGION_REDUNDANCY;
}

/* What a member of a stripe holds from `start` on, for up to `bytes`. */
static struct transfer_end member_end(const struct stripes *stripes, int stripe, int member,
                                      enum region_id owned, uint64_t start, uint64_t bytes) {
  struct span whole = stripes_span(stripes, stripe, member, owned);
  struct transfer_end end = {.rank = stripes_rank(stripes, stripe, member),
                             .span = {whole.region, whole.offset + start,
                                      min_u64(bytes, whole.bytes - min_u64(whole.bytes, start))}};
  for (int segment = 0; segment < stripes->data; segment++)
    end.row[segment] = stripes_coefficient(stripes, member, segment);
  return end;
}

/* Mends whatever part of `span` a rank holds as one member of a stripe, from the other members. */
static void mend_member(struct ladder *ladder, int rank, int member, enum region_id owned,
                        struct span span) {
  const struct stripes *stripes = ladder->stripes;
  int stripe = stripes_of_member(stripes, rank, member);
  struct span whole = stripes_span(stripes, stripe, member, owned);
  uint64_t first = max_u64(span.offset, whole.offset);
  uint64_t end = min_u64(span.offset + span.bytes, whole.offset + whole.bytes);
  if (whole.region != span.region || first >= end)
    return;
  struct transfer transfer = {.unknowns = stripes->data};
  for (int other = 0; other < stripes->data + stripes->shares; other++)
    *(other == member ? &transfer.target : &transfer.sources[transfer.source_count++]) =
        member_end(stripes, stripe, other, owned, first - whole.offset, end - first);
  reconstruct_run(&ladder->courier, &transfer);
}

/* A shard from its shares, or a share from the shards: it is the same sum. */
static void mend_from_stripes(struct ladder *ladder, int rank, struct span span) {
  const struct stripes *stripes = ladder->stripes;
  for (int member = 0; member < stripes->data + stripes->shares; member++)
    for (int owned = 0; owned < stripes->map->owned_regions; owned++)
      mend_member(ladder, rank, member, REGION_MASTER + owned, span);
  if (stripes->shares == 0 && rank == ladder->server->at.comm->rank)
    damage_add(&ladder->server->at.memory->damage, span);
}

/* Gradients, activations and cached blocks will be written afresh. Until then, two test patterns
 * show whether their memory holds what it is given, so that a bad page is retired before it spoils
 * a replay. */
static void test_memory(struct ladder *ladder, struct span span) {
  struct region *region = &ladder->server->at.memory->regions[span.region];
  uint8_t pattern[GRANULE_BYTES];
  for (uint64_t at = span.offset; at < span.offset + span.bytes; at += GRANULE_BYTES) {
    for (int round = 0; round < 2 && region_is_lost(region, at) == (round == 0); round++) {
      region_store(region, at, GRANULE_BYTES, memset(pattern, round ? 0xa7 : 0x58, sizeof pattern));
      courier_verify(&ladder->courier, (struct span){span.region, at, GRANULE_BYTES});
    }
    comm_poll(ladder->server->at.comm);
  }
}

static void refetch_weights(struct ladder *ladder, int rank, struct span span) {
  const struct server *server = ladder->server;
  const struct shard_map *map = server->at.map;
  for (uint64_t at = span.offset, end = at + span.bytes; at < end;) {
    struct block block = shards_find(map, rank, shards_widen(map, at));
    uint64_t into = shards_widen(map, at) - block.weights_offset;
    uint64_t updated =
        block.owner == server->at.rank ? server_updated_bytes(server, server->versions, &block) : 0;
    struct span source = {REGION_MASTER, block.owned_offset + into,
                          min_u64(end - at, shards_narrow(map, block.bytes - into))};
    uint64_t stale_bytes = shards_narrow(map, updated - min_u64(updated, into));
    reconstruct_run(
        &ladder->courier,
        &(struct transfer){.unknowns = 1,
                           .source_count = 1,
                           .target = {rank, {span.region, at, source.bytes}, .row = {1}},
                           .sources = {{block.owner, source, stale_bytes, {1}, map->bf16}}});
    at += source.bytes;
  }
}

static bool repair(struct ladder *ladder, int rank, struct span span, struct error *error) {
  const struct comm *comm = ladder->server->at.comm;
  bool ok = true;
  if (!serves_passes(span.region)) {
    mend_from_stripes(ladder, rank, span);
  } else if (span.region == REGION_WEIGHTS && shards_borrows(ladder->server->at.map, rank)) {
    /* The lender will find the same, and have it refetched, unless it has just done so. */
    if (comm->rank == shards_lender(ladder->server->at.map, rank))
      courier_verify(&ladder->courier, span);
  } else if (span.region == REGION_WEIGHTS && !ladder->server->cache) {
    refetch_weights(ladder, rank, span);
  } else if (rank == comm->rank && span.region == REGION_DATA) {
    ok = loader_refetch(ladder->loader, comm->step, span, error);
    courier_verify(&ladder->courier, span);
  } else if (rank == comm->rank) {
    test_memory(ladder, span);
  }
  return ok;
}

/* A second vote with damage in one step suggests a fault wider than a page. Finding the rest of it
 * now saves an attempt for each page. */
static void sweep(struct ladder *ladder, bool replay) {
  for (enum region_id id = 0; id < REGION_COUNT; id++) {
    struct region *region = &ladder->server->at.memory->regions[id];
    for (uint64_t at = 0; (replay || !serves_passes(id)) && at < region->bytes; at += MIB) {
      courier_verify(&ladder->courier, (struct span){id, at, min_u64(MIB, region->bytes - at)});
      comm_poll(ladder->server->at.comm);
    }
  }
}

/* What the scrubber found and the passes then overwrote is no reason to give up. */
static void drop_overwritten(struct memory *memory) {
  struct damage *damage = &memory->damage;
  uint64_t kept = 0;
  for (uint64_t i = 0; i < damage->count; i++) {
    const struct region *region = &memory->regions[damage->spans[i].region];
    if (region->lost_pages > 0 || region->sharing == SHARING_READER)
      damage->spans[kept++] = damage->spans[i];
  }
  damage->count = kept;
}

/* With a cache, damage to master halts the passes too. That is no sign that they will fail again.
 */
static bool passes_are_damaged(const struct ladder *ladder) {
  for (int rank = 0; rank < ladder->server->at.comm->ranks; rank++)
    for (uint64_t i = 0; i < ladder->all[rank].count; i++)
      if (serves_passes(ladder->all[rank].spans[i].region))
        return true;
  return false;
}

static const char *why_lost(const struct ladder *ladder, enum region_id region, int pass) {
  if (region_is_owned(region) && ladder->stripes->shares == 0 && pass > 0)
    return ladder->stripes->map->mesh.replicated
               ? "other replicas are not used to rebuild it; set recovery.redundancy to mirror or "
                 "parity"
               : "there is no second copy of it; set recovery.redundancy to mirror or parity";
  if (serves_passes(region) && ladder->replays > MAX_REPLAYS)
    return "the step has been replayed three times already";
  if (ladder->climbs > MAX_CLIMBS)
    return "damage keeps appearing faster than it can be repaired";
  if (pass < MAX_PASSES)
    return NULL;
  if (region == REGION_WEIGHTS)
    return "its owner no longer has an intact copy from this step, or its memory does not hold the "
           "repair";
  return serves_passes(region) ? "its memory does not hold what is written to it"
                               : "the shard and its redundancy are both damaged there, or its "
                                 "memory does not hold the repair";
}

/* Goes through everyone's damage. Returns whether there is any, and a rung for all of it. */
static bool survey(const struct ladder *ladder, struct climb *climb, int pass) {
  bool any = false;
  for (int rank = 0; rank < ladder->server->at.comm->ranks; rank++) {
    if (ladder->all[rank].orphaned.bytes > 0) {
      climb->lost = ladder->all[rank].orphaned;
      climb->lost_rank = rank;
      climb->lost_because = "it was a Modified block, whose writes were in no other place";
      return false;
    }
    if (ladder->all[rank].stranded.bytes > 0) {
      climb->lost = ladder->all[rank].stranded;
      climb->lost_rank = rank;
      climb->lost_because =
          "its page must be retired, and no spare frame is left (memory.spare_frames)";
      return false;
    }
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
  const struct comm *comm = ladder->server->at.comm;
  bool ok = true;
  for (int rank = 0; rank < comm->ranks; rank++) {
    for (uint64_t i = 0; i < ladder->all[rank].count; i++) {
      struct span span = ladder->all[rank].spans[i];
      climb->used[ladder_rung(span.region)] = true;

      if (rank == comm->rank)
        damage_add(&climb->mine, span);
      ok &= repair(ladder, rank, span, error);
    }
  }
  return ok;
}

bool ladder_climb(struct ladder *ladder, bool replay, struct climb *climb, struct error *error) {
  struct comm *comm = ladder->server->at.comm;
  struct memory *memory = ladder->server->at.memory;
  if (ladder->step != comm->step)
    ladder->climbs = ladder->replays = 0;
  ladder->step = comm->step;
  ladder->climbs++;

  *climb = (struct climb){0};
  if (ladder->replays >= MAX_REPLAYS)
    drop_overwritten(memory);
  bool ok = true;
  for (int pass = 0;; pass++) {
    uint64_t start_ns = clock_now_ns();
    if (ladder->server->cache)
      cache_assess(ladder->server->cache);
    bool gathered = comm_allgather(comm, &memory->damage, ladder->all, sizeof memory->damage);
    uint64_t agreed_ns = clock_now_ns();
    climb->phases_ns[PHASE_AGREE] += agreed_ns - start_ns;
    ladder->replays += gathered && pass == 0 && replay && passes_are_damaged(ladder);
    if (!gathered || !survey(ladder, climb, pass))
      break;
    memory->damage.count = 0;
    ladder->courier.verify_ns = 0;
    ok &= repair_all(ladder, climb, error);
    if (pass == 0 && ladder->climbs > 1)
      sweep(ladder, replay);
    climb->phases_ns[PHASE_VERIFY] += ladder->courier.verify_ns;
    climb->phases_ns[PHASE_FETCH] += clock_now_ns() - agreed_ns - ladder->courier.verify_ns;
  }

  return comm_agree(comm, ok, error);
}
