#include "run/job/scenario_checks.h"

#include <inttypes.h>
#include <math.h>

#include "base/hostname.h"
#include "base/numbers.h"
#include "run/job/job_layout.h"

enum { MAX_SAMPLES = 1 << 24 };

/* If `holds` is true, the value of `key` does not suit the other keys. */
struct conflict {
  bool holds;
  const char *key, *why;
};

static bool refuse_any(const struct scenario *scenario, const struct conflict *conflicts,
                       size_t count, struct error *error) {
  for (size_t i = 0; i < count; i++)
    if (conflicts[i].holds)
      return fail_key(scenario, conflicts[i].key, error, "%s", conflicts[i].why);
  return true;
}

bool scenario_check_device(const struct scenario *scenario, struct error *error) {
  if (scenario->device != DEVICE_CUDA)
    return true;
  if (scenario->compute == COMPUTE_REAL)
    return fail_key(scenario, "compute", error,
                    "real has no GPU kernels in this version: its products run on OpenBLAS, in the "
                    "host's memory; use compute=stream, or device=cpu");
  if (scenario->share_weights)
    return fail_key(
        scenario, "memory.share_weights", error,
        "is for a host's memory, and under device=cuda each rank's weights are on its GPU");
  for (enum region_id region = 0; region < REGION_COUNT; region++) {
    if (scenario->tiers[region].kind != TIER_DRAM) {
      error_set(error, CODE_BAD_INPUT,
                "under device=cuda every region is on the GPU; leave it out, or use device=cpu");
      return scenario_blame_place(scenario, region, error);
    }
  }
  return true;
}

static bool check_per_host(const struct job *job, struct error *error) {
  const struct cluster *cluster = job->cluster;
  if (job->scenario->spares > 0)
    return fail_key(
        job->scenario, "recovery.spares", error,
        "is for layout=global; under per-host, the other hosts go on without one that fails");
  for (int rank = 0; rank < cluster->ranks; rank++) {
    const struct cluster_host *host = &cluster->hosts[cluster->host_of[rank]];
    if (cluster->host_of[rank] != rank / job->members || host->ranks != job->members)
      return fail_key(job->scenario, "layout", error,
                      "per-host needs as many ranks on each host, numbered host by host, but rank "
                      "%d is on %s, which has %d; give mpirun --map-by ppr:%d:node",
                      rank, host->facts.name, host->ranks, job->members);
  }
  return true;
}

static bool check_spare_count(const struct job *job, struct error *error) {
  const struct scenario *scenario = job->scenario;

  if (job->members < 1)
    return fail_key(scenario, "recovery.spares", error,
                    "spares count among the ranks, and leave none to train; use --ranks %" PRIu64
                    " or more",
                    scenario->spares + scenario->stages);
  return !scenario->spares || scenario->redundancy != REDUNDANCY_NONE ||
         scenario_has_checkpoints(scenario) ||
         fail_key(scenario, "recovery.spares", error,
                  "a spare needs a copy of the dead rank's state; set recovery.redundancy to "
                  "mirror or parity");
}

static bool check_servers(const struct scenario *scenario, int members, struct error *error) {
  if ((scenario->placement == PLACEMENT_DEDICATED) != (scenario->servers > 0))
    return fail_key(scenario, "sharding.servers", error, "%s",
                    scenario->servers ? "needs sharding.placement=dedicated"
                                      : "dedicated needs at least one; they count among the ranks");
  return scenario->servers < (uint64_t)members ||
         fail_key(scenario, "sharding.servers", error,
                  "servers count among the ranks, and leave none to train; use --ranks %" PRIu64
                  " or more",
                  scenario->servers + scenario->spares + scenario->stages);
}

static bool check_whole_steps(const struct scenario *scenario, const char *key,
                              struct period period, struct error *error) {
  return (period.steps == floor(period.steps) && period.steps <= (double)SCENARIO_MAX_STEPS) ||
         fail_key(scenario, key, error,
                  "must be a whole number of steps, up to 1e12, such as \"10 steps\"");
}

static bool check_dram_trace(const struct job *job, struct error *error) {
  const struct scenario *scenario = job->scenario;
  if (!scenario->dram_trace.bursts &&
      (scenario->dram_trace.step != 1 || scenario->dram_trace.skip || scenario->dram_trace.rank))
    return fail_key(
        scenario, "dram.trace.bursts", error,
        "is off, so the other keys of dram.trace do nothing; give it a count, such as 1e6");
  if (scenario->dram_trace.rank >= (uint64_t)job->members)
    return fail_key(scenario, "dram.trace.rank", error, "this job's ranks go from 0 to %d",
                    job->members - 1);
  return scenario->dram_trace.step <= scenario->steps ||
         fail_key(scenario, "dram.trace.step", error, "is after the last step, which is %" PRIu64,
                  scenario->steps);
}

