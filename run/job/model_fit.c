#include "run/job/model_fit.h"

#include <inttypes.h>

#include "base/text.h"
#include "run/job/job_layout.h"
#include "run/job/job_memory.h"

enum { WIDTH_STEP = 8 };

struct search {
  const struct job *job;
  struct amount amount;
  struct host_need last; /* this and `parameters` are of the last shape that could be laid out */
  uint64_t parameters;
};

static bool fits(struct search *search, const struct shape *shape) {
  struct job candidate = *search->job;
  struct error ignored;
  bool possible = job_layout_build(&candidate, shape, &ignored);
  if (possible) {
    search->last = job_memory_tightest_host(&candidate, search->amount);
    search->parameters = candidate.model.parameters;
  }
  job_free_layout(&candidate);
  return possible && search->last.need_bytes <= search->last.limit_bytes;
}

/* Grows one dimension of a shape that fits, in multiples of `step`, for as long as it still fits.
 * The stride doubles until the first failure, and halves from then on. */
static void grow(struct search *search, struct shape *shape, uint64_t *dimension, uint64_t step,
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

static uint64_t *mlp_width(struct shape *shape) {
  return shape_has_experts(shape, shape->layers - 1) ? &shape->experts.intermediate
                                                     : &shape->intermediate;
}

static bool find_shape(struct search *search, struct shape *shape) {
  if (!choose_width(search, shape))
    return false;
  grow(search, shape, &shape->layers, 1, SHAPE_MAX_LAYERS);
  grow(search, shape, mlp_width(shape), WIDTH_STEP, SHAPE_MAX_WIDTH);
  return fits(search, shape); /* leaves the figures of the final shape in `search` */
}

uint64_t model_fit_parameters(const struct job *job, struct amount amount) {
  struct search search = {.job = job, .amount = amount};
  struct shape shape = job->model.shape;
  return find_shape(&search, &shape) ? search.parameters : 0;
}

bool model_fit_choose(struct job *job, struct shape *shape, struct error *error) {
  struct search search = {.job = job, .amount = job->scenario->fit};
  const struct shape before = *shape;
  if (search.amount.share > 0 && job->cluster->no_gpu.code != CODE_OK)
    return fail_input(error, "a share is of the GPUs' memory, and %s; give a size",
                      job->cluster->no_gpu.message);
  if (!find_shape(&search, shape))
    return fail_input(error,
                      "even the smallest model of this kind needs more%s%s; allow more, or use "
                      "fewer ranks or a smaller batch",
                      search.last.need_bytes ? ": " : "",
                      search.last.need_bytes ? show_size(search.last.need_bytes).text : "");
  const uint64_t *mlp = mlp_width(shape);
  text_format(
      job->fit_note, sizeof job->fit_note,
      "layers %" PRIu64 " to %" PRIu64 ", hidden %" PRIu64 " to %" PRIu64 ", heads %" PRIu64
      " to %" PRIu64 ", MLP width %" PRIu64 " to %" PRIu64 ": %s of the %s allowed on a host",
      before.layers, shape->layers, before.hidden, shape->hidden, before.heads, shape->heads,
      mlp == &shape->intermediate ? before.intermediate : before.experts.intermediate, *mlp,
      show_size(search.last.need_bytes).text, show_size(search.last.limit_bytes).text);
  return true;
}

void model_fit_restore(struct job *job, struct shape *shape) {
  const struct fitted_size *fitted_size = &job->scenario->fitted_size;
  while (shape->hidden < fitted_size->hidden && shape_widen(shape))
    continue;
  while (shape->hidden > fitted_size->hidden && shape_narrow(shape))
    continue;
  shape->layers = min_u64(fitted_size->layers, SHAPE_MAX_LAYERS);
  shape->intermediate = min_u64(fitted_size->intermediate, SHAPE_MAX_WIDTH);
  shape->experts.intermediate = min_u64(fitted_size->expert_intermediate, SHAPE_MAX_WIDTH);
  text_format(job->fit_note, sizeof job->fit_note,
              "%" PRIu64 " layers, hidden %" PRIu64 ", as fitted when the run began", shape->layers,
              shape->hidden);
}
