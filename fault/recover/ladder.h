/* The recovery ladder: repairs damage that a code detected and could not correct, by the cheapest
 * rung that serves its region. It knows only what loads have reported. Ranks exchange their damage
 * lists, so all of them reach the same decisions. docs/reference/recovery.md describes the rungs.
 */
#pragma once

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
  struct comm *comm;
  struct memory *memory;
  struct server *server;
  struct loader *loader;
  const struct stripes *stripes;
  struct reconstructor reconstructor;
  struct damage *damage; /* by rank */
  uint64_t step;         /* that the counts below are for; set it to 0 to clear them */
  int repairs, replays;
};

/* What one repair did. Only `mine` and `phases_ns` differ between ranks. */
struct repair_report {
  bool used[RUNG_COUNT];
  struct damage mine; /* the spans that were repaired on this rank */
  uint64_t phases_ns[PHASE_COUNT];
  const char *lost_because; /* NULL, or why the span `lost` on `lost_rank` is beyond repair */
  int lost_rank;
  struct span lost;
};

void ladder_allocate(struct ladder *ladder, struct server *server, struct loader *loader,
                     const struct stripes *stripes, struct arena *arena);

/* The rung that repairs uncorrectable damage in a region. */
enum rung ladder_rung(enum region_id region);

/* Collective: every rank must call it, after a vote has found damage. `replay` says that the
 * forward and backward passes will run again. Damage that is beyond repair is no failure, and is
 * described in `report`. It fails only if communication or the token file does. */
bool ladder_repair(struct ladder *ladder, bool replay, struct repair_report *report,
                   struct error *error);
