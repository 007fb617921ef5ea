#include "workload/extents.h"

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

static void list_copies(struct extents *extents, const struct partition *partition, int stage,
                        bool gradients) {
  const struct model *model = partition->model;
  const struct shard_map *shards = &partition->shards;
  struct range tensors = partition_tensors(partition, stage);
  if (shards_shared_bytes(shards, stage))
    append_whole(extents, 0, model->tensors);
  if (gradients && model->shape.tied && shards->grid.stages == 1)
    append_whole(extents, shards_gradients_offset(shards, stage, 0, 1), model->tensors);
  for (uint64_t i = max_u64(tensors.first, model->shape.tied); i < tensors.end; i++) {
    const struct tensor *tensor = &model->tensors[i];
    if (!tensor->alias)
      append_whole(extents,
                   gradients ? partition_gradients_offset(partition, stage, tensor)
                             : partition_weights_offset(partition, stage, tensor),
                   tensor);
  }
}

/* Cuts the stage's weights along the blocks that `rank` owns, and lists them from `base` on. */
static void list_owned(struct extents *extents, const struct partition *partition, int rank,
                       uint64_t base) {
  int stage = grid_place(&partition->shards.grid, rank).stage;
  struct extents weights = {0};
  list_copies(&weights, partition, stage, false);
  extents->out_of_memory |= weights.out_of_memory;
  uint64_t rounds =
      weights.count && !weights.out_of_memory ? shards_rounds(&partition->shards, stage) : 0;
  for (uint64_t round = 0; round < rounds; round++) {
    struct block block = shards_owned_block(&partition->shards, rank, round);
    for (uint64_t done = 0; done < block.bytes;) {
      const struct extent *whole = extents_find(&weights, block.weights_offset + done);
      uint64_t first = (block.weights_offset + done - whole->offset) / sizeof(float);
      uint64_t elements = min_u64(whole->elements - first, (block.bytes - done) / sizeof(float));
      append(extents,
             (struct extent){base + block.owned_offset + done, elements, whole->tensor, first});
      done += padded_bytes(elements);
    }
  }
  extents_free(&weights);
}

static void list_activations(struct extents *extents, const struct partition *partition,
                             int stage) {
  struct range units = partition_units(partition, stage);
  for (uint64_t slot = 0; slot < partition->in_flight[stage]; slot++)
    for (uint64_t unit = units.first; unit < units.end; unit++)
      append_nameless(extents, partition_saved(partition, stage, unit, slot).offset,
                      batch_tokens(&partition->batch) * model_saved_floats(partition->model, unit));
}

/* The rank whose shard the region is a plain copy of, or -1 if it holds parity. */
static int mirrored_rank(const struct stripes *stripes, int rank) {
  return stripes->data == 1 && stripes->shares == 1
             ? stripes_rank(stripes, stripes_of_member(stripes, rank, 1), 0)
             : -1;
}

bool extents_list(struct extents *extents, const struct partition *partition, int rank,
                  enum region_id region, struct error *error) {
  const struct grid *grid = &partition->shards.grid;
  int stage = grid_place(grid, rank).stage;
  uint64_t bytes = partition_region_bytes(partition, rank, region);
  *extents = (struct extents){0};
  if (bytes == 0)
    return true;
  if (region == REGION_WEIGHTS || region == REGION_GRADIENTS)
    list_copies(extents, partition, stage, region == REGION_GRADIENTS);
  else if (region_is_owned(region))
    list_owned(extents, partition, rank, 0);
  else if (region == REGION_ACTIVATIONS)
    list_activations(extents, partition, stage);
  else if (region == REGION_DATA)
    for (uint64_t i = 0; i < partition->batch.microbatches; i++)
      append_nameless(extents, partition_tokens(partition, i).offset,
                      batch_sample_tokens(&partition->batch));
  else if (mirrored_rank(&partition->stripes, rank) < 0)
    append_nameless(extents, 0, bytes / sizeof(float));
  else
    for (uint64_t base = 0; base < bytes; base += bytes / OWNED_REGIONS)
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

/* Activations or tokens, as if they were one extent. */
static struct extent nameless_values(const struct partition *partition, int stage,
                                     enum region_id region) {
  const struct batch *batch = &partition->batch;
  struct range units = partition_units(partition, stage);
  uint64_t floats = 0;
  for (uint64_t unit = units.first; unit < units.end; unit++)
    floats += model_saved_floats(partition->model, unit);
  return (struct extent){.elements =
                             region == REGION_DATA
                                 ? batch->microbatches * batch_sample_tokens(batch)
                                 : partition->in_flight[stage] * batch_tokens(batch) * floats};
}

bool extents_count(const struct partition *partition, int rank, enum region_id region,
                   struct selection selection, uint64_t *count, struct error *error) {
  const struct shard_map *shards = &partition->shards;
  int ward = region == REGION_REDUNDANCY ? mirrored_rank(&partition->stripes, rank) : -1;
  bool mirror = ward >= 0;
  int holder = mirror ? ward : rank;
  int stage = grid_place(&shards->grid, holder).stage;
  struct extents whole = {0};
  *count = 0;
  if (partition_region_bytes(partition, rank, region) == 0)
    return true;
  if (region == REGION_ACTIVATIONS || region == REGION_DATA)
    append(&whole, nameless_values(partition, stage, region));
  else if (region == REGION_REDUNDANCY && !mirror)
    append_nameless(&whole, 0, stripes_kept_bytes(&partition->stripes, rank) / sizeof(float));
  else
    list_copies(&whole, partition, stage, region == REGION_GRADIENTS);
  for (uint64_t i = 0; i < whole.count; i++) {
    struct range values = extent_select(&whole.list[i], selection);
    uint64_t first = whole.list[i].offset + values.first * sizeof(float);
    uint64_t bytes = (values.end - values.first) * sizeof(float);
    if (bytes > 0 && (mirror || region_is_owned(region)))
      bytes = shards_owned_before(shards, holder, first + bytes) -
              shards_owned_before(shards, holder, first);
    *count += bytes / sizeof(float) * (mirror ? OWNED_REGIONS : 1);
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
