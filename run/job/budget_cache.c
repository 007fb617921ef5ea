#include "run/job/budget_cache.h"

#include <string.h>

#include "base/numbers.h"
#include "comm/ps/gradient_reducer.h"
#include "run/job/job_tiers.h"

/* A small stage leaves some ranks no part to sum. */
static bool sums_gradients(const struct shard_map *shards, int member) {
  struct shard_map summers = reducer_summers(shards);
  return shards_owned_bytes(&summers, member) > 0;
}

static struct budget_inputs inputs_of(const struct job *job, int rank) {
  if (rank >= job->members && !job_is_per_host(job))
    return (struct budget_inputs){.is_spare = true};
  int member = rank % job->members;
  const struct shard_map *shards = &job->partition.shards;
  struct mesh_coords place = mesh_place(&shards->mesh, member);
  struct budget_inputs inputs = {.role = place.role,
                                 .stage = (uint64_t)place.stage,
                                 .saved_bytes = range_length(shards_saved(shards, member)),
                                 .weights_sharing = job_tiers_sharing(job, member, REGION_WEIGHTS),
                                 .sums_gradients = sums_gradients(shards, member),
                                 .traces_dram = job->scenario->dram_trace.rank == (uint64_t)member};
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    inputs.region_bytes[region] = partition_region_bytes(&job->partition, member, region);
  return inputs;
}

const struct budget *budget_cache_get(struct budget_cache *cache, int rank) {
  struct budget_inputs inputs = inputs_of(cache->job, rank);
  for (uint64_t age = 1; age <= min_u64(cache->misses, BUDGET_CACHE_ENTRIES); age++) {
    uint64_t entry = (cache->misses - age) % BUDGET_CACHE_ENTRIES;
    if (memcmp(&cache->inputs[entry], &inputs, sizeof inputs) == 0)
      return &cache->budgets[entry];
  }
  uint64_t oldest = cache->misses++ % BUDGET_CACHE_ENTRIES;
  cache->inputs[oldest] = inputs;
  cache->budgets[oldest] = engine_budget(cache->job, rank);
  return &cache->budgets[oldest];
}
