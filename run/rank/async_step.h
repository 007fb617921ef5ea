/* The steps of ssp and asp, in which workers drift apart.
 *
 * Ranks run a stretch of steps with no barrier, and each keeps a lap for every step that it
 * finishes. A stretch ends in a meeting, which any rank may call: for damage, a signal, or results
 * that are due. Workers come to it when their step in hand ends, however far each has got. The
 * steps that all have finished are then tallied from the laps. Only a digest, a checkpoint or the
 * end needs the workers level, and for those the ones that lag catch up first. */
#ifndef RUN_RANK_ASYNC_STEP_H
#define RUN_RANK_ASYNC_STEP_H

#include "run/rank/tasks.h"

void drift_step(struct rank *rank); /* as loop_step() */

/* Whether no worker has begun a step that is not tallied. It always is under bsp. */
bool drift_is_level(const struct rank *rank);

/* These two are for ranks of any job. The first returns false without memory. */
bool drift_open(struct rank *rank);
void drift_forget(struct rank *rank); /* the laps, once the state is of another step */

#endif
