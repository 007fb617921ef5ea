/* Failover, which is the rung `replace`: a spare takes a dead rank's place, and gets the run's
 * history from a survivor and its training state from redundancy. If redundancy cannot supply the
 * state, all ranks roll back. */
#pragma once

#include "run/rank/rank.h"

/* Collective, once the communicator has been repaired. `noticed_ns` is when this rank gave up its
 * work. Returns false if the state is lost for good. If another death cuts it short, it returns
 * true with the communicator failed, and must be called again. */
bool failover_run(struct rank *rank, uint64_t noticed_ns);

/* Whether the step was lost to a rank that computes wrongly, and a spare is left. */
bool failover_can_evict(const struct rank *rank);

/* Collective: ends that rank's process. The others return with communication failed, as after any
 * death. */
void failover_evict(struct rank *rank);
