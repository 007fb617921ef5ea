/* What a job's ranks will hold, by region. */
#ifndef RUN_JOB_JOB_MEMORY_H
#define RUN_JOB_JOB_MEMORY_H

#include "run/job/engine.h"

struct job_memory {
  struct budget largest, all;
  int largest_rank;
};

struct job_memory job_memory(const struct job *job);

/* Sets `memory.largest_rank`, `memory.total_bytes` and `memory.regions`. */
void job_memory_put(json_t *root, const struct job_memory *memory);

#endif
