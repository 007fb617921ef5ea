#include "run/job/job_tiers.h"

#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"
#include "base/text.h"
#include "memory/tier/numa.h"
#include "memory/tier/tier_file.h"
#include "run/job/engine.h"
#include "workload/analysis/traffic.h"

static const struct tier *tier_of(const struct job *job, enum region_id region) {
  return &job->scenario->tiers[region];
}

static bool lie_together(const struct job *job, enum region_id a, enum region_id b) {
  return job->tier_uses[a].first == job->tier_uses[b].first;
}

/* Whether it stands for a tier other than DRAM. */
static bool leads(const struct job *job, enum region_id region) {
  return tier_of(job, region)->kind != TIER_DRAM && job->tier_uses[region].first == region;
}

/* Under per-host, each host has a copy of the grid. */
static uint64_t copies(const struct job *job) {
  return job_is_per_host(job) ? (uint64_t)job->site->host_count : 1;
}

void tiers_sweep(const struct scenario *scenario) {
  struct host_facts facts = {0};
  for (const struct tier *tier = scenario->tiers; tier < scenario->tiers + REGION_COUNT; tier++) {
    if (tier->kind == TIER_FILE && !facts.name[0])
      host_examine(&facts);
    if (tier->kind == TIER_FILE)
      tier_file_sweep(tier->file.text, facts.name);
  }
}

enum region_sharing tiers_sharing(const struct job *job, int member, enum region_id region) {
  const struct shard_map *shards = &job->partition.shards;
  if (region != REGION_WEIGHTS || !shards->lenders)
    return SHARING_PRIVATE;
  int stage_end = member - member % shards->mesh.replicas + shards->mesh.replicas;
  for (int other = member + 1; other < stage_end && other < mesh_workers(&shards->mesh); other++)
    if (shards_lender(shards, other) == member)
      return SHARING_WRITER;
  return shards_borrows(shards, member) ? SHARING_READER : SHARING_PRIVATE;
}

/* What a member has on a region's tier, with check bits. */
static uint64_t bytes_on(const struct job *job, int member, enum region_id tier,
                         bool borrowed_too) {
  uint64_t bytes = 0;
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    if (lie_together(job, region, tier) && (borrowed_too || region != REGION_WEIGHTS ||
                                            !shards_borrows(&job->partition.shards, member)))
      bytes += partition_region_bytes(&job->partition, member, region);
  return bytes + code_check_bytes(job->code, bytes);
}

struct holding {
  uint64_t total_bytes, most_bytes;
};

static struct holding holding_of(const struct job *job, enum region_id tier) {
  struct holding holding = {0};
  for (int member = 0; member < job->members; member++) {
    uint64_t bytes = bytes_on(job, member, tier, false);
    holding = (struct holding){holding.total_bytes + copies(job) * bytes,
                               max_u64(holding.most_bytes, bytes)};
  }
  return holding;
}

static bool any_rank_has(const struct job *job, enum region_id region) {
  for (int member = 0; member < job->members; member++)
    if (partition_region_bytes(&job->partition, member, region) > 0)
      return true;
  return false;
}

static bool any_rank_borrows(const struct job *job) {
  for (int member = 0; member < job->members; member++)
    if (shards_borrows(&job->partition.shards, member))
      return true;
  return false;
}

static void warn_of_idle_keys(struct job *job) {
  const struct scenario *scenario = job->scenario;
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    if (tier_of(job, region)->kind != TIER_DRAM && !any_rank_has(job, region))
      job_warn(job, "memory.place.%s changes nothing: this job has no such region",
               region_names[region]);
  if (scenario->share_weights && !any_rank_borrows(job))
    job_warn(job, "memory.share_weights changes nothing: no host has two replicas of a stage");
  /* A saved scenario spells out every key, so only a value other than the default counts. */
  struct scenario usual;
  options_reset(&scenario_options, &usual);
  if (scenario->row_model == ROW_MODEL_OFF && scenario->refresh_every != usual.refresh_every)
    job_warn(job, "dram.refresh changes nothing: dram.row_model is off");
}

static void warn_of_surprises(struct job *job) {
  const char *pool = NULL;
  for (enum region_id region = 0; region < REGION_COUNT; region++) {
    if (!leads(job, region) || !tier_of(job, region)->model.pooled)
      continue;
    if (pool)
      job_warn(job,
               "%s and %s are in two pools, each with its whole bandwidth and capacity; for one "
               "pool, write their tiers alike",
               pool, region_names[region]);
    pool = region_names[region];
  }
  if (any_rank_borrows(job) && job_has_fault(job, FAULT_POISON))
    job_warn(job, "poison in shared weights takes the page from their lender alone; one that the "
                  "hardware lost would end the other ranks");
}

static bool check_window(const struct job *job, struct error *error) {
  const struct scenario *scenario = job->scenario;
  if (!scenario->window.bursts &&
      (scenario->window.step != 1 || scenario->window.skip || scenario->window.rank))
    return fail_key(
        scenario, "dram.trace.bursts", error,
        "is off, so the other keys of dram.trace do nothing; give it a count, such as 1e6");
  if (scenario->window.rank >= (uint64_t)job->members)
    return fail_key(scenario, "dram.trace.rank", error, "this job's ranks go from 0 to %d",
                    job->members - 1);
  return scenario->window.step <= scenario->steps ||
         fail_key(scenario, "dram.trace.step", error, "is after the last step, which is %" PRIu64,
                  scenario->steps);
}

