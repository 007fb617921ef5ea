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
  for (int rank = 0; rank < job->site->ranks; rank++) {
    /* Spares are all alike, and each takes a pass over the members to work out. */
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
