#include "workload/access/weight_gradients.h"

#include <stdlib.h>

#include "base/heap.h"
#include "workload/access/framework.h"
#include "workload/access/state_accesses.h"

/* The gradient of one tensor, or of that tensor in every expert. */
struct unreduced_gradient {
  struct tensor_set tensors;
  struct view view;
};

static bool is_bias(const struct model *model, uint64_t tensor) {
  return model->tensors[tensor].form == FORM_BIAS;
}

bool tensor_set_has(const struct model *model, struct tensor_set set, bool biases) {
  for (uint64_t i = set.first; i < set.first + set.count; i++)
    if (is_bias(model, i) == biases)
      return true;
  return false;
}

void tensor_set_read(struct access_builder *builder, struct tensor_set set, bool with_biases) {
  for (uint64_t repeat = 0; repeat < set.repeats; repeat++)
    for (uint64_t i = set.first; i < set.first + set.count; i++)
      if (with_biases || !is_bias(builder->options->model, i))
        access_add_weights(builder, i + repeat * set.stride);
}

static bool waits_for_unit(const struct access_options *options) {
  return options->framework->makes_gradient_tensors && state_is_gathered(options->state);
}

bool weight_gradients_has_root(const struct access_options *options) {
  return waits_for_unit(options) && state_has_both_ends(options);
}

static uint64_t fp32_bytes(const struct access_builder *builder, struct tensor_set one) {
  return one.repeats * builder->options->model->tensors[one.first].bytes;
}

static struct view new_gradient(struct access_builder *builder, struct tensor_set one) {
  return access_new_buffer(builder, USE_GRADIENTS,
                           shards_narrow(builder->options->shards, fp32_bytes(builder, one)));
}

/* The head's layer and the embedding's both list the head's gradients, in the same order, and so
 * find them at the same offsets. */
void weight_gradients_begin(struct weight_gradients *gradients, struct access_builder *builder) {
  const struct model *model = builder->options->model;
  const struct model_layer *head = &model->layers[model->layer_count - 1];
  bool is_root = access_layer_is_first(builder) || access_layer_is_last(builder);
  *gradients = (struct weight_gradients){.builder = builder};
  if (!is_root || !weight_gradients_has_root(builder->options))
    return;
  for (uint64_t i = head->first_tensor; i < head->first_tensor + head->tensor_count; i++) {
    struct unreduced_gradient gradient = {{i, 1, 1, 0}, {0}};
    gradient.view = new_gradient(builder, gradient.tensors);
    struct buffer *buffer = access_buffer(builder, gradient.view);
    buffer->area = AREA_HEAD;
    buffer->inherited = access_layer_is_first(builder);
    buffer->outlives = access_layer_is_last(builder);
    ARRAY_APPEND(gradients->unreduced, gradients->count, gradient);
  }
}

void weight_gradients_free(struct weight_gradients *gradients) {
  free(gradients->unreduced);
}

/* Whether this is a tied embedding whose gradient the head has begun on the same worker. */
static bool follows_head(const struct access_options *options, uint64_t tensor) {
  return tensor == 0 && options->model->shape.tied && state_has_both_ends(options);
}

/* Autograd adds a tied embedding's two gradients into a third tensor. The emulation adds in place,
 * which moves the same bytes. */
static void note_tied_sum(struct access_builder *builder, struct tensor_set one) {
  state_note_buffer(builder, USE_TEMPORARIES,
                    shards_narrow(builder->options->shards, fp32_bytes(builder, one)));
}

static const struct unreduced_gradient *find_listed(const struct weight_gradients *gradients,
                                                    uint64_t tensor) {
  const struct access_options *options = gradients->builder->options;
  for (uint32_t i = 0; i < gradients->count; i++) {
    uint64_t listed = gradients->unreduced[i].tensors.first;
    if (listed == tensor ||
        (follows_head(options, tensor) && options->model->tensors[listed].alias))
      return &gradients->unreduced[i];
  }
  return NULL;
}

