#include "workload/parallel/tensor_extents.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/numbers.h"

static void append(struct extents *extents, struct extent extent) {
  struct extent *grown = array_grow(extents->list, extents->count, sizeof extent);
  extents->out_of_memory |= !grown;
  if (!grown)
    return;
  extents->list = grown;
  extents->list[extents->count++] = extent;
}

static void append_whole(struct extents *extents, uint64_t offset, const struct tensor *tensor) {
  append(extents, (struct extent){offset, tensor_elements(tensor), tensor, 0});
}

static void append_nameless(struct extents *extents, uint64_t offset, uint64_t elements) {
  const struct extent *last = extents->count ? &extents->list[extents->count - 1] : NULL;
  if (elements > 0)
    append(extents,
           (struct extent){offset, elements, NULL, last ? last->first_index + last->elements : 0});
}

/* Offsets are of floats, whatever the precision. */
static void list_copies(struct extents *extents, const struct partition *partition, int stage,
                        bool gradients) {
  const struct model *model = partition->model;
  const struct shard_map *shards = &partition->shards;
  if (shards_shared_bytes(shards, stage))
    append_whole(extents, 0, model->tensors);
  if (gradients && model->shape.tied && shards->mesh.stages == 1)
    append_whole(extents, shards_gradients_offset(shards, stage, 0, 1), model->tensors);
  for (int leg = stage; leg < schedule_virtual_stages(&partition->schedule);
       leg += shards->mesh.stages) {
    struct range tensors = partition_tensors(partition, leg);
    for (const struct tensor *tensor = model->tensors + max_u64(tensors.first, model->shape.tied);
         tensor < model->tensors + tensors.end; tensor++)
      if (!tensor->alias)
        append_whole(
            extents,
            (gradients ? partition_gradients_offset : partition_weights_offset)(partition, tensor),
            tensor);
  }
}

static void list_weights(struct extents *extents, const struct partition *partition, int stage) {
  list_copies(extents, partition, stage, false);
  for (uint64_t i = 0; i < extents->count; i++)
    extents->list[i].offset = shards_narrow(&partition->shards, extents->list[i].offset);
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
      list_copies(&weights, partition, listed, false);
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
  for (int number = stage; number < schedule_virtual_stages(&partition->schedule);
       number += partition->schedule.stages) {
    const struct leg *leg = &partition->legs[number];
    for (uint64_t slot = 0; slot < leg->in_flight; slot++)
      for (uint64_t unit = leg->units.first; unit < leg->units.end; unit++)
        append_nameless(extents, partition_saved(partition, unit, slot).offset,
                        partition_slot_floats(partition, unit));
  }
}

/* The rank whose shard the region is a plain copy of, or -1 if it holds parity. */
static int mirrored_rank(const struct stripes *stripes, int rank) {
  return stripes->data == 1 && stripes->shares == 1
             ? stripes_rank(stripes, stripes_of_member(stripes, rank, 1), 0)
             : -1;
}

/* What a region is a list of. */
enum content {
  CONTENT_COPIES,
  CONTENT_SHARD,
  CONTENT_MIRROR,
  CONTENT_ACTIVATIONS,
  CONTENT_TOKENS,
  CONTENT_NAMELESS
};

static enum content content_of(const struct partition *partition, int rank, enum region_id region) {
  int stage = mesh_place(&partition->shards.mesh, rank).stage;
  switch (region) {
  case REGION_WEIGHTS:
    return partition_cache_slots(partition, stage) ? CONTENT_NAMELESS : CONTENT_COPIES;
  case REGION_GRADIENTS:
    return stage == NO_STAGE ? CONTENT_SHARD : CONTENT_COPIES;
  case REGION_ACTIVATIONS:
    return CONTENT_ACTIVATIONS;
  case REGION_DATA:
    return CONTENT_TOKENS;
  case REGION_REDUNDANCY:
    return mirrored_rank(&partition->stripes, rank) < 0 ? CONTENT_NAMELESS : CONTENT_MIRROR;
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
  enum content content = content_of(partition, rank, region);
  *extents = (struct extents){.element_bytes = element_bytes(partition, region)};
  if (bytes == 0)
    return true;
  if (content == CONTENT_COPIES && region == REGION_WEIGHTS)
    list_weights(extents, partition, stage);
  else if (content == CONTENT_COPIES)
    list_copies(extents, partition, stage, true);
  else if (content == CONTENT_SHARD)
    list_owned(extents, partition, rank, 0);
  else if (content == CONTENT_ACTIVATIONS)
    list_activations(extents, partition, stage);
  else if (content == CONTENT_TOKENS)
    for (uint64_t i = 0; i < partition->batch.microbatches; i++)
      append_nameless(extents, partition_tokens(partition, i).offset,
                      batch_sample_tokens(&partition->batch));
  else if (content == CONTENT_NAMELESS)
    append_nameless(extents, 0, bytes / extents->element_bytes);
  else
    for (uint64_t base = 0; base < bytes; base += bytes / (uint64_t)partition->shards.owned_regions)
      list_owned(extents, partition, mirrored_rank(&partition->stripes, rank), base);
  return !extents->out_of_memory || fail_memory(error);
}

struct range extent_select(const struct extent *extent, struct selection selection) {
  uint64_t at = (uint64_t)selection.index - extent->first_index;
  if (selection.tensor && extent->tensor != selection.tensor)
    return (struct range){0, 0};
  if (selection.index < 0)
    return (struct range){0, extent->elements};
  return at < extent->elements ? (struct range){at, at + 1} : (struct range){0, 0};
}

static uint64_t count_nameless(const struct partition *partition, int rank, enum region_id region) {
  const struct batch *batch = &partition->batch;
  int stage = mesh_place(&partition->shards.mesh, rank).stage;
  uint64_t floats = 0;
  if (region == REGION_DATA)
    return batch->microbatches * batch_sample_tokens(batch);
  if (region != REGION_ACTIVATIONS)
    return partition_region_bytes(partition, rank, region) / element_bytes(partition, region);
  for (uint64_t unit = 0; unit < partition->model->unit_count; unit++)
    if (partition->unit_legs[unit] % partition->schedule.stages == stage)
      floats += partition->legs[partition->unit_legs[unit]].in_flight *
                partition_slot_floats(partition, unit);
  return floats;
}

static uint64_t count_owned(const struct partition *partition, int rank,
                            struct selection selection) {
  const struct model *model = partition->model;
  uint64_t bytes = 0;
  for (const struct tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
       tensor++) {
    struct range values =
        extent_select(&(struct extent){0, tensor_elements(tensor), tensor, 0}, selection);
    if (!tensor->alias && values.end > values.first)
      bytes += shards_owned_within(
          &partition->shards, rank, partition->unit_legs[tensor->unit] % partition->schedule.stages,
          partition_weights_offset(partition, tensor) + values.first * sizeof(float),
          (values.end - values.first) * sizeof(float));
  }
  return bytes / sizeof(float);
}

bool extents_count(const struct partition *partition, int rank, enum region_id region,
                   struct selection selection, uint64_t *count, struct error *error) {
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
  else if (content == CONTENT_COPIES)
    list_copies(&whole, partition, mesh_place(&partition->shards.mesh, rank).stage,
                region == REGION_GRADIENTS);
  else
    append_nameless(&whole, 0, count_nameless(partition, rank, region));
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
