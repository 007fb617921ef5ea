#include "run/job/job_sharing.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/numbers.h"

/* A key that cannot have its value along with another's. */
struct clash {
  bool holds;
  const char *key, *why;
};

static bool refuse_any(const struct scenario *scenario, const struct clash *clashes, size_t count,
                       struct error *error) {
  for (size_t i = 0; i < count; i++)
    if (clashes[i].holds)
      return fail_key(scenario, clashes[i].key, error, "%s", clashes[i].why);
  return true;
}

static bool check_placement(const struct scenario *scenario, struct error *error) {
  bool replicated = scenario->placement == PLACEMENT_REPLICATED;
  const char *no_cache =
      "is not for sharding.placement=replicated, where every worker owns its weights and "
      "all update together; use colocated or dedicated";
  const struct clash clashes[] = {
      {replicated && scenario->protocol != PROTOCOL_PUSH, "cache.protocol", no_cache},
      {replicated && scenario->cache_bytes, "cache.size", no_cache},
      {replicated && scenario->sync != SYNC_BSP, "sync.mode", no_cache},
      {scenario->chunks > 1 && scenario->schedule != SCHEDULE_INTERLEAVED, "pipeline.chunks",
       "needs pipeline.schedule=interleaved"}};
  const char *objection = coherence_objection(scenario->protocol, scenario->consistency);
  return refuse_any(scenario, clashes, COUNT_OF(clashes), error) &&
         (!objection || fail_key(scenario, "cache.consistency", error,
                                 "cache.protocol=%s cannot give %s, since %s; use release, or a "
                                 "protocol such as directory",
                                 protocol_names[scenario->protocol],
                                 consistency_names[scenario->consistency], objection));
}

static bool check_sync(const struct scenario *scenario, struct error *error) {
  bool drifts = scenario->sync != SYNC_BSP;
  const struct clash clashes[] = {
      {scenario->staleness > 0 && scenario->sync != SYNC_SSP, "sync.staleness",
       "needs sync.mode=ssp; bsp has none, and asp has no bound"},
      {drifts && scenario->protocol == PROTOCOL_LEASE_STRONG, "cache.protocol",
       "lease-strong needs sync.mode=bsp: an update would wait for a worker's lease, and the "
       "worker for the update; use lease-weak"},
      {drifts && scenario->layout == LAYOUT_PER_HOST, "sync.mode",
       "makes the digest depend on timing, so layout=per-host could not compare hosts; use bsp"},
      {drifts && scenario->spares && !scenario_has_checkpoints(scenario), "recovery.spares",
       "under ssp and asp a dead rank's pushes are in doubt, so a spare loads a checkpoint; set "
       "checkpoint.every"}};
  return refuse_any(scenario, clashes, COUNT_OF(clashes), error);
}

static bool check_embedding(const struct scenario *scenario, struct error *error) {
  const char *no_pipeline = "an embedding table has no layers to pipeline; leave it out";
  const struct clash clashes[] = {
      {scenario->stages > 1, "pipeline.stages", no_pipeline},
      {scenario->schedule != SCHEDULE_1F1B, "pipeline.schedule", no_pipeline},
      {scenario->precision != PRECISION_FP32, "precision",
       "an embedding table holds 32-bit integers; leave it out"},
      {scenario->weights.text[0], "weights",
       "an embedding table starts from the seed; leave it out"},
      {scenario_has_fit(scenario), "fit",
       "cannot scale an embedding table; give a config.json with its vocab_size and hidden_size"},
      {scenario->sync != SYNC_BSP, "sync.mode",
       "is for gradients, and workers write an embedding table themselves; for stale reads, use "
       "cache.protocol=lease-weak"},
      {scenario->placement == PLACEMENT_REPLICATED, "sharding.placement",
       "an embedding table has one owner for each block; use colocated or dedicated"},
      {scenario->spares && !scenario_has_checkpoints(scenario), "recovery.spares",
       "a dead rank takes its writes to the table with it, so a spare loads a checkpoint; set "
       "checkpoint.every"}};
  return refuse_any(scenario, clashes, COUNT_OF(clashes), error);
}

