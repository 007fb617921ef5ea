/* The `replace` rung: spares that have just been given dead ranks' places get their state from the
 * redundancy, and the surviving ranks lose nothing.
 *
 * If the step's update had begun, a shard is part old and part new, and its shares may be a delta
 * or two behind it. Living owners send those deltas again. A dead owner's shard is taken to be as
 * far updated as its shares show. The spare then copies the step's weights from another replica, so
 * that the passes can run again for the blocks that are still old. */
#pragma once

#include "fault/recover/ladder.h"
#include "fault/recover/redundancy.h"

struct replacement {
  const char *impossible; /* NULL if it worked, or else why not; the state is then of no use */
  bool updating; /* the update had begun, so the step goes on from its passes and not its pull */
  uint64_t phases_ns[PHASE_COUNT];
};

/* Collective: every rank must call it, with comm's step set to the first that no rank has finished.
 * A spare passes `needs_state`, and its regions must be valid but may hold anything. It fails if
 * communication does. */
bool replace_ranks(struct ladder *ladder, struct redundancy *redundancy, bool needs_state,
                   struct replacement *replacement, struct error *error);
