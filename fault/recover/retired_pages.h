/* A log of a rank's retired pages, so that they stay retired in any process that takes its place.
 */
#ifndef FAULT_RECOVER_RETIRED_PAGES_H
#define FAULT_RECOVER_RETIRED_PAGES_H

#include "base/json.h"
#include "memory/region.h"

/* Retires again the pages that the rank's log lists for this trial, and opens the log for more. */
bool retired_pages_open(struct json_log *log, const char *folder, int rank, uint64_t trial,
                        struct memory *memory, struct error *error);

/* Logs a page that has just been retired. */
void retired_pages_add(struct json_log *log, uint64_t trial, const struct memory *memory,
                       struct span page);

#endif
