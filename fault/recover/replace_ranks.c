#include "fault/recover/replace_ranks.h"

#include <stdlib.h>

#include "base/heap.h"
#include "base/numbers.h"

/* How far a rank had got with the step's update. */
struct update_progress {
  bool needs_state; /* it is a spare, in a dead rank's place */
  bool begun;
  bool has_gaps;    /* the update met damage, so the counts below do not describe it */
  uint64_t updated; /* the first bytes of its shard that are new */
  uint64_t applied[MAX_STRIPE_DATA][MAX_STRIPE_SHARES]; /* to its shares, of each segment's bytes */
};

struct survey {
  struct redundancy *redundancy;
  const struct stripes *stripes;
  struct ladder *ladder;
  struct comm *comm;
  struct update_progress *ranks;
};

static struct update_progress *member_of(const struct survey *survey, int stripe, int member) {
  return &survey->ranks[stripes_rank(survey->stripes, stripe, member)];
}

/* Why redundancy cannot give the spares their state, or NULL if it can. */
static const char *why_impossible(const struct survey *survey) {
  const struct stripes *stripes = survey->stripes;
  if (stripes->shares == 0)
    return "there is no second copy of its state; set recovery.redundancy to mirror or parity";
  for (int i = 0; i < survey->comm->ranks; i++) { /* there are as many stripes as ranks */
    int dead = 0;
    for (int member = 0; member < stripes->data + stripes->shares; member++)
      dead += member_of(survey, i, member)->needs_state;
    if (survey->ranks[i].begun && !survey->ladder->server->weights.ops->in_place)
      return "it died in the update, and a cache or sharded state does not keep the weights from "
             "before";
    if (dead > stripes->shares && stripes_share_bytes(stripes, i) > 0)
      return "ranks that held its redundancy died with it";
    if (survey->ranks[i].has_gaps)
      return "the update that it died in had also met damage";
  }
  return NULL;
}

/* Collective: every rank must call it. Returns whether the replacement can go on. */
static bool gather_progress(struct survey *survey, bool needs_state,
                            struct replacement *replacement) {
  const struct server *server = survey->ladder->server;
  uint64_t step = survey->comm->stamp.step;
  struct update_progress mine = {.needs_state = needs_state,
                                 .begun = server->updating_step == step};
  if (!needs_state)
    mine.has_gaps = !server_progress(server, step, &mine.updated);
  for (int segment = 0; !needs_state && segment < survey->stripes->data; segment++) {
    for (int share = 0; share < survey->stripes->shares; share++) {
      const struct share_progress *applied = &survey->redundancy->applied[segment][share];
      mine.applied[segment][share] = applied->step == step ? applied->bytes : 0;
      mine.has_gaps |= applied->step == step && applied->has_gaps;
    }
  }
  if (!comm_allgather(survey->comm, &mine, survey->ranks, sizeof mine))
    return false;
  replacement->impossible = why_impossible(survey);
  return !replacement->impossible;
}

/* How many of a segment's first bytes its owner has updated. */
static uint64_t updated_in(const struct survey *survey, int stripe, int segment) {
  struct span whole = stripes_span(survey->stripes, stripe, segment, REGION_MASTER);
  uint64_t updated = member_of(survey, stripe, segment)->updated;
  return min_u64(whole.bytes, updated - min_u64(updated, whole.offset));
}

/* Brings the shares of one stripe level with its living owners. */
static void resend_deltas(const struct survey *survey, int stripe) {
  const struct stripes *stripes = survey->stripes;
  const struct update_progress *mine = &survey->ranks[survey->comm->rank];
  for (int segment = 0; segment < stripes->data; segment++) {
    for (int share = 0; share < stripes->shares; share++) {
      const struct update_progress *owner = member_of(survey, stripe, segment);
      const struct update_progress *holder = member_of(survey, stripe, stripes->data + share);
      uint64_t applied = holder->applied[segment][share];
      if ((mine == owner || mine == holder) && !owner->needs_state && !holder->needs_state &&
          applied < updated_in(survey, stripe, segment))
        redundancy_resend(survey->redundancy, stripe, segment, share, applied);
    }
  }
}

/* How much of a dead rank's shard is new: as far as all of its living shares have got. */
static uint64_t infer_updated(const struct survey *survey, int rank) {
  const struct stripes *stripes = survey->stripes;
  uint64_t updated = 0;
  for (int segment = 0; segment < stripes->data; segment++) {
    int stripe = stripes_of_member(stripes, rank, segment);
    uint64_t least = UINT64_MAX;
    for (int share = 0; share < stripes->shares; share++) {
      const struct update_progress *holder = member_of(survey, stripe, stripes->data + share);
      if (!holder->needs_state)
        least = min_u64(least, holder->applied[segment][share]);
    }
    if (updated == stripes_span(stripes, stripe, segment, REGION_MASTER).offset)
      updated += least;
  }
  return updated;
}

