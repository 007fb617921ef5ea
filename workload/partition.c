#include "workload/partition.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "memory/code.h"

uint64_t batch_tokens(const struct batch *batch) {
  return batch->micro_size * batch->seq_len;
}

uint64_t batch_sample_tokens(const struct batch *batch) {
  return batch->micro_size * (batch->seq_len + 1);
}

/* Layers that do not divide go to the earlier stages, since the last one also has the head. */
struct range partition_units(const struct partition *partition, int stage) {
  uint64_t layers = partition->model->shape.layers;
  uint64_t stages = (uint64_t)partition->shards.grid.stages;
  uint64_t next = (uint64_t)stage + 1;
  return (struct range){stage == 0 ? 0 : 1 + share_start(layers, stages, next - 1),
                        1 + share_start(layers, stages, next) + (next == stages)};
}

struct range partition_tensors(const struct partition *partition, int stage) {
  struct range units = partition_units(partition, stage);
  const uint64_t *starts = partition->model->unit_starts;
  return (struct range){starts[units.first], starts[units.end]};
}

/* Where a stage's own run of bytes starts and ends within the model's. */
static struct range own_bytes(const struct partition *partition, int stage) {
  const struct model *model = partition->model;
  struct range tensors = partition_tensors(partition, stage);
  return (struct range){
      stage == 0 ? partition->shards.shared_bytes : model->tensors[tensors.first].start,
      tensors.end == model->tensor_count ? model->bytes : model->tensors[tensors.end].start};
}

bool partition_build(struct partition *partition, const struct model *model,
                     const struct partition_options *options, struct error *error) {
  int stages = options->grid.stages;
  *partition =
      (struct partition){.model = model,
                         .more_copies = options->more_copies,
                         .batch = options->batch,
                         .schedule = {options->schedule, stages, options->batch.microbatches},
                         .shards = {options->grid, options->block_bytes,
                                    model->shape.tied ? tensor_bytes(model->tensors) : 0,
                                    calloc((size_t)stages, sizeof(uint64_t))},

                         .saved_starts = calloc(model->unit_count + 1, sizeof(uint64_t)),
                         .in_flight = calloc((size_t)stages, sizeof(uint64_t))};
  if (!partition->shards.stage_bytes || !partition->saved_starts || !partition->in_flight)
    return fail_memory(error);
  for (int stage = 0; stage < stages; stage++) {
    struct range bytes = own_bytes(partition, stage);
    partition->shards.stage_bytes[stage] = bytes.end - bytes.first;
    partition->in_flight[stage] = schedule_in_flight(&partition->schedule, stage);
  }
  for (uint64_t unit = 0; unit < model->unit_count; unit++)
    partition->saved_starts[unit + 1] =
        partition->saved_starts[unit] +
        padded_bytes(batch_tokens(&options->batch) * model_saved_floats(model, unit));
  return stripes_build(&partition->stripes, &partition->shards, options->host_of,
                       options->most_stripe_data, options->shares, error);
}

void partition_free(struct partition *partition) {
  stripes_free(&partition->stripes);
  free(partition->shards.stage_bytes);
  free(partition->saved_starts);
  free(partition->in_flight);
  *partition = (struct partition){0};
}

bool partition_reads_tokens(const struct partition *partition, int stage) {
  return stage == 0 || stage == partition->shards.grid.stages - 1;
}

static uint64_t slot_bytes(const struct partition *partition, int stage) {
  struct range units = partition_units(partition, stage);
  return partition->saved_starts[units.end] - partition->saved_starts[units.first];
}

uint64_t partition_region_bytes(const struct partition *partition, int rank,
                                enum region_id region) {
  const struct shard_map *shards = &partition->shards;
  int stage = grid_place(&shards->grid, rank).stage;
  switch (region) {
  case REGION_WEIGHTS:
    return shards_weights_bytes(shards, stage);
  case REGION_GRADIENTS:
    return shards_gradients_bytes(shards, stage);
  case REGION_ACTIVATIONS:
    return partition->in_flight[stage] * slot_bytes(partition, stage);
  case REGION_DATA:
    return partition_reads_tokens(partition, stage)
               ? partition_tokens(partition, partition->batch.microbatches).offset
               : 0;
  case REGION_REDUNDANCY:
    return stripes_kept_bytes(&partition->stripes, rank);
  default:
    return shards_owned_bytes(shards, rank);
  }
}

uint64_t partition_weights_offset(const struct partition *partition, int stage,
                                  const struct tensor *tensor) {
  const struct model *model = partition->model;
  if (model->shape.tied && (tensor->alias || tensor == model->tensors))
    return 0;
  return shards_shared_bytes(&partition->shards, stage) + tensor->start -
         own_bytes(partition, stage).first;
}

uint64_t partition_gradients_offset(const struct partition *partition, int stage,
                                    const struct tensor *tensor) {
  return shards_gradients_offset(&partition->shards, stage,
                                 partition_weights_offset(partition, stage, tensor), tensor->alias);
}

struct span partition_saved(const struct partition *partition, int stage, uint64_t unit,
                            uint64_t microbatch) {
  const uint64_t *starts = partition->saved_starts;
  uint64_t slot = microbatch % partition->in_flight[stage] * slot_bytes(partition, stage);
  return (struct span){REGION_ACTIVATIONS,
                       slot + starts[unit] - starts[partition_units(partition, stage).first],
                       starts[unit + 1] - starts[unit]};
}

struct span partition_tokens(const struct partition *partition, uint64_t microbatch) {
  uint64_t bytes = padded_bytes(batch_sample_tokens(&partition->batch));
  return (struct span){REGION_DATA, microbatch * bytes, bytes};
}

struct window table_window(const struct tensor *table, uint64_t row) {
  uint64_t row_bytes = table->columns * sizeof(float);
  uint64_t slack = row_bytes % GRANULE_BYTES ? GRANULE_BYTES : 0;
  uint64_t bytes = min_u64(tensor_bytes(table), padded_bytes(table->columns) + slack);
  uint64_t offset =
      min_u64(row * row_bytes / GRANULE_BYTES * GRANULE_BYTES, tensor_bytes(table) - bytes);
  return (struct window){offset, bytes, (row * row_bytes - offset) / sizeof(float)};
}

int partition_all_ranks(const struct partition *partition) {
  return grid_ranks(&partition->shards.grid) * (1 + partition->more_copies);
}
