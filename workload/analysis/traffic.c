#include "workload/analysis/traffic.h"

#include "base/numbers.h"
#include "comm/ps/gradient_reducer.h"
#include "comm/ps/sharded_state.h"
#include "workload/analysis/traffic_passes.h"

/* A rank's part in the reduction of one kind of flat buffer, and in the pull of it. */
static void add_pushes_and_pulls(struct traffic *traffic, const struct partition *partition,
                                 int rank, enum buffer_kind kind) {
  const struct shard_map *shards = &partition->shards;
  struct shard_map summers = reducer_summers(shards);
  int stage = mesh_place(&shards->mesh, rank).stage;
  bool is_worker = stage != NO_STAGE;
  bool bf16 = reducer_sends_bf16(shards);
  struct flat_buffer flat = shards_buffer(shards, is_worker ? stage : 0, kind);
  uint64_t owned = shards_owned_of_kind(shards, rank, kind);
  uint64_t summed = shards_owned_of_kind(&summers, rank, kind);
  uint64_t stages = (uint64_t)shards_user_stages(flat.users);
  uint64_t accumulators = is_worker ? (uint64_t)flat.users.count / stages : 0;
  uint64_t other_readers = stages * (uint64_t)flat.copies - is_worker;

  if (is_worker)
    traffic->sent[TAG_GRADIENTS] += accumulators * (flat.bytes - summed) >> bf16;
  if (shards->mesh.replicated)
    traffic->sent[TAG_SUMS] += other_readers * summed >> bf16;
  else if (!partition->cached)
    traffic->sent[TAG_WEIGHTS] += other_readers * shards_narrow(shards, owned);
  uint64_t contributions = (uint64_t)flat.users.count * (uint64_t)flat.copies;
  traffic->received[TAG_GRADIENTS] += (contributions - accumulators) * summed >> bf16;
  if (shards->mesh.replicated)
    traffic->received[TAG_SUMS] += (flat.bytes - summed) >> bf16;
  else if (is_worker && !partition->cached && !shards_reads_shared_weights(shards, rank))
    traffic->received[TAG_WEIGHTS] += shards_narrow(shards, flat.bytes - owned);
  if (partition->delivery.asynchronous || reducer_skips(shards, flat.users.count * flat.copies))
    return;
  traffic->loaded[REGION_GRADIENTS] += accumulators * flat.bytes;
  traffic->stored[REGION_GRADIENTS] += owned;
}

static void add_all_reduce(struct traffic *traffic, const struct shard_map *shards,
                           struct rank_group group, uint64_t bytes) {
  bool bf16 = reducer_sends_bf16(shards);
  struct operand sums = {REGION_GRADIENTS, 0, bf16};
  uint64_t own =
      bytes / shards->block_bytes * traffic_own_part(shards->block_bytes, GRANULE_BYTES, group) +
      traffic_own_part(bytes % shards->block_bytes, GRANULE_BYTES, group);
  if (group.count > 1)
    traffic_add_collective(traffic,
                           (struct collective_traffic){COLLECTIVE_ALL_REDUCE, TAG_SUMS, group.count,
                                                       bytes >> bf16, own >> bf16, sums, sums});
}

/* All that turns a rank's gradients into sums after its passes, and sends its weights before. */
static void add_reduction(struct traffic *traffic, const struct partition *partition, int rank) {
  const struct shard_map *shards = &partition->shards;
  for (enum buffer_kind kind = 0; kind < BUFFER_KINDS; kind++) {
    if (!shards->sharded_gradients)
      add_pushes_and_pulls(traffic, partition, rank, kind);
    if (shards->group || shards->tied_per_stage)
      add_all_reduce(traffic, shards, sharded_co_owners(shards, rank, kind == BUFFER_TIED),
                     shards_owned_of_kind(shards, rank, kind));
  }
}

/* A reader of a host's shared weights is not sent what it uses and does not own. */
static void add_pull(struct traffic *traffic, const struct partition *partition, int rank) {
  const struct shard_map *shards = &partition->shards;
  uint64_t owned = shards_owned_bytes(shards, rank);
  uint64_t stored = partition_region_bytes(partition, rank, REGION_WEIGHTS);
  bool reads_shared_weights = shards_reads_shared_weights(shards, rank);
  if (!reads_shared_weights || !shards->mesh.replicated)
    traffic->loaded[REGION_MASTER] += owned;
  if (!reads_shared_weights)
    traffic->stored[REGION_WEIGHTS] += stored;
  else
    traffic->sent[TAG_WEIGHTS] -= stored - shards_narrow(shards, owned);
}

static void add_synchronous_update(struct traffic *traffic, const struct partition *partition,
                                   int rank) {
  uint64_t owned = shards_owned_bytes(&partition->shards, rank);
  traffic->loaded[REGION_GRADIENTS] += owned;
  if (partition->has_gradient_norm) {
    uint64_t saved = range_length(shards_saved(&partition->shards, rank));
    traffic->loaded_besides[REGION_GRADIENTS] += saved;
    traffic->reread_bytes += saved;
  }
  for (enum region_id region = REGION_MASTER; region_is_owned(region); region++)
    traffic_rewrite(traffic, region, owned);
  traffic_rewrite(traffic, REGION_REDUNDANCY, stripes_applied_bytes(&partition->stripes, rank));
  traffic->sent[TAG_REDUNDANCY] += (uint64_t)partition->stripes.shares * OWNED_REGIONS * owned;
  if (partition_has_resident_weights(partition)) {
    add_pull(traffic, partition, rank);
    return;
  }
  /* The update has two phases, and both read the moments. */
  uint64_t *loaded = partition->cached ? traffic->loaded : traffic->loaded_besides;
  loaded[REGION_MOMENT1] += owned;
  loaded[REGION_MOMENT2] += owned;
  traffic->reread_bytes += partition->cached ? 0 : 2 * owned;
}

