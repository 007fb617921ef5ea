#include "run/job/memory_check.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "run/job/job_layout.h"
#include "run/job/job_memory.h"
#include "run/job/model_fit.h"

/* Limits on advice: larger jobs take too long to lay out, and shorter sequences are of no use. */
enum { MOST_HOSTS = 256, MOST_RANKS = 1024, SHORTEST_SEQUENCE = 16 };

/* What memory is used for. */
enum use {
  USE_STATE,
  USE_ACTIVATIONS,
  USE_BUFFERS,
  USE_REDUNDANCY,
  USE_CHECK_BITS,
  USE_SNAPSHOT,
  USE_LEDGER,
  USE_COUNT
};

static const char *const use_names[USE_COUNT] = {
    [USE_STATE] = "weights, gradients and optimizer state",
    [USE_ACTIVATIONS] = "activations",
    [USE_BUFFERS] = "working buffers",
    [USE_REDUNDANCY] = "redundancy",
    [USE_CHECK_BITS] = "check bits",
    [USE_SNAPSHOT] = "snapshots for checkpoints",
    [USE_LEDGER] = "pages kept by the fault ledger",
};

static enum use use_of(enum region_id region) {
  if (region == REGION_ACTIVATIONS || region == REGION_DATA)
    return USE_ACTIVATIONS;
  return region == REGION_REDUNDANCY ? USE_REDUNDANCY : USE_STATE;
}

/* Under cuda, the regions and their check bits are on the GPUs, and the snapshot and the ledger on
 * the host. The buffers are divided between the two, so they are not counted. */
static void add_uses(uint64_t *bytes, const struct job *job, int rank, bool is_gpu_memory) {
  struct budget budget = engine_budget(job, rank);
  bool on_gpu = job_is_on_gpu(job);
  for (enum region_id region = 0; region < REGION_COUNT; region++) {
    if (on_gpu != is_gpu_memory || tier_is_device(&job->scenario->tiers[region]))
      continue;
    bytes[use_of(region)] += budget.regions[region];
    bytes[USE_CHECK_BITS] += code_check_bytes(job->code, budget.regions[region]);
  }
  if (!is_gpu_memory) {
    bytes[USE_SNAPSHOT] += budget.snapshot_bytes;
    bytes[USE_LEDGER] += budget.ledger_bytes;
  }
  if (!on_gpu)
    bytes[USE_BUFFERS] += budget.buffer_bytes;
}

static enum use largest_use(const uint64_t *bytes) {
  enum use largest = 0;
  for (enum use use = 0; use < USE_COUNT; use++)
    if (bytes[use] > bytes[largest])
      largest = use;
  return largest;
}

/* Appends up to two uses that each exceed a tenth of the need, as in "; the need includes 610 GB of
 * activations". */
static void append_largest_uses(char *out, size_t size, const struct job *job,
                                const struct host_need *tightest) {
  static const char *const introductions[] = {"; the need includes", " and"};
  uint64_t bytes[USE_COUNT] = {0};
  for (int rank = 0; rank < job->cluster->ranks; rank++)
    if (job->cluster->host_of[rank] == tightest->host)
      add_uses(bytes, job, rank, tightest->is_gpu_memory);
  for (size_t i = 0; i < COUNT_OF(introductions); i++) {
    enum use use = largest_use(bytes);
    if (bytes[use] <= tightest->need_bytes / 10)
      return;
    text_append(out, size, "%s %s of %s", introductions[i], show_size(bytes[use]).text,
                use_names[use]);
    bytes[use] = 0;
  }
}

/* Another way to run a job's model. */
struct layout {
  struct batch batch;
  uint64_t stages;
  int workers;        /* ranks that train; 0 keeps the job's own ranks and hosts */
  int ranks_per_host; /* on hosts like the job's tightest */
};

static bool layout_fits(const struct job *job, const struct layout *layout,
                        const struct cluster *cluster) {
  struct scenario scenario = *job->scenario;
  scenario.batch = layout->batch;
  scenario.stages = layout->stages;
  struct job changed = *job;
  changed.scenario = &scenario;
  changed.cluster = cluster;
  changed.members += cluster->ranks - job->cluster->ranks;
  struct error ignored;
  if (!job_layout_assign_groups(&changed, &ignored))
    return false;
  struct job candidate;
  bool fits = job_layout_try(&candidate, &changed, &job->model.shape, &ignored) &&
              job_memory_fits(&candidate);
  job_free_layout(&candidate);
  free(changed.group_of);
  return fits;
}

