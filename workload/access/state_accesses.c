#include "workload/access/state_accesses.h"

#include "base/heap.h"
#include "workload/access/framework.h"
#include "workload/model/model_slice.h"

enum buffer_kind state_buffer_of(const struct model *model, const struct tensor *tensor) {
  if (tensor->alias || (tensor == model->tensors && model->shape.tied))
    return BUFFER_TIED;
  return tensor->expert && model->shape.experts.elsewhere ? BUFFER_EXPERTS : BUFFER_DENSE;
}

bool state_has_both_ends(const struct access_options *options) {
  return options->shards->mesh.stages == 1;
}

/* A layer's tensors in one flat buffer, where they lie end to end. */
struct unit {
  uint64_t first_tensor, bytes;
  uint64_t holders;
};

/* A worker with both ends moves the tied embedding once, with the first layer. */
static struct unit unit_of(const struct access_options *options, uint64_t index,
                           enum buffer_kind kind) {
  const struct model_layer *layer = &options->model->layers[index];
  struct unit unit = {.holders = (uint64_t)shards_holder_group(options->shards, 0, kind).count};
  for (uint64_t i = layer->first_tensor + layer->tensor_count; i-- > layer->first_tensor;) {
    const struct tensor *tensor = &options->model->tensors[i];
    if (state_buffer_of(options->model, tensor) == kind &&
        !(tensor->alias && state_has_both_ends(options))) {
      unit.first_tensor = i;
      unit.bytes += tensor->bytes;
    }
  }
  return unit;
}

/* The most that one holder can own of a unit, whose ends may lie anywhere in a round of blocks. */
static uint64_t most_owned(const struct access_options *options, struct unit unit) {
  uint64_t block_bytes = options->shards->block_bytes;
  return min_u64(unit.bytes, (divide_up(unit.bytes, unit.holders * block_bytes) + 1) * block_bytes);
}

static void add_transfer(struct access_builder *builder, enum mem_access_kind kind,
                         struct unit unit, struct layer_transfer transfer) {
  struct layer_accesses *out = builder->out;
  transfer.bytes = unit.bytes;
  access_add_detail(builder, kind, unit.first_tensor, out->transfer_count);
  ARRAY_APPEND(out->transfers, out->transfer_count, transfer);
}

struct view state_note_buffer(struct access_builder *builder, enum tensor_use use, uint64_t bytes) {
  struct view view = access_new_buffer(builder, use, bytes);
  access_buffer(builder, view)->area = AREA_ELSEWHERE;
  return view;
}

static void gather_unit(struct access_builder *builder, struct unit unit) {
  const struct access_options *options = builder->options;
  struct layer_transfer transfer = {.staged = framework_is_fsdp2(options->framework)};
  if (transfer.staged) {
    uint64_t shard_bytes = shards_narrow(options->shards, most_owned(options, unit));
    if (options->shards->bf16)
      transfer.cast_shard = access_new_buffer(builder, USE_TEMPORARIES, shard_bytes);
    transfer.shard = access_new_buffer(builder, USE_TEMPORARIES, shard_bytes);
    access_advance_time(builder);
    access_touch(builder, transfer.shard);
    transfer.whole =
        access_new_buffer(builder, USE_TEMPORARIES, shards_narrow(options->shards, unit.bytes));
    access_advance_time(builder);
    access_touch(builder, transfer.whole);
  }
  add_transfer(builder, MEM_GATHER_WEIGHTS, unit, transfer);
}

uint64_t state_gathered_bytes(const struct access_options *options, uint64_t layer) {
  uint64_t bytes = 0;
  for (enum buffer_kind kind = 0; kind < BUFFER_KINDS; kind++)
    bytes += unit_of(options, layer, kind).bytes;
  return shards_narrow(options->shards, bytes);
}

/* The embedding and the head stay gathered for the backward pass. Under ZeRO-2 all layers do, and
 * only FSDP2 then frees them before the end of the step. */
