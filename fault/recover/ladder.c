#include "fault/recover/ladder.h"

#include <string.h>

#include "base/numbers.h"

enum {
  MAX_REPLAYS = 3,  /* of one step */
  MAX_REPAIRS = 64, /* in one step, so that memory which never holds a repair ends the run */
  MAX_ROUNDS = 16,  /* in one repair, which can find more damage, or a page that must be retired */
};

const char *const rung_names[] = {"correct", "refetch",  "rebuild",  "replay",
                                  "replace", "rollback", "relaunch", NULL};
const char *const phase_names[] = {"detect", "agree", "fetch", "verify", "replay", NULL};

void ladder_allocate(struct ladder *ladder, struct server *server, struct loader *loader,
                     const struct stripes *stripes, struct arena *arena) {
  *ladder = (struct ladder){.server = server, .loader = loader, .stripes = stripes};
  ladder->comm = server->ctx.comm;
  ladder->memory = server->ctx.memory;
  int most_sources = stripes->shares ? stripes->data + stripes->shares - 1 : 1;
  reconstruct_allocate(&ladder->reconstructor, most_sources, &server->ctx, arena);
  ladder->damage =
      arena_alloc(arena, (uint64_t)mesh_ranks(&stripes->map->mesh), sizeof *ladder->damage);
}

/* Damaged redundancy counts as a refetch, since it is computed again from shards that are intact.
 */
enum rung ladder_rung(enum region_id region) {
  if (region_is_owned(region))
    return RUNG_REBUILD;
  return region == REGION_GRADIENTS || region == REGION_ACTIVATIONS ? RUNG_REPLAY : RUNG_REFETCH;
}

/* Whether a region holds a shard or redundancy. The other regions can be refetched or recomputed.
 */
static bool is_striped(enum region_id region) {
  return region_is_owned(region) || region == REGION_REDUNDANCY;
}

/* Rebuilds the part of `span` that `rank` holds as member `lost` of a stripe, for one of the owned
 * regions, from the other members. The same sum serves a shard's segment and a parity share. */
static void rebuild_member(struct ladder *ladder, int rank, int lost, enum region_id owned,
                           struct span span) {
  const struct stripes *stripes = ladder->stripes;
  int stripe = stripes_of_member(stripes, rank, lost);
  struct span held = stripes_span(stripes, stripe, lost, owned);
  struct span part = span_overlap(span, held);
  if (held.region != span.region || part.bytes == 0)
    return;
  uint64_t skip = part.offset - held.offset;
  struct reconstruction plan = {.unknowns = stripes->data};
  for (int i = 0; i < stripes->data + stripes->shares; i++) {
    struct stripe_member *member = i == lost ? &plan.target : &plan.sources[plan.source_count++];
    member->rank = stripes_rank(stripes, stripe, i);
    member->span = stripes_span(stripes, stripe, i, owned);
    member->span.offset += skip;
    member->span.bytes =
        min_u64(part.bytes, member->span.bytes - min_u64(member->span.bytes, skip));
    for (int segment = 0; segment < stripes->data; segment++)
      member->coefficients[segment] = stripes_coefficient(stripes, i, segment);
  }
  reconstruct_run(&ladder->reconstructor, &plan);
}

static void rebuild_from_stripes(struct ladder *ladder, int rank, struct span span) {
  const struct stripes *stripes = ladder->stripes;
  for (int member = 0; member < stripes->data + stripes->shares; member++)
    for (int owned = 0; owned < stripes->map->owned_regions; owned++)
      rebuild_member(ladder, rank, member, REGION_MASTER + owned, span);
  /* With no redundancy, the span goes back on the list, and why_lost() then gives up on it. */
  if (stripes->shares == 0 && rank == ladder->comm->rank)
    damage_add(&ladder->memory->damage, span);
}

/* Gradients, activations and cached blocks will be written afresh. Until then, two test patterns
 * show whether their lost granules hold what they are given, so that a bad page is retired before
 * it ruins a replay. */
