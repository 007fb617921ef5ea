/* What is left when the ladder cannot mend the state: a rollback, or else a new trial, or under
 * per-host going on without the host. All ranks call these together. */
#ifndef RUN_RANK_ROLLBACK_H
#define RUN_RANK_ROLLBACK_H

#include "run/rank/rank.h"

/* After a loss. Both return false, and leave the ending, if the run cannot go on. `comeback` has
 * the time spent so far. */
bool rescue_state(struct rank *rank);
bool rescue_climb(struct rank *rank, struct pending_restore pending_restore, double detected_s);

/* Without checkpoints, a stop still leaves one. Trials do not roll back to it, or an experiment
 * that was stopped and resumed would be another experiment. */
bool rescue_may_roll_back(const struct rank *rank);
bool rescue_may_restart(const struct rank *rank);
bool rescue_begin_trial(struct rank *rank, struct error *error);

/* The state is back, and what remains of the recovery is to do the lost steps again. */
void rescue_open(struct rank *rank, struct pending_restore pending_restore);

/* Records the open recovery if those steps are done, or with `now` in any case. */
void rescue_close(struct rank *rank, bool now);

#endif