static int ranks_of(const struct job *job, const struct layout *layout) {
  return layout->workers + (int)(job->scenario->servers + job->scenario->spares);
}

static bool fits_on_hosts(const struct job *job, const struct layout *layout,
                          const struct cluster_host *like) {
  int members = layout->workers + (int)job->scenario->servers;
  if (members <= job->partition.stripes.shares) /* redundancy lies on other ranks */
    return false;
  struct cluster cluster;
  struct error ignored;
  bool fits =
      cluster_assume_hosts(&cluster, like, ranks_of(job, layout), layout->ranks_per_host, &ignored);
  cluster.gpus_shared = job->cluster->gpus_shared;
  fits = fits && layout_fits(job, layout, &cluster);
  cluster_free(&cluster);
  return fits;
}

/* Sets `stages` to the job's own number, doubled as often as it takes to fit. */
static bool find_stages(const struct job *job, struct layout *layout,
                        const struct cluster_host *like) {
  uint64_t most_for_layers = max_u64(1, job->model.shape.layers / job->scenario->chunks);
  uint64_t most = min_u64(most_for_layers, (uint64_t)layout->workers);
  for (layout->stages = job->scenario->stages; layout->stages <= most; layout->stages *= 2)
    if (fits_on_hosts(job, layout, like))
      return true;
  return false;
}

/* Sets `workers` to the number of stages, doubled as often as it takes to fit. If the largest
 * number does not fit, smaller ones are not tried. */
static bool find_workers(const struct job *job, struct layout *layout,
                         const struct cluster_host *like) {
  int fewest = (int)job->scenario->stages;
  int most = fewest;
  while (2 * most <= MOST_RANKS && 2 * most / layout->ranks_per_host <= MOST_HOSTS)
    most *= 2;
  layout->workers = most;
  if (!find_stages(job, layout, like))
    return false;
  for (layout->workers = fewest; layout->workers <= most; layout->workers *= 2)
    if (find_stages(job, layout, like))
      return true;
  return false;
}

/* Looks for a number of hosts on which the layout fits. Each rank has its own activations and
 * buffers, so one rank for each host may fit where several never do. */
static bool find_hosts(const struct job *job, struct layout *layout,
                       const struct cluster_host *like) {
  layout->ranks_per_host = 1;
  if (!find_workers(job, layout, like))
    return false;
  struct layout packed = *layout;
  packed.ranks_per_host = like->ranks;
  if (like->ranks > 1 && find_workers(job, &packed, like))
    *layout = packed;
  return true;
}

/* The microbatch shrinks before the sequence, since that does not change what the model learns. */
static bool halve_batch(struct batch *batch) {
  if (batch->micro_size > 1)
    batch->micro_size /= 2;
  else if (batch->seq_len / 2 >= SHORTEST_SEQUENCE)
    batch->seq_len /= 2;
  else
    return false;
  return true;
}

static void append_remedy(char *out, size_t size, const char *remedy) {
  text_append(out, size, "%s%s", out[0] ? "; or " : "", remedy);
}

static void append_layout(char *out, size_t size, const struct job *job,
                          const struct layout *layout) {
  const struct scenario *scenario = job->scenario;
  char remedy[256] = "use";
  if (layout->batch.micro_size != scenario->batch.micro_size)
    text_append(remedy, sizeof remedy, " batch.micro_size=%" PRIu64, layout->batch.micro_size);
  if (layout->batch.seq_len != scenario->batch.seq_len)
    text_append(remedy, sizeof remedy, " batch.seq_len=%" PRIu64, layout->batch.seq_len);
  if (layout->stages != scenario->stages)
    text_append(remedy, sizeof remedy, " pipeline.stages=%" PRIu64, layout->stages);
  if (layout->workers > 0) {
    int ranks = ranks_of(job, layout);
    text_append(remedy, sizeof remedy, " --ranks %d", ranks);
    if (ranks > layout->ranks_per_host)
      text_append(remedy, sizeof remedy, " on %" PRIu64 " such hosts, %d to a host",
                  divide_up((uint64_t)ranks, (uint64_t)layout->ranks_per_host),
                  layout->ranks_per_host);
  }
  append_remedy(out, size, remedy);
}

