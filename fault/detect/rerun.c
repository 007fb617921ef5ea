#include "fault/detect/rerun.h"

#include <stddef.h>

const char *const rerun_verdict_names[] = {"transient", "bad_rank", "genuine", "unresolved", NULL};

int rerun_replica_after(const struct mesh *mesh, int rank, int places) {
  struct mesh_coords place = mesh_place(mesh, rank);
  if (place.role == ROLE_SERVER)
    return rank;
  int copies = mesh_copies(mesh);
  int copy = (place.copy + places * mesh->context + copies) % copies;
  return mesh_rank(mesh, place.stage, copy, place.tensor);
}

/* A replica that differs from both of its neighbours is the likelier one to be corrupt. */
static int find_mismatch(const struct mesh *mesh, const struct rank_evidence *evidence) {
  int lowest = NO_RANK;
  for (int rank = 0; rank < mesh_real_ranks(mesh); rank++) {
    if (evidence[rank].differs && evidence[rerun_replica_after(mesh, rank, -1)].differs)
      return rank;
    if (evidence[rank].differs && lowest == NO_RANK)
      lowest = rank;
  }
  return lowest;
}

/* A rank that always gives the same wrong answer passes its own checks. But it conflicts with both
 * of its neighbours, and with three replicas or more no other rank does. */
struct blame rerun_blame(const struct mesh *mesh, const struct rank_evidence *evidence) {
  struct blame blame = {NO_RANK, NO_RANK, find_mismatch(mesh, evidence)};
  int outvoted = NO_RANK;
  int conflicts = 0;
  for (int rank = mesh_real_ranks(mesh); rank-- > 0;) {
    if (evidence[rank].failed_own_checks)
      blame.rank = rank;
    if (!evidence[rank].conflicts)
      continue;
    blame.conflict = rank;
    conflicts++;
    if (evidence[rerun_replica_after(mesh, rank, -1)].conflicts)
      outvoted = rank;
  }
  if (blame.rank == NO_RANK && conflicts == 2 && mesh->replicas > 2)
    blame.rank = outvoted;
  return blame;
}

static enum rerun_verdict replay(struct rerun *rerun, enum rerun_stage stage) {
  rerun->stage = stage;
  rerun->replays++;
  return VERDICT_NONE;
}

static enum rerun_verdict conclude(struct rerun *rerun, enum rerun_verdict verdict) {
  rerun->stage = RERUN_FIRST_TRY;
  return verdict;
}

static enum rerun_verdict verdict_of_tracing(const struct rerun *rerun,
                                             const struct try_result *result) {
  if (result->blame.rank != NO_RANK)
    return VERDICT_BAD_RANK;
  if (result->blame.conflict != NO_RANK)
    return VERDICT_UNRESOLVED;
  if (!result->alarmed)
    return VERDICT_TRANSIENT;
  bool is_same_everywhere =
      result->signature == rerun->signature && result->blame.mismatch == NO_RANK;
  return is_same_everywhere ? VERDICT_GENUINE : VERDICT_UNRESOLVED;
}

enum rerun_verdict rerun_advance(struct rerun *rerun, const struct try_result *result) {
  if (rerun->stage == RERUN_ELSEWHERE)
    return replay(rerun, RERUN_BACK_IN_PLACE);
  if (rerun->stage == RERUN_BACK_IN_PLACE)
    return conclude(rerun, verdict_of_tracing(rerun, result));

  bool repeated = result->signature == rerun->signature;
  rerun->signature = result->signature;
  if (rerun->stage == RERUN_FIRST_TRY) {
    rerun->replays = 0;
    return result->alarmed ? replay(rerun, RERUN_IN_PLACE) : VERDICT_NONE;
  }
  if (!result->alarmed)
    return conclude(rerun, VERDICT_TRANSIENT);
  bool is_last = repeated || rerun->replays == RERUN_MAX_IN_PLACE;
  return replay(rerun, is_last ? RERUN_ELSEWHERE : RERUN_IN_PLACE);
}
