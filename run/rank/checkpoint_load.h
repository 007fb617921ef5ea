/* Loads a checkpoint into the ranks' memory, for a rollback, a relaunch or --resume. */
#pragma once

#include "run/rank/rank.h"

/* Collective: the step of the newest checkpoint before `step`, as rank 0 sees the folder, or
 * NO_CHECKPOINT. Pass NO_CHECKPOINT for the newest of all. */
uint64_t checkpoint_load_newest_before(struct rank *rank, uint64_t step);

/* Collective: loads the newest checkpoint that is whole, with a warning if a newer one was damaged,
 * and takes the run's history back to its step. Adds the times of the load to `restore`. */
bool checkpoint_load_newest(struct rank *rank, struct pending_restore *restore,
                            struct error *error);
