#include "run/job/job_memory.h"

#include <stdlib.h>

#include "base/heap.h"
#include "run/job/budget_cache.h"

static void add_budget(struct budget *sum, const struct budget *term) {
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    sum->regions[region] += term->regions[region];
  sum->check_bytes += term->check_bytes;
  sum->buffer_bytes += term->buffer_bytes;
  sum->ledger_bytes += term->ledger_bytes;
  sum->snapshot_bytes += term->snapshot_bytes;
  sum->directory_bytes += term->directory_bytes;
  sum->total_bytes += term->total_bytes;
}

static void put_item(json_t *items, const char *name, uint64_t bytes, uint64_t total_bytes) {
  json_put(
      items, name,
      json_pack("{so so}", "bytes", json_count(bytes), "total_bytes", json_count(total_bytes)));
}

struct job_memory job_memory(const struct job *job) {
  struct job_memory memory = {0};
  struct budget_cache cache = {.job = job};
  for (int rank = 0; rank < job->cluster->ranks; rank++) {
    const struct budget *budget = budget_cache_get(&cache, rank);
    add_budget(&memory.all, budget);
    if (budget->total_bytes > memory.largest.total_bytes) {
      memory.largest = *budget;
      memory.largest_rank = rank;
    }
  }
  return memory;
}

void job_memory_put(json_t *root, const struct job_memory *memory) {
  const struct budget *largest = &memory->largest;
  const struct budget *all = &memory->all;
  json_t *items = json_object();
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    put_item(items, region_names[region], largest->regions[region], all->regions[region]);
  put_item(items, "check_bits", largest->check_bytes, all->check_bytes);
  put_item(items, "buffers", largest->buffer_bytes, all->buffer_bytes);
  put_item(items, "snapshot", largest->snapshot_bytes, all->snapshot_bytes);
  put_item(items, "ledger", largest->ledger_bytes, all->ledger_bytes);
  json_put(root, "memory.largest_rank", json_integer(memory->largest_rank));
  json_put(root, "memory.total_bytes", json_count(all->total_bytes));
  json_put(root, "memory.regions", items);
}

/* What the ranks that have been counted so far need on one host. */
struct host_total {
  struct budget sum;
  uint64_t own_bytes;         /* of the host's own memory */
  uint64_t most_device_bytes; /* of any one rank */
};

static void add_to_host(struct host_total *total, const struct budget *budget) {
  add_budget(&total->sum, budget);
  total->own_bytes += budget->total_bytes - budget->device_bytes;
  total->most_device_bytes = max_u64(total->most_device_bytes, budget->device_bytes);
}

/* Under cuda, `amount` limits the GPUs' memory, and the host's memory only has to suffice. */
static struct host_need need_on_host(const struct job *job, int host,
                                     const struct host_total *total, struct amount amount) {
  const struct cluster_host *node = &job->cluster->hosts[host];
  uint64_t available = node->facts.available_bytes;
  uint64_t usable = available - min_u64(available, (uint64_t)node->ranks * RUNTIME_BYTES);
  struct host_need need = {
      .host = host, .need_bytes = total->own_bytes, .limit_bytes = usable, .sum = total->sum};
  if (!job_is_on_gpu(job)) {
    need.limit_bytes =
        amount.bytes ? amount.bytes : min_u64(usable, (uint64_t)(amount.share * (double)available));
  } else if (need.need_bytes <= usable) {
    need.is_gpu_memory = true;
    need.need_bytes = (uint64_t)node->ranks * total->most_device_bytes;
    need.limit_bytes =
        amount.bytes ? amount.bytes : (uint64_t)(amount.share * (double)node->gpu_bytes);
  }
  return need;
}

static double excess_bytes(struct host_need need) {
  return (double)need.need_bytes - (double)need.limit_bytes;
}

struct host_need job_memory_tightest_host(const struct job *job, struct amount amount) {
  const struct cluster *cluster = job->cluster;
  struct host_total *totals = heap_calloc((size_t)cluster->host_count, sizeof *totals);
  struct budget_cache cache = {.job = job};
  for (int rank = 0; rank < cluster->ranks; rank++)
    add_to_host(&totals[cluster->host_of[rank]], budget_cache_get(&cache, rank));
  struct host_need tightest = need_on_host(job, 0, &totals[0], amount);
  for (int host = 1; host < cluster->host_count; host++) {
    struct host_need need = need_on_host(job, host, &totals[host], amount);
    if (excess_bytes(need) > excess_bytes(tightest))
      tightest = need;
  }
  free(totals);
  return tightest;
}

/* A host's need only grows as its ranks are counted, so the first excess settles the answer. */
bool job_memory_fits(const struct job *job) {
  const struct cluster *cluster = job->cluster;
  struct host_total *totals = heap_calloc((size_t)cluster->host_count, sizeof *totals);
  struct budget_cache cache = {.job = job};
  bool fits = true;
  for (int rank = 0; fits && rank < cluster->ranks; rank++) {
    int host = cluster->host_of[rank];
    add_to_host(&totals[host], budget_cache_get(&cache, rank));
    fits = excess_bytes(need_on_host(job, host, &totals[host], (struct amount){.share = 1})) <= 0;
  }
  free(totals);
  return fits;
}

uint64_t job_memory_left_over(const struct job *job, int host) {
  struct host_total total = {0};
  struct budget_cache cache = {.job = job};
  if (job->scenario->fit.share == 0 || job_is_on_gpu(job))
    return 0;
  for (int rank = 0; rank < job->cluster->ranks; rank++)
    if (job->cluster->host_of[rank] == host)
      add_to_host(&total, budget_cache_get(&cache, rank));
  struct host_need need = need_on_host(job, host, &total, job->scenario->fit);
  return need.limit_bytes - min_u64(need.limit_bytes, need.need_bytes);
}
