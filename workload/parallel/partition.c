#include "workload/parallel/partition.h"

#include <stdlib.h>

#include "base/heap.h"
#include "base/numbers.h"

uint64_t batch_tokens(const struct batch *batch) {
  return batch->micro_size * batch->seq_len;
}

uint64_t batch_sample_tokens(const struct batch *batch) {
  return batch->micro_size * (batch->seq_len + 1);
}

int partition_layer_stage(const struct partition *partition, uint64_t layer) {
  return partition->layer_virtual_stages[layer] % partition->schedule.stages;
}

const struct virtual_stage *partition_chunk(const struct partition *partition, int stage,
                                            uint64_t chunk) {
  return &partition->virtual_stages[schedule_virtual_stage(&partition->schedule, stage, chunk)];
}

uint64_t partition_boundary_floats(const struct partition *partition) {
  return batch_tokens(&partition->batch) * partition->model->shape.hidden;
}

uint64_t partition_trailer_bytes(const struct partition *partition, uint64_t layer) {
  bool defers = partition->schedule.kind == SCHEDULE_ZB_H1;
  return defers ? padded_bytes(2 * partition->model->layers[layer].tensor_count) : 0;
}

uint64_t partition_slot_floats(const struct partition *partition, uint64_t layer) {
  uint64_t tokens = batch_tokens(&partition->batch);
  if (partition->schedule.kind != SCHEDULE_ZB_H1)
    return tokens * partition->model->layers[layer].saved_floats;
  uint64_t bytes = padded_bytes(tokens * partition->model->layers[layer].deferred_floats);
  return (bytes + partition_trailer_bytes(partition, layer)) / sizeof(float);
}

/* The bytes that a virtual stage keeps for one microbatch. */
static uint64_t slot_bytes(const struct partition *partition, const struct virtual_stage *chunk) {
  return partition->slot_starts[chunk->layers.end] - partition->slot_starts[chunk->layers.first];
}

static uint64_t slots_end(const struct partition *partition, const struct virtual_stage *chunk) {
  return chunk->slots_start + chunk->in_flight * slot_bytes(partition, chunk);
}

/* Appends a layer's tensors to a stage's weights. A tied embedding stays at offset 0. */
static void place_weights(struct partition *partition, int stage, const struct model_layer *layer) {
  for (uint64_t i = layer->first_tensor; i < layer->first_tensor + layer->tensor_count; i++) {
    if (partition->model->tensors[i].alias || (i == 0 && partition->model->shape.tied))
      continue;
    partition->weights_offsets[i] = shards_weights_bytes(&partition->shards, stage);
    partition->shards.stage_bytes[stage] += partition->model->tensors[i].bytes;
  }
}

/* Layers that do not divide evenly go to earlier virtual stages, since the last has the head. */
static void add_virtual_stage(struct partition *partition, int stage, uint64_t index,
                              uint64_t in_flight) {
  int number = schedule_virtual_stage(&partition->schedule, stage, index);
  int count = schedule_virtual_stages(&partition->schedule);
  uint64_t layers = partition->model->shape.layers;
  struct virtual_stage *chunk = &partition->virtual_stages[number];
  chunk->layers.first =
      number == 0 ? 0 : 1 + share_start(layers, (uint64_t)count, (uint64_t)number);
  chunk->layers.end = number == count - 1
                          ? partition->model->layer_count
                          : 1 + share_start(layers, (uint64_t)count, (uint64_t)number + 1);
  chunk->weights_start = shards_weights_bytes(&partition->shards, stage);
  chunk->in_flight = in_flight;
  if (index > 0)
    chunk->slots_start = slots_end(partition, partition_chunk(partition, stage, index - 1));
  for (uint64_t layer = chunk->layers.first; layer < chunk->layers.end; layer++) {
    partition->layer_virtual_stages[layer] = number;
    place_weights(partition, stage, &partition->model->layers[layer]);
  }
}

/* Of a stage's workers on one host, the first writes the weights that all of them read. */
static void choose_weight_writers(struct shard_map *shards, const int *host_of) {
  int *writers = heap_calloc((size_t)mesh_ranks(&shards->mesh), sizeof *writers);
  for (int rank = 0; rank < mesh_ranks(&shards->mesh); rank++) {
    struct mesh_coords place = mesh_place(&shards->mesh, rank);
    writers[rank] = place.role == ROLE_WORKER ? rank - place.replica : rank;
    while (host_of && host_of[writers[rank]] != host_of[rank])
      writers[rank]++;
  }
  shards->weights_writers = writers;
}

