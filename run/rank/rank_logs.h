/* The files that a rank of a run keeps open. A new process picks up where the last one left them.
 */
#ifndef RUN_RANK_RANK_LOGS_H
#define RUN_RANK_RANK_LOGS_H

#include "run/rank/rank.h"

/* Each rank's own. Those that are open stay so. A failure is kept in `failure`. */
void files_open_logs(struct rank *rank);

/* All ranks together. Ends the ledger's epoch with `restore`, unless that is NULL, and gives each
 * process that has no injector one that repeats no fault. */
void files_begin_epoch(struct rank *rank, struct restore *restore);

#endif
