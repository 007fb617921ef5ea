#include "workload/parallel/partition.h"

#include <stdlib.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "workload/access/exchanges.h"
#include "workload/access/framework.h"
#include "workload/access/state_accesses.h"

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

uint64_t partition_step_targets(const struct partition *partition) {
  return batch_tokens(&partition->batch) * partition->batch.microbatches *
         (uint64_t)partition->shards.mesh.replicas;
}

uint64_t partition_boundary_floats(const struct partition *partition) {
  return residual_rows_of(&partition->access_options) * partition->model->shape.hidden;
}

/* The bytes that a virtual stage keeps for one microbatch. */
static uint64_t slot_bytes(const struct partition *partition, const struct virtual_stage *chunk) {
  return partition->slot_starts[chunk->layers.end] - partition->slot_starts[chunk->layers.first];
}

static uint64_t slots_end(const struct partition *partition, const struct virtual_stage *chunk) {
  return chunk->slots_start + chunk->in_flight * slot_bytes(partition, chunk);
}

/* Appends a layer's tensors to a stage's flat buffers. Offsets count from the start of the tensor's
 * own buffer, until place_copies() has moved them on. */
static void place_weights(struct partition *partition, int stage, const struct model_layer *layer) {
  struct shard_map *shards = &partition->shards;
  for (uint64_t i = layer->first_tensor; i < layer->first_tensor + layer->tensor_count; i++) {
    const struct tensor *tensor = &partition->model->tensors[i];
    enum buffer_kind kind = state_buffer_of(partition->model, tensor);
    if (kind == BUFFER_TIED)
      continue;
    uint64_t *bytes =
        kind == BUFFER_EXPERTS ? &shards->expert_bytes[stage] : &shards->stage_bytes[stage];
    partition->offsets[i].weights = *bytes;
    *bytes += tensor->bytes;
  }
}

/* Lays out a layer's tensors from `start`, with those of each flat buffer together, so that one
 * collective serves them. A tied embedding is left out. Returns their end. */
static uint64_t place_unit(struct partition *partition, uint64_t index, uint64_t start,
                           bool gradients) {
  const struct model *model = partition->model;
  const struct model_layer *layer = &model->layers[index];
  for (enum buffer_kind kind = BUFFER_TIED + 1; kind < BUFFER_KINDS; kind++) {
    for (uint64_t i = layer->first_tensor; i < layer->first_tensor + layer->tensor_count; i++) {
      if (state_buffer_of(model, &model->tensors[i]) != kind)
        continue;
      *(gradients ? &partition->offsets[i].gradient : &partition->offsets[i].copy) = start;
      start += model->tensors[i].bytes;
    }
  }
  return start;
}

/* Under a gathered state the tied embedding comes first, as ever. The embedding's and the head's
 * layers follow it, and the other layers take turns in one place: after those two for weights,
 * which stay gathered, and over them for gradients, which do not. */
static void place_gathered(struct partition *partition, int stage) {
  const struct model *model = partition->model;
  struct stage_areas *areas = &partition->stage_areas[stage];
  bool shards_weights = partition->access_options.state == STATE_WEIGHT_SHARD;
  uint64_t tied_end = shards_shared_bytes(&partition->shards, stage);
  uint64_t ends[] = {0, model->layer_count - 1};
  uint64_t root_end = tied_end;
  for (size_t i = 0; i < COUNT_OF(ends); i++) {
    if (partition_layer_stage(partition, ends[i]) != stage)
      continue;
    if (shards_weights)
      place_unit(partition, ends[i], root_end, false);
    root_end = place_unit(partition, ends[i], root_end, true);
  }
  uint64_t largest = 0;
  for (uint64_t layer = 1; layer + 1 < model->layer_count; layer++) {
    if (partition_layer_stage(partition, layer) != stage)
      continue;
    if (shards_weights)
      place_unit(partition, layer, root_end, false);
    largest = max_u64(largest, place_unit(partition, layer, tied_end, true) - tied_end);
  }
  areas->gradient_bytes = max_u64(root_end, tied_end + largest);
  if (shards_weights)
    areas->copy_bytes = root_end + largest;
}

static void place_copies(struct partition *partition) {
  const struct model *model = partition->model;
  const struct shard_map *shards = &partition->shards;
  for (uint64_t i = 0; i < model->tensor_count; i++) {
    const struct tensor *tensor = &model->tensors[i];
    struct tensor_offsets *offsets = &partition->offsets[i];
    int stage = partition_layer_stage(partition, tensor->layer);
    offsets->weights += shards_buffer(shards, stage, state_buffer_of(model, tensor)).weights_offset;
    offsets->copy = offsets->weights;
    offsets->gradient = shards_gradients_offset(shards, stage, offsets->weights, tensor->alias);
  }
  for (int stage = 0; stage < shards->mesh.stages; stage++) {
    if (partition->access_options.state != STATE_MASTER)
      partition->stage_areas[stage].copy_bytes = shards_weights_bytes(shards, stage);
    if (state_is_gathered(partition->access_options.state))
      place_gathered(partition, stage);
  }
}

