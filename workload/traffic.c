#include "workload/traffic.h"

#include "base/numbers.h"

static void rewrite(struct traffic *traffic, enum region_id region, uint64_t bytes) {
  traffic->loaded[region] += bytes;
  traffic->stored[region] += bytes;
  traffic->rewritten += region == REGION_REDUNDANCY ? 0 : bytes;
}

static void add_tensor(struct traffic *traffic, const struct partition *partition,
                       const struct tensor *tensor, struct operation operation) {
  bool table = tensor->form == FORM_TABLE;
  uint64_t whole = tensor_bytes(tensor);
  uint64_t used = table ? batch_tokens(&partition->batch) * table_window(tensor, 0).bytes : whole;
  if (operation.kind & OP_FORWARD)
    traffic->loaded[REGION_WEIGHTS] += used;
  if (operation.kind & OP_INPUT_GRADIENT && !table && tensor->form != FORM_BIAS)
    traffic->loaded[REGION_WEIGHTS] += used;
  /* The first microbatch writes the accumulator and the others add to it. A table's is cleared. */
  if (operation.kind & OP_WEIGHT_GRADIENT && operation.microbatch == 0)
    traffic->stored[REGION_GRADIENTS] += whole;
  if (operation.kind & OP_WEIGHT_GRADIENT && (operation.microbatch > 0 || table))
    rewrite(traffic, REGION_GRADIENTS, used);
}

static void add_operation(struct traffic *traffic, const struct partition *partition, int stage,
                          struct operation operation) {
  struct range tensors = partition_tensors(partition, stage);
  struct range units = partition_units(partition, stage);
  uint64_t saved = partition->saved_starts[units.end] - partition->saved_starts[units.first];
  uint64_t tokens = partition_tokens(partition, 0).bytes;
  for (uint64_t i = tensors.first; i < tensors.end; i++)
    add_tensor(traffic, partition, &partition->model->tensors[i], operation);
  if (operation.kind & OP_FORWARD)
    traffic->stored[REGION_ACTIVATIONS] += saved;
  if (operation.kind & OP_INPUT_GRADIENT)
    traffic->loaded[REGION_ACTIVATIONS] += saved;
  if (units.first == 0 && operation.kind & (OP_FORWARD | OP_WEIGHT_GRADIENT))
    traffic->loaded[REGION_DATA] += tokens;
  if (units.end == partition->model->unit_count && operation.kind & OP_FORWARD)
    traffic->loaded[REGION_DATA] += tokens;
}

static void add_times(struct traffic *sum, const struct traffic *term, uint64_t times) {
  for (enum region_id region = 0; region < REGION_COUNT; region++) {
    sum->loaded[region] += times * term->loaded[region];
    sum->stored[region] += times * term->stored[region];
  }
  sum->rewritten += times * term->rewritten;
}

/* An operation's bytes depend only on its kind and on whether its microbatch is the first. */
static void add_schedule(struct traffic *traffic, const struct partition *partition, int stage,
                         uint64_t replicas) {
  uint64_t counts[OP_BACKWARD + 1][2] = {{0}};
  for (uint64_t i = 0; i < schedule_length(&partition->schedule); i++) {
    struct operation operation = schedule_operation(&partition->schedule, stage, i);
    counts[operation.kind][operation.microbatch > 0]++;
  }
  for (enum operation_kind kind = OP_FORWARD; kind <= OP_BACKWARD; kind++) {
    for (uint64_t later = 0; later < 2 && counts[kind][later]; later++) {
      struct traffic one = {0};
      add_operation(&one, partition, stage, (struct operation){kind, later, 0});
      add_times(traffic, &one, replicas * counts[kind][later]);
    }
  }
}

/* Reading tokens, the pull, the push and the update. */
static void add_exchange(struct traffic *traffic, const struct partition *partition, int rank) {
  traffic->stored[REGION_DATA] += partition_region_bytes(partition, rank, REGION_DATA);
  traffic->loaded[REGION_MASTER] += partition_region_bytes(partition, rank, REGION_MASTER);
  traffic->stored[REGION_WEIGHTS] += partition_region_bytes(partition, rank, REGION_WEIGHTS);
  traffic->loaded[REGION_GRADIENTS] += partition_region_bytes(partition, rank, REGION_GRADIENTS);
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    if (region_is_owned(region))
      rewrite(traffic, region, partition_region_bytes(partition, rank, region));
  rewrite(traffic, REGION_REDUNDANCY, stripes_applied_bytes(&partition->stripes, rank));
}

void traffic_add_step(struct traffic *traffic, const struct partition *partition, int rank) {
  add_schedule(traffic, partition, grid_place(&partition->shards.grid, rank).stage, 1);
  add_exchange(traffic, partition, rank);
}

void traffic_add_job(struct traffic *traffic, const struct partition *partition) {
  const struct grid *grid = &partition->shards.grid;
  for (int stage = 0; stage < grid->stages; stage++)
    add_schedule(traffic, partition, stage, (uint64_t)grid->replicas);
  for (int rank = 0; rank < grid_ranks(grid); rank++)
    add_exchange(traffic, partition, rank);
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

struct traffic_sent traffic_sent(const struct partition *partition) {
  const struct shard_map *shards = &partition->shards;
  uint64_t replicas = (uint64_t)shards->grid.replicas;
  uint64_t links = (uint64_t)shards->grid.stages - 1;
  uint64_t to_peers = (replicas - 1) * partition->model->bytes;
  uint64_t boundary =
      batch_tokens(&partition->batch) * partition->model->shape.hidden * sizeof(float);
  /* The shared run's second user is on other ranks, unless there is only one stage. */
  return (struct traffic_sent){
      .weights = to_peers + (links ? replicas : 0) * shards->shared_bytes,
      .gradients = to_peers + (links ? replicas : replicas - 1) * shards->shared_bytes,
      .pipeline = 2 * links * replicas * partition->batch.microbatches * boundary,
      .redundancy = (uint64_t)partition->stripes.shares * OWNED_REGIONS * partition->model->bytes};
}