static void test_memory(struct ladder *ladder, struct span span) {
  static const uint8_t fills[] = {0x58, 0xa7};
  struct region *region = &ladder->memory->regions[span.region];
  uint8_t pattern[GRANULE_BYTES];
  for (uint64_t at = span.offset; at < span.offset + span.bytes; at += GRANULE_BYTES) {
    bool testing = region_is_lost(region, at);
    for (size_t i = 0; testing && i < COUNT_OF(fills); i++) {
      region_store(region, at, GRANULE_BYTES, memset(pattern, fills[i], sizeof pattern));
      reconstruct_verify(&ladder->reconstructor, (struct span){span.region, at, GRANULE_BYTES});
      testing = !region_is_lost(region, at);
    }
    comm_poll(ladder->comm);
  }
}

/* Copies weights from their owners' master, except where an owner has already updated that. */
static void refetch_weights(struct ladder *ladder, int rank, struct span span) {
  const struct server *server = ladder->server;
  const struct shard_map *map = ladder->stripes->map;
  for (uint64_t at = span.offset, end = at + span.bytes, bytes = 0; at < end; at += bytes) {
    struct block block = shards_find(map, rank, shards_widen(map, at));
    uint64_t into = shards_widen(map, at) - block.weights_offset;
    bytes = min_u64(end - at, shards_narrow(map, block.bytes - into));
    struct stripe_member owner = {.rank = block.owner,
                                  .span = {REGION_MASTER, block.owned_offset + into, bytes},
                                  .to_bf16 = map->bf16};
    if (block.owner == ladder->comm->rank) {
      uint64_t updated = server_updated_bytes(server, server->versions, &block);
      owner.stale_bytes = shards_narrow(map, updated - min_u64(updated, into));
    }
    reconstruct_copy(&ladder->reconstructor, rank, (struct span){span.region, at, bytes}, owner);
  }
}

/* Does this rank's part in repairing a span of `rank`. An unreadable token file sets `error`. */
static void repair_span(struct ladder *ladder, int rank, struct span span, struct error *error) {
  const struct comm *comm = ladder->comm;
  const struct shard_map *map = ladder->stripes->map;
  if (is_striped(span.region)) {
    rebuild_from_stripes(ladder, rank, span);
  } else if (span.region == REGION_WEIGHTS && shards_reads_shared_weights(map, rank)) {
    /* Only the writer of shared weights can repair them. Reading the span puts it on the writer's
     * own list for the next round, unless the writer has just repaired it. */
    if (comm->rank == shards_weights_writer(map, rank))
      reconstruct_verify(&ladder->reconstructor, span);
  } else if (span.region == REGION_WEIGHTS && ladder->server->weights.ops->in_place) {
    refetch_weights(ladder, rank, span);
  } else if (rank == comm->rank && span.region == REGION_DATA) {
    loader_refetch(ladder->loader, comm->stamp.step, span, error);
    reconstruct_verify(&ladder->reconstructor, span);
  } else if (rank == comm->rank) {
    test_memory(ladder, span);
  }
}

/* Every rank goes through every rank's damage in the same order, so that transfers pair up. */
static void repair_all_spans(struct ladder *ladder, struct repair_report *report,
                             struct error *error) {
  for (int rank = 0; rank < ladder->comm->ranks; rank++) {
    for (uint64_t i = 0; i < ladder->damage[rank].count; i++) {
      struct span span = ladder->damage[rank].spans[i];
      report->used[ladder_rung(span.region)] = true;
      if (rank == ladder->comm->rank)
        damage_add(&report->mine, span);
      repair_span(ladder, rank, span, error);
    }
  }
}

/* A second repair in one step suggests a fault wider than a page. Finding the rest of that fault
 * now saves an attempt for each page. */
static void scan_memory(struct ladder *ladder, bool replay) {
  for (enum region_id id = 0; id < REGION_COUNT; id++) {
    uint64_t bytes = replay || is_striped(id) ? ladder->memory->regions[id].bytes : 0;
    for (uint64_t at = 0; at < bytes; at += MIB) {
      reconstruct_verify(&ladder->reconstructor, (struct span){id, at, min_u64(MIB, bytes - at)});
      comm_poll(ladder->comm);
    }
  }
}

/* Damage that the scrubber found and the passes then overwrote is no reason to give up. */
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

/* Whether any rank has damage outside its shard and redundancy, which alone counts against
 * MAX_REPLAYS. With a cache, damage to master halts the passes too, but that is no sign that they
 * will fail again. */
