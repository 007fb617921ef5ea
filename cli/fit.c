#include "cli/fit.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/text.h"
#include "cli/engine.h"
#include "cli/job_gpu.h"

/* What a rank needs beside its plan: the program, MPI, and OpenBLAS's buffers. */
#define RUNTIME_BYTES (48 * MIB)

enum { WIDTH_STEP = 8 };

/* The host that is furthest over its limit, or nearest to it. */
struct tightest {
  int host;
  uint64_t need_bytes, limit_bytes;
  bool of_gpus;
};

static uint64_t limit_of(const struct site_host *host, struct amount amount) {
  uint64_t available = host->facts.available_bytes;
  uint64_t usable = available - min_u64(available, (uint64_t)host->ranks * RUNTIME_BYTES);
  return amount.bytes ? amount.bytes
                      : min_u64(usable, (uint64_t)(amount.share * (double)available));
}

static struct tightest tighter(struct tightest a, struct tightest b) {
  return (double)b.need_bytes - (double)b.limit_bytes > (double)a.need_bytes - (double)a.limit_bytes
             ? b
             : a;
}

/* Under cuda the amount is of the GPUs' memory, and the host's need only suffice. */
static struct tightest tightest_on(const struct job *job, int host, struct amount amount) {
  const struct site *site = job->site;
  const struct site_host *it = &site->hosts[host];
  bool on_gpu = job_is_on_gpu(job);
  struct tightest own = {host, 0, limit_of(it, on_gpu ? (struct amount){.share = 1} : amount),
                         false};
  struct tightest gpus = {
      host, 0, amount.bytes ? amount.bytes : (uint64_t)(amount.share * (double)it->gpu_bytes),
      true};
  for (int rank = 0; rank < site->ranks; rank++) {
    struct budget budget =
        site->host_of[rank] == host ? engine_budget(job, rank) : (struct budget){0};
    own.need_bytes += budget.total_bytes - budget.device_bytes;
    gpus.need_bytes = max_u64(gpus.need_bytes, (uint64_t)it->ranks * budget.device_bytes);
  }
  return on_gpu && own.need_bytes <= own.limit_bytes ? gpus : own;
}

static struct tightest find_tightest(const struct job *job, struct amount amount) {
  struct tightest tightest = tightest_on(job, 0, amount);
  for (int host = 1; host < job->site->host_count; host++)
    tightest = tighter(tightest, tightest_on(job, host, amount));
  return tightest;
}

struct search {
  const struct job *job;
  struct amount amount;
  struct tightest last; /* of the last shape that could be laid out */
  uint64_t parameters;
};

static bool fits(struct search *search, const struct shape *shape) {
  struct job trial;
  struct error ignored;
  bool possible = job_try_shape(&trial, search->job, shape, &ignored);
  if (possible) {
    search->last = find_tightest(&trial, search->amount);
    search->parameters = trial.model.parameters;
  }
  job_drop_shape(&trial);
  return possible && search->last.need_bytes <= search->last.limit_bytes;
}

/* Raises one dimension of a shape that fits, in multiples of `step`, for as long as it still does.
 */
static void stretch(struct search *search, struct shape *shape, uint64_t *dimension, uint64_t step,
                    uint64_t most) {
  bool growing = true;
  for (uint64_t stride = step; stride >= step; stride = growing ? 2 * stride : stride / 2) {
    *dimension += stride;
    if (*dimension > most || !fits(search, shape)) {
      *dimension -= stride;
      growing = false;
    }
  }
}

/* Finds a width at which about the model's own depth fits, or failing that any depth. */
static bool choose_width(struct search *search, struct shape *shape) {
  uint64_t stages = search->job->scenario->stages * search->job->scenario->chunks;
  shape->layers = max_u64(shape->layers, stages);
  if (fits(search, shape)) {
    for (struct shape wider = *shape; shape_widen(&wider) && fits(search, &wider);)
      *shape = wider;
    return true;
  }
  shape->layers = max_u64(stages, divide_up(shape->layers, 4));
  while (!fits(search, shape)) {
    if (shape_narrow(shape))
      continue;
    if (shape->layers == stages)
      return false;
    shape->layers = stages;
  }
  return true;
}

