#include "workload/access/native_passes.h"

#include "workload/access/exchanges.h"
#include "workload/access/state_accesses.h"

/* Tokens go to the experts before the first expert, and come back after the last. */
static void add_exchanges(struct access_builder *builder, const struct op *op,
                          enum exchange_point point) {
  bool on_output = exchange_is_on_output(point);
  uint64_t expert = on_output ? experts_held(&builder->options->model->shape.experts) : 1;
  if (op->expert == 0 || op->expert == expert)
    exchanges_add_alone(builder, op_exchanges(builder, op, point));
}

static void add_forward_ops(struct access_builder *builder) {
  const struct model_layer *layer = builder->layer;
  if (layer->op_kinds & (1U << OP_LOOKUP | 1U << OP_SPARSE_ADD | 1U << OP_LOSS))
    access_add(builder, MEM_READ_TOKENS, 0);
  for (const struct op *op = layer->ops; op < layer->ops + layer->op_count; op++) {
    add_exchanges(builder, op, ON_INPUT);
    for (uint32_t i = 0; i < op->tensor_count; i++)
      access_add_weights(builder, op->first_tensor + i);
    add_exchanges(builder, op, ON_OUTPUT);
  }
}

/* Under sequence parallelism a rank has only its share of the tokens of what is not split. */
static uint64_t floats_of(const struct access_builder *builder, bool deferred) {
  const struct access_options *options = builder->options;
  const struct model *model = options->model;
  const struct model_layer *whole =
      model->whole ? &model->whole->layers[builder->layer_index] : NULL;
  uint64_t floats = 0;
  for (int i = 0; i < builder->layer->activation_count; i++) {
    const struct activation *activation = &builder->layer->activations[i];
    bool is_split = whole && whole->activations[i].width != activation->width;
    if (deferred ? activation->deferred : activation->saved)
      floats += activation->width * (is_split ? options->tokens : residual_rows_of(options));
  }
  return floats;
}

static uint64_t input_floats(const struct access_builder *builder) {
  return residual_rows_of(builder->options) * builder->options->model->shape.hidden;
}

/* The slot begins with what the forward pass keeps. Under ZB-H1 the input gradient then fills all
 * of it with what the weight gradient needs. */
struct slot_views {
  struct view kept, deferred;
};

static struct slot_views make_slot(struct access_builder *builder) {
  struct layer_accesses *out = builder->out;
  uint64_t kept =
      access_layer_is_recomputed(builder) ? input_floats(builder) : floats_of(builder, false);
  out->slot_floats = kept;
  if (builder->options->defers) {
    out->trailer_bytes = padded_bytes(2 * builder->layer->tensor_count);
    out->slot_floats =
        (padded_bytes(floats_of(builder, true)) + out->trailer_bytes) / sizeof(float);
  }
  struct view slot = access_new_buffer(builder, USE_ACTIVATIONS, out->slot_floats * sizeof(float));
  return (struct slot_views){{slot.buffer, 0, padded_bytes(kept)}, slot};
}

static struct slot_views list_forward(struct access_builder *builder) {
  bool recomputed = access_layer_is_recomputed(builder);
  access_begin_pass(builder, PASS_FORWARD);
  struct slot_views slot = make_slot(builder);
  state_gather_weights(builder, PASS_FORWARD);
  access_add(builder, MEM_BEGIN_KERNEL, 0);
  if (!access_layer_is_first(builder))
    access_add(builder, MEM_TAKE_INPUT, 0);
  if (recomputed)
    access_add_view(builder, MEM_SAVE_INPUT, slot.kept);
  add_forward_ops(builder);
  if (recomputed)
    access_add(builder, MEM_SKIP_WRITE, 0);
  else
    access_add_view(builder, MEM_WRITE, slot.kept);
  access_add(builder, MEM_GIVE_OUTPUT, 0);
  return slot;
}