static bool find_batch(const struct job *job, struct layout *layout) {
  while (halve_batch(&layout->batch))
    if (layout_fits(job, layout, job->cluster))
      return true;
  return false;
}

static bool find_batch_and_hosts(const struct job *job, struct layout *layout,
                                 const struct cluster_host *like) {
  struct layout smallest = *layout;
  while (halve_batch(&smallest.batch))
    continue;
  if (!find_hosts(job, &smallest, like)) /* the model itself is too large, whatever the batch */
    return false;
  while (halve_batch(&layout->batch))
    if (find_hosts(job, layout, like))
      return true;
  return false;
}

/* Appends the ways to run the same model: with a smaller batch, on more hosts, or with both. */
static void append_remedies(char *out, size_t size, const struct job *job,
                            const struct cluster_host *like) {
  const struct layout own = {.batch = job->scenario->batch, .stages = job->scenario->stages};
  struct layout layout = own;
  bool batch_suffices = find_batch(job, &layout);
  if (batch_suffices)
    append_layout(out, size, job, &layout);
  if (job_is_per_host(job)) /* every host has a whole copy of the job, so more would not help */
    return;
  layout = own;
  if (find_hosts(job, &layout, like) ||
      (!batch_suffices && find_batch_and_hosts(job, &layout, like)))
    append_layout(out, size, job, &layout);
}

static void append_smaller_model(char *out, size_t size, const struct job *job) {
  uint64_t parameters = 0;
  struct shape shape = job->model.shape;
  struct error ignored;
  char note[256];
  char remedy[160];
  if (model_is_embedding(&job->model) ||
      !model_fit_search(job, (struct amount){.share = 0.9}, &shape, note, sizeof note, &parameters,
                        &ignored))
    return;
  text_format(remedy, sizeof remedy, "%suse fit=90%%, which gives %s parameters",
              job->scenario->weights.text[0] ? "drop `weights` and " : "",
              show_count(parameters).text);
  append_remedy(out, size, remedy);
}

bool memory_check_job(const struct job *job, struct error *error) {
  if (job->cluster->no_gpu.code != CODE_OK) {
    *error = job->cluster->no_gpu;
    return scenario_blame(job->scenario, "device", error);
  }
  struct host_need tightest = job_memory_tightest_host(job, (struct amount){.share = 1});
  const struct cluster_host *host = &job->cluster->hosts[tightest.host];
  if (tightest.need_bytes <= tightest.limit_bytes || host->facts.total_bytes == 0)
    return true;
  uint64_t need_bytes =
      tightest.need_bytes + (tightest.is_gpu_memory ? 0 : (uint64_t)host->ranks * RUNTIME_BYTES);
  if (tightest.is_gpu_memory && host->gpu_bytes == 0)
    return fail_input(error,
                      "the ranks on %s leave no room on their GPUs, where each needs 1.5GiB for "
                      "CUDA and NCCL; use fewer ranks",
                      host->facts.name);
  uint64_t available = tightest.is_gpu_memory ? host->gpu_bytes : host->facts.available_bytes;
  char uses[192] = "";
  char remedies[512] = "";
  append_largest_uses(uses, sizeof uses, job, &tightest);
  /* With `fit`, the model would grow to fill whatever room another batch or more hosts made. */
  if (!scenario_has_fit(job->scenario))
    append_remedies(remedies, sizeof remedies, job, host);
  append_smaller_model(remedies, sizeof remedies, job);
  if (!remedies[0])
    append_remedy(remedies, sizeof remedies,
                  "use a smaller model and batch, or hosts with more memory");
  return fail_input(error, "%d rank%s on %s would need %s%s, and it has %s available%s; %s",
                    host->ranks, host->ranks == 1 ? "" : "s", host->facts.name,
                    show_size(need_bytes).text, tightest.is_gpu_memory ? " of GPU memory" : "",
                    show_size(available).text, uses, remedies);
}