static bool passes_are_damaged(const struct ladder *ladder) {
  for (int rank = 0; rank < ladder->comm->ranks; rank++)
    for (uint64_t i = 0; i < ladder->damage[rank].count; i++)
      if (!is_striped(ladder->damage[rank].spans[i].region))
        return true;
  return false;
}

/* Why damage to a region is beyond repair in this round, or NULL if a repair is worth trying. */
static const char *why_lost(const struct ladder *ladder, enum region_id region, int round) {
  if (region_is_owned(region) && ladder->stripes->shares == 0 && round > 0)
    return ladder->stripes->map->mesh.replicated
               ? "other replicas are not used to rebuild it; set recovery.redundancy to mirror or "
                 "parity"
               : "there is no second copy of it; set recovery.redundancy to mirror or parity";
  if (!is_striped(region) && ladder->replays > MAX_REPLAYS)
    return "the step has been replayed three times already";
  if (ladder->repairs > MAX_REPAIRS)
    return "damage keeps appearing faster than it can be repaired";
  if (round < MAX_ROUNDS)
    return NULL;
  if (region == REGION_WEIGHTS)
    return "its owner no longer has an intact copy from this step, or its memory does not hold the "
           "repair";
  if (is_striped(region))
    return "the shard and its redundancy are both damaged there, or its memory does not hold the "
           "repair";
  return "its memory does not hold what is written to it";
}

static bool report_loss(struct repair_report *report, int rank, struct span span,
                        const char *because) {
  report->lost_rank = rank;
  report->lost = span;
  report->lost_because = because;
  return false;
}

/* Returns true if some rank has damage, and none of the damage is beyond repair. */
static bool needs_round(const struct ladder *ladder, struct repair_report *report, int round) {
  uint64_t spans = 0;
  for (int rank = 0; rank < ladder->comm->ranks; rank++) {
    const struct damage *damage = &ladder->damage[rank];
    if (damage->lost_dirty_block.bytes > 0)
      return report_loss(report, rank, damage->lost_dirty_block,
                         "it was a Modified block, whose writes were in no other place");
    if (damage->unretirable.bytes > 0)
      return report_loss(
          report, rank, damage->unretirable,
          "its page must be retired, and no spare frame is left (memory.spare_frames)");
    for (uint64_t i = 0; i < damage->count; i++) {
      const char *because = why_lost(ladder, damage->spans[i].region, round);
      if (because)
        return report_loss(report, rank, damage->spans[i], because);
    }
    spans += damage->count;
  }
  return spans > 0;
}

bool ladder_repair(struct ladder *ladder, bool replay, struct repair_report *report,
                   struct error *error) {
  struct comm *comm = ladder->comm;
  struct memory *memory = ladder->memory;
  struct weight_source *weights = &ladder->server->weights;
  if (ladder->step != comm->stamp.step)
    ladder->repairs = ladder->replays = 0;
  ladder->step = comm->stamp.step;
  ladder->repairs++;
  *report = (struct repair_report){0};
  if (ladder->replays >= MAX_REPLAYS)
    drop_overwritten(memory);

  error->code = CODE_OK; /* after a failure this rank must still do its part in every round */
  for (int round = 0;; round++) {
    uint64_t start_ns = clock_now_ns();
    weights->ops->assess_damage(weights);
    if (!comm_allgather(comm, &memory->damage, ladder->damage, sizeof memory->damage))
      break;
    uint64_t agreed_ns = clock_now_ns();
    report->phases_ns[PHASE_AGREE] += agreed_ns - start_ns;
    if (round == 0 && replay && passes_are_damaged(ladder))
      ladder->replays++;
    if (!needs_round(ladder, report, round))
      break;
    memory->damage.count = 0;
    ladder->reconstructor.verify_ns = 0;
    repair_all_spans(ladder, report, error);
    if (round == 0 && ladder->repairs > 1)
      scan_memory(ladder, replay);
    report->phases_ns[PHASE_VERIFY] += ladder->reconstructor.verify_ns;
    report->phases_ns[PHASE_FETCH] += clock_now_ns() - agreed_ns - ladder->reconstructor.verify_ns;
  }
  return comm_agree(comm, error->code == CODE_OK, error);
}
