#include "cli/job_inputs.h"

#include <inttypes.h>

#include "workload/loader.h"

bool job_open_tokens(struct job *job, struct error *error) {
  const struct scenario *scenario = job->scenario;
  const struct batch *batch = &scenario->batch;
  if (!token_file_open(&job->tokens, scenario->data_path.text, job->model.shape.vocabulary, error))
    return job_blame(job, "data.path", error);
  if (model_is_embedding(&job->model))
    zipf_start(&job->tokens.rows, job->model.shape.vocabulary, scenario->zipf);
  if (job->tokens.count <= batch->seq_len)
    return fail_key(scenario, "data.path", error,
                    "%s has %" PRIu64 " tokens, but one sample needs %" PRIu64
                    "; use a longer file or a lower batch.seq_len",
                    job->tokens.path.text, job->tokens.count, batch->seq_len + 1);
  uint64_t samples = (job->tokens.count - 1) / batch->seq_len;
  uint64_t per_step =
      (uint64_t)job->partition.shards.grid.replicas * batch->microbatches * batch->micro_size;
  if (scenario->order == ORDER_SEQUENTIAL && scenario->given_steps > 0 &&
      samples / per_step < scenario->steps)
    job_warn(job, "the token file has %" PRIu64 " samples, so step %" PRIu64 " wraps to its start",
             samples, samples / per_step + 1);
  return true;
}

bool job_open_weights(struct job *job, struct error *error) {
  const char *path = job->scenario->weights.text;
  if (path[0] && !weights_open(&job->weights, path, &job->model, error))
    return job_blame(job, "weights", error);
  if (job->weights.unused)
    job_warn(job, "the model has no place for %" PRIu64 " of the tensors in `weights`, such as %s",
             job->weights.unused, job->weights.unused_example);
  return true;
}

bool job_check_tokens(const struct job *job, struct error *error) {
  return token_file_check(&job->tokens, error) || job_blame(job, "data.path", error);
}
