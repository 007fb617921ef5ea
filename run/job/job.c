#include "run/job/job.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/hostname.h"
#include "base/numbers.h"
#include "base/text.h"
#include "fault/inject/footprint.h"
#include "run/job/fit.h"
#include "run/job/job_faults.h"
#include "run/job/job_gpu.h"
#include "run/job/job_inputs.h"
#include "run/job/job_sharing.h"
#include "run/job/job_tiers.h"

enum { MAX_SAMPLES = 1 << 24, USUAL_STRIPE = 8 };

bool job_blame(const struct job *job, const char *key, struct error *error) {
  scenario_blame(job->scenario, key, error);
  return false;
}

void job_warn(struct job *job, const char *format, ...) {
  va_list args;
  char text[1024];
  va_start(args, format);
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  json_array_append_new(job->warnings, json_text(text));
}

static int shares_of(const struct scenario *scenario) {
  return scenario->parity_shares > 0 ? (int)scenario->parity_shares
                                     : scenario->redundancy != REDUNDANCY_NONE;
}

bool job_is_per_host(const struct job *job) {
  return job->scenario->layout == LAYOUT_PER_HOST;
}

bool job_has_fault(const struct job *job, enum fault_kind kind) {
  for (size_t i = 0; i < job->source_count; i++)
    if (job->sources[i].kinds[kind][0] || job->sources[i].kinds[kind][1])
      return true;
  return false;
}

static bool check_per_host(const struct job *job, struct error *error) {
  const struct scenario *scenario = job->scenario;
  const struct site *site = job->site;
  int each = site->hosts[0].ranks;
  if (scenario->spares > 0)
    return fail_key(
        scenario, "recovery.spares", error,
        "is for layout=global; under per-host, the other hosts go on without one that fails");
  for (int rank = 0; rank < site->ranks; rank++)
    if (site->host_of[rank] != rank / each || site->hosts[site->host_of[rank]].ranks != each)
      return fail_key(scenario, "layout", error,
                      "per-host needs as many ranks on each host, numbered host by host, but rank "
                      "%d is on %s, which has %d; give mpirun --map-by ppr:%d:node",
                      rank, site->hosts[site->host_of[rank]].facts.name,
                      site->hosts[site->host_of[rank]].ranks, each);
  return true;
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

static bool count_members(struct job *job, struct error *error) {
  const struct scenario *scenario = job->scenario;
  job->members =
      job_is_per_host(job) ? job->site->hosts[0].ranks : job->site->ranks - (int)scenario->spares;
  if (job_is_per_host(job))
    return check_per_host(job, error);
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

static bool check_whole_steps(const struct scenario *scenario, const char *key,
                              struct period period, struct error *error) {
  return period.steps == floor(period.steps) && period.steps <= (double)SCENARIO_MAX_STEPS
             ? true
             : fail_key(scenario, key, error,
                        "must be a whole number of steps, up to 1e12, such as \"10 steps\"");
}

static bool check_layout(const struct scenario *scenario, int ranks, struct error *error) {
  uint64_t stages = scenario->stages;
  uint64_t workers = (uint64_t)ranks - scenario->servers;
  if (workers % stages != 0)
    return fail_key(scenario, "pipeline.stages", error,
                    "%" PRIu64 " rank%s%s cannot be divided among %" PRIu64
                    " stages; use a multiple, such as --ranks %" PRIu64,
                    workers, workers == 1 ? "" : "s",
                    scenario->servers  ? ", besides servers and spares,"
                    : scenario->spares ? ", besides spares,"
                                       : "",
                    stages,
                    max_u64(1, workers / stages) * stages + scenario->servers + scenario->spares);
  if (scenario->redundancy != REDUNDANCY_PARITY &&
      (scenario->parity_shares > 0 || scenario->parity_stripe > 0))
    return fail_key(
        scenario, scenario->parity_shares > 0 ? "recovery.parity_shares" : "recovery.parity_stripe",
        error, "needs recovery.redundancy=parity");
  if (ranks <= shares_of(scenario))
    return fail_key(scenario, "recovery.redundancy", error,
                    "redundancy lies on other ranks; use --ranks %d or more",
                    shares_of(scenario) + 1 + (int)scenario->spares);
  if (scenario->block_bytes % GRANULE_BYTES != 0)
    return fail_key(scenario, "cache.block_size", error,
                    "must be a multiple of %dB, such as 256KiB", GRANULE_BYTES);
  if (scenario->batch.micro_size * scenario->batch.microbatches > MAX_SAMPLES)
    return fail_key(scenario, "batch.microbatches", error,
                    "times batch.micro_size must be at most %d", MAX_SAMPLES);
  return check_whole_steps(scenario, "checkpoint.every", scenario->checkpoint_every, error) &&
         check_whole_steps(scenario, "digest.every", scenario->digest_every, error);
}

static uint64_t given_or(int64_t given, uint64_t usual) {
  return given > 0 ? (uint64_t)given : usual;
}

static struct dram_shape dram_of(const struct scenario *scenario) {
  const struct dram_shape *preset = &dram_presets[scenario->dram_preset];
  return (struct dram_shape){given_or(scenario->dram.chip_width, preset->chip_width),
                             given_or(scenario->dram.ranks, preset->ranks),
                             given_or(scenario->dram.banks, preset->banks),
                             given_or(scenario->dram.rows, preset->rows),
                             given_or(scenario->dram.columns, preset->columns)};
}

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
                    shape->real_lacks, family_names[shape->family]);
  if (scenario->compute == COMPUTE_AUTO && shape->real_lacks[0] &&
      shape->family != FAMILY_EMBEDDING)
    job_warn(job, "compute is stream, so there is no loss: real does not have %s",
             shape->real_lacks);
  if (scenario->compute == COMPUTE_AUTO)
    scenario->compute = shape->real_lacks[0] ? COMPUTE_STREAM : COMPUTE_REAL;
  job->backend = scenario->compute == COMPUTE_REAL ? &backend_real : &backend_stream;
  job->code = codes[scenario->ecc];
  job->dram = dram_under(&dram, job->code);
  return true;
}

