/* The rung `replace`, as the run sees it: a spare gets a dead rank's books, files and state. If
 * redundancy cannot give it the state, all ranks roll back. */
#ifndef RUN_RANK_FAILOVER_H
#define RUN_RANK_FAILOVER_H

#include "run/rank/rank.h"

/* All ranks call it together, once they have regrouped. `noticed_ns` is when this one had given up
 * its work. Another death may cut it short, and it is then called again. */
void takeover_run(struct rank *rank, uint64_t noticed_ns);

#endif
