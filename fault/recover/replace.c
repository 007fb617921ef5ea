#include "fault/recover/replace.h"

#include <stdlib.h>

#include "base/numbers.h"

/* How far a rank had got with the step's update, in bytes. */
struct standing {
  bool hollow, ragged, updating;
  uint64_t updated;
  uint64_t taken[MAX_STRIPE_DATA][MAX_STRIPE_SHARES];
};

struct survey {
  struct redundancy *redundancy;
  const struct stripes *stripes;
  struct server *server;
  struct comm *comm;
  struct standing *all; /* by rank */
};

static void take_survey(struct survey *survey, bool hollow) {
  struct standing mine = {.hollow = hollow,
                          .updating = survey->server->updating_step == survey->comm->step};
  uint64_t step = survey->comm->step;
  mine.ragged = !hollow && !server_progress(survey->server, step, &mine.updated);
  for (int segment = 0; !hollow && segment < survey->stripes->data; segment++) {
    for (int share = 0; share < survey->stripes->shares; share++) {
      const struct intake *intake = &survey->redundancy->intakes[segment][share];
      mine.taken[segment][share] = intake->step == step ? intake->bytes : 0;
      mine.ragged |= intake->step == step && intake->ragged;
    }
  }
  comm_allgather(survey->comm, &mine, survey->all, sizeof mine);
}

static struct standing *member_of(const struct survey *survey, int stripe, int member) {
  return &survey->all[stripes_rank(survey->stripes, stripe, member)];
}

/* How much of a segment its owner has updated. */
static uint64_t updated_in(const struct survey *survey, int stripe, int segment) {
  struct span whole = stripes_span(survey->stripes, stripe, segment, REGION_MASTER);
  uint64_t updated = member_of(survey, stripe, segment)->updated;
  return min_u64(whole.bytes, updated - min_u64(updated, whole.offset));
}

static const char *check_stripes(const struct survey *survey) {
  const struct stripes *stripes = survey->stripes;
  if (stripes->shares == 0)
    return "there is no second copy of its state; set recovery.redundancy to mirror or parity";
  for (int stripe = 0; stripe < survey->comm->ranks; stripe++) {
    int hollow = 0;
    for (int member = 0; member < stripes->data + stripes->shares; member++)
      hollow += member_of(survey, stripe, member)->hollow;
    if (survey->server->cache && survey->all[stripe].updating)
      return "it died in the update, and a cache does not keep the weights from before";
    if (hollow > stripes->shares && stripes_share_bytes(stripes, stripe) > 0)
      return "ranks that held its redundancy died with it";
    if (survey->all[stripe].ragged)
      return "the update that it died in had also met damage";
  }
  return NULL;
}

static void catch_up(const struct survey *survey) {
  const struct stripes *stripes = survey->stripes;
  const struct standing *me = &survey->all[survey->comm->rank];
  for (int stripe = 0; stripe < survey->comm->ranks; stripe++) {
    for (int i = 0; i < stripes->data * stripes->shares; i++) {
      int segment = i / stripes->shares;
      int share = i % stripes->shares;
      const struct standing *owner = member_of(survey, stripe, segment);
      const struct standing *keeper = member_of(survey, stripe, stripes->data + share);
      if ((me == owner || me == keeper) && !owner->hollow && !keeper->hollow &&
          keeper->taken[segment][share] < updated_in(survey, stripe, segment))
        redundancy_resend(survey->redundancy, stripe, segment, share,
                          keeper->taken[segment][share]);
    }
  }
}

/* A dead rank's shard is new for as far as all its living shares say so. */
static void infer_progress(const struct survey *survey, int rank) {
  const struct stripes *stripes = survey->stripes;
  uint64_t *updated = &survey->all[rank].updated;
  for (int segment = 0; segment < stripes->data; segment++) {
    int stripe = stripes_of_member(stripes, rank, segment);
    uint64_t least = UINT64_MAX;
    for (int share = 0; share < stripes->shares; share++) {
      const struct standing *keeper = member_of(survey, stripe, stripes->data + share);
      least = keeper->hollow ? least : min_u64(least, keeper->taken[segment][share]);
    }
    if (*updated == stripes_span(stripes, stripe, segment, REGION_MASTER).offset)
      *updated += least;
  }
}

