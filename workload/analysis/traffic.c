#include "workload/analysis/traffic.h"

#include "base/numbers.h"
#include "comm/ps/gradient_reducer.h"

static void rewrite(struct traffic *traffic, enum region_id region, uint64_t bytes) {
  traffic->loaded[region] += bytes;
  traffic->stored[region] += bytes;
  traffic->rewritten += region == REGION_REDUNDANCY ? 0 : bytes;
}

static void add_tensor(struct traffic *traffic, const struct partition *partition,
                       const struct tensor *tensor, struct operation operation, uint64_t experts) {
  bool table = tensor->form == FORM_TABLE;
  uint64_t used = table ? batch_tokens(&partition->batch) * table_window(tensor, 0).bytes
                  : tensor->expert <= experts ? tensor->bytes
                                              : 0;
  if (operation.kind & OP_FORWARD ||
      (operation.kind & OP_INPUT_GRADIENT && !table && tensor->form != FORM_BIAS))
    traffic->loaded[REGION_WEIGHTS] += shards_narrow(&partition->shards, used);
  if (model_is_embedding(partition->model) && operation.kind & OP_WEIGHT_GRADIENT)
    rewrite(traffic, REGION_WEIGHTS, used);
  if (model_is_embedding(partition->model) || !(operation.kind & OP_WEIGHT_GRADIENT))
    return;
  /* The first microbatch writes the accumulator and the others add to it. A table's is cleared. */
  if (operation.microbatch == 0)
    traffic->stored[REGION_GRADIENTS] += tensor->bytes;
  if (operation.microbatch > 0 || table)
    rewrite(traffic, REGION_GRADIENTS, used);
}

static void add_unit(struct traffic *traffic, const struct partition *partition, uint64_t unit,
                     struct operation operation, uint64_t experts) {
  const struct model *model = partition->model;
  enum operation_kind kind = operation.kind;
  for (uint64_t i = model->unit_starts[unit]; i < model->unit_starts[unit + 1]; i++)
    add_tensor(traffic, partition, &model->tensors[i], operation, experts);
  traffic->stored[REGION_ACTIVATIONS] +=
      kind == OP_FORWARD          ? partition_saved(partition, unit, 0).bytes
      : kind == OP_INPUT_GRADIENT ? partition_deferred(partition, unit, 0).bytes
                                  : 0;
  traffic->loaded[REGION_ACTIVATIONS] +=
      kind & OP_INPUT_GRADIENT     ? partition_saved(partition, unit, 0).bytes
      : kind == OP_WEIGHT_GRADIENT ? partition_deferred(partition, unit, 0).bytes
                                   : 0;
  if ((unit == 0 && !model_is_embedding(model)) ||
      (unit == model->unit_count - 1 && kind == OP_FORWARD))
    traffic->loaded[REGION_DATA] += partition_tokens(partition, 0).bytes;
}

static void add_times(struct traffic *sum, const struct traffic *term, uint64_t times) {
  for (enum region_id region = 0; region < REGION_COUNT; region++) {
    sum->loaded[region] += times * term->loaded[region];
    sum->stored[region] += times * term->stored[region];
  }
  sum->rewritten += times * term->rewritten;
}

/* A unit has each kind of operation once for each microbatch, and only the first differs. */
static void add_schedule(struct traffic *traffic, const struct partition *partition, int stage,
                         uint64_t replicas, uint64_t experts) {
  bool apart = partition->schedule.kind == SCHEDULE_ZB_H1;
  const enum operation_kind kinds[] = {OP_FORWARD, apart ? OP_INPUT_GRADIENT : OP_BACKWARD,
                                       OP_WEIGHT_GRADIENT};
  for (uint64_t later = 0; later < 2; later++) {
    struct traffic one = {0};
    for (uint64_t unit = 0; unit < partition->model->unit_count; unit++)
      for (int i = 0;
           partition->unit_legs[unit] % partition->schedule.stages == stage && i < 2 + apart; i++)
        add_unit(&one, partition, unit, (struct operation){kinds[i], later, 0}, experts);
    add_times(traffic, &one, replicas * (later ? partition->batch.microbatches - 1 : 1));
  }
}

/* Of some bytes, of which `shared` are of the shared run: those that the reducer has work with. */
static uint64_t reduced(const struct shard_map *shards, uint64_t bytes, uint64_t shared) {
  return reducer_skips(shards, false) ? shared : bytes;
}

/* The gradients that a rank gives the reducer, and the sums that it is left with. */
static uint64_t contributed(const struct shard_map *shards, int rank) {
  int stage = mesh_place(&shards->mesh, rank).stage;
  uint64_t bytes = stage == NO_STAGE ? 0 : shards_gradients_bytes(shards, stage);
  return stage == NO_STAGE ? 0 : reduced(shards, bytes, bytes - shards->stage_bytes[stage]);
}

