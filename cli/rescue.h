/* The rungs that put a whole state back: `replace`, `rollback` and the ranks' half of `relaunch`;
 * and a new trial, when none is left. All ranks call these together. */
#ifndef CLI_RESCUE_H
#define CLI_RESCUE_H

#include "cli/rank.h"

/* A launch's first state: from the seed, or from where the folder's run had got. Writes nothing. */
bool rescue_fill(struct rank *rank, struct error *error);

/* Once the folder is ours: opens this process's logs and faults, and starts the clock. */
void rescue_arrive(struct rank *rank);

/* After a loss. Returns false, and leaves the ending, if the run cannot go on. */
bool rescue_state(struct rank *rank);

/* After the ranks have regrouped. `noticed_ns` is when this one had given up its work. */
void rescue_ranks(struct rank *rank, uint64_t noticed_ns);

/* Records the open recovery if the steps that it lost are done again, or with `now` in any case. */
void rescue_close(struct rank *rank, bool now);

#endif