/* Layers that do not divide evenly go to earlier virtual stages, since the last has the head. */
static void add_virtual_stage(struct partition *partition, int stage, uint64_t index,
                              uint64_t in_flight) {
  int number = schedule_virtual_stage(&partition->schedule, stage, index);
  int count = schedule_virtual_stages(&partition->schedule);
  uint64_t layers = partition->model->shape.layers;
  struct virtual_stage *chunk = &partition->virtual_stages[number];
  uint64_t *areas = partition->stage_areas[stage].activations;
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
    for (enum area area = AREA_WORKSPACE; area < AREA_ELSEWHERE; area++)
      areas[area] = max_u64(areas[area], partition->accesses[layer].area_bytes[area]);
  }
  areas[AREA_SLOT] = slots_end(partition, chunk);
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

static enum state_mode state_mode_of(const struct partition_options *options, bool bf16) {
  if (options->zero < 2)
    return STATE_WHOLE;
  if (framework_is_fsdp2(options->framework) && !bf16 && mesh_copies(&options->mesh) == 1)
    return STATE_MASTER;
  return options->zero == 2 ? STATE_GRADIENT_SHARD : STATE_WEIGHT_SHARD;
}

static struct shard_map shard_map_of(const struct model *model,
                                     const struct partition_options *options) {
  size_t stages = (size_t)options->mesh.stages;
  return (struct shard_map){
      .mesh = options->mesh,
      .block_bytes = options->block_bytes << model->shape.bf16,
      .shared_bytes = model->shape.tied ? model->tensors->bytes : 0,
      .stage_bytes = heap_calloc(stages, sizeof(uint64_t)),
      .expert_bytes = options->mesh.expert > 1 ? heap_calloc(stages, sizeof(uint64_t)) : NULL,
      .group = options->group,
      .bf16 = model->shape.bf16,
      .fp32_gradients = options->framework != NULL,
      .sharded_gradients = options->zero >= 2,
      .tied_per_stage = options->zero >= 2,
      .one_tied_gradient = options->framework != NULL,
      .owned_regions = model_is_embedding(model) ? 1 : OWNED_REGIONS};
}

static void list_accesses(struct partition *partition, const struct partition_options *options) {
  const struct model *model = partition->model;
  const unsigned collectives = 1U << MEM_COLLECTIVE | 1U << MEM_GATHER_WEIGHTS;
  partition->access_options =
      (struct access_options){.model = model,
                              .framework = options->framework,
                              .shards = &partition->shards,
                              .state = state_mode_of(options, model->shape.bf16),
                              .recompute = options->recompute,
                              .sequence_parallel = options->sequence_parallel,
                              .defers = options->schedule == SCHEDULE_ZB_H1,
                              .tokens = batch_tokens(&partition->batch),
                              .seq_len = partition->batch.seq_len,
                              .microbatches = partition->batch.microbatches};
  for (uint64_t layer = 0; layer < model->layer_count; layer++) {
    struct layer_accesses *accesses = &partition->accesses[layer];
    layer_accesses_build(accesses, &partition->access_options, layer);
    partition->slot_starts[layer + 1] =
        partition->slot_starts[layer] + accesses->area_bytes[AREA_SLOT];
    partition->has_collectives |= (accesses->passes[PASS_FORWARD].kinds & collectives) != 0;
  }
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
                         .has_gradient_norm = options->has_gradient_norm,
                         .shards = shard_map_of(model, options),
                         .accesses = heap_calloc(model->layer_count, sizeof(struct layer_accesses)),
                         .stage_areas = heap_calloc((size_t)stages, sizeof(struct stage_areas)),
                         .virtual_stages = heap_calloc((size_t)schedule_virtual_stages(&schedule),
                                                       sizeof(struct virtual_stage)),
                         .layer_virtual_stages = heap_calloc(model->layer_count, sizeof(int)),
                         .offsets = heap_calloc(model->tensor_count, sizeof(struct tensor_offsets)),
                         .slot_starts = heap_calloc(model->layer_count + 1, sizeof(uint64_t))};
  partition->batch.seq_len /= (uint64_t)options->mesh.context;
  list_accesses(partition, options);
  for (int stage = 0; stage < stages; stage++) {
    struct in_flight in_flight = schedule_in_flight(&schedule, stage);
    partition->most_in_flight = max_u64(partition->most_in_flight, in_flight.all);
    for (uint64_t chunk = 0; chunk < schedule.chunks; chunk++)
      add_virtual_stage(partition, stage, chunk, in_flight.by_chunk[chunk]);
  }
  place_copies(partition);
  for (int stage = 0; stage < stages && !partition->cached; stage++)
    partition->cached = partition_cache_slots(partition, stage) > 0;
  if (options->delivery.shared_weights)
    choose_weight_writers(&partition->shards, options->host_of);
  stripes_build(&partition->stripes, &partition->shards, options->host_of,
                options->most_stripe_data, options->shares, options->has_spares);
}