/* Marks as lost whatever on this rank does not match the shards as they are now taken to be. On a
 * spare that is its whole shard and all of its shares. */
static void forget_mismatches(const struct survey *survey) {
  const struct stripes *stripes = survey->stripes;
  struct region *regions = survey->ladder->memory->regions;
  const struct update_progress *mine = &survey->ranks[survey->comm->rank];
  for (int segment = 0; segment < stripes->data; segment++) {
    for (int share = 0; share < stripes->shares; share++) {
      int member = stripes->data + share;
      int stripe = stripes_of_member(stripes, survey->comm->rank, member);
      uint64_t updated = updated_in(survey, stripe, segment);
      uint64_t first = min_u64(updated, mine->applied[segment][share]);
      uint64_t end = max_u64(updated, mine->applied[segment][share]);
      for (enum region_id id = REGION_MASTER; !mine->needs_state && region_is_owned(id); id++)
        region_mark_lost(&regions[REGION_REDUNDANCY],
                         stripes_span(stripes, stripe, member, id).offset + first, end - first);
      survey->redundancy->applied[segment][share] =
          (struct share_progress){.step = survey->comm->stamp.step, .bytes = updated};
    }
  }
  for (enum region_id id = 0; mine->needs_state && id < REGION_COUNT; id++)
    if (region_is_owned(id) || id == REGION_REDUNDANCY)
      region_mark_lost(&regions[id], 0, regions[id].bytes);
}

/* Gives a spare the step's weights. Returns false if its stage has no living replica. */
static bool copy_weights(const struct survey *survey, int rank) {
  const struct shard_map *map = survey->stripes->map;
  struct memory *memory = survey->ladder->memory;
  struct mesh_coords place = mesh_place(&map->mesh, rank);
  if (place.stage == NO_STAGE)
    return true;
  struct span all = {REGION_WEIGHTS, 0, shards_narrow(map, shards_weights_bytes(map, place.stage))};
  for (int copy = place.expert; copy < mesh_copies(&map->mesh); copy += map->mesh.expert) {
    struct stripe_member source = {.rank = mesh_rank(&map->mesh, place.stage, copy, place.tensor),
                                   .span = all};
    if (comm_is_virtual(survey->comm, source.rank) || survey->ranks[source.rank].needs_state)
      continue;
    if (rank == survey->comm->rank) {
      struct damage before = memory->damage;
      region_mark_lost(&memory->regions[REGION_WEIGHTS], 0, memory->regions[REGION_WEIGHTS].bytes);
      memory->damage = before; /* the copy will list whatever it could not fill */
    }
    reconstruct_copy(&survey->ladder->reconstructor, rank, all, source);
    return true;
  }
  return false;
}

/* Collective: every rank must call it. Settles how far each shard is updated, and leaves only
 * damage that the ladder can repair. */
static void reconcile(struct survey *survey, bool needs_state, struct replacement *replacement) {
  struct comm *comm = survey->comm;
  if (!gather_progress(survey, needs_state, replacement))
    return;
  for (int stripe = 0; stripe < comm->ranks; stripe++)
    resend_deltas(survey, stripe);
  if (!gather_progress(survey, needs_state, replacement))
    return;
  for (int rank = 0; rank < comm->ranks; rank++) {
    if (survey->ranks[rank].needs_state)
      survey->ranks[rank].updated = infer_updated(survey, rank);
    replacement->updating |= survey->ranks[rank].updated > 0;
  }
  forget_mismatches(survey);
  server_set_versions(survey->ladder->server, comm->stamp.step - 1,
                      survey->ranks[comm->rank].updated, replacement->updating);
  for (int rank = 0; replacement->updating && rank < comm->ranks; rank++)
    if (survey->ranks[rank].needs_state && !copy_weights(survey, rank))
      replacement->impossible =
          "it died in the update, and its stage has no other replica with the weights from before";
}

bool replace_ranks(struct ladder *ladder, struct redundancy *redundancy, bool needs_state,
                   struct replacement *replacement, struct error *error) {
  struct comm *comm = ladder->comm;
  struct survey survey = {
      .redundancy = redundancy, .stripes = ladder->stripes, .ladder = ladder, .comm = comm};
  uint64_t start_ns = clock_now_ns();
  *replacement = (struct replacement){0};
  survey.ranks = heap_calloc((size_t)comm->ranks, sizeof *survey.ranks);
  reconcile(&survey, needs_state, replacement);
  free(survey.ranks);
  replacement->phases_ns[PHASE_FETCH] = clock_now_ns() - start_ns;
  ladder->step = 0; /* the spare has counted no repairs, and all ranks must count alike */
  if (replacement->impossible)
    return comm_agree(comm, true, error);

  struct repair_report report;
  if (!ladder_repair(ladder, false, &report, error))
    return false;
  for (int phase = 0; phase < PHASE_COUNT; phase++)
    replacement->phases_ns[phase] += report.phases_ns[phase];
  replacement->impossible = report.lost_because;
  return true;
}