static bool check_stages(const struct scenario *scenario, int members, struct error *error) {
  uint64_t stages = scenario->stages;
  uint64_t workers = (uint64_t)members - scenario->servers;
  uint64_t advised = max_u64(1, workers / stages) * stages + scenario->servers + scenario->spares;
  const char *besides = scenario->spares ? ", besides spares," : "";
  if (scenario->servers)
    besides = ", besides servers and spares,";
  return workers % stages == 0 ||
         fail_key(scenario, "pipeline.stages", error,
                  "%" PRIu64 " rank%s%s cannot be divided among %" PRIu64
                  " stages; use a multiple, such as --ranks %" PRIu64,
                  workers, workers == 1 ? "" : "s", besides, stages, advised);
}

bool scenario_check_ranks(const struct job *job, struct error *error) {
  const struct scenario *scenario = job->scenario;
  int shares = scenario_redundancy_shares(scenario);
  bool ok = job_is_per_host(job) ? check_per_host(job, error) : check_spare_count(job, error);
  if (!ok || !check_servers(scenario, job->members, error) ||
      !check_stages(scenario, job->members, error))
    return false;
  const char *parity_key =
      scenario->parity_shares > 0 ? "recovery.parity_shares" : "recovery.parity_stripe";
  if (scenario->redundancy != REDUNDANCY_PARITY &&
      (scenario->parity_shares > 0 || scenario->parity_stripe > 0))
    return fail_key(scenario, parity_key, error, "needs recovery.redundancy=parity");
  if (job->members <= shares)
    return fail_key(scenario, "recovery.redundancy", error,
                    "redundancy lies on other ranks; use --ranks %d or more",
                    shares + 1 + (int)scenario->spares);
  if (scenario->block_bytes % GRANULE_BYTES != 0)
    return fail_key(scenario, "cache.block_size", error,
                    "must be a multiple of %dB, such as 256KiB", GRANULE_BYTES);
  if (scenario->batch.micro_size * scenario->batch.microbatches > MAX_SAMPLES)
    return fail_key(scenario, "batch.microbatches", error,
                    "times batch.micro_size must be at most %d", MAX_SAMPLES);
  return check_whole_steps(scenario, "checkpoint.every", scenario->checkpoint_every, error) &&
         check_whole_steps(scenario, "digest.every", scenario->digest_every, error) &&
         check_dram_trace(job, error);
}

static bool check_placement(const struct scenario *scenario, struct error *error) {
  bool replicated = scenario->placement == PLACEMENT_REPLICATED;
  const char *no_cache =
      "is not for sharding.placement=replicated, where every worker owns its weights and "
      "all update together; use colocated or dedicated";
  const struct conflict conflicts[] = {
      {replicated && scenario->protocol != PROTOCOL_PUSH, "cache.protocol", no_cache},
      {replicated && scenario->cache_bytes, "cache.size", no_cache},
      {replicated && scenario->sync != SYNC_BSP, "sync.mode", no_cache},
      {scenario->chunks > 1 && scenario->schedule != SCHEDULE_INTERLEAVED, "pipeline.chunks",
       "needs pipeline.schedule=interleaved"}};
  const char *objection = coherence_why_unsupported(scenario->protocol, scenario->consistency);
  if (!refuse_any(scenario, conflicts, COUNT_OF(conflicts), error))
    return false;
  return !objection || fail_key(scenario, "cache.consistency", error,
                                "cache.protocol=%s cannot give %s, since %s; use release, or a "
                                "protocol such as directory",
                                protocol_names[scenario->protocol],
                                consistency_names[scenario->consistency], objection);
}

