#include "run/job/job_layout.h"

#include <inttypes.h>
#include <math.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "run/job/job_mesh.h"
#include "workload/access/framework.h"
#include "workload/model/model_slice.h"

enum { DEFAULT_STRIPE = 8 };

/* Protocol `none` caches nothing, so it needs slots only for the block in use and the prefetches.
 */
struct delivery job_layout_delivery(const struct scenario *scenario, const struct shape *shape) {
  bool asynchronous = scenario->sync != SYNC_BSP;
  return (struct delivery){.by_protocol = scenario->protocol != PROTOCOL_PUSH || asynchronous ||
                                          shape_is_embedding(shape),
                           .asynchronous = asynchronous,
                           .shared_weights = scenario->share_weights,
                           .cache_bytes = scenario->cache_bytes,
                           .most_slots =
                               scenario->protocol == PROTOCOL_NONE ? 2 * CACHE_PREFETCH + 1 : 0};
}

/* Refuses a job so large that a size computed later would overflow its type. */
static bool check_scale(const struct job *job, struct error *error) {
  const struct scenario *scenario = job->scenario;
  const struct model *model = &job->model;
  double tokens = (double)batch_tokens(&scenario->batch);
  double floats =
      (double)scenario->batch.seq_len + 4 * (double)model->shape.intermediate + 8 * GRANULE_BYTES;
  for (uint64_t layer = 0; layer < model->layer_count; layer++)
    floats += (double)(model->layers[layer].saved_floats + model->shape.hidden);
  if (scenario->framework != FRAMEWORK_NATIVE) /* temporaries move several times as much */
    floats *= 8;
  if (scenario->framework == FRAMEWORK_MEGATRON && scenario->recompute == RECOMPUTE_NONE)
    floats +=
        (double)(model->shape.layers * model->shape.heads) * (double)scenario->batch.seq_len / 2;
  double replica_bytes =
      16 * (double)scenario->batch.microbatches * (tokens * floats + (double)model->bytes);
  struct mesh mesh = job_mesh(job);
  double copies =
      fmax(mesh.replicas, job->cluster->ranks / (double)(mesh.stages * mesh.tensor * mesh.context));
  if (tokens > INT32_MAX) /* BLAS counts a product's rows in an int */
    return fail_key(scenario, "batch.micro_size", error, "times batch.seq_len must be under 2^31");
  uint64_t token_shares =
      scenario->parallel.context * (scenario->parallel.sequence ? scenario->parallel.tensor : 1);
  double sent_bytes =
      tokens / (double)token_shares * (double)model->shape.hidden * (model->shape.bf16 ? 2 : 4);
  if (scenario->stages > 1 && sent_bytes > TRANSPORT_MAX_BYTES - sizeof(struct message))
    return fail_key(
        scenario, "batch.micro_size", error,
        "the activations that a stage sends to the next exceed the 2 GiB of one message; "
        "lower it or batch.seq_len, and raise batch.microbatches");
  return replica_bytes * copies < 0x1p62 ||
         fail_input(
             error,
             "a step of this job would move more than 2^62 bytes; use a smaller model or batch");
}

bool job_layout_build(struct job *job, const struct shape *shape, struct error *error) {
  const struct scenario *scenario = job->scenario;
  job->model = job->slice = (struct model){0};
  job->partition = (struct partition){0};
  job->group_of = heap_calloc((size_t)job->members, sizeof *job->group_of);
  for (int rank = 0; rank < job->members; rank++)
    job->group_of[rank] =
        scenario->group > 0 ? (int)(rank / scenario->group) : job->cluster->host_of[rank];
  if (!job_mesh_check(job, shape, error))
    return false;
  struct partition_options options = {.mesh = job_mesh(job),
                                      .framework = job_framework(scenario),
                                      .recompute = scenario->recompute,
                                      .sequence_parallel = scenario->parallel.sequence &&
                                                           scenario->parallel.tensor > 1,
                                      .zero = job_zero_stage(scenario),
                                      .group = job_sharding_group(job),
                                      .has_spares = scenario->spares > 0,
                                      .has_gradient_norm = scenario_has_gradient_norm(scenario),
                                      .chunks = scenario->chunks,
                                      .delivery = job_layout_delivery(scenario, shape),
                                      .batch = scenario->batch,
                                      .schedule = scenario->schedule,
                                      .block_bytes = scenario->block_bytes,
                                      .shares = scenario_redundancy_shares(scenario),
                                      .most_stripe_data = 1,
                                      .host_of = job->cluster->host_of};
  if (scenario->redundancy == REDUNDANCY_PARITY)
    options.most_stripe_data =
        scenario->parity_stripe > 0 ? (int)scenario->parity_stripe : DEFAULT_STRIPE;
  if (job_is_per_host(job)) {
    options.host_of = NULL;
    options.extra_mesh_copies =
        (int)max_u64((uint64_t)job->cluster->host_count, scenario->known_hosts) - 1;
  }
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
  if (!model_build(&job->model, shape, error) || !check_scale(job, error))
    return false;
  struct slicing slicing = {options.mesh.tensor, options.mesh.expert,
                            options.framework ? options.framework->vocabulary_multiple : 1};
  bool is_whole = slicing_keeps_whole(&slicing, shape);
  if (!is_whole && !model_slice(&job->slice, &job->model, &slicing, error))
    return false;
  partition_build(&job->partition, is_whole ? &job->model : &job->slice, &options);
  return true;
}

static bool exchange_in_training(const struct shard_map *shards, struct mesh_coords a,
                                 struct mesh_coords b) {
  int stages = shards->mesh.stages;
  if (a.role == ROLE_SERVER || b.role == ROLE_SERVER)
    return a.role != b.role;
  bool neighbours = a.replica == b.replica &&
                    ((a.stage + 1) % stages == b.stage || (b.stage + 1) % stages == a.stage);
  bool same_weights = a.stage == b.stage || (shards_shared_bytes(shards, a.stage) &&
                                             shards_shared_bytes(shards, b.stage));
  return neighbours || (same_weights && shards->mesh.servers == 0);
}

void job_layout_peers(const struct job *job, int member, bool *peers) {
  const struct shard_map *shards = &job->partition.shards;
  const struct stripes *stripes = &job->partition.stripes;
  int width = stripes->shares ? stripes->data + stripes->shares : 0;
  for (int other = 0; other < job->members; other++)
    peers[other] = exchange_in_training(shards, mesh_place(&shards->mesh, member),
                                        mesh_place(&shards->mesh, other));
  /* Within a stripe, the ranks that hold data exchange messages with those that hold parity. */
  for (int ours = 0; ours < width; ours++)
    for (int theirs = 0; theirs < width; theirs++)
      if ((ours < stripes->data) != (theirs < stripes->data))
        peers[stripes_rank(stripes, stripes_of_member(stripes, member, ours), theirs)] = true;
}
