/* The recovery ladder: what to do about damage that a code could not correct. All it knows is what
 * loads have reported. Every rank sees every rank's list, so all reach the same decisions. */
#ifndef FAULT_RECOVER_LADDER_H
#define FAULT_RECOVER_LADDER_H

#include "comm/ps/cache.h"
#include "fault/recover/reconstruct.h"
#include "workload/data/loader.h"

enum rung {
  RUNG_CORRECT,
  RUNG_REFETCH,
  RUNG_REBUILD,
  RUNG_REPLAY,
  RUNG_REPLACE,
  RUNG_ROLLBACK,
  RUNG_RELAUNCH,
  RUNG_COUNT
};
extern const char *const rung_names[RUNG_COUNT + 1];

enum recovery_phase {
  PHASE_DETECT,
  PHASE_AGREE,
  PHASE_FETCH,
  PHASE_VERIFY,
  PHASE_REPLAY,
  PHASE_COUNT
};
extern const char *const phase_names[PHASE_COUNT + 1];

struct ladder {
  struct server *server;
  struct loader *loader;
  const struct stripes *stripes;
  struct courier courier;
  struct damage *all; /* by rank */
  uint64_t step;      /* which these two count for */
  int climbs, replays;
};

/* What came of one climb. All but `mine` and `phases_ns` are the same on every rank. */
struct climb {
  bool used[RUNG_COUNT];

  struct damage mine;
  uint64_t phases_ns[PHASE_COUNT];
  const char *lost_because; /* NULL unless no rung was left */
  int lost_rank;
  struct span lost;
};

void ladder_allocate(struct ladder *ladder, struct server *server, struct loader *loader,
                     const struct stripes *stripes, struct arena *arena);

/* The rung that meets uncorrectable damage in a region. */
enum rung ladder_rung(enum region_id region);

/* All ranks call it together, after a vote has found damage. `replay` says that the passes will
 * run again. It fails if communication or the token file does. */
bool ladder_climb(struct ladder *ladder, bool replay, struct climb *climb, struct error *error);

#endif
