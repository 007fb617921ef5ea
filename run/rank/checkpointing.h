/* When a run takes its checkpoints, and what it makes of them. All ranks call these together. */
#ifndef RUN_RANK_CHECKPOINTING_H
#define RUN_RANK_CHECKPOINTING_H

#include "run/rank/rank.h"

bool saving_open(struct rank *rank, struct error *error); /* this one alone is each rank's own */

uint64_t saving_due_ns(const struct rank *rank); /* on the run's clock, if one will be due by it */
bool saving_is_due(const struct rank *rank);

/* Takes a snapshot, which is written in the background. A checkpoint that cannot be written is a
 * warning, and the run goes on. */
void saving_begin(struct rank *rank);

/* After a tally: moves the one in hand on, if no rank is still at work on it. */
void saving_poll(struct rank *rank);
void saving_await(struct rank *rank);

/* Sees that the shelf has the state as it stands. With `vital`, the run fails if it cannot. */
void saving_complete(struct rank *rank, bool vital);

/* Loads the newest checkpoint that is whole, and says so if a newer one was not. Fills in what
 * `comeback` says of the load, and takes the books back to its step. */
bool saving_load(struct rank *rank, struct pending_restore *pending_restore, struct error *error);

#endif
