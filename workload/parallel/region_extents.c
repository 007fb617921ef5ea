#include "workload/parallel/region_extents.h"

#include <stdlib.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "workload/access/state_accesses.h"

static void append(struct extents *extents, struct extent extent) {
  ARRAY_APPEND(extents->list, extents->count, extent);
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

/* Lists a worker's whole tensors, flat buffer by flat buffer. Offsets count fp32 bytes, whatever
 * the precision. */
static void list_whole_tensors(struct extents *extents, const struct partition *partition,
                               int stage, bool gradients) {
  const struct model *model = partition->model;
  const struct shard_map *shards = &partition->shards;
  if (shards_shared_bytes(shards, stage))
    append_whole(extents, 0, model->tensors);
  if (gradients && shards_gradients_offset(shards, stage, 0, 1) > 0)
    append_whole(extents, shards_gradients_offset(shards, stage, 0, 1), model->tensors);
  for (enum buffer_kind kind = BUFFER_TIED + 1; kind < BUFFER_KINDS; kind++) {
    for (uint64_t i = 0; i < model->tensor_count; i++) {
      const struct tensor *tensor = &model->tensors[i];
      if (state_buffer_of(model, tensor) == kind &&
          partition_layer_stage(partition, tensor->layer) == stage)
        append_whole(extents,
                     gradients ? partition->offsets[i].gradient : partition->offsets[i].weights,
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
    }
    for (uint64_t done = 0; done < block.bytes && weights.count > 0;) {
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
        append_unnamed(extents, partition_slot_offset(partition, layer, slot),
                       partition->accesses[layer].slot_floats);
  }
  uint64_t start = partition_area_offset(partition, stage, AREA_WORKSPACE);
  append_unnamed(extents, start,
                 (partition_area_offset(partition, stage, AREA_ELSEWHERE) - start) / sizeof(float));
}

/* The rank whose shard a region holds, or -1 if it holds none. A mirror holds another rank's shard
 * once for each owned region. */
static int shard_owner(const struct partition *partition, int rank, enum region_id region) {
  const struct stripes *stripes = &partition->stripes;
  bool is_server = mesh_place(&partition->shards.mesh, rank).stage == NO_STAGE;
  if (region == REGION_REDUNDANCY && stripes->data == 1 && stripes->shares == 1)
    return stripes_rank(stripes, stripes_of_member(stripes, rank, 1), 0);
  return region_is_owned(region) || (region == REGION_GRADIENTS && is_server) ? rank : -1;
}

static uint64_t shard_copies(const struct partition *partition, enum region_id region) {
  return region == REGION_REDUNDANCY ? (uint64_t)partition->shards.owned_regions : 1;
}

void extents_list(struct extents *extents, const struct partition *partition, int rank,
                  enum region_id region) {
  int stage = mesh_place(&partition->shards.mesh, rank).stage;
  int owner = shard_owner(partition, rank, region);
  uint64_t bytes = partition_region_bytes(partition, rank, region);
  bool is_bf16 = region == REGION_WEIGHTS && partition->shards.bf16;
  *extents = (struct extents){.element_bytes = is_bf16 ? 2 : 4};
  if (bytes == 0)
    return;
  if (owner >= 0) {
    for (uint64_t base = 0; base < bytes; base += bytes / shard_copies(partition, region))
      list_owned(extents, partition, owner, base);
  } else if (region == REGION_GRADIENTS && partition->shards.sharded_gradients) {
    uint64_t sum_bytes = shards_owned_bytes(&partition->shards, rank);
    list_owned(extents, partition, rank, 0);
    append_unnamed(extents, sum_bytes, (bytes - sum_bytes) / sizeof(float));
  } else if (region == REGION_GRADIENTS) {
    list_whole_tensors(extents, partition, stage, true);
  } else if (region == REGION_WEIGHTS && partition_weights_have_places(partition, stage)) {
    list_whole_tensors(extents, partition, stage, false);
    for (uint64_t i = 0; i < extents->count; i++)
      extents->list[i].offset = shards_narrow(&partition->shards, extents->list[i].offset);
  } else if (region == REGION_ACTIVATIONS) {
    list_activations(extents, partition, stage);
  } else if (region == REGION_DATA) {
    for (uint64_t i = 0; i < partition->batch.microbatches; i++)
      append_unnamed(extents, partition_tokens(partition, i).offset,
                     batch_sample_tokens(&partition->batch));
  } else { /* parity, or weights that take turns */
    append_unnamed(extents, 0, bytes / extents->element_bytes);
  }
}

struct range extent_select(const struct extent *extent, struct value_selection selection) {
  uint64_t at = (uint64_t)selection.index - extent->first_index;
  if (selection.tensor && extent->tensor != selection.tensor)
    return (struct range){0, 0};
  if (selection.index < 0)
    return (struct range){0, extent->elements};
  return at < extent->elements ? (struct range){at, at + 1} : (struct range){0, 0};
}

static uint64_t count_owned(const struct partition *partition, int rank,
                            struct value_selection selection) {
  const struct model *model = partition->model;
  int own_stage = mesh_place(&partition->shards.mesh, rank).stage;
  uint64_t bytes = 0;
  for (const struct tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
       tensor++) {
    struct range values =
        extent_select(&(struct extent){0, tensor_elements(tensor), tensor, 0}, selection);
    /* A tied embedding may be owned on the last stage too. */
    int stage = partition_layer_stage(partition, tensor->layer);
    if (state_buffer_of(model, tensor) == BUFFER_TIED && own_stage > 0 &&
        shards_shared_bytes(&partition->shards, own_stage))
      stage = own_stage;
    if (!tensor->alias && values.end > values.first)
      bytes += shards_owned_within(&partition->shards, rank, stage,
                                   partition_weights_offset(partition, tensor) +
                                       values.first * sizeof(float),
                                   (values.end - values.first) * sizeof(float));
  }
  return bytes / sizeof(float);
}

uint64_t extents_count(const struct partition *partition, int rank, enum region_id region,
                       struct value_selection selection) {
  int owner = shard_owner(partition, rank, region);
  if (owner >= 0 && partition_region_bytes(partition, rank, region) > 0)
    return shard_copies(partition, region) * count_owned(partition, owner, selection);
  uint64_t count = 0;
  struct extents extents;
  extents_list(&extents, partition, rank, region);
  for (uint64_t i = 0; i < extents.count; i++) {
    struct range values = extent_select(&extents.list[i], selection);
    count += values.end - values.first;
  }
  extents_free(&extents);
  return count;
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

struct extents extents_within(const struct extents *extents, struct range bytes) {
  struct extents view = *extents;
  for (; view.count > 0 && view.list->offset < bytes.first; view.count--)
    view.list++;
  while (view.count > 0 && view.list[view.count - 1].offset >= bytes.end)
    view.count--;
  return view;
}
