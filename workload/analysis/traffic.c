#include "workload/analysis/traffic.h"

#include "base/numbers.h"
#include "comm/ps/gradient_reducer.h"

/* Bytes that are loaded, and stored again in the same place. */
static void rewrite(struct traffic *traffic, enum region_id region, uint64_t bytes) {
  traffic->loaded[region] += bytes;
  traffic->stored[region] += bytes;
  traffic->rewritten += region == REGION_REDUNDANCY ? 0 : bytes;
}

/* Adds one access for every microbatch of `replicas` replicas. `experts` is how many of a layer's
 * routed experts a microbatch is taken to use. */
static void add_access(struct traffic *traffic, const struct partition *partition, uint64_t layer,
                       struct mem_access access, uint64_t replicas, uint64_t experts) {
  const struct tensor *tensor = &partition->model->tensors[access.tensor];
  struct span activations = partition_activations(partition, access.kind, layer, 0);
  uint64_t times = replicas * partition->batch.microbatches;
  uint64_t used_bytes = tensor->expert <= experts ? tensor->bytes : 0;
  if (tensor->form == FORM_TABLE)
    used_bytes = batch_tokens(&partition->batch) * table_window(tensor, 0).bytes;
  switch (access.kind) {
  case MEM_READ_TOKENS:
    traffic->loaded[REGION_DATA] += times * partition_tokens(partition, 0).bytes;
    break;
  case MEM_READ_WEIGHTS:
  case MEM_READ_ROWS:
    traffic->loaded[REGION_WEIGHTS] += times * shards_narrow(&partition->shards, used_bytes);
    break;
  case MEM_UPDATE_ROWS:
    rewrite(traffic, REGION_WEIGHTS, times * used_bytes);
    break;
  case MEM_WRITE_GRADIENT:
  case MEM_ADD_ROW_GRADIENTS:
    traffic->stored[REGION_GRADIENTS] += replicas * tensor->bytes;
    if (access.kind == MEM_WRITE_GRADIENT) /* a replica's first microbatch does not add */
      times -= replicas;
    rewrite(traffic, REGION_GRADIENTS, times * used_bytes);
    break;
  case MEM_DEFER_GRADIENT:
    break;
  case MEM_STORE_SAVED:
  case MEM_STORE_DEFERRED:
    traffic->stored[REGION_ACTIVATIONS] += times * activations.bytes;
    break;
  case MEM_LOAD_SAVED:
  case MEM_LOAD_DEFERRED:
    traffic->loaded[REGION_ACTIVATIONS] += times * activations.bytes;
  }
}

/* All the passes of a step through one layer. */
static void add_layer(struct traffic *traffic, const struct partition *partition, uint64_t layer,
                      uint64_t replicas, uint64_t experts) {
  static const enum pass_kind whole[] = {PASS_FORWARD, PASS_BACKWARD, 0};
  static const enum pass_kind split[] = {PASS_FORWARD, PASS_INPUT_GRADIENT, PASS_WEIGHT_GRADIENT,
                                         0};
  bool splits = partition->schedule.kind == SCHEDULE_ZB_H1;
  for (const enum pass_kind *pass = splits ? split : whole; *pass; pass++) {
    const struct mem_accesses *accesses = &partition->model->layers[layer].accesses[*pass];
    for (uint64_t i = 0; i < accesses->count; i++)
      add_access(traffic, partition, layer, accesses->list[i], replicas, experts);
  }
}

/* The bytes of gradients that a rank gives the reducer, which may skip all but a tied embedding. */
static uint64_t contributed(const struct shard_map *shards, int rank) {
  int stage = mesh_place(&shards->mesh, rank).stage;
  if (stage == NO_STAGE)
    return 0;
  uint64_t bytes = shards_gradients_bytes(shards, stage);
  return reducer_skips(shards, false) ? bytes - shards->stage_bytes[stage] : bytes;
}

/* The bytes of summed gradients that the reducer stores on a rank. */
static uint64_t summed(const struct shard_map *shards, int rank) {
  return reducer_skips(shards, false) ? shards_owned_shared_bytes(shards, rank)
                                      : shards_owned_bytes(shards, rank);
}

static void add_synchronous_update(struct traffic *traffic, const struct partition *partition,
                                   int rank) {
  const struct shard_map *shards = &partition->shards;
  uint64_t owned = shards_owned_bytes(shards, rank);
  bool reads_shared_weights = shards_reads_shared_weights(shards, rank);
  traffic->loaded[REGION_GRADIENTS] += contributed(shards, rank) + owned;
  traffic->stored[REGION_GRADIENTS] += summed(shards, rank);
  for (enum region_id region = REGION_MASTER; region_is_owned(region); region++)
    rewrite(traffic, region, owned);
  if (partition->cached) { /* The update has two phases, and both read the moments. */
    traffic->loaded[REGION_MOMENT1] += owned;
    traffic->loaded[REGION_MOMENT2] += owned;
  } else { /* The pull reads master, and writes the worker's own copy of the weights. */
    if (!reads_shared_weights || !shards->mesh.replicated)
      traffic->loaded[REGION_MASTER] += owned;
    if (!reads_shared_weights)
      traffic->stored[REGION_WEIGHTS] += partition_region_bytes(partition, rank, REGION_WEIGHTS);
  }
  rewrite(traffic, REGION_REDUNDANCY, stripes_applied_bytes(&partition->stripes, rank));
}

/* Redundancy is left out. A tied embedding is pushed twice, and one rank's part of the redundancy
 * for the second push has no closed form. */
