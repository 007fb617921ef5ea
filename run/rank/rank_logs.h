/* The logs, journals and traces that each rank of a run writes. A new process continues those of
 * the process that had its rank. A failure to open or write one is kept as this rank's failure. */
#pragma once

#include "run/rank/rank.h"

/* Opens this rank's logs and its checkpoint writer, unless they are open already. */
void rank_logs_open(struct rank *rank);

/* Writes the line of the history's last step, if steps.jsonl lacks it. Other ranks may finish the
 * exchange of a step that rank 0 does not, because it dies or learns of a death. */
void rank_logs_add_missing_step(struct rank *rank);

/* Collective: begins a new epoch of the fault journals with `restore`, unless that is NULL. Each
 * process that has no injector yet gets one, which will repeat no fault that the journals hold. */
void rank_logs_begin_epoch(struct rank *rank, struct restore *restore);

/* Collective: puts this rank's trace on rank 0's clock. Call it whenever the run's clock is set or
 * a rank is new, and now and then against drift. */
void rank_logs_sync_trace(struct rank *rank);

/* Writes the trace of DRAM addresses once it is full, or with `last` if it holds anything. */
void rank_logs_write_address_trace(struct rank *rank, bool last);
