#include "run/job/job_tiers.h"

#include <math.h>

#include "base/numbers.h"
#include "workload/analysis/traffic.h"

static const struct tier *tier_of(const struct job *job, enum region_id region) {
  return &job->scenario->tiers[region];
}

bool job_tiers_together(const struct job *job, enum region_id a, enum region_id b) {
  return job->tier_uses[a].first == job->tier_uses[b].first;
}

bool job_tiers_is_first(const struct job *job, enum region_id region) {
  return tier_of(job, region)->kind != TIER_DRAM && job->tier_uses[region].first == region;
}

/* Under per-host, each host runs a copy of the whole mesh. */
static uint64_t copies(const struct job *job) {
  return job_is_per_host(job) ? (uint64_t)job->cluster->host_count : 1;
}

enum region_sharing job_tiers_sharing(const struct job *job, int member, enum region_id region) {
  const struct shard_map *shards = &job->partition.shards;
  if (region != REGION_WEIGHTS || !shards->weights_writers)
    return SHARING_PRIVATE;
  if (shards_reads_shared_weights(shards, member))
    return SHARING_READER;
  int stage_end = member - member % shards->mesh.replicas + shards->mesh.replicas;
  for (int other = member + 1; other < stage_end && other < mesh_workers(&shards->mesh); other++)
    if (shards_weights_writer(shards, other) == member)
      return SHARING_WRITER;
  return SHARING_PRIVATE;
}

/* A member that only maps another's weights uses their tier, but keeps nothing more on it. */
static void add_member(struct tier_use *use, const struct job *job, int member) {
  bool borrows = shards_reads_shared_weights(&job->partition.shards, member);
  bool uses_tier = false;
  uint64_t bytes = 0;
  for (enum region_id region = 0; region < REGION_COUNT; region++) {
    if (!tier_equal(tier_of(job, region), tier_of(job, use->first)))
      continue;
    uint64_t region_bytes = partition_region_bytes(&job->partition, member, region);
    uses_tier |= region_bytes > 0;
    if (region != REGION_WEIGHTS || !borrows)
      bytes += region_bytes;
  }
  bytes += code_check_bytes(job->code, bytes);
  use->ranks += uses_tier ? copies(job) : 0;
  use->total_bytes += copies(job) * bytes;
  use->most_bytes = max_u64(use->most_bytes, bytes);
}

static bool any_rank_has(const struct job *job, enum region_id region) {
  for (int member = 0; member < job->members; member++)
    if (partition_region_bytes(&job->partition, member, region) > 0)
      return true;
  return false;
}

static bool has_shared_weights(const struct job *job) {
  for (int member = 0; member < job->members; member++)
    if (shards_reads_shared_weights(&job->partition.shards, member))
      return true;
  return false;
}

static void warn_of_tiers(struct job *job) {
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    if (tier_of(job, region)->kind != TIER_DRAM && !any_rank_has(job, region))
      job_warn(job, "memory.place.%s changes nothing: this job has no such region",
               region_names[region]);
  if (job->scenario->share_weights && !has_shared_weights(job))
    job_warn(job, "memory.share_weights changes nothing: no host has two replicas of a stage");
  const char *pool = NULL;
  for (enum region_id region = 0; region < REGION_COUNT; region++) {
    if (!job_tiers_is_first(job, region) || !tier_of(job, region)->model.pooled)
      continue;
    if (pool)
      job_warn(job,
               "%s and %s are in two pools, each with its whole bandwidth and capacity; for one "
               "pool, write their tiers alike",
               pool, region_names[region]);
    pool = region_names[region];
  }
  if (has_shared_weights(job) && job_has_fault(job, FAULT_POISON))
    job_warn(job, "poison in shared weights takes the page from the rank that writes them alone; "
                  "one that the "
                  "hardware lost would end the other ranks");
}

static bool check_poison(const struct job *job, struct error *error) {
  for (size_t i = 0; i < job->source_count; i++) {
    const struct fault_source *source = &job->sources[i];
    for (int region = 0; source->kinds[FAULT_POISON][0] && region < REGION_COUNT; region++) {
      if (tier_is_device(tier_of(job, region)) &&
          (source->spec->region < 0 || source->spec->region == region)) {
        error_set(error, CODE_BAD_INPUT,
                  "poison takes away 4 KiB, and %s lies in a DAX device, whose pages are larger; "
                  "name another region",
                  region_names[region]);
        return scenario_blame_fault(job->scenario, i, error);
      }
    }
  }
  return true;
}

bool job_tiers_prepare(struct job *job, struct error *error) {
  for (enum region_id region = 0; region < REGION_COUNT; region++) {
    struct tier_use *use = &job->tier_uses[region];
    while (!tier_equal(tier_of(job, region), tier_of(job, use->first)))
      use->first++;
    for (int member = 0; tier_of(job, region)->kind != TIER_DRAM && member < job->members; member++)
      add_member(use, job, member);
  }
  warn_of_tiers(job);
  return check_poison(job, error);
}

struct tier_model job_tiers_rank_model(const struct job *job, enum region_id region) {
  struct tier_model model = tier_of(job, region)->model;
  if (model.pooled && model.bytes_per_s)
    model.bytes_per_s = max_u64(1, model.bytes_per_s / max_u64(1, job->tier_uses[region].ranks));
  return model;
}

static void describe_model(json_t *tier, const struct job *job, enum region_id region) {
  const struct tier_preset *preset = tier_of(job, region)->preset;
  struct tier_model share = job_tiers_rank_model(job, region);
  json_put(tier, "preset", json_text(preset ? preset->name : NULL));
  const struct tier_model *model = &tier_of(job, region)->model;
  bool sourced = preset && model->latency_ns == preset->model.latency_ns &&
                 model->bytes_per_s == preset->model.bytes_per_s;
  json_put(tier, "source", json_text(sourced ? preset->source : NULL));
  json_put(tier, "latency_s", json_figure(clock_seconds(share.latency_ns)));
  json_put(tier, "rank_gbps",
           json_figure(share.bytes_per_s ? (double)share.bytes_per_s / 1e9 : NAN));
  json_put(tier, "capacity_bytes",
           share.capacity_bytes ? json_count(share.capacity_bytes) : json_null());
  json_put(tier, "pooled", json_boolean(share.pooled));
  json_put(tier, "coherent", json_boolean(!share.copies));
}

static json_t *describe_tier(const struct job *job, enum region_id first) {
  const struct tier *tier = tier_of(job, first);
  struct traffic traffic = {0};
  json_t *regions = json_array();
  uint64_t step_bytes = 0;
  traffic_add_job(&traffic, &job->partition);
  for (enum region_id region = first; region < REGION_COUNT; region++) {
    if (job_tiers_together(job, region, first)) {
      json_array_append_new(regions, json_text(region_names[region]));
      step_bytes += copies(job) * (traffic.loaded[region] + traffic.stored[region]);
    }
  }
  json_t *object =
      json_pack("{so ss sb so so so so}", "name", json_text(tier_name(tier).text), "kind",
                tier_kind_names[tier->kind], "modelled", tier->kind == TIER_MODELLED, "regions",
                regions, "ranks", json_count(job->tier_uses[first].ranks), "bytes",
                json_count(job->tier_uses[first].total_bytes), "step_bytes",
                job->partition.cached ? json_null() : json_count(step_bytes));
  if (tier->kind == TIER_MODELLED)
    describe_model(object, job, first);
  return object;
}

json_t *job_tiers_describe(const struct job *job) {
  json_t *list = json_array();
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    if (job_tiers_is_first(job, region))
      json_array_append_new(list, describe_tier(job, region));
  return list;
}
