/* The `replace` rung: spares that have just been given dead ranks' places get their state from the
 * redundancy, and the survivors lose nothing.
 *
 * If the update had begun, a shard is part old and part new, and its shares may be a delta or two
 * behind it. Living owners send those again. A dead owner's shard is taken to be as far on as its
 * shares show. The spare then copies the step's weights from another replica, so that the passes
 * can be run again for the blocks that are still old. */
#ifndef FAULT_RECOVER_REPLACE_H
#define FAULT_RECOVER_REPLACE_H

#include "fault/recover/ladder.h"
#include "fault/recover/redundancy.h"

struct replacement {
  const char *impossible; /* NULL if it worked; otherwise the state is of no further use */
  bool updating;          /* the step goes on from its passes, and not from its pull */
  uint64_t phases_ns[PHASE_COUNT];
};

/* All ranks call it together, with comm.step at the first step that none has finished. A spare is
 * `hollow`, and has valid regions of any contents. It fails if communication does. */
bool replace_ranks(struct ladder *ladder, struct redundancy *redundancy, bool hollow,
                   struct replacement *replacement, struct error *error);

#endif