static void write_unreduced(struct weight_gradients *gradients, struct tensor_set one) {
  struct access_builder *builder = gradients->builder;
  const struct unreduced_gradient *listed = find_listed(gradients, one.first);
  if (listed && listed->tensors.first == one.first) {
    access_buffer(builder, listed->view)->first_time = builder->time;
    access_add_view(builder, MEM_WRITE, listed->view);
    return;
  }
  struct unreduced_gradient gradient = {one, new_gradient(builder, one)};
  access_add_view(builder, MEM_WRITE, gradient.view);
  if (!listed) {
    ARRAY_APPEND(gradients->unreduced, gradients->count, gradient);
    return;
  }
  note_tied_sum(builder, one);
  access_add_view(builder, MEM_READ, gradient.view);
  access_add_view(builder, MEM_READ, listed->view);
  access_add_view(builder, MEM_WRITE, listed->view);
}

static void write_sums(struct access_builder *builder, enum mem_access_kind kind,
                       struct tensor_set one) {
  for (uint64_t repeat = 0; repeat < one.repeats; repeat++)
    state_write_gradient(builder, kind, one.first + repeat * one.stride);
}

/* The first fp32 gradient of a step simply becomes the sum. Any other is added to it. */
static void write_and_add(struct access_builder *builder, struct tensor_set one) {
  const struct access_options *options = builder->options;
  bool is_second = follows_head(options, one.first);
  if (options->state == STATE_MASTER && !is_second) {
    builder->occasion = IN_FIRST_MICROBATCH;
    struct view sum = state_note_buffer(builder, USE_GRADIENTS, fp32_bytes(builder, one));
    access_buffer(builder, sum)->outlives = true;
  }
  builder->occasion =
      is_second || options->shards->bf16 ? IN_EVERY_MICROBATCH : IN_LATER_MICROBATCHES;
  if (builder->occasion == IN_EVERY_MICROBATCH || options->microbatches > 1) {
    struct view term = new_gradient(builder, one);
    access_add_view(builder, MEM_WRITE, term);
    access_add_view(builder, MEM_READ, term);
  }
  builder->occasion = IN_EVERY_MICROBATCH;
  if (is_second)
    note_tied_sum(builder, one);
  write_sums(builder, MEM_WRITE_GRADIENT, one);
}

void weight_gradients_write(struct weight_gradients *gradients, struct tensor_set set,
                            bool biases) {
  struct access_builder *builder = gradients->builder;
  const struct access_options *options = builder->options;
  for (uint64_t i = set.first; i < set.first + set.count; i++) {
    struct tensor_set one = {i, 1, set.repeats, set.stride};
    bool is_table = options->model->tensors[i].form == FORM_TABLE;
    if (is_bias(options->model, i) != biases)
      continue;
    if (waits_for_unit(options))
      write_unreduced(gradients, one);
    else if (options->framework->makes_gradient_tensors)
      write_and_add(builder, one);
    else
      write_sums(builder, is_table ? MEM_ADD_ROW_GRADIENTS : MEM_WRITE_GRADIENT, one);
  }
}

/* Copies the unit's gradients, in fp32, to where they are reduce-scattered from. */
static struct view copy_unreduced(struct weight_gradients *gradients) {
  struct access_builder *builder = gradients->builder;
  uint64_t bytes = 0;
  access_advance_time(builder);
  for (uint32_t i = 0; i < gradients->count; i++) {
    access_add_detail(builder, MEM_BEGIN_KERNEL, 0, builder->next_id++);
    access_add_view(builder, MEM_READ, gradients->unreduced[i].view);
    write_sums(builder, MEM_WRITE_GRADIENT, gradients->unreduced[i].tensors);
    bytes += fp32_bytes(builder, gradients->unreduced[i].tensors);
  }
  return state_note_buffer(builder, USE_GRADIENTS, bytes);
}

void weight_gradients_finish(struct weight_gradients *gradients) {
  struct access_builder *builder = gradients->builder;
  const struct access_options *options = builder->options;
  if (!waits_for_unit(options)) {
    state_scatter_gradients(builder, builder->layer_index);
    return;
  }
  if (weight_gradients_has_root(options) && access_layer_is_last(builder))
    return;
  struct view copy = copy_unreduced(gradients);
  if (weight_gradients_has_root(options) && access_layer_is_first(builder))
    state_scatter_gradients(builder, options->model->layer_count - 1);
  state_scatter_gradients(builder, builder->layer_index);
  access_touch(builder, copy);
}
