/* What rank 0 writes to the output folder while a run goes on. Both functions are collective, and
 * keep a failed write as this rank's failure. */
#pragma once

#include "run/rank/rank.h"

/* Saves the run's history, from which a relaunch or --resume continues. */
void publish_history(struct rank *rank);

/* Saves the history, and writes result.json and the metrics. */
void publish_result(struct rank *rank);
