#include "workload/parallel/tensor_extents.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/numbers.h"

static void append(struct extents *extents, struct extent extent) {
  struct extent *grown = array_grow(extents->list, extents->count, sizeof extent);
  if (!grown) {
    extents->out_of_memory = true;
    return;
  }
  extents->list = grown;
  extents->list[extents->count++] = extent;
}

static void append_whole(struct extents *extents, uint64_t offset, const struct tensor *tensor) {
  append(extents, (struct extent){offset, tensor_elements(tensor), tensor, 0});
}

static void append_unnamed(struct extents *extents, uint64_t offset, uint64_t elements) {
  const struct extent *last = extents->count ? &extents->list[extents->count - 1] : NULL;
  if (elements > 0)
    append(extents,
           (struct extent){offset, elements, NULL, last ? last->first_index + last->elements : 0});
}

/* Lists a worker's whole tensors: a tied embedding first, then the stage's own. Offsets count fp32
 * bytes, whatever the precision. */
static void list_whole_tensors(struct extents *extents, const struct partition *partition,
                               int stage, bool gradients) {
  const struct model *model = partition->model;
  const struct shard_map *shards = &partition->shards;
  if (shards_shared_bytes(shards, stage))
    append_whole(extents, 0, model->tensors);
  if (gradients && model->shape.tied && shards->mesh.stages == 1)
    append_whole(extents, shards_gradients_offset(shards, stage, 0, 1), model->tensors);
  for (uint64_t chunk = 0; chunk < partition->schedule.chunks; chunk++) {
    struct range tensors = partition_tensors(partition, partition_chunk(partition, stage, chunk));
    for (uint64_t i = tensors.first; i < tensors.end; i++) {
      const struct tensor *tensor = &model->tensors[i];
      if (tensor->alias || (i == 0 && model->shape.tied))
        continue;
      append_whole(extents,
                   gradients ? partition_gradients_offset(partition, tensor)
                             : partition_weights_offset(partition, tensor),
                   tensor);
    }
  }
}

/* Cuts the stages' weights along the blocks that `rank` owns, and lists them from `base` on. */
static void list_owned(struct extents *extents, const struct partition *partition, int rank,
                       uint64_t base) {
  struct extents weights = {0};
  int listed = NO_STAGE;
  for (uint64_t round = 0, rounds = shards_rounds(&partition->shards); round < rounds; round++) {
    struct block block = shards_owned_block(&partition->shards, rank, round);
    if (block.bytes > 0 && block.users.stages[0] != listed) {
      extents_free(&weights);
      listed = block.users.stages[0];
      list_whole_tensors(&weights, partition, listed, false);
      extents->out_of_memory |= weights.out_of_memory;
    }
    for (uint64_t done = 0; done < block.bytes && weights.count > 0 && !extents->out_of_memory;) {
      const struct extent *whole = extents_find(&weights, block.weights_offset + done);
      uint64_t first = (block.weights_offset + done - whole->offset) / sizeof(float);
      uint64_t elements = min_u64(whole->elements - first, (block.bytes - done) / sizeof(float));
      append(extents,
             (struct extent){base + block.owned_offset + done, elements, whole->tensor, first});
      done += tensor_padded(whole->tensor, elements);
    }
  }
  extents_free(&weights);
}

static void list_activations(struct extents *extents, const struct partition *partition,
                             int stage) {
  for (uint64_t index = 0; index < partition->schedule.chunks; index++) {
    const struct virtual_stage *chunk = partition_chunk(partition, stage, index);
    for (uint64_t slot = 0; slot < chunk->in_flight; slot++)
      for (uint64_t layer = chunk->layers.first; layer < chunk->layers.end; layer++)
        append_unnamed(extents, partition_saved(partition, layer, slot).offset,
                       partition_slot_floats(partition, layer));
  }
}

/* The rank whose shard the `redundancy` region mirrors, or -1 if the region holds parity. */
static int mirrored_rank(const struct stripes *stripes, int rank) {
  return stripes->data == 1 && stripes->shares == 1
             ? stripes_rank(stripes, stripes_of_member(stripes, rank, 1), 0)
             : -1;
}

/* What a region holds. */
enum content {
  CONTENT_WHOLE_TENSORS,
  CONTENT_SHARD,
  CONTENT_MIRROR,
  CONTENT_ACTIVATIONS,
  CONTENT_TOKENS,
  CONTENT_UNNAMED
};

static enum content content_of(const struct partition *partition, int rank, enum region_id region) {
  int stage = mesh_place(&partition->shards.mesh, rank).stage;
  switch (region) {
  case REGION_WEIGHTS:
    return partition_cache_slots(partition, stage) ? CONTENT_UNNAMED : CONTENT_WHOLE_TENSORS;
  case REGION_GRADIENTS:
    return stage == NO_STAGE ? CONTENT_SHARD : CONTENT_WHOLE_TENSORS;
  case REGION_ACTIVATIONS:
    return CONTENT_ACTIVATIONS;
  case REGION_DATA:
    return CONTENT_TOKENS;
  case REGION_REDUNDANCY:
    return mirrored_rank(&partition->stripes, rank) < 0 ? CONTENT_UNNAMED : CONTENT_MIRROR;
  default:
    return CONTENT_SHARD;
  }
}

static uint32_t element_bytes(const struct partition *partition, enum region_id region) {
  return region == REGION_WEIGHTS ? (uint32_t)shards_narrow(&partition->shards, sizeof(float))
                                  : sizeof(float);
}

