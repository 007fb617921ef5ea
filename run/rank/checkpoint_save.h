/* Takes a run's checkpoints, and records how each went. run/job/checkpoint_policy.h says when one
 * is due, and fault/checkpoint/ writes the files. Every function here is collective over all ranks.
 */
#pragma once

#include "run/rank/rank.h"

/* Takes a snapshot, which is then written in the background. If the checkpoint cannot be written,
 * that is a warning and the run goes on. */
void checkpoint_save_begin(struct rank *rank);

/* After an exchange of status: moves the checkpoint on, if no rank is still writing its part. */
void checkpoint_save_poll(struct rank *rank);

/* Waits until the checkpoint that is being written, if any, is published or has failed. */
void checkpoint_save_wait(struct rank *rank);

/* Makes sure that the current step has a checkpoint. With `required`, the run fails otherwise. */
void checkpoint_save_now(struct rank *rank, bool required);
