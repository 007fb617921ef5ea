#include "workload/parallel/partition.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "memory/ecc/code.h"

uint64_t batch_tokens(const struct batch *batch) {
  return batch->micro_size * batch->seq_len;
}

uint64_t batch_sample_tokens(const struct batch *batch) {
  return batch->micro_size * (batch->seq_len + 1);
}

int partition_layer_stage(const struct partition *partition, uint64_t layer) {
  return partition->unit_legs[layer] % partition->schedule.stages;
}

struct range partition_tensors(const struct partition *partition, int leg) {
  struct range units = partition->legs[leg].units;
  const uint64_t *starts = partition->model->unit_starts;
  return (struct range){starts[units.first], starts[units.end]};
}

/* Where a leg's own bytes start and end within the model's. */
static struct range own_bytes(const struct partition *partition, int leg) {
  const struct model *model = partition->model;
  struct range tensors = partition_tensors(partition, leg);
  return (struct range){
      leg == 0 ? partition->shards.shared_bytes : model->tensors[tensors.first].start,
      tensors.end == model->tensor_count ? model->bytes : model->tensors[tensors.end].start};
}

uint64_t partition_note_bytes(const struct partition *partition, uint64_t unit) {
  const uint64_t *starts = partition->model->unit_starts;
  return padded_bytes(2 * (starts[unit + 1] - starts[unit]));
}

uint64_t partition_slot_floats(const struct partition *partition, uint64_t unit) {
  uint64_t tokens = batch_tokens(&partition->batch);
  if (partition->schedule.kind != SCHEDULE_ZB_H1)
    return tokens * model_saved_floats(partition->model, unit);
  return (padded_bytes(tokens * model_deferred_floats(partition->model, unit)) +
          partition_note_bytes(partition, unit)) /
         sizeof(float);
}

static uint64_t slots_end(const struct partition *partition, const struct leg *leg) {
  return leg->slots_start + leg->in_flight * (partition->slot_starts[leg->units.end] -
                                              partition->slot_starts[leg->units.first]);
}

/* Layers that do not divide go to the earlier legs, since the last one also has the head. */
static void add_leg(struct partition *partition, int number, uint64_t in_flight) {
  const struct schedule *schedule = &partition->schedule;
  uint64_t layers = partition->model->shape.layers;
  uint64_t legs = (uint64_t)schedule_virtual_stages(schedule);
  uint64_t next = (uint64_t)number + 1;
  int stage = number % schedule->stages;
  struct leg *leg = &partition->legs[number];
  *leg = (struct leg){.units = {number == 0 ? 0 : 1 + share_start(layers, legs, next - 1),
                                1 + share_start(layers, legs, next) + (next == legs)},
                      .weights_start = shards_weights_bytes(&partition->shards, stage),
                      .slots_start =
                          number == stage ? 0 : slots_end(partition, leg - schedule->stages),
                      .in_flight = in_flight};
  struct range bytes = own_bytes(partition, number);
  partition->shards.stage_bytes[stage] += bytes.end - bytes.first;
  for (uint64_t unit = leg->units.first; unit < leg->units.end; unit++)
    partition->unit_legs[unit] = number;
}

/* Of a stage's workers on a host, the first lends to the others. */
static bool find_lenders(struct shard_map *shards, const int *host_of, struct error *error) {
  int *lenders = shards->lenders = calloc((size_t)mesh_ranks(&shards->mesh), sizeof *lenders);
  for (int rank = 0; lenders && rank < mesh_ranks(&shards->mesh); rank++) {
    struct place place = mesh_place(&shards->mesh, rank);
    int first = place.role == ROLE_WORKER ? rank - place.replica : rank;
    int other = rank - 1;
    while (other >= first && host_of && host_of[other] != host_of[rank])
      other--;
    lenders[rank] = other >= first ? lenders[other] : rank;
  }
  return lenders || fail_memory(error);
}

bool partition_build(struct partition *partition, const struct model *model,
                     const struct partition_options *options, struct error *error) {
  int stages = options->mesh.stages;
  struct schedule schedule = {options->schedule, stages, options->batch.microbatches,
                              max_u64(1, options->chunks)};
  *partition = (struct partition){
      .model = model,
      .more_copies = options->more_copies,
      .batch = options->batch,
      .schedule = schedule,
      .delivery = options->delivery,
      .cached = options->delivery.by_protocol,
      .shards = {.mesh = options->mesh,
                 .block_bytes = options->block_bytes << model->shape.bf16,
                 .shared_bytes = model->shape.tied ? model->tensors->bytes : 0,
                 .stage_bytes = calloc((size_t)stages, sizeof(uint64_t)),
                 .bf16 = model->shape.bf16,
                 .owned_regions = model_is_embedding(model) ? 1 : OWNED_REGIONS},
      .legs = calloc((size_t)schedule_virtual_stages(&schedule), sizeof(struct leg)),
      .unit_legs = calloc(model->unit_count, sizeof(int)),
      .slot_starts = calloc(model->unit_count + 1, sizeof(uint64_t))};
  if (!partition->shards.stage_bytes || !partition->legs || !partition->unit_legs ||
      !partition->slot_starts)
    return fail_memory(error);
  for (uint64_t unit = 0; unit < model->unit_count; unit++)
    partition->slot_starts[unit + 1] =
        partition->slot_starts[unit] + padded_bytes(partition_slot_floats(partition, unit));
  for (int stage = 0; stage < stages; stage++) {
    struct in_flight in_flight = schedule_in_flight(&schedule, stage);
    partition->most_in_flight = max_u64(partition->most_in_flight, in_flight.all);
    for (uint64_t chunk = 0; chunk < schedule.chunks; chunk++)
      add_leg(partition, schedule_virtual_stage(&schedule, stage, chunk),
              in_flight.by_chunk[chunk]);
  }
  for (int stage = 0; stage < stages && !partition->cached; stage++)
    partition->cached = partition_cache_slots(partition, stage) > 0;
  return (!options->delivery.lent || find_lenders(&partition->shards, options->host_of, error)) &&
         stripes_build(&partition->stripes, &partition->shards, options->host_of,
                       options->most_stripe_data, options->shares, error);
}

