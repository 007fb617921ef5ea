/* What a rank watches of its memory besides the bytes: the processor's miss counters, its modelled
 * tiers, the row model, and a window of addresses. */
#ifndef RUN_RANK_MEMORY_COUNTERS_H
#define RUN_RANK_MEMORY_COUNTERS_H

#include "run/rank/rank.h"

void gauges_open(struct rank *rank);

/* Misses count for this part of the step from now on. */
void gauges_enter(struct rank *rank, enum step_part part);

/* Steps are the run's. */
void gauges_begin_step(struct rank *rank, uint64_t step);
void gauges_end_step(struct rank *rank);

/* Writes the window if it is full, or with `last` if it has anything. A failure is kept. */
void gauges_write_window(struct rank *rank, bool last);

/* Brings the rank's counters up to date. */
void gauges_read(struct rank *rank);

#endif
