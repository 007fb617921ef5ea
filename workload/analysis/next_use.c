#include "workload/analysis/next_use.h"

#include "base/numbers.h"
#include "comm/ps/cache_slots.h"

enum { POSITION_BITS = 42, MAX_PASSES = 1 << 20 };

/* A time of next use: the passes until then, and below those bits the granules into that pass. */
static uint64_t use_time(uint64_t passes, uint64_t bytes) {
  return min_u64(passes, MAX_PASSES) << POSITION_BITS | bytes / GRANULE_BYTES;
}

/* Weights are stored in the order that a forward pass reads them, except that a tied head is stored
 * first and read last. So the head is treated as lying after the stage's other weights. */
static struct range in_reading_order(const struct pass_position *position, uint64_t offset,
                                     uint64_t bytes) {
  const struct shard_map *shards = &position->partition->shards;
  if (position->stage == shards->mesh.stages - 1 && offset < shards->shared_bytes)
    offset += shards_weights_bytes(shards, position->stage);
  return (struct range){offset, offset + bytes};
}

/* The weights of one of the stage's chunks, in reading order. */
static struct range chunk_weights(const struct pass_position *position, uint64_t chunk) {
  const struct partition *partition = position->partition;
  const struct shard_map *shards = &partition->shards;
  struct range range = {0, shards_weights_bytes(shards, position->stage) + shards->shared_bytes};
  if (chunk > 0)
    range.first = partition_chunk(partition, position->stage, chunk)->weights_start;
  if (chunk + 1 < partition->schedule.chunks)
    range.end = partition_chunk(partition, position->stage, chunk + 1)->weights_start;
  return range;
}

static bool overlap(struct range a, struct range b) {
  return max_u64(a.first, b.first) < min_u64(a.end, b.end);
}

/* How many bytes of `weights` a pass reads before it comes to a block that lies in them. */
static uint64_t bytes_before(struct range weights, struct range block, bool forward) {
  return forward ? block.first - min_u64(block.first, weights.first)
                 : weights.end - min_u64(weights.end, block.end);
}

/* A tensor is read from its start to its end in either pass, and a table in any order. */
static uint64_t use_in_this_pass(const struct pass_position *position, struct range block) {
  bool forward = position->pass.kind == PASS_FORWARD;
  struct range unread = chunk_weights(position, position->pass.chunk);
  if (position->pass.kind == PASS_WEIGHT_GRADIENT)
    return NEXT_USE_UNKNOWN;
  if (position->tensor) {
    bool is_table = position->tensor->form == FORM_TABLE;
    struct range tensor =
        in_reading_order(position, position->weights_offset, position->tensor->bytes);
    if (overlap(block,
                (struct range){tensor.first + (is_table ? 0 : position->read_bytes), tensor.end}))
      return 0;
    bool is_tied_table = is_table && tensor.first != position->weights_offset;
    if (!is_tied_table && forward)
      unread.first = tensor.end;
    else if (!is_tied_table)
      unread.end = tensor.first;
  }
  if (!overlap(block, unread))
    return NEXT_USE_UNKNOWN;
  return use_time(0, GRANULE_BYTES + bytes_before(unread, block, forward));
}

uint64_t next_use_of_block(const void *context, uint64_t weights_offset, uint64_t bytes) {
  const struct pass_position *position = context;
  const struct model *model = position->partition->model;
  const struct schedule *schedule = &position->partition->schedule;
  struct range block = in_reading_order(position, weights_offset, bytes);

  /* Which rows of the embedding's tables a later pass will read cannot be told. */
  if (position->stage == 0 && block.end <= model->tensors[model->layers[1].first_tensor].start)
    return position->tensor && position->tensor->form == FORM_TABLE ? 0 : NEXT_USE_UNKNOWN;
  uint64_t next = use_in_this_pass(position, block);
  for (uint64_t i = position->pass_index + 1;
       next == NEXT_USE_UNKNOWN && i < schedule_length(schedule); i++) {
    struct pass pass = schedule_pass(schedule, position->stage, i);
    struct range weights = chunk_weights(position, pass.chunk);
    if (pass.kind != PASS_WEIGHT_GRADIENT && overlap(block, weights))
      next = use_time(i - position->pass_index,
                      bytes_before(weights, block, pass.kind == PASS_FORWARD));
  }
  return next;
}

struct weights_span next_use_following(const struct pass_position *position,
                                       const struct routing *routing) {
  const struct partition *partition = position->partition;
  const struct model *model = partition->model;
  struct range layers = partition_chunk(partition, position->stage, position->pass.chunk)->layers;
  bool is_after = false;
  for (uint64_t layer = position->tensor->layer; layer >= layers.first && layer < layers.end;
       layer = position->pass.kind == PASS_FORWARD ? layer + 1 : layer - 1) {
    const struct mem_accesses *accesses = &partition->accesses[layer].passes[position->pass.kind];
    for (uint64_t i = 0; i < accesses->count; i++) {
      enum mem_access_kind kind = accesses->list[i].kind;
      const struct tensor *tensor = &model->tensors[accesses->list[i].tensor];
      if (kind != MEM_READ_WEIGHTS && kind != MEM_READ_ROWS)
        continue;
      if (!is_after)
        is_after = tensor == position->tensor;
      else if (kind == MEM_READ_ROWS || (tensor->expert && layer != position->tensor->layer))
        return (struct weights_span){0};
      else if (routing_uses(routing, tensor))
        return (struct weights_span){partition_weights_offset(partition, tensor), tensor->bytes};
    }
  }
  return (struct weights_span){0};
}
