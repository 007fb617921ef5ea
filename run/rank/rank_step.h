/* Runs work from run/step/ and then exchanges status, which sets run.ending if the state was lost
 * or a rank failed. Every function here is collective over all ranks. */
#pragma once

#include "run/rank/rank.h"

/* Adds one step to the run. */
void rank_step(struct rank *rank);

/* Puts the digest of the training state in run.digest. */
void rank_digest(struct rank *rank);

/* Copies the training state into the checkpoint that has been begun. */
void rank_snapshot(struct rank *rank);

/* On rank 0, returns the loss that one step beyond the scenario's last would have. */
double rank_next_loss(struct rank *rank);