/* Keeps every size that is worked out later within its type. */
static bool check_scale(const struct job *job, struct error *error) {
  const struct scenario *scenario = job->scenario;
  const struct model *model = &job->model;
  double tokens = (double)batch_tokens(&scenario->batch);
  double floats =
      (double)scenario->batch.seq_len + 4 * (double)model->shape.intermediate + 8 * GRANULE_BYTES;
  for (uint64_t unit = 0; unit < model->unit_count; unit++)
    floats += (double)(model_saved_floats(model, unit) + model->shape.hidden);
  double replica_bytes =
      16 * (double)scenario->batch.microbatches * (tokens * floats + (double)model->bytes);
  if (tokens > INT32_MAX) /* BLAS counts a product's rows in an int */
    return fail_key(scenario, "batch.micro_size", error, "times batch.seq_len must be under 2^31");
  double sent_bytes = tokens * (double)model->shape.hidden * (model->shape.bf16 ? 2 : 4);
  if (scenario->stages > 1 && sent_bytes > TRANSPORT_MAX_BYTES - sizeof(struct message))
    return fail_key(
        scenario, "batch.micro_size", error,
        "the activations that a stage sends to the next exceed the 2 GiB of one message; "
        "lower it or batch.seq_len, and raise batch.microbatches");
  return replica_bytes * job->site->ranks / (double)scenario->stages < 0x1p62 ||
         fail_input(
             error,
             "a step of this job would move more than 2^62 bytes; use a smaller model or batch");
}

static bool lay_out(struct job *job, const struct shape *shape, struct error *error) {
  const struct scenario *scenario = job->scenario;
  int stages = (int)scenario->stages;
  struct partition_options options = {
      .mesh = {stages, (job->members - (int)scenario->servers) / stages, (int)scenario->servers,
               scenario->placement == PLACEMENT_REPLICATED},
      .chunks = scenario->chunks,
      .delivery = sharing_delivery(scenario, shape),
      .batch = scenario->batch,
      .schedule = scenario->schedule,
      .block_bytes = scenario->block_bytes,
      .shares = shares_of(scenario),
      .most_stripe_data = scenario->redundancy == REDUNDANCY_PARITY
                              ? (int)given_or(scenario->parity_stripe, USUAL_STRIPE)
                              : 1,
      .host_of = job_is_per_host(job) ? NULL : job->site->host_of,
      .more_copies = job_is_per_host(job)
                         ? (int)max_u64((uint64_t)job->site->host_count, scenario->known_hosts) - 1
                         : 0};
  uint64_t layers = max_u64(1, shape->layers);
  if (scenario->stages > layers)
    return fail_key(scenario, "pipeline.stages", error,
                    "each stage needs a layer, and the model has %" PRIu64
                    "; use no more stages than that",
                    layers);
  if (scenario->stages * scenario->chunks > layers)
    return fail_key(scenario, "pipeline.chunks", error,
                    "each chunk needs a layer, and the model has %" PRIu64
                    " for each stage; use no more chunks than that",
                    layers / scenario->stages);
  return model_build(&job->model, shape, error) && check_scale(job, error) &&
         partition_build(&job->partition, &job->model, &options, error);
}

