/* What a job's ranks will hold, by region. */
#ifndef CLI_JOB_MEMORY_H
#define CLI_JOB_MEMORY_H

#include "cli/engine.h"

struct job_memory {
  struct budget largest, all;
  int largest_rank;
};

struct job_memory job_memory(const struct job *job);

/* Sets `memory.largest_rank`, `memory.total_bytes` and `memory.regions`. */
void job_memory_put(json_t *root, const struct job_memory *memory);

#endif
