#include "run/job/tier_capacity.h"

#include <inttypes.h>

#include "base/hostname.h"
#include "memory/tier/numa.h"
#include "memory/tier/tier_file.h"
#include "run/job/budget_cache.h"
#include "run/job/job_tiers.h"

void tier_capacity_reclaim(const struct scenario *scenario) {
  for (const struct tier *tier = scenario->tiers; tier < scenario->tiers + REGION_COUNT; tier++)
    if (tier->kind == TIER_FILE)
      tier_file_clean_up(tier->file.text, hostname_get().text);
}

/* A tier's file holds the regions of a host's ranks in order of rank, then of region. This adds up
 * those that come before `end_region` of `end_rank`. */
static uint64_t file_bytes_before(const struct job *job, int host, int end_rank,
                                  enum region_id end_region, enum region_id tier) {
  struct budget_cache cache = {.job = job};
  uint64_t bytes = 0;
  for (int rank = 0; rank <= end_rank; rank++) {
    if (job->cluster->host_of[rank] != host)
      continue;
    const struct budget *budget = budget_cache_get(&cache, rank);
    enum region_id end = rank == end_rank ? end_region : REGION_COUNT;
    for (enum region_id region = 0; region < end; region++)
      if (job_tiers_together(job, region, tier) && !(region == REGION_WEIGHTS && budget->borrows))
        bytes += arena_file_bytes(budget->apart_bytes[region]);
  }
  return bytes;
}

uint64_t tier_capacity_file_bytes(const struct job *job, int host, enum region_id region) {
  return file_bytes_before(job, host, job->cluster->ranks - 1, REGION_COUNT, region);
}

uint64_t tier_capacity_file_offset(const struct job *job, int rank, enum region_id region) {
  return TIER_FILE_HEADER_BYTES +
         file_bytes_before(job, job->cluster->host_of[rank], rank, region, region);
}

/* What a host's ranks put on one NUMA node, over all tiers. */
static uint64_t bytes_on_node(const struct job *job, int host, unsigned node) {
  struct budget_cache cache = {.job = job};
  uint64_t bytes = 0;
  for (int rank = 0; rank < job->cluster->ranks; rank++) {
    if (job->cluster->host_of[rank] != host)
      continue;
    const struct budget *budget = budget_cache_get(&cache, rank);
    for (enum region_id region = 0; region < REGION_COUNT; region++)
      if (!(region == REGION_WEIGHTS && budget->borrows))
        bytes +=
            tier_bytes_on_node(&job->scenario->tiers[region], node, budget->apart_bytes[region]);
  }
  return bytes;
}

static bool check_capacity(const struct job *job, enum region_id region, struct error *error) {
  const struct tier_model *model = &job->scenario->tiers[region].model;
  const struct tier_use *use = &job->tier_uses[region];
  uint64_t need = model->pooled ? use->total_bytes : use->most_bytes;
  return model->capacity_bytes == 0 || need <= model->capacity_bytes ||
         fail_input(error,
                    "the %s is exhausted: %s would put %s in it with check bits, and its capacity "
                    "is %s; raise that to %" PRIu64 "B, or put fewer regions in it",
                    model->pooled ? "pool" : "tier", model->pooled ? "the ranks" : "a rank",
                    show_size(need).text, show_size(model->capacity_bytes).text, need);
}

static bool check_tier(const struct job *job, int host, enum region_id region,
                       struct error *error) {
  const struct tier *tier = &job->scenario->tiers[region];
  const char *name = job->cluster->hosts[host].facts.name;
  if (tier->kind == TIER_MODELLED)
    return check_capacity(job, region, error);
  bool ok =
      tier->kind != TIER_FILE ||
      tier_file_check(tier->file.text, name, tier_capacity_file_bytes(job, host, region), error);
  for (int i = 0; ok && i < tier->node_count; i++)
    ok = numa_check(tier->nodes[i].number, bytes_on_node(job, host, tier->nodes[i].number), error);
  return ok || fail_within(error, "on %s, ", name);
}

bool tier_capacity_check(const struct job *job, int host, struct error *error) {
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    if (job_tiers_is_first(job, region) && !check_tier(job, host, region, error))
      return scenario_blame_place(job->scenario, region, error);
  return true;
}