bool job_try_shape(struct job *trial, const struct job *job, const struct shape *shape,
                   struct error *error) {
  *trial = (struct job){.scenario = job->scenario,
                        .site = job->site,
                        .members = job->members,
                        .backend = job->backend,
                        .code = job->code,
                        .ledger_reach = job->ledger_reach,
                        .dram = job->dram,
                        .group_of = job->group_of};
  return lay_out(trial, shape, error);
}

void job_drop_shape(struct job *trial) {
  partition_free(&trial->partition);
  model_free(&trial->model);
}

/* The ledger keeps the original of each page that a fault has left wrong, which a permanent one
 * does not if the code corrects a whole chip. This is worked out
 * before the sources are opened, since `fit` needs it, so a table or replay is taken to reach
 * everything. */
static double ledger_reach(const struct job *job) {
  const struct scenario *scenario = job->scenario;
  double reach = 0;
  for (const struct fault_spec *spec = scenario->faults;
       spec && spec < scenario->faults + scenario->fault_count; spec++)
    reach +=
        spec->table.text[0] || spec->replay.text[0] ? 1
        : spec->kind >= 0 && !(spec->permanent && job->dram.chip_bits <= job->code->symbol_bits)
            ? footprint_reach(spec->kind, &job->dram)
            : 0;
  return fmin(1, reach);
}

static bool choose_shape(struct job *job, struct shape *shape, struct error *error) {
  const struct scenario *scenario = job->scenario;
  bool fitted = scenario_has_fit(scenario);
  if (!job_load_shape(job, shape, error))
    return false;
  shape->bf16 = scenario->precision == PRECISION_BF16;
  if (!sharing_check(job, shape, error))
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
  if (fitted && scenario->fitting.layers) {
    fit_again(&scenario->fitting, shape, job->fit_note, sizeof job->fit_note);
    return true;
  }
  return (!fitted ||
          fit_shape(job, scenario->fit, shape, job->fit_note, sizeof job->fit_note, error) ||
          job_blame(job, "fit", error));
}

/* Whether the death of a host would take a shard together with more of its stripe than it can
 * spare. */
static bool stripes_meet_on_a_host(const struct job *job) {
  const struct stripes *stripes = &job->partition.stripes;
  int members = stripes->data + stripes->shares;
  for (int stripe = 0; stripes->shares > 0 && stripe < job->members; stripe++)
    for (int member = 1; member < members && stripes_share_bytes(stripes, stripe) > 0; member++)
      if (job->site->host_of[stripes_rank(stripes, stripe, 0)] ==
          job->site->host_of[stripes_rank(stripes, stripe, member)])
        return true;
  return false;
}

static bool warn_of_risks(struct job *job) {
  if (job->site->host_count > 1 && !job_is_per_host(job) && stripes_meet_on_a_host(job))
    job_warn(job, "some redundancy lies on the same host as what it protects; give each host as "
                  "many ranks, and use more hosts than recovery.parity_shares");
  return true;
}

/* Many machines have no EDAC driver, so the usual folder may be missing. Any other was typed, and a
 * slip in it would leave the machine's errors uncounted. */
bool job_check_edac(const struct scenario *scenario, struct error *error) {
  const char *folder = scenario->edac.text;
  bool usual =
      strcmp(folder, SCENARIO_USUAL_EDAC) == 0 || strcmp(folder, SCENARIO_USUAL_EDAC "/") == 0;
  return usual || path_is_folder(folder) ||
         fail_key(scenario, "memory.edac", error, "there is no folder %s on %s", folder,
                  hostname_get().text);
}

bool job_prepare(struct job *job, struct scenario *scenario, const struct site *site,
                 struct error *error) {
  struct shape shape;
  *job = (struct job){.scenario = scenario, .site = site, .warnings = json_array()};
  return job_gpu_check(scenario, error) && count_members(job, error) &&
         check_servers(scenario, job->members, error) &&
         check_layout(scenario, job->members, error) && choose_shape(job, &shape, error) &&
         lay_out(job, &shape, error) && sharing_finish(job, error) && job_open_tokens(job, error) &&
         job_open_weights(job, error) && job_open_faults(job, error) && tiers_settle(job, error) &&
         job_gpu_finish(job, error) && warn_of_risks(job);
}

void job_free(struct job *job) {
  while (job->source_count > 0)
    source_free(&job->sources[--job->source_count]);
  free(job->group_of);
  job->group_of = NULL;
  free(job->sources);
  job->sources = NULL;
  weights_close(&job->weights);
  token_file_close(&job->tokens);
  job_drop_shape(job);
  json_decref(job->warnings);
  job->warnings = NULL;
}

bool job_check_spares(const struct scenario *scenario, const struct comm *world,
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