bool extents_list(struct extents *extents, const struct partition *partition, int rank,
                  enum region_id region, struct error *error) {
  int stage = mesh_place(&partition->shards.mesh, rank).stage;
  uint64_t bytes = partition_region_bytes(partition, rank, region);
  *extents = (struct extents){.element_bytes = element_bytes(partition, region)};
  if (bytes == 0)
    return true;
  switch (content_of(partition, rank, region)) {
  case CONTENT_WHOLE_TENSORS:
    list_whole_tensors(extents, partition, stage, region == REGION_GRADIENTS);
    for (uint64_t i = 0; region == REGION_WEIGHTS && i < extents->count; i++)
      extents->list[i].offset = shards_narrow(&partition->shards, extents->list[i].offset);
    break;
  case CONTENT_SHARD:
    list_owned(extents, partition, rank, 0);
    break;
  case CONTENT_MIRROR:
    for (uint64_t base = 0; base < bytes; base += bytes / (uint64_t)partition->shards.owned_regions)
      list_owned(extents, partition, mirrored_rank(&partition->stripes, rank), base);
    break;
  case CONTENT_ACTIVATIONS:
    list_activations(extents, partition, stage);
    break;
  case CONTENT_TOKENS:
    for (uint64_t i = 0; i < partition->batch.microbatches; i++)
      append_unnamed(extents, partition_tokens(partition, i).offset,
                     batch_sample_tokens(&partition->batch));
    break;
  case CONTENT_UNNAMED:
    append_unnamed(extents, 0, bytes / extents->element_bytes);
  }
  return !extents->out_of_memory || fail_memory(error);
}

struct range extent_select(const struct extent *extent, struct value_selection selection) {
  uint64_t at = (uint64_t)selection.index - extent->first_index;
  if (selection.tensor && extent->tensor != selection.tensor)
    return (struct range){0, 0};
  if (selection.index < 0)
    return (struct range){0, extent->elements};
  return at < extent->elements ? (struct range){at, at + 1} : (struct range){0, 0};
}

static uint64_t count_unnamed(const struct partition *partition, int rank, enum region_id region) {
  const struct batch *batch = &partition->batch;
  int stage = mesh_place(&partition->shards.mesh, rank).stage;
  uint64_t floats = 0;
  if (region == REGION_DATA)
    return batch->microbatches * batch_sample_tokens(batch);
  if (region != REGION_ACTIVATIONS)
    return partition_region_bytes(partition, rank, region) / element_bytes(partition, region);
  for (uint64_t index = 0; index < partition->schedule.chunks; index++) {
    const struct virtual_stage *chunk = partition_chunk(partition, stage, index);
    for (uint64_t layer = chunk->layers.first; layer < chunk->layers.end; layer++)
      floats += chunk->in_flight * partition_slot_floats(partition, layer);
  }
  return floats;
}

static uint64_t count_owned(const struct partition *partition, int rank,
                            struct value_selection selection) {
  const struct model *model = partition->model;
  uint64_t bytes = 0;
  for (const struct tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
       tensor++) {
    struct range values =
        extent_select(&(struct extent){0, tensor_elements(tensor), tensor, 0}, selection);
    if (!tensor->alias && values.end > values.first)
      bytes += shards_owned_within(
          &partition->shards, rank, partition_layer_stage(partition, tensor->layer),
          partition_weights_offset(partition, tensor) + values.first * sizeof(float),
          (values.end - values.first) * sizeof(float));
  }
  return bytes / sizeof(float);
}

bool extents_count(const struct partition *partition, int rank, enum region_id region,
                   struct value_selection selection, uint64_t *count, struct error *error) {
  enum content content = content_of(partition, rank, region);
  struct extents whole = {0};
  *count = 0;
  if (partition_region_bytes(partition, rank, region) == 0)
    return true;
  if (content == CONTENT_SHARD)
    *count = count_owned(partition, rank, selection);
  else if (content == CONTENT_MIRROR)
    *count = (uint64_t)partition->shards.owned_regions *
             count_owned(partition, mirrored_rank(&partition->stripes, rank), selection);
  else if (content == CONTENT_WHOLE_TENSORS)
    list_whole_tensors(&whole, partition, mesh_place(&partition->shards.mesh, rank).stage,
                       region == REGION_GRADIENTS);
  else
    append_unnamed(&whole, 0, count_unnamed(partition, rank, region));
  for (uint64_t i = 0; i < whole.count; i++) {
    struct range values = extent_select(&whole.list[i], selection);
    *count += values.end - values.first;
  }
  bool ok = !whole.out_of_memory || fail_memory(error);
  extents_free(&whole);
  return ok;
}

void extents_free(struct extents *extents) {
  free(extents->list);
  *extents = (struct extents){0};
}

const struct extent *extents_find(const struct extents *extents, uint64_t offset) {
  uint64_t low = 0;
  for (uint64_t high = extents->count; high - low > 1;) {
    uint64_t middle = (low + high) / 2;
    if (extents->list[middle].offset <= offset)
      low = middle;
    else
      high = middle;
  }
  return &extents->list[low];
}

struct extents extents_from(const struct extents *extents, uint64_t offset) {
  struct extents view = *extents;
  for (; view.count > 0 && view.list->offset < offset; view.count--)
    view.list++;
  return view;
}
