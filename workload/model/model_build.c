/* model_build(): has each layer described as a list of operations, and derives from that list where
 * the layer's activations are kept. */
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
    place_activations(&model->layers[index]);
  }
  return true;
}