/* Runs the forward pass again from its input. Returns what that saves. */
static struct view recompute(struct access_builder *builder, struct view input) {
  builder->next_id = FIRST_FORWARD_ID;
  struct view saved =
      access_new_buffer(builder, USE_ACTIVATIONS, floats_of(builder, false) * sizeof(float));
  access_add(builder, MEM_BEGIN_KERNEL, 0);
  access_add_view(builder, MEM_LOAD_INPUT, input);
  add_forward_ops(builder);
  access_add_view(builder, MEM_WRITE, saved);
  builder->next_id = FIRST_BACKWARD_ID;
  return saved;
}

/* An input gradient depends on neither a table nor a bias. It does need a norm's shift, because the
 * norm's output is recomputed. */
static void add_backward_tensor(struct access_builder *builder, const struct op *op, uint64_t index,
                                enum pass_kind pass) {
  enum tensor_form form = builder->options->model->tensors[index].form;
  if (pass & PASS_INPUT_GRADIENT && form != FORM_TABLE && form != FORM_BIAS)
    access_add(builder, MEM_READ_WEIGHTS, index);
  if (pass == PASS_INPUT_GRADIENT)
    access_add(builder, MEM_DEFER_GRADIENT, index);
  else if (op->kind == OP_SPARSE_ADD)
    access_add(builder, MEM_UPDATE_ROWS, index);
  else
    state_write_gradient(builder, form == FORM_TABLE ? MEM_ADD_ROW_GRADIENTS : MEM_WRITE_GRADIENT,
                         index);
}

static void add_backward_ops(struct access_builder *builder, enum pass_kind pass) {
  const struct model_layer *layer = builder->layer;
  for (uint64_t index = layer->op_count; index-- > 0;) {
    const struct op *op = &layer->ops[index];
    if (pass & PASS_INPUT_GRADIENT) {
      add_exchanges(builder, op, ON_OUTPUT_GRADIENT);
      add_exchanges(builder, op, ON_INPUT_AGAIN);
    }
    for (uint32_t i = op->tensor_count; i-- > 0;)
      add_backward_tensor(builder, op, op->first_tensor + i, pass);
    if (pass & PASS_INPUT_GRADIENT)
      add_exchanges(builder, op, ON_INPUT_GRADIENT);
  }
}

static void list_backward(struct access_builder *builder, struct slot_views slot,
                          enum pass_kind pass) {
  bool passes_on = pass & PASS_INPUT_GRADIENT;
  struct view saved = passes_on ? slot.kept : slot.deferred;
  access_begin_pass(builder, pass);
  state_gather_weights(builder, pass);
  if (passes_on && access_layer_is_recomputed(builder))
    saved = recompute(builder, slot.kept);
  access_add(builder, MEM_BEGIN_KERNEL, 0);
  if (passes_on && !access_layer_is_last(builder))
    access_add(builder, MEM_TAKE_INPUT, 0);
  if (builder->layer->op_kinds & 1U << OP_LOOKUP)
    access_add(builder, MEM_READ_TOKENS, 0);
  access_add_view(builder, passes_on ? MEM_READ : MEM_LOAD_DEFERRED, saved);
  add_backward_ops(builder, pass);
  access_touch(builder, saved);
  if (pass == PASS_INPUT_GRADIENT)
    access_add_view(builder, MEM_STORE_DEFERRED, slot.deferred);
  if (passes_on)
    access_add(builder, MEM_GIVE_OUTPUT, 0);
  state_scatter_gradients(builder, builder->layer_index);
}

void native_list_passes(struct access_builder *builder) {
  struct slot_views slot = list_forward(builder);
  if (builder->options->defers) {
    list_backward(builder, slot, PASS_INPUT_GRADIENT);
    list_backward(builder, slot, PASS_WEIGHT_GRADIENT);
  } else {
    list_backward(builder, slot, PASS_BACKWARD);
  }
}
