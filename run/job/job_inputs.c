#include "run/job/job_inputs.h"

#include <inttypes.h>

#include "workload/data/loader.h"

/* Finds whether the weights hold an output head that differs from the embedding. Weights that
 * cannot be opened are left for job_open_weights() to report. */
static bool find_own_head(const struct shape *shape, const char *path, bool *found,
                          struct error *error) {
  struct model model = {0};
  struct safetensors weights = {0};
  struct error ignored;
  bool opened =
      model_build(&model, shape, &ignored) && safetensors_open(&weights, path, &model, &ignored);
  bool ok = !opened || safetensors_head_differs(&weights, found, error);
  safetensors_close(&weights);
  model_free(&model);
  return ok;
}

bool job_load_shape(struct job *job, struct shape *shape, struct error *error) {
  const char *weights = job->scenario->weights.text;
  if (!shape_load(shape, job->scenario->model.text, error))
    return scenario_blame(job->scenario, "model", error);
  bool own_head = false;
  if (shape->tied && weights[0] && !find_own_head(shape, weights, &own_head, error))
    return scenario_blame(job->scenario, "weights", error);
  if (own_head) {
    shape->tied = false;
    job_warn(job, "the head is not tied, in spite of tie_word_embeddings: `weights` has one that "
                  "differs from the embedding");
  }
  return true;
}

static void warn_of_tokens(struct job *job) {
  const struct token_file *tokens = &job->tokens;
  const struct left_out *left_out = &tokens->left_out;
  if (left_out->held_out.count > 0)
    job_warn(job, "left out the validation and test shards in data.path: %" PRIu64 ", such as %s",
             left_out->held_out.count, left_out->held_out.example);
  if (left_out->other.count > 0)
    job_warn(job, "left out what is not a shard in data.path: %" PRIu64 ", such as %s",
             left_out->other.count, left_out->other.example);
  if (tokens->looks_wider)
    job_warn(job, "data.dtype is %s, but the ids in %s look wider",
             token_dtype_names[tokens->dtype], tokens->path.text);
}

bool job_open_tokens(struct job *job, struct error *error) {
  const struct scenario *scenario = job->scenario;
  const struct batch *batch = &scenario->batch;
  if (scenario->data_dtype != TOKEN_DTYPE_UNSET && !scenario->data_path.text[0])
    return fail_key(scenario, "data.dtype", error, "describes a token file, so it needs data.path");
  if (!token_file_open(&job->tokens, scenario->data_path.text, scenario->data_dtype,
                       job->model.shape.vocabulary, error))
    return scenario_blame(job->scenario, "data.path", error);
  warn_of_tokens(job);
  if (model_is_embedding(&job->model))
    zipf_start(&job->tokens.rows, job->model.shape.vocabulary, scenario->zipf);
  if (job->tokens.count <= batch->seq_len)
    return fail_key(scenario, "data.path", error,
                    "%s has %" PRIu64 " tokens, but one sample needs %" PRIu64
                    "; use a longer file or a lower batch.seq_len",
                    job->tokens.path.text, job->tokens.count, batch->seq_len + 1);
  uint64_t samples = (job->tokens.count - 1) / batch->seq_len;
  uint64_t per_step =
      (uint64_t)job->partition.shards.mesh.replicas * batch->microbatches * batch->micro_size;
  if (scenario->order == ORDER_SEQUENTIAL && scenario->given_steps > 0 &&
      samples / per_step < scenario->steps)
    job_warn(job, "the token file has %" PRIu64 " samples, so step %" PRIu64 " wraps to its start",
             samples, samples / per_step + 1);
  return true;
}

bool job_open_weights(struct job *job, struct error *error) {
  const char *path = job->scenario->weights.text;
  if (path[0] && !safetensors_open(&job->weights, path, &job->model, error))
    return scenario_blame(job->scenario, "weights", error);
  if (job->weights.unused)
    job_warn(job, "the model has no place for %" PRIu64 " of the tensors in `weights`, such as %s",
             job->weights.unused, job->weights.unused_example);
  const char *dropout_keys = job->model.shape.dropout_keys;
  if (job->scenario->compute == COMPUTE_REAL && dropout_keys[0])
    job_warn(job, "there is no dropout, so the loss is that of the model with 0 for %s",
             dropout_keys);
  return true;
}

bool job_check_tokens(const struct job *job, struct error *error) {
  return token_file_check(&job->tokens, error) || scenario_blame(job->scenario, "data.path", error);
}
