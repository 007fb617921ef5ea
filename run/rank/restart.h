/* Gives a launch its training state: from the seed if the run is new, and otherwise from where the
 * run in the output folder had got. This is the ranks' half of --resume and of the rung `relaunch`.
 * Both functions are collective over all ranks. */
#pragma once

#include "run/rank/rank.h"

/* Puts the state in memory. */
bool restart_load_state(struct rank *rank, struct error *error);

/* Once the output folder has been started: starts the clock, opens this process's logs and its
 * injector, and logs how the launch came about. */
void restart_begin_launch(struct rank *rank);