static bool check_poison(const struct job *job, struct error *error) {
  for (size_t i = 0; i < job->source_count; i++) {
    const struct source *source = &job->sources[i];
    for (int region = 0; source->kinds[FAULT_POISON][0] && region < REGION_COUNT; region++) {
      if (tier_is_device(tier_of(job, region)) &&
          (source->spec->region < 0 || source->spec->region == region)) {
        error_set(error, CODE_BAD_INPUT,
                  "poison takes away 4 KiB, and %s lies in a DAX device, whose pages are larger; "
                  "name another region",
                  region_names[region]);
        scenario_blame_fault(job->scenario, i, error);
        return false;
      }
    }
  }
  return true;
}

bool tiers_settle(struct job *job, struct error *error) {
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    for (job->tier_uses[region].first = 0;
         !tier_equal(tier_of(job, region), tier_of(job, job->tier_uses[region].first));)
      job->tier_uses[region].first++;
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    for (int member = 0; tier_of(job, region)->kind != TIER_DRAM && member < job->members; member++)
      job->tier_uses[region].ranks += bytes_on(job, member, region, true) > 0 ? copies(job) : 0;
  warn_of_idle_keys(job);
  warn_of_surprises(job);
  return check_window(job, error) && check_poison(job, error);
}

struct tier_model tiers_share(const struct job *job, enum region_id region) {
  struct tier_model model = tier_of(job, region)->model;
  if (model.pooled && model.bytes_per_s)
    model.bytes_per_s = max_u64(1, model.bytes_per_s / max_u64(1, job->tier_uses[region].ranks));
  return model;
}

static uint64_t file_bytes_before(const struct job *job, int host, int end_rank,
                                  enum region_id end_region, enum region_id tier) {
  uint64_t bytes = 0;
  for (int rank = 0; rank <= end_rank; rank++) {
    if (job->site->host_of[rank] != host)
      continue;
    struct budget budget = engine_budget(job, rank);
    for (enum region_id region = 0; region < (rank == end_rank ? end_region : REGION_COUNT);
         region++)
      if (lie_together(job, region, tier) && !(region == REGION_WEIGHTS && budget.borrows))
        bytes += arena_file_bytes(budget.apart_bytes[region]);
  }
  return bytes;
}

uint64_t tiers_file_bytes(const struct job *job, int host, enum region_id region) {
  return file_bytes_before(job, host, job->site->ranks - 1, REGION_COUNT, region);
}

uint64_t tiers_file_offset(const struct job *job, int rank, enum region_id region) {
  return TIER_FILE_HEADER_BYTES +
         file_bytes_before(job, job->site->host_of[rank], rank, region, region);
}

/* Of every tier. */
static uint64_t bytes_on_node(const struct job *job, int host, unsigned node) {
  uint64_t bytes = 0;
  for (int rank = 0; rank < job->site->ranks; rank++) {
    struct budget budget =
        job->site->host_of[rank] == host ? engine_budget(job, rank) : (struct budget){0};
    for (enum region_id region = 0; region < REGION_COUNT; region++)
      if (!(region == REGION_WEIGHTS && budget.borrows))
        bytes += tier_bytes_on_node(tier_of(job, region), node, budget.apart_bytes[region]);
  }
  return bytes;
}

static bool check_capacity(const struct job *job, enum region_id region, struct error *error) {
  const struct tier_model *model = &tier_of(job, region)->model;
  struct holding holding = holding_of(job, region);
  uint64_t need = model->pooled ? holding.total_bytes : holding.most_bytes;
  return model->capacity_bytes == 0 || need <= model->capacity_bytes ||
         fail_input(error,
                    "the %s is exhausted: %s would put %s in it with check bits, and its capacity "
                    "is %s; raise that to %" PRIu64 "B, or put fewer regions in it",
                    model->pooled ? "pool" : "tier", model->pooled ? "the ranks" : "a rank",
                    show_size(need).text, show_size(model->capacity_bytes).text, need);
}

static bool check_tier(const struct job *job, int host, enum region_id region,
                       struct error *error) {
  const struct tier *tier = tier_of(job, region);
  const char *name = job->site->hosts[host].facts.name;
  if (tier->kind == TIER_MODELLED)
    return check_capacity(job, region, error);
  bool ok = tier->kind != TIER_FILE ||
            tier_file_check(tier->file.text, name, tiers_file_bytes(job, host, region), error);
  for (int i = 0; ok && i < tier->node_count; i++)
    ok = numa_check(tier->nodes[i].number, bytes_on_node(job, host, tier->nodes[i].number), error);
  return ok || fail_within(error, "on %s, ", name);
}

bool tiers_check(const struct job *job, int host, struct error *error) {
  for (enum region_id region = 0; region < REGION_COUNT; region++) {
    if (leads(job, region) && !check_tier(job, host, region, error)) {
      scenario_blame_place(job->scenario, region, error);
      return false;
    }
  }
  return true;
}

static void describe_model(json_t *tier, const struct job *job, enum region_id region) {
  const struct tier_preset *preset = tier_of(job, region)->preset;
  struct tier_model share = tiers_share(job, region);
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
    if (lie_together(job, region, first)) {
      json_array_append_new(regions, json_text(region_names[region]));
      step_bytes += copies(job) * (traffic.loaded[region] + traffic.stored[region]);
    }
  }
  json_t *object =
      json_pack("{so ss sb so so so so}", "name", json_text(tier_name(tier).text), "kind",
                tier_kind_names[tier->kind], "modelled", tier->kind == TIER_MODELLED, "regions",
                regions, "ranks", json_count(job->tier_uses[first].ranks), "bytes",
                json_count(holding_of(job, first).total_bytes), "step_bytes",
                job->partition.cached ? json_null() : json_count(step_bytes));
  if (tier->kind == TIER_MODELLED)
    describe_model(object, job, first);
  return object;
}

json_t *tiers_describe(const struct job *job) {
  json_t *list = json_array();
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    if (leads(job, region))
      json_array_append_new(list, describe_tier(job, region));
  return list;
}