void partition_build(struct partition *partition, const struct model *model,
                     const struct partition_options *options) {
  int stages = options->mesh.stages;
  struct schedule schedule = {options->schedule, stages, options->batch.microbatches,
                              max_u64(1, options->chunks)};
  *partition =
      (struct partition){.model = model,
                         .extra_mesh_copies = options->extra_mesh_copies,
                         .batch = options->batch,
                         .schedule = schedule,
                         .delivery = options->delivery,
                         .cached = options->delivery.by_protocol,
                         .shards = {.mesh = options->mesh,
                                    .block_bytes = options->block_bytes << model->shape.bf16,
                                    .shared_bytes = model->shape.tied ? model->tensors->bytes : 0,
                                    .stage_bytes = heap_calloc((size_t)stages, sizeof(uint64_t)),
                                    .bf16 = model->shape.bf16,
                                    .owned_regions = model_is_embedding(model) ? 1 : OWNED_REGIONS},
                         .virtual_stages = heap_calloc((size_t)schedule_virtual_stages(&schedule),
                                                       sizeof(struct virtual_stage)),
                         .layer_virtual_stages = heap_calloc(model->layer_count, sizeof(int)),
                         .weights_offsets = heap_calloc(model->tensor_count, sizeof(uint64_t)),
                         .slot_starts = heap_calloc(model->layer_count + 1, sizeof(uint64_t))};
  for (uint64_t layer = 0; layer < model->layer_count; layer++)
    partition->slot_starts[layer + 1] =
        partition->slot_starts[layer] + padded_bytes(partition_slot_floats(partition, layer));
  for (int stage = 0; stage < stages; stage++) {
    struct in_flight in_flight = schedule_in_flight(&schedule, stage);
    partition->most_in_flight = max_u64(partition->most_in_flight, in_flight.all);
    for (uint64_t chunk = 0; chunk < schedule.chunks; chunk++)
      add_virtual_stage(partition, stage, chunk, in_flight.by_chunk[chunk]);
  }
  for (int stage = 0; stage < stages && !partition->cached; stage++)
    partition->cached = partition_cache_slots(partition, stage) > 0;
  if (options->delivery.shared_weights)
    choose_weight_writers(&partition->shards, options->host_of);
  stripes_build(&partition->stripes, &partition->shards, options->host_of,
                options->most_stripe_data, options->shares);
}

void partition_free(struct partition *partition) {
  stripes_free(&partition->stripes);
  free(partition->shards.stage_bytes);
  free(partition->shards.weights_writers);
  free(partition->virtual_stages);
  free(partition->layer_virtual_stages);
  free(partition->weights_offsets);
  free(partition->slot_starts);
  *partition = (struct partition){0};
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

uint64_t partition_region_bytes(const struct partition *partition, int rank,
                                enum region_id region) {
  const struct shard_map *shards = &partition->shards;
  int stage = mesh_place(&shards->mesh, rank).stage;
  uint64_t slots = partition_cache_slots(partition, stage);
  switch (region) {
  case REGION_WEIGHTS:
    return shards_narrow(shards, slots ? slots * shards_largest_block(shards)
                                       : shards_weights_bytes(shards, stage));
  case REGION_GRADIENTS:
    if (model_is_embedding(partition->model) ||
        (stage == NO_STAGE && partition->delivery.asynchronous))
      return 0;
    return stage == NO_STAGE ? shards_owned_bytes(shards, rank)
                             : shards_gradients_bytes(shards, stage);
  case REGION_ACTIVATIONS:
    if (stage == NO_STAGE)
      return 0;
    return slots_end(partition, partition_chunk(partition, stage, partition->schedule.chunks - 1));
  case REGION_DATA:
    /* The first stage reads tokens for its inputs, and the last for its targets. */
    if (stage != 0 && stage != shards->mesh.stages - 1)
      return 0;
    return partition_tokens(partition, partition->batch.microbatches).offset;
  case REGION_REDUNDANCY:
    return stripes_kept_bytes(&partition->stripes, rank);
  default:
    return (int)region - REGION_MASTER < shards->owned_regions ? shards_owned_bytes(shards, rank)
                                                               : 0;
  }
}

uint64_t partition_weights_offset(const struct partition *partition, const struct tensor *tensor) {
  return partition->weights_offsets[tensor - partition->model->tensors];
}

uint64_t partition_gradients_offset(const struct partition *partition,
                                    const struct tensor *tensor) {
  return shards_gradients_offset(&partition->shards,
                                 partition_layer_stage(partition, tensor->layer),
                                 partition_weights_offset(partition, tensor), tensor->alias);
}

struct span partition_activations(const struct partition *partition, enum mem_access_kind access,
                                  uint64_t layer, uint64_t microbatch) {
  const struct virtual_stage *chunk =
      &partition->virtual_stages[partition->layer_virtual_stages[layer]];
  const uint64_t *starts = partition->slot_starts;
  uint64_t slot = chunk->slots_start + microbatch % chunk->in_flight * slot_bytes(partition, chunk);
  uint64_t saved = batch_tokens(&partition->batch) * partition->model->layers[layer].saved_floats;
  bool whole = access == MEM_STORE_DEFERRED || access == MEM_LOAD_DEFERRED;
  return (struct span){REGION_ACTIVATIONS, slot + starts[layer] - starts[chunk->layers.first],
                       whole ? starts[layer + 1] - starts[layer] : padded_bytes(saved)};
}

struct span partition_tokens(const struct partition *partition, uint64_t microbatch) {
  uint64_t bytes = padded_bytes(batch_sample_tokens(&partition->batch));
  return (struct span){REGION_DATA, microbatch * bytes, bytes};
}

struct row_window table_window(const struct tensor *table, uint64_t row) {
  uint64_t row_bytes = table->columns * sizeof(float);
  uint64_t slack = row_bytes % table->alignment ? table->alignment : 0;
  uint64_t bytes = min_u64(table->bytes, tensor_padded(table, table->columns) + slack);
  uint64_t offset =
      min_u64(row * row_bytes / table->alignment * table->alignment, table->bytes - bytes);
  return (struct row_window){offset, bytes, (row * row_bytes - offset) / sizeof(float)};
}

int partition_all_ranks(const struct partition *partition) {
  return mesh_ranks(&partition->shards.mesh) * (1 + partition->extra_mesh_copies);
}

int partition_weights_writer(const struct partition *partition, int rank) {
  int member = rank % mesh_ranks(&partition->shards.mesh);
  return rank - member + shards_weights_writer(&partition->shards, member);
}