/* Applying redundancy is left out. A tied embedding is pushed twice, and one rank's part of the
 * redundancy for the second push has no closed form. */
static void add_asynchronous_updates(struct traffic *traffic, const struct partition *partition,
                                     int rank) {
  const struct shard_map *shards = &partition->shards;
  uint64_t updated =
      (uint64_t)shards->mesh.replicas *
      (shards_owned_bytes(shards, rank) + shards_owned_of_kind(shards, rank, BUFFER_TIED));
  traffic->loaded[REGION_GRADIENTS] += partition_region_bytes(partition, rank, REGION_GRADIENTS);
  for (enum region_id region = REGION_MASTER; region_is_owned(region); region++)
    traffic_rewrite(traffic, region, updated);
  traffic->sent[TAG_REDUNDANCY] += (uint64_t)partition->stripes.shares * OWNED_REGIONS * updated;
}

static void add_pipeline(struct traffic *traffic, const struct partition *partition, int stage) {
  const struct schedule *schedule = &partition->schedule;
  uint64_t bytes =
      schedule->microbatches *
      shards_narrow(&partition->shards, partition_boundary_floats(partition) * sizeof(float));
  if (stage == NO_STAGE || schedule->stages == 1)
    return;
  traffic->sent[TAG_FORWARD] += (schedule->chunks - (stage == schedule->stages - 1)) * bytes;
  traffic->sent[TAG_BACKWARD] += (schedule->chunks - (stage == 0)) * bytes;
  traffic->received[TAG_FORWARD] += (schedule->chunks - (stage == 0)) * bytes;
  traffic->received[TAG_BACKWARD] += (schedule->chunks - (stage == schedule->stages - 1)) * bytes;
}

/* All of a rank's step except its passes through layers. */
static void add_exchange(struct traffic *traffic, const struct partition *partition, int rank) {
  traffic->stored[REGION_DATA] += partition_region_bytes(partition, rank, REGION_DATA);
  if (model_is_embedding(partition->model))
    return;
  add_pipeline(traffic, partition, mesh_place(&partition->shards.mesh, rank).stage);
  add_reduction(traffic, partition, rank);
  if (partition->delivery.asynchronous)
    add_asynchronous_updates(traffic, partition, rank);
  else
    add_synchronous_update(traffic, partition, rank);
}

static void add_rank(struct traffic *traffic, const struct partition *partition, int rank,
                     uint64_t experts) {
  int stage = mesh_place(&partition->shards.mesh, rank).stage;
  for (uint64_t layer = 0; layer < partition->model->layer_count; layer++)
    if (partition_layer_stage(partition, layer) == stage)
      traffic_add_layer(traffic, partition, layer, rank, experts);
  add_exchange(traffic, partition, rank);
}

void traffic_add_step(struct traffic *traffic, const struct partition *partition, int rank) {
  add_rank(traffic, partition, rank, partition->model->shape.experts.per_token);
}

static uint64_t most_experts(const struct partition *partition) {
  return batch_tokens(&partition->batch) * partition->model->shape.experts.per_token;
}

void traffic_add_world(struct traffic *traffic, const struct partition *partition) {
  uint64_t sent_before = traffic->sent[TAG_REDUNDANCY];
  for (uint64_t layer = 0; layer < partition->model->layer_count; layer++)
    traffic_add_layer(traffic, partition, layer, WHOLE_STAGE, most_experts(partition));
  for (int rank = 0; rank < mesh_ranks(&partition->shards.mesh); rank++)
    add_exchange(traffic, partition, rank);
  if (partition->delivery.asynchronous)
    traffic_rewrite(traffic, REGION_REDUNDANCY, traffic->sent[TAG_REDUNDANCY] - sent_before);
}

void traffic_add_job(struct traffic *traffic, const struct partition *partition) {
  const struct mesh *mesh = &partition->shards.mesh;
  if (mesh->virtual_peers == 0)
    traffic_add_world(traffic, partition);
  for (int rank = 0; mesh->virtual_peers > 0 && rank < mesh_real_ranks(mesh); rank++)
    add_rank(traffic, partition, rank, most_experts(partition));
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

struct traffic_offload traffic_offload(const struct partition *partition) {
  const struct shard_map *shards = &partition->shards;
  struct traffic_offload offload = {0};
  struct traffic reduction = {0};
  struct traffic update = {0};
  for (int rank = 0; rank < mesh_real_ranks(&shards->mesh); rank++) {
    uint64_t owned = shards_owned_bytes(shards, rank);
    offload.device_update += owned + shards_narrow(shards, owned);
    add_reduction(&reduction, partition, rank);
    add_synchronous_update(&update, partition, rank);
  }
  offload.host_reduce = 2 * (reduction.sent[TAG_GRADIENTS] + reduction.sent[TAG_SUMS]);
  offload.device_reduce = reduction.loaded[REGION_GRADIENTS] + reduction.stored[REGION_GRADIENTS];
  for (enum region_id region = REGION_MASTER; region_is_owned(region); region++)
    offload.host_update += update.loaded[region] + update.stored[region];
  return offload;
}