static bool check_sync(const struct scenario *scenario, struct error *error) {
  bool asynchronous = scenario->sync != SYNC_BSP;
  const struct conflict conflicts[] = {
      {scenario->staleness > 0 && scenario->sync != SYNC_SSP, "sync.staleness",
       "needs sync.mode=ssp; bsp has none, and asp has no bound"},
      {asynchronous && scenario->protocol == PROTOCOL_LEASE_STRONG, "cache.protocol",
       "lease-strong needs sync.mode=bsp: an update would wait for a worker's lease, and the "
       "worker for the update; use lease-weak"},
      {asynchronous && scenario->layout == LAYOUT_PER_HOST, "sync.mode",
       "makes the digest depend on timing, so layout=per-host could not compare hosts; use bsp"},
      {asynchronous && scenario->spares && !scenario_has_checkpoints(scenario), "recovery.spares",
       "under ssp and asp a dead rank's pushes are in doubt, so a spare loads a checkpoint; set "
       "checkpoint.every"}};
  return refuse_any(scenario, conflicts, COUNT_OF(conflicts), error);
}

static bool check_embedding(const struct scenario *scenario, struct error *error) {
  const char *no_pipeline = "an embedding table has no layers to pipeline; leave it out";
  const struct conflict conflicts[] = {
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
  return refuse_any(scenario, conflicts, COUNT_OF(conflicts), error);
}

static bool check_shared_weights(const struct scenario *scenario, const struct shape *shape,
                                 struct error *error) {
  const struct conflict conflicts[] = {
      {job_layout_delivery(scenario, shape).by_protocol || scenario->cache_bytes,
       "memory.share_weights",
       "is for weights that are pushed whole between steps, and so not for cache.size, another "
       "cache.protocol, ssp, asp or an embedding table"},
      {scenario->spares, "memory.share_weights",
       "a spare cannot take over a copy that others map; drop recovery.spares, and set "
       "checkpoint.every so that a dead rank is met by a relaunch"}};
  return !scenario->share_weights || refuse_any(scenario, conflicts, COUNT_OF(conflicts), error);
}

/* These keys get a warning and not an error, so that one scenario can be swept over protocols. */
static void warn_of_unused_keys(struct job *job, const struct shape *shape) {
  const struct scenario *scenario = job->scenario;
  bool leased =
      scenario->protocol == PROTOCOL_LEASE_STRONG || scenario->protocol == PROTOCOL_LEASE_WEAK;
  bool table = shape_is_embedding(shape);
  struct scenario defaults;
  options_reset(&scenario_options, &defaults);
  const struct adamw *given = &scenario->optimizer;
  bool tuned = given->lr != defaults.optimizer.lr || given->beta1 != defaults.optimizer.beta1 ||
               given->beta2 != defaults.optimizer.beta2 || given->eps != defaults.optimizer.eps ||
               given->weight_decay != defaults.optimizer.weight_decay;
  const struct conflict unused[] = {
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
  for (size_t i = 0; i < COUNT_OF(unused); i++)
    if (unused[i].holds)
      job_warn(job, "%s changes nothing: %s", unused[i].key, unused[i].why);
}

bool scenario_check_model(struct job *job, const struct shape *shape, struct error *error) {
  warn_of_unused_keys(job, shape);
  return check_placement(job->scenario, error) && check_sync(job->scenario, error) &&
         check_shared_weights(job->scenario, shape, error) &&
         (!shape_is_embedding(shape) || check_embedding(job->scenario, error));
}

/* Many machines have no EDAC driver, so the default folder may be missing. Any other folder was
 * typed, and a typo in it would leave the hardware errors uncounted. */
bool scenario_check_edac(const struct scenario *scenario, struct error *error) {
  const char *folder = scenario->edac.text;
  bool is_default =
      strcmp(folder, SCENARIO_DEFAULT_EDAC) == 0 || strcmp(folder, SCENARIO_DEFAULT_EDAC "/") == 0;
  return is_default || path_is_folder(folder) ||
         fail_key(scenario, "memory.edac", error, "there is no folder %s on %s", folder,
                  hostname_get().text);
}

bool scenario_check_spares(const struct scenario *scenario, const struct comm *world,
                           struct error *error) {
  if (!scenario->spares || comm_can_survive(world))
    return true;
  if (comm_can_survive(NULL))
    return fail_key(
        scenario, "recovery.spares", error,
        "ULFM is not turned on, so a dead rank would end the job; give mpirun --with-ft "
        "ulfm, or let `trainmem run --ranks` start it");
  char mpi[128];
  comm_describe(mpi, sizeof mpi);
  return fail_key(
      scenario, "recovery.spares", error,
      "spares need Open MPI 5 with ULFM, and this trainmem was built with %s; rebuild it, or "
      "drop them and set checkpoint.every, so that a dead rank is met by a relaunch",
      mpi);
}