void partition_free(struct partition *partition) {
  stripes_free(&partition->stripes);
  free(partition->shards.stage_bytes);
  free(partition->shards.lenders);
  free(partition->legs);
  free(partition->unit_legs);
  free(partition->slot_starts);
  *partition = (struct partition){0};
}

bool partition_reads_tokens(const struct partition *partition, int stage) {
  return stage == 0 || stage == partition->shards.mesh.stages - 1;
}

uint64_t partition_cache_slots(const struct partition *partition, int stage) {
  const struct shard_map *shards = &partition->shards;
  const struct delivery *delivery = &partition->delivery;
  uint64_t most = delivery->most_slots ? delivery->most_slots : UINT32_MAX;
  uint64_t bytes = shards_widen(shards, min_u64(delivery->cache_bytes, INT64_MAX));
  if (stage == NO_STAGE)
    return 0;
  if (bytes == 0 || bytes >= shards_weights_bytes(shards, stage))
    return min_u64(delivery->most_slots, shards_stage_blocks(shards, stage));
  return max_u64(1, min_u64(most, bytes / shards_largest_block(shards)));
}

static uint64_t gradients_bytes(const struct partition *partition, int rank, int stage) {
  if (model_is_embedding(partition->model) ||
      (stage == NO_STAGE && partition->delivery.asynchronous))
    return 0;
  return stage == NO_STAGE ? shards_owned_bytes(&partition->shards, rank)
                           : shards_gradients_bytes(&partition->shards, stage);
}

uint64_t partition_region_bytes(const struct partition *partition, int rank,
                                enum region_id region) {
  const struct shard_map *shards = &partition->shards;
  const struct schedule *schedule = &partition->schedule;
  int stage = mesh_place(&shards->mesh, rank).stage;
  uint64_t slots = partition_cache_slots(partition, stage);
  switch (region) {
  case REGION_WEIGHTS:
    return shards_narrow(shards, slots ? slots * shards_largest_block(shards)
                                       : shards_weights_bytes(shards, stage));
  case REGION_GRADIENTS:
    return gradients_bytes(partition, rank, stage);
  case REGION_ACTIVATIONS:
    return stage == NO_STAGE ? 0
                             : slots_end(partition, &partition->legs[schedule_virtual_stage(
                                                        schedule, stage, schedule->chunks - 1)]);
  case REGION_DATA:
    return partition_reads_tokens(partition, stage)
               ? partition_tokens(partition, partition->batch.microbatches).offset
               : 0;
  case REGION_REDUNDANCY:
    return stripes_kept_bytes(&partition->stripes, rank);
  default:
    return (int)region - REGION_MASTER < shards->owned_regions ? shards_owned_bytes(shards, rank)
                                                               : 0;
  }
}

uint64_t partition_weights_offset(const struct partition *partition, const struct tensor *tensor) {
  const struct model *model = partition->model;
  int leg = partition->unit_legs[tensor->unit];
  if (model->shape.tied && (tensor->alias || tensor == model->tensors))
    return 0;
  return partition->legs[leg].weights_start + tensor->start - own_bytes(partition, leg).first;
}

uint64_t partition_gradients_offset(const struct partition *partition,
                                    const struct tensor *tensor) {
  return shards_gradients_offset(&partition->shards,
                                 partition->unit_legs[tensor->unit] % partition->schedule.stages,
                                 partition_weights_offset(partition, tensor), tensor->alias);
}

struct span partition_deferred(const struct partition *partition, uint64_t unit,
                               uint64_t microbatch) {
  const struct leg *leg = &partition->legs[partition->unit_legs[unit]];
  const uint64_t *starts = partition->slot_starts;
  uint64_t slot = microbatch % leg->in_flight * (starts[leg->units.end] - starts[leg->units.first]);
  return (struct span){REGION_ACTIVATIONS,
                       leg->slots_start + slot + starts[unit] - starts[leg->units.first],
                       starts[unit + 1] - starts[unit]};
}

struct span partition_saved(const struct partition *partition, uint64_t unit, uint64_t microbatch) {
  struct span span = partition_deferred(partition, unit, microbatch);
  span.bytes =
      padded_bytes(batch_tokens(&partition->batch) * model_saved_floats(partition->model, unit));
  return span;
}

struct span partition_tokens(const struct partition *partition, uint64_t microbatch) {
  uint64_t bytes = padded_bytes(batch_sample_tokens(&partition->batch));
  return (struct span){REGION_DATA, microbatch * bytes, bytes};
}

struct window table_window(const struct tensor *table, uint64_t row) {
  uint64_t row_bytes = table->columns * sizeof(float);
  uint64_t slack = row_bytes % table->grain ? table->grain : 0;
  uint64_t bytes = min_u64(table->bytes, tensor_padded(table, table->columns) + slack);
  uint64_t offset = min_u64(row * row_bytes / table->grain * table->grain, table->bytes - bytes);
  return (struct window){offset, bytes, (row * row_bytes - offset) / sizeof(float)};
}

int partition_all_ranks(const struct partition *partition) {
  return mesh_ranks(&partition->shards.mesh) * (1 + partition->more_copies);
}

int partition_lender(const struct partition *partition, int rank) {
  int member = rank % mesh_ranks(&partition->shards.mesh);
  return rank - member + shards_lender(&partition->shards, member);
}
