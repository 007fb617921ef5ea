#include "run/rank/rank_state.h"

#include "base/invariant.h"

#define TO(state) (1U << RANK_##state)

/* A further death can interrupt any recovery, which is why some states lead to themselves. */
static const struct {
  const char *name;
  unsigned next;
} transitions[RANK_STATE_COUNT] = {
    [RANK_STARTING] = {"starting", TO(SPARE) | TO(TRAINING)},
    [RANK_SPARE] = {"spare", TO(JOINING)},
    [RANK_JOINING] = {"joining", TO(TRAINING) | TO(MID_UPDATE) | TO(RESTORING) | TO(FINISHED)},
    [RANK_TRAINING] = {"training", TO(TRAINING) | TO(MID_UPDATE) | TO(RESTORING) | TO(FINISHED)},
    [RANK_MID_UPDATE] = {"mid-update",
                         TO(TRAINING) | TO(MID_UPDATE) | TO(RESTORING) | TO(FINISHED)},
    [RANK_RESTORING] = {"restoring", TO(TRAINING) | TO(RESTORING) | TO(FINISHED)},
    [RANK_FINISHED] = {"finished", 0},
};

void rank_state_enter(enum rank_state *state, enum rank_state next) {
  if (!(transitions[*state].next & 1U << next))
    INVARIANT_FAIL("a rank went from %s to %s", transitions[*state].name, transitions[next].name);
  *state = next;
}

bool rank_state_has_output(enum rank_state state) {
  return state != RANK_STARTING && state != RANK_SPARE;
}
