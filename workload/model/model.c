#include "workload/model/model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "workload/model/layers/layer_kinds.h"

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
  model->layers = calloc(model->layer_count, sizeof *model->layers);
  if (!model->layers)
    return fail_memory(error);
  struct builder builder = {
      .shape = shape, .names = shape->architecture->names, .model = model, .error = error};
  for (uint32_t index = 0; index < model->layer_count; index++) {
    describe_layer(&builder, &model->layers[index], index);
    if (builder.failed || !layer_derive(&model->layers[index], model->tensors, error))
      return false;
  }
  return true;
}

void model_free(struct model *model) {
  for (uint64_t index = 0; model->layers && index < model->layer_count; index++)
    layer_free(&model->layers[index]);
  free(model->layers);
  free(model->tensors);
  *model = (struct model){0};
}

bool model_is_embedding(const struct model *model) {
  return shape_is_embedding(&model->shape);
}

const struct tensor *model_find(const struct model *model, const char *name) {
  for (uint64_t i = 0; i < model->tensor_count; i++) {
    const struct tensor *tensor = &model->tensors[i];
    if (strcmp(tensor->name, name) == 0 || strcmp(tensor_short_name(tensor), name) == 0)
      return tensor->alias ? model->tensors : tensor;
  }
  return NULL;
}
