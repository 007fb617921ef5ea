/* The first real errors of each rank, which it writes itself as it finds them. A failing DIMM often
 * gives an error and then a crash, before the rank could tell rank 0. */
#pragma once

#include "report/records/run_history.h"

/* Appends a line of events.jsonl to the rank's file in `journals`, syncs it, and frees the line. A
 * failure is ignored, since the error is also on its way to rank 0. */
void error_journal_append(const char *journals, int rank, json_t *line);

/* At a launch, gives the hosts' records the errors that they lack. Repeating it changes nothing. */
void error_journal_recover(const char *journals, struct run_history *history);
