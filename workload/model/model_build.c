/* model_build(): has each layer described as a list of operations, and derives from that list where
 * the layer's activations are kept and what each pass accesses. */
#include <inttypes.h>

#include "base/heap.h"
#include "base/invariant.h"
#include "base/text.h"
#include "workload/model/layers/layer_kinds.h"

static void mark_activation(struct model_layer *layer, int index, bool saved, bool deferred) {
  if (index == NO_ACTIVATION)
    return;
  layer->activations[index].saved |= saved;
  layer->activations[index].deferred |= deferred;
}

/* A weight gradient needs its operation's input and the gradient of its output. The weight
 * gradients of norms are too small to be worth deferring. */
static void place_activations(struct model_layer *layer) {
  for (const struct op *op = layer->ops; op < layer->ops + layer->op_count; op++) {
    bool defers = op->kind == OP_LINEAR || op->kind == OP_LOOKUP;
    mark_activation(layer, op->input, op->saves & SAVES_INPUTS, defers);
    mark_activation(layer, op->second_input, op->saves & SAVES_INPUTS, defers);
    mark_activation(layer, op->output, op->saves & SAVES_OUTPUT, defers);
  }
  for (int i = 0; i < layer->activation_count; i++) {
    struct activation *activation = &layer->activations[i];
    activation->saved_at = layer->saved_floats;
    activation->deferred_at = layer->deferred_floats;
    layer->saved_floats += activation->saved ? activation->width : 0;
    layer->deferred_floats += activation->deferred ? activation->width : 0;
  }
  INVARIANT(layer->deferred_floats >= layer->saved_floats);
}

static void append(struct mem_accesses *accesses, enum mem_access_kind kind, uint64_t tensor) {
  accesses->list[accesses->count++] = (struct mem_access){kind, (uint32_t)tensor};
  accesses->kinds |= 1U << kind;
}

static void list_forward(struct model_layer *layer, const struct tensor *tensors) {
  struct mem_accesses *accesses = &layer->accesses[PASS_FORWARD];
  if (layer->op_kinds & (1U << OP_LOOKUP | 1U << OP_SPARSE_ADD | 1U << OP_LOSS))
    append(accesses, MEM_READ_TOKENS, 0);
  for (uint64_t i = layer->first_tensor; i < layer->first_tensor + layer->tensor_count; i++)
    append(accesses, tensors[i].form == FORM_TABLE ? MEM_READ_ROWS : MEM_READ_WEIGHTS, i);
  append(accesses, MEM_STORE_SAVED, 0);
}

/* An input gradient depends on neither a table nor a bias. It does need a norm's shift, because the
 * norm's output is recomputed. */
static void list_backward(struct model_layer *layer, const struct tensor *tensors,
                          enum pass_kind pass) {
  struct mem_accesses *accesses = &layer->accesses[pass];
  if (layer->op_kinds & 1U << OP_LOOKUP)
    append(accesses, MEM_READ_TOKENS, 0);
  append(accesses, pass & PASS_INPUT_GRADIENT ? MEM_LOAD_SAVED : MEM_LOAD_DEFERRED, 0);
  for (uint64_t i = layer->first_tensor + layer->tensor_count; i-- > layer->first_tensor;) {
    bool is_table = tensors[i].form == FORM_TABLE;
    if (pass & PASS_INPUT_GRADIENT && !is_table && tensors[i].form != FORM_BIAS)
      append(accesses, MEM_READ_WEIGHTS, i);
    if (pass == PASS_INPUT_GRADIENT)
      append(accesses, MEM_DEFER_GRADIENT, i);
    else if (is_table && layer->op_kinds & 1U << OP_SPARSE_ADD)
      append(accesses, MEM_UPDATE_ROWS, i);
    else
      append(accesses, is_table ? MEM_ADD_ROW_GRADIENTS : MEM_WRITE_GRADIENT, i);
  }
  if (pass == PASS_INPUT_GRADIENT)
    append(accesses, MEM_STORE_DEFERRED, 0);
}

static void layer_derive(struct model_layer *layer, const struct tensor *tensors) {
  /* A pass accesses each tensor at most twice, and besides only tokens and activations. */
  for (size_t pass = 0; pass < COUNT_OF(layer->accesses); pass++)
    layer->accesses[pass].list =
        heap_calloc(2 * layer->tensor_count + 3, sizeof(struct mem_access));

  place_activations(layer);
  list_forward(layer, tensors);
  list_backward(layer, tensors, PASS_INPUT_GRADIENT);
  list_backward(layer, tensors, PASS_WEIGHT_GRADIENT);
  list_backward(layer, tensors, PASS_BACKWARD);
}

static void describe_layer(struct builder *builder, struct model_layer *layer, uint32_t index) {
  const struct shape *shape = builder->shape;
  builder->layer = layer;
  builder->layer_index = index;
  builder->prefix[0] = '\0';
  layer->first_tensor = builder->model->tensor_count;
  builder_next_residual(builder);
  if (index == 0) {
    layer_add_embedding(builder);
  } else if (index <= shape->layers) {
    text_format(builder->prefix, sizeof builder->prefix, "%s.%" PRIu32 ".", builder->names->layers,
                index - 1);
    shape->add_layer(builder);
  } else if (!shape_is_embedding(shape)) {
    layer_add_output_head(builder);
  }
}

bool model_build(struct model *model, const struct shape *shape, struct error *error) {
  *model = (struct model){.shape = *shape, .layer_count = shape->layers + 2};
  model->layers = heap_calloc(model->layer_count, sizeof *model->layers);
  struct builder builder = {.shape = shape,
                            .names = shape->architecture->names,
                            .model = model,
                            .ok = true,
                            .error = error};
  for (uint32_t index = 0; index < model->layer_count; index++) {
    describe_layer(&builder, &model->layers[index], index);
    if (!builder.ok)
      return false;
    layer_derive(&model->layers[index], model->tensors);
  }
  return true;
}
