#include "run/job/job_memory.h"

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
  struct budget budget = {0};
  for (int rank = 0; rank < job->cluster->ranks; rank++) {
    /* Spares are all alike and slow to work out, so the first one's budget serves for all. */
    if (rank <= job->members || job_is_per_host(job))
      budget = engine_budget(job, rank);
    add_budget(&memory.all, &budget);
    if (budget.total_bytes > memory.largest.total_bytes) {
      memory.largest = budget;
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

/* Under cuda, `amount` limits the GPUs' memory, and the host's memory only has to suffice. */
static struct host_need need_on_host(const struct job *job, int host, struct amount amount) {
  const struct cluster_host *node = &job->cluster->hosts[host];
  uint64_t available = node->facts.available_bytes;
  uint64_t usable = available - min_u64(available, (uint64_t)node->ranks * RUNTIME_BYTES);
  struct host_need own = {.host = host, .limit_bytes = usable};
  struct host_need gpus = {.host = host, .is_gpu_memory = true};
  if (job_is_on_gpu(job))
    gpus.limit_bytes =
        amount.bytes ? amount.bytes : (uint64_t)(amount.share * (double)node->gpu_bytes);
  else
    own.limit_bytes =
        amount.bytes ? amount.bytes : min_u64(usable, (uint64_t)(amount.share * (double)available));
  for (int rank = 0; rank < job->cluster->ranks; rank++) {
    if (job->cluster->host_of[rank] != host)
      continue;
    struct budget budget = engine_budget(job, rank);
    add_budget(&own.sum, &budget);
    own.need_bytes += budget.total_bytes - budget.device_bytes;
    gpus.need_bytes = max_u64(gpus.need_bytes, (uint64_t)node->ranks * budget.device_bytes);
  }
  gpus.sum = own.sum;
  return job_is_on_gpu(job) && own.need_bytes <= own.limit_bytes ? gpus : own;
}

static double excess_bytes(struct host_need need) {
  return (double)need.need_bytes - (double)need.limit_bytes;
}

struct host_need job_memory_tightest_host(const struct job *job, struct amount amount) {
  struct host_need tightest = need_on_host(job, 0, amount);
  for (int host = 1; host < job->cluster->host_count; host++) {
    struct host_need need = need_on_host(job, host, amount);
    if (excess_bytes(need) > excess_bytes(tightest))
      tightest = need;
  }
  return tightest;
}

/* The last and first stages need the most, so starting from the last host finds a misfit soonest.
 */
bool job_memory_fits(const struct job *job) {
  int hosts = job->cluster->host_count;
  for (int i = 0; i < hosts; i++)
    if (excess_bytes(need_on_host(job, (hosts - 1 + i) % hosts, (struct amount){.share = 1})) > 0)
      return false;
  return true;
}
