/* The states that a training process goes through, and the moves that are allowed between them. */
#pragma once

#include <stdbool.h>

enum rank_state {
  RANK_STARTING,   /* checking the job and filling memory; nothing is in the output folder yet */
  RANK_SPARE,      /* waiting for a rank to die */
  RANK_JOINING,    /* a spare that has a dead rank's place, but not yet its training state */
  RANK_TRAINING,   /* the training state is that of a finished step */
  RANK_MID_UPDATE, /* a death cut the update short, so the step resumes at its passes */
  RANK_RESTORING,  /* the training state is being overwritten, and belongs to no one step */
  RANK_FINISHED,   /* all ranks have agreed on how the run ended */
  RANK_STATE_COUNT
};

/* Moves to `next`. A move that the transition table does not list is a broken invariant. */
void rank_state_enter(enum rank_state *state, enum rank_state next);

/* Whether the run has begun to write its output folder, so that a failure belongs in its result. */
bool rank_state_has_output(enum rank_state state);
