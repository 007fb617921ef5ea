/* Works out the memory that each of a job's ranks needs. Most need just what a neighbour needs, so
 * engine_budget() runs only for a rank that differs from those asked for shortly before. */
#pragma once

#include "run/job/engine.h"

enum { BUDGET_CACHE_ENTRIES = 16 };

/* All that engine_allocate() makes of a rank's number. Whatever else comes to change a budget must
 * be added here. The members are of one type, so that there is no padding to compare. */
struct budget_inputs {
  uint64_t is_spare, role, stage;
  uint64_t region_bytes[REGION_COUNT];
  uint64_t saved_bytes;
  uint64_t weights_sharing;
  uint64_t sums_gradients, traces_dram;
};

/* Set `job`, and leave the rest zeroed. */
struct budget_cache {
  const struct job *job;
  uint64_t misses;
  struct budget_inputs inputs[BUDGET_CACHE_ENTRIES];
  struct budget budgets[BUDGET_CACHE_ENTRIES];
};

/* Equals engine_budget(), and is valid until the next call. Ask for ranks in order. */
const struct budget *budget_cache_get(struct budget_cache *cache, int rank);