void partition_free(struct partition *partition) {
  stripes_free(&partition->stripes);
  for (uint64_t layer = 0; partition->accesses && layer < partition->model->layer_count; layer++)
    layer_accesses_free(&partition->accesses[layer]);
  free(partition->accesses);
  free(partition->stage_areas);
  free(partition->shards.stage_bytes);
  free(partition->shards.expert_bytes);
  free(partition->shards.weights_writers);
  free(partition->virtual_stages);
  free(partition->layer_virtual_stages);
  free(partition->offsets);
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
    if (stage == NO_STAGE)
      return 0;
    return shards_narrow(shards, slots ? slots * shards_largest_block(shards)
                                       : partition->stage_areas[stage].copy_bytes);
  case REGION_GRADIENTS:
    if (model_is_embedding(partition->model) ||
        (stage == NO_STAGE && partition->delivery.asynchronous))
      return 0;
    if (stage == NO_STAGE)
      return shards_owned_bytes(shards, rank);
    if (shards->sharded_gradients)
      return shards_owned_bytes(shards, rank) + partition->stage_areas[stage].gradient_bytes;
    return shards_gradients_bytes(shards, stage);
  case REGION_ACTIVATIONS:
    return stage == NO_STAGE ? 0 : partition_area_offset(partition, stage, AREA_ELSEWHERE);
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

bool partition_has_resident_weights(const struct partition *partition) {
  return !partition->cached && partition->access_options.state == STATE_WHOLE;
}

bool partition_weights_have_places(const struct partition *partition, int stage) {
  return partition_cache_slots(partition, stage) == 0 &&
         partition->access_options.state != STATE_WEIGHT_SHARD;
}

uint64_t partition_weights_offset(const struct partition *partition, const struct tensor *tensor) {
  return partition->offsets[tensor - partition->model->tensors].weights;
}

uint64_t partition_copy_offset(const struct partition *partition, const struct tensor *tensor) {
  return partition->offsets[tensor - partition->model->tensors].copy;
}

uint64_t partition_gradients_offset(const struct partition *partition, int rank,
                                    const struct tensor *tensor) {
  bool follows_sums = state_is_gathered(partition->access_options.state);
  return (follows_sums ? shards_owned_bytes(&partition->shards, rank) : 0) +
         partition->offsets[tensor - partition->model->tensors].gradient;
}

/* The head comes first in the backward pass, so it begins a gradient that it shares. */
bool partition_gradient_is_begun(const struct partition *partition, const struct tensor *tensor,
                                 uint64_t microbatch) {
  const struct shard_map *shards = &partition->shards;
  bool shares_with_head = tensor == partition->model->tensors && partition->model->shape.tied &&
                          shards->mesh.stages == 1 &&
                          shards_buffer(shards, 0, BUFFER_TIED).users.count == 1;
  return shares_with_head ||
         (microbatch > 0 && !state_is_gathered(partition->access_options.state));
}

uint64_t partition_area_offset(const struct partition *partition, int stage, enum area area) {
  uint64_t offset = 0;
  for (enum area earlier = 0; earlier < area; earlier++)
    offset += partition->stage_areas[stage].activations[earlier];
  return offset;
}

uint64_t partition_slot_offset(const struct partition *partition, uint64_t layer,
                               uint64_t microbatch) {
  const struct virtual_stage *chunk =
      &partition->virtual_stages[partition->layer_virtual_stages[layer]];
  const uint64_t *starts = partition->slot_starts;
  uint64_t slot = chunk->slots_start + microbatch % chunk->in_flight * slot_bytes(partition, chunk);
  return slot + starts[layer] - starts[chunk->layers.first];
}

struct span partition_view(const struct partition *partition, uint64_t layer, struct view view,
                           uint64_t microbatch) {
  const struct buffer *buffer = &partition->accesses[layer].buffers[view.buffer];
  uint64_t start =
      buffer->area == AREA_SLOT
          ? partition_slot_offset(partition, layer, microbatch)
          : partition_area_offset(partition, partition_layer_stage(partition, layer), buffer->area);
  return (struct span){REGION_ACTIVATIONS, start + buffer->offset + view.offset, view.bytes};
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
  return mesh_real_ranks(&partition->shards.mesh) * (1 + partition->extra_mesh_copies);
}

int partition_weights_writer(const struct partition *partition, int rank) {
  int member = rank % mesh_real_ranks(&partition->shards.mesh);
  return rank - member + shards_weights_writer(&partition->shards, member);
}