static void add_asynchronous_updates(struct traffic *traffic, const struct partition *partition,
                                     int rank) {
  const struct shard_map *shards = &partition->shards;
  uint64_t updated = (uint64_t)shards->mesh.replicas *
                     (shards_owned_bytes(shards, rank) + shards_owned_shared_bytes(shards, rank));
  traffic->loaded[REGION_GRADIENTS] += partition_region_bytes(partition, rank, REGION_GRADIENTS);
  for (enum region_id region = REGION_MASTER; region_is_owned(region); region++)
    rewrite(traffic, region, updated);
}

/* All of a rank's step except its forward and backward passes. */
static void add_exchange(struct traffic *traffic, const struct partition *partition, int rank) {
  traffic->stored[REGION_DATA] += partition_region_bytes(partition, rank, REGION_DATA);
  if (model_is_embedding(partition->model))
    return;
  if (partition->delivery.asynchronous)
    add_asynchronous_updates(traffic, partition, rank);
  else
    add_synchronous_update(traffic, partition, rank);
}

void traffic_add_step(struct traffic *traffic, const struct partition *partition, int rank) {
  int stage = mesh_place(&partition->shards.mesh, rank).stage;
  for (uint64_t layer = 0; layer < partition->model->layer_count; layer++)
    if (partition_layer_stage(partition, layer) == stage)
      add_layer(traffic, partition, layer, 1, partition->model->shape.experts.per_token);
  add_exchange(traffic, partition, rank);
}

void traffic_add_job(struct traffic *traffic, const struct partition *partition) {
  const struct mesh *mesh = &partition->shards.mesh;
  uint64_t experts = batch_tokens(&partition->batch) * partition->model->shape.experts.per_token;
  for (uint64_t layer = 0; layer < partition->model->layer_count; layer++)
    add_layer(traffic, partition, layer, (uint64_t)mesh->replicas, experts);
  for (int rank = 0; rank < mesh_ranks(mesh); rank++)
    add_exchange(traffic, partition, rank);
  if (partition->delivery.asynchronous)
    rewrite(traffic, REGION_REDUNDANCY, traffic_sent(partition).redundancy);
}

static uint64_t useful_sum(const uint64_t *by_region) {
  uint64_t sum = 0;
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    sum += region == REGION_REDUNDANCY ? 0 : by_region[region];
  return sum;
}

uint64_t traffic_useful_bytes(const struct traffic *traffic) {
  return useful_sum(traffic->loaded) + useful_sum(traffic->stored);
}

struct traffic_mix traffic_mix(const struct traffic *traffic) {
  uint64_t update = 2 * traffic->rewritten;
  uint64_t rest = traffic_useful_bytes(traffic) - update;
  uint64_t copy = min_u64(rest, 2 * (useful_sum(traffic->stored) - traffic->rewritten));
  return (struct traffic_mix){rest - copy, update, copy};
}

/* What the readers of a host's shared weights are not sent: all that they use and do not own. */
static uint64_t saved_by_sharing(const struct shard_map *shards) {
  uint64_t bytes = 0;
  for (int rank = 0; shards->weights_writers && rank < mesh_workers(&shards->mesh); rank++)
    if (shards_reads_shared_weights(shards, rank))
      bytes += shards_weights_bytes(shards, mesh_place(&shards->mesh, rank).stage) -
               shards_owned_bytes(shards, rank);
  return shards_narrow(shards, bytes);
}

struct traffic_sent traffic_sent(const struct partition *partition) {
  const struct shard_map *shards = &partition->shards;
  const struct mesh *mesh = &shards->mesh;
  uint64_t bytes = partition->model->bytes;
  uint64_t replicas = (uint64_t)mesh->replicas;
  uint64_t remote = replicas - (mesh->servers == 0); /* a stage's workers other than an owner */
  uint64_t links =
      mesh->stages > 1 ? (uint64_t)schedule_virtual_stages(&partition->schedule) - 1 : 0;
  uint64_t boundary = partition_boundary_floats(partition) * sizeof(float);
  if (model_is_embedding(partition->model))
    return (struct traffic_sent){0};

  /* A tied embedding also goes to the last stage, unless there is only one stage. */
  uint64_t out =
      shards_narrow(shards, remote * bytes + (links ? replicas : 0) * shards->shared_bytes);
  uint64_t updated = bytes;
  if (partition->delivery.asynchronous)
    updated = replicas * (bytes + shards->shared_bytes);
  else if (mesh->replicated)
    updated = replicas * (bytes + (links ? shards->shared_bytes : 0));
  return (struct traffic_sent){
      .weights = mesh->replicated || partition->cached ? 0 : out - saved_by_sharing(shards),
      .gradients = shards_narrow(shards, remote * bytes +
                                             (links ? replicas : remote) * shards->shared_bytes),
      .sums = mesh->replicated ? out : 0,
      .pipeline =
          shards_narrow(shards, 2 * links * replicas * partition->batch.microbatches * boundary),
      .redundancy = (uint64_t)partition->stripes.shares * OWNED_REGIONS * updated};
}

struct traffic_offload traffic_offload(const struct partition *partition) {
  const struct shard_map *shards = &partition->shards;
  struct traffic_sent sent = traffic_sent(partition);
  struct traffic_offload offload = {.host_reduce = 2 * (sent.gradients + sent.sums)};
  struct traffic step = {0};
  for (int rank = 0; rank < mesh_ranks(&shards->mesh); rank++) {
    uint64_t owned = shards_owned_bytes(shards, rank);
    offload.device_reduce += contributed(shards, rank) + summed(shards, rank);
    offload.device_update += owned + shards_narrow(shards, owned);
    add_exchange(&step, partition, rank);
  }
  for (enum region_id region = REGION_MASTER; region_is_owned(region); region++)
    offload.host_update += step.loaded[region] + step.stored[region];
  return offload;
}
