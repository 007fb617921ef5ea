#include "run/job/fit.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/text.h"
#include "run/job/fit_advice.h"
#include "run/job/fit_room.h"

enum { WIDTH_STEP = 8 };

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
    search->last = fit_find_tightest(&trial, search->amount);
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

static void append_smaller_model(char *out, size_t size, const struct job *job) {
  struct search search = {.job = job, .amount = {.share = 0.9}};
  struct shape shape = job->model.shape;
  struct error ignored;
  char note[256];
  char remedy[160];
  if (model_is_embedding(&job->model) ||
      !fit_shape(job, search.amount, &shape, note, sizeof note, &ignored) || !fits(&search, &shape))
    return;
  text_format(remedy, sizeof remedy, "%suse fit=90%%, which gives %s parameters",
              job->scenario->weights.text[0] ? "drop `weights` and " : "",
              show_count(search.parameters).text);
  fit_append_remedy(out, size, remedy);
}

bool fit_check(const struct job *job, struct error *error) {
  if (job->site->no_gpu.code != CODE_OK) {
    *error = job->site->no_gpu;
    scenario_blame(job->scenario, "device", error);
    return false;
  }
  struct tightest tightest = fit_find_tightest(job, (struct amount){.share = 1});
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
  uint64_t available = tightest.of_gpus ? host->gpu_bytes : host->facts.available_bytes;
  char uses[192] = "";
  char remedies[512] = "";
  fit_append_largest_uses(uses, sizeof uses, job, &tightest);
  /* `fit` would fill whatever room another batch or other hosts made. */
  if (!scenario_has_fit(job->scenario))
    fit_append_remedies(remedies, sizeof remedies, job);
  append_smaller_model(remedies, sizeof remedies, job);
  if (!remedies[0])
    fit_append_remedy(remedies, sizeof remedies,
                      "use a smaller model and batch, or hosts with more memory");
  return fail_input(error, "%d rank%s on %s would need %s%s, and it has %s available%s; %s",
                    host->ranks, host->ranks == 1 ? "" : "s", host->facts.name,
                    show_size(need_bytes).text, tightest.of_gpus ? " of GPU memory" : "",
                    show_size(available).text, uses, remedies);
}