/* Gives up the part of each share of ours that does not match the shards as they are now taken. */
static void align_shares(const struct survey *survey) {
  const struct stripes *stripes = survey->stripes;
  struct region *region = &survey->server->at.memory->regions[REGION_REDUNDANCY];
  const struct standing *me = &survey->all[survey->comm->rank];
  for (int i = 0; i < stripes->data * stripes->shares; i++) {
    int segment = i / stripes->shares;
    int share = i % stripes->shares;
    int stripe = stripes_of_member(stripes, survey->comm->rank, stripes->data + share);
    uint64_t updated = updated_in(survey, stripe, segment);
    uint64_t first = min_u64(updated, me->taken[segment][share]);
    uint64_t end = max_u64(updated, me->taken[segment][share]);
    for (enum region_id owned = REGION_MASTER; !me->hollow && region_is_owned(owned); owned++)
      region_forget(region,
                    stripes_span(stripes, stripe, stripes->data + share, owned).offset + first,
                    end - first);
    survey->redundancy->intakes[segment][share] =
        (struct intake){survey->comm->step, updated, false};
  }
}

static void forget_region(struct memory *memory, enum region_id id) {
  region_forget(&memory->regions[id], 0, memory->regions[id].bytes);
}

/* Returns false if the stage has no other replica left. */
static bool copy_weights(const struct survey *survey, struct courier *courier, int rank) {
  const struct shard_map *map = survey->server->at.map;
  int stage = mesh_place(&map->mesh, rank).stage;
  struct span all = {REGION_WEIGHTS, 0, shards_narrow(map, shards_weights_bytes(map, stage))};
  if (stage == NO_STAGE)
    return true;
  for (int replica = 0; replica < map->mesh.replicas; replica++) {
    int source = mesh_rank(&map->mesh, stage, replica);
    if (survey->all[source].hollow)
      continue;
    if (rank == survey->comm->rank) {
      struct damage before = courier->memory->damage;
      forget_region(courier->memory, REGION_WEIGHTS);
      courier->memory->damage = before; /* the transfer lists whatever it could not mend */
    }
    reconstruct_run(courier, &(struct transfer){.unknowns = 1,
                                                .source_count = 1,
                                                .target = {rank, all, .row = {1}},
                                                .sources = {{source, all, .row = {1}}}});
    return true;
  }
  return false;
}

/* Leaves only damage that the ladder can mend. */
static void reconcile(struct survey *survey, struct courier *courier, bool hollow,
                      struct replacement *replacement) {
  struct comm *comm = survey->comm;
  catch_up(survey);
  take_survey(survey, hollow);
  replacement->impossible = check_stripes(survey);
  for (int rank = 0; !replacement->impossible && rank < comm->ranks; rank++) {
    if (survey->all[rank].hollow)
      infer_progress(survey, rank);
    replacement->updating |= survey->all[rank].updated > 0;
  }
  if (replacement->impossible || !comm_ok(comm))
    return;
  align_shares(survey);
  for (enum region_id id = 0; hollow && id < REGION_COUNT; id++)
    if (region_is_owned(id) || id == REGION_REDUNDANCY)
      forget_region(survey->server->at.memory, id);
  server_restate(survey->server, comm->step - 1, survey->all[comm->rank].updated,
                 replacement->updating);
  for (int rank = 0; replacement->updating && rank < comm->ranks; rank++)
    if (survey->all[rank].hollow && !copy_weights(survey, courier, rank))
      replacement->impossible =
          "it died in the update, and its stage has no other replica with the weights from before";
}

bool replace_ranks(struct ladder *ladder, struct redundancy *redundancy, bool hollow,
                   struct replacement *replacement, struct error *error) {
  struct comm *comm = ladder->server->at.comm;
  struct survey survey = {redundancy, ladder->stripes, ladder->server, comm,
                          calloc((size_t)comm->ranks, sizeof *survey.all)};
  uint64_t start_ns = clock_now_ns();
  struct climb climb = {0};
  *replacement = (struct replacement){0};
  bool ok = comm_agree(comm, survey.all || fail_memory(error), error) && survey.all;
  if (ok) {
    take_survey(&survey, hollow);
    replacement->impossible = check_stripes(&survey);
  }
  if (ok && comm_ok(comm) && !replacement->impossible)
    reconcile(&survey, &ladder->courier, hollow, replacement);
  free(survey.all);
  replacement->phases_ns[PHASE_FETCH] = clock_now_ns() - start_ns;
  ladder->step = 0; /* the spare has counted no climbs, and all must count alike */
  if (!ok || replacement->impossible || !ladder_climb(ladder, false, &climb, error))
    return comm_agree(comm, ok && replacement->impossible, error);
  for (int phase = 0; phase < PHASE_COUNT; phase++)
    replacement->phases_ns[phase] += climb.phases_ns[phase];
  replacement->impossible = climb.lost_because;
  return true;
}
