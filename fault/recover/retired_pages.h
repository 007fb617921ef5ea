/* A rank's retired pages on disk, so that they stay retired in the processes that follow it. */
#ifndef FAULT_RECOVER_RETIRED_PAGES_H
#define FAULT_RECOVER_RETIRED_PAGES_H

#include "base/json.h"
#include "memory/region.h"

/* Retires again the pages that the log has for this trial, and opens it for more. */
bool retired_open(struct json_log *log, const char *folder, int rank, uint64_t trial,
                  struct memory *memory, struct error *error);

void retired_add(struct json_log *log, uint64_t trial, const struct memory *memory,
                 struct span page);

#endif