static bool check_lending(const struct scenario *scenario, const struct shape *shape,
                          struct error *error) {
  const struct clash clashes[] = {
      {sharing_delivery(scenario, shape).by_protocol || scenario->cache_bytes,
       "memory.share_weights",
       "is for weights that are pushed whole between steps, and so not for cache.size, another "
       "cache.protocol, ssp, asp or an embedding table"},
      {scenario->spares, "memory.share_weights",
       "a spare cannot take over a copy that others map; drop recovery.spares, and set "
       "checkpoint.every so that a dead rank is met by a relaunch"}};
  return !scenario->share_weights || refuse_any(scenario, clashes, COUNT_OF(clashes), error);
}

/* These are harmless, so that one scenario can be run under each protocol in turn. */
static void warn_of_idle_keys(struct job *job, const struct shape *shape) {
  const struct scenario *scenario = job->scenario;
  bool leased =
      scenario->protocol == PROTOCOL_LEASE_STRONG || scenario->protocol == PROTOCOL_LEASE_WEAK;
  bool table = shape->family == FAMILY_EMBEDDING;
  struct scenario usual;
  options_reset(&scenario_options, &usual);
  const struct adamw *given = &scenario->optimizer;
  bool tuned = given->lr != usual.optimizer.lr || given->beta1 != usual.optimizer.beta1 ||
               given->beta2 != usual.optimizer.beta2 || given->eps != usual.optimizer.eps ||
               given->weight_decay != usual.optimizer.weight_decay;
  const struct clash idle[] = {
      {tuned && table, "optimizer", "an embedding table has none"},
      {!link_is_native(&scenario->link) && job->members == 1, "link",
       "a lone rank sends no messages"},
      {scenario->lease != 1 && !leased, "cache.lease",
       "only lease-strong and lease-weak have leases"},
      {scenario->eviction != EVICTION_SCHEDULE && !scenario->cache_bytes, "cache.eviction",
       "cache.size is all"},
      {scenario->group > 0 && scenario->protocol != PROTOCOL_HIERARCHICAL, "cache.group",
       "only hierarchical has groups"},
      {scenario->schedule == SCHEDULE_INTERLEAVED && scenario->chunks == 1, "pipeline.schedule",
       "with pipeline.chunks=1, interleaved is 1f1b"},
      {scenario->zipf != 1 && !shape->experts.count && (!table || scenario->data_path.text[0]),
       "sparse.zipf", "there are no experts or built-in look-ups to draw"}};
  for (size_t i = 0; i < COUNT_OF(idle); i++)
    if (idle[i].holds)
      job_warn(job, "%s changes nothing: %s", idle[i].key, idle[i].why);
}

bool sharing_check(struct job *job, const struct shape *shape, struct error *error) {
  warn_of_idle_keys(job, shape);
  return check_placement(job->scenario, error) && check_sync(job->scenario, error) &&
         check_lending(job->scenario, shape, error) &&
         (shape->family != FAMILY_EMBEDDING || check_embedding(job->scenario, error));
}

/* `none` keeps nothing, and needs room only for the block in hand and those on their way. */
struct delivery sharing_delivery(const struct scenario *scenario, const struct shape *shape) {
  bool drifts = scenario->sync != SYNC_BSP;
  return (struct delivery){.by_protocol = scenario->protocol != PROTOCOL_PUSH || drifts ||
                                          shape->family == FAMILY_EMBEDDING,
                           .asynchronous = drifts,
                           .lent = scenario->share_weights,
                           .cache_bytes = scenario->cache_bytes,
                           .most_slots =
                               scenario->protocol == PROTOCOL_NONE ? 2 * CACHE_PREFETCH + 1 : 0};
}

bool sharing_assign_groups(struct job *job, struct error *error) {
  int64_t group_size = job->scenario->group;
  job->group_of = calloc((size_t)job->members, sizeof *job->group_of);
  if (!job->group_of)
    return fail_memory(error);
  for (int rank = 0; rank < job->members; rank++)
    job->group_of[rank] = group_size > 0 ? (int)(rank / group_size) : job->site->host_of[rank];
  return true;
}

bool sharing_finish(struct job *job, struct error *error) {
  const struct scenario *scenario = job->scenario;
  const struct shard_map *shards = &job->partition.shards;
  uint64_t block_bytes = shards_narrow(shards, shards_largest_block(shards));
  if (scenario->cache_bytes && scenario->cache_bytes < block_bytes)
    return fail_key(scenario, "cache.size", error,
                    "has no room for one block of %s; raise it, or lower cache.block_size",
                    spell_size(block_bytes).text);
  return sharing_assign_groups(job, error);
}