bool fit_shape(const struct job *job, struct amount amount, struct shape *shape, char *note,
               size_t note_size, struct error *error) {
  struct search search = {.job = job, .amount = amount};
  const struct shape before = *shape;
  if (amount.share > 0 && job->site->no_gpu.code != CODE_OK)
    return fail_input(error, "a share is of the GPUs' memory, and %s; give a size",
                      job->site->no_gpu.message);
  if (!choose_width(&search, shape))
    return fail_input(error,
                      "even the smallest model of this kind needs more%s%s; allow more, or use "
                      "fewer ranks or a smaller batch",
                      search.last.need_bytes ? ": " : "",
                      search.last.need_bytes ? show_size(search.last.need_bytes).text : "");
  stretch(&search, shape, &shape->layers, 1, SHAPE_MAX_LAYERS);
  uint64_t *mlp = shape_has_experts(shape, shape->layers - 1) ? &shape->experts.intermediate
                                                              : &shape->intermediate;
  stretch(&search, shape, mlp, WIDTH_STEP, SHAPE_MAX_WIDTH);
  fits(&search, shape);
  text_format(
      note, note_size,
      "layers %" PRIu64 " to %" PRIu64 ", hidden %" PRIu64 " to %" PRIu64 ", heads %" PRIu64
      " to %" PRIu64 ", MLP width %" PRIu64 " to %" PRIu64 ": %s of the %s allowed on a host",
      before.layers, shape->layers, before.hidden, shape->hidden, before.heads, shape->heads,
      mlp == &shape->intermediate ? before.intermediate : before.experts.intermediate, *mlp,
      show_size(search.last.need_bytes).text, show_size(search.last.limit_bytes).text);
  return true;
}

void fit_again(const struct fitting *fitting, struct shape *shape, char *note, size_t note_size) {
  while (shape->hidden < fitting->hidden && shape_widen(shape))
    continue;
  while (shape->hidden > fitting->hidden && shape_narrow(shape))
    continue;
  shape->layers = min_u64(fitting->layers, SHAPE_MAX_LAYERS);
  shape->intermediate = min_u64(fitting->intermediate, SHAPE_MAX_WIDTH);
  shape->experts.intermediate = min_u64(fitting->expert_intermediate, SHAPE_MAX_WIDTH);
  text_format(note, note_size,
              "%" PRIu64 " layers, hidden %" PRIu64 ", as fitted when the run began", shape->layers,
              shape->hidden);
}

bool fit_check(const struct job *job, struct error *error) {
  if (job->site->no_gpu.code != CODE_OK) {
    *error = job->site->no_gpu;
    scenario_blame(job->scenario, "device", error);
    return false;
  }
  struct tightest tightest = find_tightest(job, (struct amount){.share = 1});
  const struct site_host *host = &job->site->hosts[tightest.host];
  if (tightest.need_bytes <= tightest.limit_bytes || host->facts.total_bytes == 0)
    return true;
  uint64_t need_bytes =
      tightest.need_bytes + (tightest.of_gpus ? 0 : (uint64_t)host->ranks * RUNTIME_BYTES);
  if (tightest.of_gpus && host->gpu_bytes == 0)
    return fail_input(error,
                      "the ranks on %s leave no room on their GPUs, where each needs 1.5GiB for "
                      "CUDA and NCCL; use fewer ranks",
                      host->facts.name);
  uint64_t available = max_u64(1, tightest.of_gpus ? host->gpu_bytes : host->facts.available_bytes);
  struct search search = {.job = job, .amount = {.share = 0.9}};
  struct shape shape = job->model.shape;
  char shrink[160] = "lower the batch or the number of ranks";
  char note[256];
  if (!model_is_embedding(&job->model) &&
      fit_shape(job, search.amount, &shape, note, sizeof note, error) && fits(&search, &shape))
    text_format(shrink, sizeof shrink, "%suse fit=90%%, which gives %s parameters",
                job->scenario->weights.text[0] ? "drop `weights` and " : "",
                show_count(search.parameters).text);
  return fail_input(error,
                    "%d rank%s on %s would need %s%s, and it has %s available; %s, or spread the "
                    "job over at least "
                    "%" PRIu64 " times the hosts, with more pipeline.stages or replicas",
                    host->ranks, host->ranks == 1 ? "" : "s", host->facts.name,
                    show_size(need_bytes).text, tightest.of_gpus ? " of GPU memory" : "",
                    show_size(available).text, shrink, divide_up(need_bytes, available));
}
