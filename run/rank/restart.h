/* How a launch comes by its state: from the seed, or from where the folder's run had got. This is
 * the ranks' half of the rung `relaunch`. All ranks call these together. */
#ifndef RUN_RANK_RESTART_H
#define RUN_RANK_RESTART_H

#include "run/rank/rank.h"

bool arrival_fill(struct rank *rank, struct error *error);

/* Once the folder is ours: opens this process's logs and faults, and starts the clock. */
void arrival_begin(struct rank *rank);

#endif