struct view state_gather_weights(struct access_builder *builder, enum pass_kind pass) {
  const struct access_options *options = builder->options;
  bool is_kept = options->state == STATE_GRADIENT_SHARD || access_layer_is_first(builder) ||
                 access_layer_is_last(builder);
  if (!state_is_gathered(options->state) || (is_kept && pass != PASS_FORWARD))
    return (struct view){0};
  if (options->state == STATE_GRADIENT_SHARD && !framework_is_fsdp2(options->framework))
    builder->occasion = IN_FIRST_MICROBATCH;
  for (enum buffer_kind kind = 0; kind < BUFFER_KINDS; kind++) {
    struct unit unit = unit_of(options, builder->layer_index, kind);
    if (unit.bytes > 0)
      gather_unit(builder, unit);
  }
  builder->occasion = IN_EVERY_MICROBATCH;
  if (!framework_is_fsdp2(options->framework))
    return (struct view){0};
  struct view weights =
      state_note_buffer(builder, USE_WEIGHTS, state_gathered_bytes(options, builder->layer_index));
  access_buffer(builder, weights)->one_for_all = is_kept;
  return weights;
}

/* Under sequence parallelism, a tensor that is not cut has seen only its own rank's tokens. */
static bool has_partial_gradient(const struct access_options *options,
                                 const struct tensor *tensor) {
  const struct tensor *whole = slice_whole_tensor(options->model, tensor, (struct slice_index){0});
  return options->sequence_parallel && tensor_elements(tensor) == tensor_elements(whole) &&
         !tensor->is_head && tensor != options->model->tensors;
}

void state_write_gradient(struct access_builder *builder, enum mem_access_kind kind,
                          uint64_t tensor) {
  const struct access_options *options = builder->options;
  access_add(builder, kind, tensor);
  if (!has_partial_gradient(options, &options->model->tensors[tensor]))
    return;
  builder->occasion = state_is_gathered(options->state) ? IN_EVERY_MICROBATCH : IN_LAST_MICROBATCH;
  access_add(builder, MEM_ALL_REDUCE_GRADIENT, tensor);
  builder->occasion = IN_EVERY_MICROBATCH;
}

/* Under hybrid sharding, FSDP2 holds each result for its all-reduce until the backward pass ends.
 * That end is known only where one worker has all the layers. */
static bool holds_scattered(const struct access_options *options) {
  return framework_is_fsdp2(options->framework) && options->shards->group > 0 &&
         state_has_both_ends(options);
}

static uint64_t scattered_bytes(struct unit unit) {
  return round_up(unit.bytes / unit.holders, GRANULE_BYTES);
}

void state_release_scattered(struct access_builder *builder) {
  const struct access_options *options = builder->options;
  if (!state_is_gathered(options->state) || !holds_scattered(options))
    return;
  uint64_t bytes = 0;
  for (uint64_t layer = 0; layer < options->model->layer_count; layer++)
    for (enum buffer_kind kind = 0; kind < BUFFER_KINDS; kind++)
      bytes += scattered_bytes(unit_of(options, layer, kind));
  builder->occasion = IN_LATER_MICROBATCHES;
  access_buffer(builder, state_note_buffer(builder, USE_TEMPORARIES, bytes))->inherited = true;
  builder->occasion = IN_EVERY_MICROBATCH;
}

/* Under FSDP2 the first microbatch's result becomes the owner's gradient, and later ones are
 * temporaries that are added to it. */
static void scatter_unit(struct access_builder *builder, struct unit unit) {
  const struct access_options *options = builder->options;
  struct layer_transfer transfer = {.staged = framework_is_fsdp2(options->framework)};
  if (transfer.staged) {
    builder->occasion = IN_FIRST_MICROBATCH;
    struct view sums = state_note_buffer(builder, USE_GRADIENTS, scattered_bytes(unit));
    access_buffer(builder, sums)->outlives = true;
    builder->occasion = IN_LATER_MICROBATCHES;
    if (options->microbatches > 1)
      transfer.shard = access_new_buffer(builder, USE_TEMPORARIES, most_owned(options, unit));
    if (holds_scattered(options)) {
      struct view held = state_note_buffer(builder, USE_TEMPORARIES, scattered_bytes(unit));
      access_buffer(builder, held)->outlives = true;
    }
    builder->occasion = IN_EVERY_MICROBATCH;
  }
  add_transfer(builder, MEM_SCATTER_GRADIENTS, unit, transfer);
}

void state_scatter_gradients(struct access_builder *builder, uint64_t layer) {
  if (!state_is_gathered(builder->options->state))
    return;
  access_advance_time(builder);
  for (enum buffer_kind kind = 0; kind < BUFFER_KINDS; kind++) {
    struct unit unit = unit_of(builder->options, layer, kind);
    if (unit.bytes > 0)
      scatter_unit(builder, unit);
  }
}
