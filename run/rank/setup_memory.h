/* The second half of a rank's start-up: maps its memory, lays the training state out in it, and
 * gives the state its first values. */
#pragma once

#include "run/rank/rank.h"

/* Collective, spares included: maps memory, and sets the spares aside. On the other ranks it goes
 * on to setup_engine() and setup_connect_peers(). */
bool setup_memory(struct rank *rank, struct error *error);

/* Lays out the regions and buffers of the rank that this process now has. They are not yet valid.
 */
void setup_engine(struct rank *rank);

/* Collective: connects the ranks' GPUs, or else their send buffers. Call it again after a
 * failover. */
bool setup_connect_peers(struct rank *rank);

/* Collective: sets the state to what it is before step 1, with no faults in memory, and zeroes the
 * counters. */
bool setup_initial_state(struct rank *rank, struct error *error);

/* The injector's options for all of the scenario's faults. */
struct injector_options setup_injector_options(struct rank *rank);
