#include "run/job/job_prepare.h"

#include <inttypes.h>
#include <math.h>

#include "fault/inject/footprint.h"
#include "run/job/job_inputs.h"
#include "run/job/job_layout.h"
#include "run/job/job_tiers.h"
#include "run/job/model_fit.h"
#include "run/job/scenario_checks.h"

static uint64_t given_or(int64_t given, uint64_t preset) {
  return given > 0 ? (uint64_t)given : preset;
}

static struct dram_shape dram_of(const struct scenario *scenario) {
  const struct dram_shape *preset = &dram_presets[scenario->dram_preset];
  return (struct dram_shape){given_or(scenario->dram.chip_width, preset->chip_width),
                             given_or(scenario->dram.ranks, preset->ranks),
                             given_or(scenario->dram.banks, preset->banks),
                             given_or(scenario->dram.rows, preset->rows),
                             given_or(scenario->dram.columns, preset->columns)};
}

/* Resolves `isa` and `compute`, and chooses the ECC code and the DRAM geometry under it. */
static bool choose_kernels(struct job *job, const struct shape *shape, struct error *error) {
  struct scenario *scenario = job->scenario;
  struct dram_shape dram = dram_of(scenario);
  if (scenario->isa < 0)
    scenario->isa = (int)isa_best();
  if (!isa_available(scenario->isa))
    return fail_key(scenario, "isa", error, "this processor has no %s; use auto or %s",
                    isa_names[scenario->isa], isa_names[isa_best()]);
  if (scenario->compute == COMPUTE_AUTO && job_is_on_gpu(job))
    scenario->compute = COMPUTE_STREAM;
  if (scenario->compute == COMPUTE_REAL && shape->real_lacks[0])
    return fail_key(scenario, "compute", error,
                    "real does not have %s, which this %s model needs; use compute=stream",
                    shape->real_lacks, shape_model_type(shape));
  if (scenario->compute == COMPUTE_AUTO) {
    scenario->compute = shape->real_lacks[0] ? COMPUTE_STREAM : COMPUTE_REAL;
    if (shape->real_lacks[0] && !shape_is_embedding(shape))
      job_warn(job, "compute is stream, so there is no loss: real does not have %s",
               shape->real_lacks);
  }
  job->backend = scenario->compute == COMPUTE_REAL ? &backend_real : &backend_stream;
  job->code = codes[scenario->ecc];
  job->dram = dram_under(&dram, job->code);
  return true;
}

/* The fault ledger keeps the original of each page that a fault has left wrong. A permanent fault
 * leaves none wrong if the code corrects a whole chip. `fit` needs this figure before the fault
 * sources are opened, so a FIT table or a replay is assumed to reach every page. */
static double ledger_reach(const struct job *job) {
  const struct scenario *scenario = job->scenario;
  bool corrects_chips = job->dram.chip_bits <= job->code->symbol_bits;
  double reach = 0;
  for (size_t i = 0; i < scenario->fault_count; i++) {
    const struct fault_spec *spec = &scenario->faults[i];
    if (spec->table.text[0] || spec->replay.text[0])
      return 1;
    if (spec->kind >= 0 && !(spec->permanent && corrects_chips))
      reach += footprint_reach(spec->kind, &job->dram);
  }
  return fmin(1, reach);
}

static bool choose_shape(struct job *job, struct shape *shape, struct error *error) {
  const struct scenario *scenario = job->scenario;
  bool fitted = scenario_has_fit(scenario);
  if (!job_load_shape(job, shape, error))
    return false;
  shape->bf16 = scenario->precision == PRECISION_BF16;
  if (!scenario_check_model(job, shape, error))
    return false;
  if (shape->positions && scenario->batch.seq_len > shape->positions)
    return fail_key(scenario, "batch.seq_len", error,
                    "the model has only %" PRIu64 " positions; use no more than that",
                    shape->positions);
  if (fitted && scenario->weights.text[0])
    return fail_key(scenario, "fit", error,
                    "changes the model's shape, so it cannot go with `weights`; remove one");
  if (!choose_kernels(job, shape, error))
    return false;
  job->ledger_reach = ledger_reach(job);
  if (fitted && scenario->fitted_size.layers)
    model_fit_restore(&scenario->fitted_size, shape, job->fit_note, sizeof job->fit_note);
  else if (fitted && !model_fit_search(job, scenario->fit, shape, job->fit_note,
                                       sizeof job->fit_note, NULL, error))
    return scenario_blame(scenario, "fit", error);
  return true;
}

static bool check_cache_size(const struct job *job, struct error *error) {
  const struct scenario *scenario = job->scenario;
  const struct shard_map *shards = &job->partition.shards;
  uint64_t block_bytes = shards_narrow(shards, shards_largest_block(shards));
  if (scenario->cache_bytes && scenario->cache_bytes < block_bytes)
    return fail_key(scenario, "cache.size", error,
                    "has no room for one block of %s; raise it, or lower cache.block_size",
                    show_exact_size(block_bytes).text);
  return true;
}

static bool check_gpu_job(struct job *job, struct error *error) {
  if (!job_is_on_gpu(job))
    return true;
  if (job->cluster->gpus_shared)
    job_warn(job, "ranks share a GPU, which NCCL refuses, so messages go by MPI through pinned "
                  "memory, and kernels take turns");
  if (job->partition.cached)
    job_warn(job, "with a cache, ssp, asp or an embedding table, the host reads the weights and "
                  "makes the updates, so the bandwidth is not the GPU's");
  return !job_has_fault(job, FAULT_POISON) ||
         fail_input(error, "faults: poison is a page of the host's that raises SIGBUS, and under "
                           "device=cuda there is none; use row or word");
}

/* Whether some stripe has its first rank's data and another of its members on one host, so that the
 * death of that host would take both. */
static bool stripes_meet_on_a_host(const struct job *job) {
  const struct stripes *stripes = &job->partition.stripes;
  int members = stripes->data + stripes->shares;
  for (int stripe = 0; stripes->shares > 0 && stripe < job->members; stripe++)
    for (int member = 1; member < members && stripes_share_bytes(stripes, stripe) > 0; member++)
      if (job->cluster->host_of[stripes_rank(stripes, stripe, 0)] ==
          job->cluster->host_of[stripes_rank(stripes, stripe, member)])
        return true;
  return false;
}

bool job_prepare(struct job *job, struct scenario *scenario, const struct cluster *cluster,
                 struct error *error) {
  struct shape shape;
  *job = (struct job){.scenario = scenario, .cluster = cluster, .warnings = json_array()};
  job->members =
      job_is_per_host(job) ? cluster->hosts[0].ranks : cluster->ranks - (int)scenario->spares;
  bool ok = scenario_check_device(scenario, error) && scenario_check_ranks(job, error) &&
            choose_shape(job, &shape, error) && job_layout_build(job, &shape, error) &&
            check_cache_size(job, error) && job_layout_assign_groups(job, error) &&
            job_open_tokens(job, error) && job_open_weights(job, error) &&
            job_open_faults(job, error) && job_tiers_prepare(job, error) &&
            check_gpu_job(job, error);
  if (ok && cluster->host_count > 1 && !job_is_per_host(job) && stripes_meet_on_a_host(job))
    job_warn(job, "some redundancy lies on the same host as what it protects; give each host as "
                  "many ranks, and use more hosts than recovery.parity_shares");
  return ok;
}
