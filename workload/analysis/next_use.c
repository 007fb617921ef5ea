#include "workload/analysis/next_use.h"

#include "base/numbers.h"

/* An answer is the operations to go, and then the granules into that one. */
enum { POSITION_BITS = 42, MOST_OPERATIONS = 1 << 20 };

static uint64_t answer(uint64_t operations, uint64_t bytes) {
  return min_u64(operations, MOST_OPERATIONS) << POSITION_BITS | bytes / GRANULE_BYTES;
}

/* A tied head is the first of its stage's weights, and the last to be read. So it is taken to lie
 * after the others. */
static struct range in_reading_order(const struct compute *compute, uint64_t offset,
                                     uint64_t bytes) {
  const struct shard_map *shards = &compute->partition->shards;
  bool head = compute->stage == shards->mesh.stages - 1 && offset < shards->shared_bytes;
  offset += head ? shards_weights_bytes(shards, compute->stage) : 0;
  return (struct range){offset, offset + bytes};
}

static struct range chunk_range(const struct compute *compute, uint64_t chunk) {
  const struct partition *partition = compute->partition;
  const struct schedule *schedule = &partition->schedule;
  uint64_t first =
      chunk > 0
          ? partition->legs[schedule_virtual_stage(schedule, compute->stage, chunk)].weights_start
          : 0;
  return (struct range){
      first, chunk + 1 < schedule->chunks
                 ? partition->legs[schedule_virtual_stage(schedule, compute->stage, chunk + 1)]
                       .weights_start
                 : shards_weights_bytes(&partition->shards, compute->stage) +
                       partition->shards.shared_bytes};
}

static bool meet(struct range a, struct range b) {
  return max_u64(a.first, b.first) < min_u64(a.end, b.end);
}

/* How far an operation goes through `sweep` before it comes to a block that lies in it. */
static uint64_t way_to(struct range sweep, struct range block, bool forward) {
  return forward ? block.first - min_u64(block.first, sweep.first)
                 : sweep.end - min_u64(sweep.end, block.end);
}

/* Tensors are read from start to end, whichever way the operation goes; tables, in any order. */
static uint64_t in_this_operation(const struct compute *compute, struct range block) {
  bool forward = compute->operation.kind == OP_FORWARD;
  struct range rest = chunk_range(compute, compute->operation.chunk);
  const struct held *held = &compute->held;
  if (compute->operation.kind == OP_WEIGHT_GRADIENT)
    return NEXT_USE_UNKNOWN;
  if (held->tensor) {
    struct range tensor = in_reading_order(compute, held->weights_offset, held->tensor->bytes);
    uint64_t read = held->tensor->form == FORM_TABLE ? 0 : compute->read_bytes;
    if (meet(block, (struct range){tensor.first + read, tensor.end}))
      return 0;
    bool tied_table = held->tensor->form == FORM_TABLE && tensor.first != held->weights_offset;
    if (!tied_table)
      *(forward ? &rest.first : &rest.end) = forward ? tensor.end : tensor.first;
  }
  return meet(block, rest) ? answer(0, GRANULE_BYTES + way_to(rest, block, forward))
                           : NEXT_USE_UNKNOWN;
}

/* A table is read only going forward, and only in part. */
static bool is_table(const struct compute *compute, struct range block) {
  const struct model *model = compute->partition->model;
  return compute->stage == 0 && block.end <= model->tensors[model->unit_starts[1]].start;
}

uint64_t next_use_of_block(const void *context, uint64_t weights_offset, uint64_t bytes) {
  const struct compute *compute = context;
  const struct schedule *schedule = &compute->partition->schedule;
  struct range block = in_reading_order(compute, weights_offset, bytes);
  if (is_table(compute, block))
    return compute->held.tensor && compute->held.tensor->form == FORM_TABLE ? 0 : NEXT_USE_UNKNOWN;
  uint64_t next = in_this_operation(compute, block);
  for (uint64_t i = compute->operation_index + 1;
       next == NEXT_USE_UNKNOWN && i < schedule_length(schedule); i++) {
    struct operation operation = schedule_operation(schedule, compute->stage, i);
    struct range sweep = chunk_range(compute, operation.chunk);
    if (operation.kind != OP_WEIGHT_GRADIENT && meet(block, sweep))
      next =
          answer(i - compute->operation_index, way_to(sweep, block, operation.kind == OP_FORWARD));
  }
  return next;
}

struct weights_span next_use_following(const struct compute *compute, const struct tensor *tensor) {
  const struct partition *partition = compute->partition;
  const struct tensor *all = partition->model->tensors;
  struct range tensors =
      partition_tensors(partition, schedule_virtual_stage(&partition->schedule, compute->stage,
                                                          compute->operation.chunk));
  bool forward = compute->operation.kind == OP_FORWARD;
  uint64_t stride = forward ? 1 : UINT64_MAX;
  for (uint64_t i = (uint64_t)(tensor - all) + stride;
       i - tensors.first < tensors.end - tensors.first; i += stride) {
    if (all[i].form == FORM_TABLE || (all[i].expert && all[i].unit != tensor->unit))
      break;
    if (routing_uses(&compute->routing, &all[i]) && (forward || all[i].form != FORM_BIAS))
      return (struct weights_span){partition_weights_offset(partition, &all[i]), all[i].bytes};
  }
  return (struct weights_span){0};
}
