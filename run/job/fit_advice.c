#include "run/job/fit_advice.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "run/job/engine.h"
#include "run/job/job_gpu.h"
#include "run/job/job_sharing.h"

/* Larger jobs take too long to lay out, and shorter sequences are of no use to advise. */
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

static const char *const use_names[USE_COUNT] = {[USE_STATE] =
                                                     "weights, gradients and optimizer state",
                                                 [USE_ACTIVATIONS] = "activations",
                                                 [USE_BUFFERS] = "working buffers",
                                                 [USE_REDUNDANCY] = "redundancy",
                                                 [USE_CHECK_BITS] = "check bits",
                                                 [USE_SNAPSHOT] = "snapshots for checkpoints",
                                                 [USE_LEDGER] = "pages kept by the fault ledger"};

static enum use use_of(enum region_id region) {
  if (region == REGION_ACTIVATIONS || region == REGION_DATA)
    return USE_ACTIVATIONS;
  return region == REGION_REDUNDANCY ? USE_REDUNDANCY : USE_STATE;
}

/* Under cuda, the regions and their check bits are on the GPUs, and the snapshot and the ledger on
 * the host. The buffers are divided between the two, so they are not counted. */
static void add_uses(uint64_t *bytes, const struct job *job, int rank, bool of_gpus) {
  struct budget budget = engine_budget(job, rank);
  bool on_gpu = job_is_on_gpu(job);
  for (enum region_id region = 0; region < REGION_COUNT; region++) {
    if (on_gpu != of_gpus || tier_is_device(&job->scenario->tiers[region]))
      continue;
    bytes[use_of(region)] += budget.regions[region];
    bytes[USE_CHECK_BITS] += code_check_bytes(job->code, budget.regions[region]);
  }
  if (!of_gpus) {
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

void fit_append_largest_uses(char *out, size_t size, const struct job *job,
                             const struct tightest *tightest) {
  static const char *const introductions[] = {"; the need includes", " and"};
  uint64_t bytes[USE_COUNT] = {0};
  for (int rank = 0; rank < job->site->ranks; rank++)
    if (job->site->host_of[rank] == tightest->host)
      add_uses(bytes, job, rank, tightest->of_gpus);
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
  int workers;        /* ranks that train, or 0 for the job's own ranks on its own hosts */
  int ranks_per_host; /* on hosts like the job's tightest */
};

static bool fits_on_site(const struct job *job, const struct layout *layout,
                         const struct site *site) {
  struct scenario scenario = *job->scenario;
  scenario.batch = layout->batch;
  scenario.stages = layout->stages;
  struct job changed = *job;
  changed.scenario = &scenario;
  changed.site = site;
  changed.members += site->ranks - job->site->ranks;
  struct error ignored;
  if (!sharing_assign_groups(&changed, &ignored))
    return false;
  struct job trial;
  bool fits = job_try_shape(&trial, &changed, &job->model.shape, &ignored) && fit_has_room(&trial);
  job_drop_shape(&trial);
  free(changed.group_of);
  return fits;
}

static int ranks_of(const struct job *job, const struct layout *layout) {
  return layout->workers + (int)(job->scenario->servers + job->scenario->spares);
}

static bool fits_on_hosts(const struct job *job, const struct layout *layout,
                          const struct site_host *like) {
  int members = layout->workers + (int)job->scenario->servers;
  if (members <= job->partition.stripes.shares) /* redundancy lies on other ranks */
    return false;
  struct site site;
  struct error ignored;
  bool fits =
      site_imagine_hosts(&site, like, ranks_of(job, layout), layout->ranks_per_host, &ignored);
  site.gpus_shared = job->site->gpus_shared;
  fits = fits && fits_on_site(job, layout, &site);
  site_free(&site);
  return fits;
}

/* Sets `stages` to the job's own number, doubled as often as it takes to fit. */
static bool find_stages(const struct job *job, struct layout *layout,
                        const struct site_host *like) {
  uint64_t most_for_layers = max_u64(1, job->model.shape.layers / job->scenario->chunks);
  uint64_t most = min_u64(most_for_layers, (uint64_t)layout->workers);
  for (layout->stages = job->scenario->stages; layout->stages <= most; layout->stages *= 2)
    if (fits_on_hosts(job, layout, like))
      return true;
  return false;
}

/* Sets `workers` in the same way. If the most will not do, it is taken that no fewer will, which
 * saves laying them all out. */
static bool find_workers(const struct job *job, struct layout *layout,
                         const struct site_host *like) {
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

/* Each rank has activations and buffers of its own, so one on a host may fit where several never
 * do. */
static bool spread(const struct job *job, struct layout *layout, const struct site_host *like) {
  layout->ranks_per_host = 1;
  if (!find_workers(job, layout, like))
    return false;
  struct layout packed = *layout;
  packed.ranks_per_host = like->ranks;
  if (like->ranks > 1 && find_workers(job, &packed, like))
    *layout = packed;
  return true;
}

/* The microbatch shrinks first, since that leaves the model's task as it is. */
static bool halve_batch(struct batch *batch) {
  if (batch->micro_size > 1)
    batch->micro_size /= 2;
  else if (batch->seq_len / 2 >= SHORTEST_SEQUENCE)
    batch->seq_len /= 2;
  else
    return false;
  return true;
}

void fit_append_remedy(char *out, size_t size, const char *remedy) {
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
  fit_append_remedy(out, size, remedy);
}

static bool shrink(const struct job *job, struct layout *layout) {
  while (halve_batch(&layout->batch))
    if (fits_on_site(job, layout, job->site))
      return true;
  return false;
}

static bool shrink_and_spread(const struct job *job, struct layout *layout,
                              const struct site_host *like) {
  struct layout smallest = *layout;
  while (halve_batch(&smallest.batch))
    continue;
  if (!spread(job, &smallest, like)) /* the model itself is too large, whatever the batch */
    return false;
  while (halve_batch(&layout->batch))
    if (spread(job, layout, like))
      return true;
  return false;
}

void fit_append_remedies(char *out, size_t size, const struct job *job) {
  const struct layout own = {.batch = job->scenario->batch, .stages = job->scenario->stages};
  int tightest = fit_find_tightest(job, (struct amount){.share = 1}).host;
  const struct site_host *like = &job->site->hosts[tightest];
  struct layout layout = own;
  bool batch_will_do = shrink(job, &layout);
  if (batch_will_do)
    append_layout(out, size, job, &layout);
  if (job_is_per_host(job)) /* every host has a whole copy of the job, so more would not help */
    return;
  layout = own;
  if (spread(job, &layout, like) || (!batch_will_do && shrink_and_spread(job, &layout, like)))
    append_layout(out, size, job, &layout);
}