static uint64_t summed(const struct shard_map *shards, int rank) {
  return reduced(shards, shards_owned_bytes(shards, rank), shards_owned_shared_bytes(shards, rank));
}

static void add_synchronous_update(struct traffic *traffic, const struct partition *partition,
                                   int rank) {
  const struct shard_map *shards = &partition->shards;
  uint64_t owned = shards_owned_bytes(shards, rank);
  bool borrows = shards_borrows(shards, rank);
  traffic->loaded[REGION_GRADIENTS] += contributed(shards, rank) + owned;
  traffic->stored[REGION_GRADIENTS] += summed(shards, rank);
  for (enum region_id region = REGION_MASTER; region_is_owned(region); region++) {
    rewrite(traffic, region, owned);
    bool again = region == REGION_MASTER
                     ? !partition->cached && !(borrows && shards->mesh.replicated)
                     : partition->cached;
    traffic->loaded[region] += again ? owned : 0; /* for the pull, or the second half */
  }
  traffic->stored[REGION_WEIGHTS] +=
      partition->cached || borrows ? 0 : partition_region_bytes(partition, rank, REGION_WEIGHTS);
  rewrite(traffic, REGION_REDUNDANCY, stripes_applied_bytes(&partition->stripes, rank));
}

/* Redundancy is left out, since a keeper's part of the shared run's second push has no short form.
 */
static void add_asynchronous_updates(struct traffic *traffic, const struct partition *partition,
                                     int rank) {
  const struct shard_map *shards = &partition->shards;
  uint64_t updated = (uint64_t)shards->mesh.replicas *
                     (shards_owned_bytes(shards, rank) + shards_owned_shared_bytes(shards, rank));
  traffic->loaded[REGION_GRADIENTS] += partition_region_bytes(partition, rank, REGION_GRADIENTS);
  for (enum region_id region = REGION_MASTER; region_is_owned(region); region++)
    rewrite(traffic, region, updated);
}

/* All but the passes. */
static void add_exchange(struct traffic *traffic, const struct partition *partition, int rank) {
  traffic->stored[REGION_DATA] += partition_region_bytes(partition, rank, REGION_DATA);
  if (!model_is_embedding(partition->model))
    (partition->delivery.asynchronous ? add_asynchronous_updates
                                      : add_synchronous_update)(traffic, partition, rank);
}

void traffic_add_step(struct traffic *traffic, const struct partition *partition, int rank) {
  add_schedule(traffic, partition, mesh_place(&partition->shards.mesh, rank).stage, 1,
               partition->model->shape.experts.per_token);
  add_exchange(traffic, partition, rank);
}

void traffic_add_job(struct traffic *traffic, const struct partition *partition) {
  const struct mesh *mesh = &partition->shards.mesh;
  uint64_t experts = batch_tokens(&partition->batch) * partition->model->shape.experts.per_token;
  for (int stage = 0; stage < mesh->stages; stage++)
    add_schedule(traffic, partition, stage, (uint64_t)mesh->replicas, experts);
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

/* What borrowers would have been sent: all that they use and do not own. */
static uint64_t spared_by_lending(const struct shard_map *shards) {
  uint64_t bytes = 0;
  for (int rank = 0; shards->lenders && rank < mesh_workers(&shards->mesh); rank++)
    if (shards_borrows(shards, rank))
      bytes += shards_weights_bytes(shards, mesh_place(&shards->mesh, rank).stage) -
               shards_owned_bytes(shards, rank);
  return shards_narrow(shards, bytes);
}

struct traffic_sent traffic_sent(const struct partition *partition) {
  const struct shard_map *shards = &partition->shards;
  const struct mesh *mesh = &shards->mesh;
  uint64_t bytes = partition->model->bytes;
  uint64_t replicas = (uint64_t)mesh->replicas;
  uint64_t remote = replicas - (mesh->servers == 0); /* of a stage's workers, from an owner */
  uint64_t links =
      mesh->stages > 1 ? (uint64_t)schedule_virtual_stages(&partition->schedule) - 1 : 0;
  uint64_t boundary =
      batch_tokens(&partition->batch) * partition->model->shape.hidden * sizeof(float);
  if (model_is_embedding(partition->model))
    return (struct traffic_sent){0};

  /* The shared run's second user is on other ranks, unless there is only one stage. */
  uint64_t out =
      shards_narrow(shards, remote * bytes + (links ? replicas : 0) * shards->shared_bytes);
  uint64_t updated = partition->delivery.asynchronous ? replicas * (bytes + shards->shared_bytes)
                     : mesh->replicated ? replicas * (bytes + (links ? shards->shared_bytes : 0))
                                        : bytes;
  return (struct traffic_sent){
      .weights = mesh->replicated || partition->cached ? 0 : out - spared_by_lending(shards),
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
