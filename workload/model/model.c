#include "workload/model/model.h"

#include <stdlib.h>
#include <string.h>

void model_free(struct model *model) {
  for (uint64_t index = 0; model->layers && index < model->layer_count; index++)
    free(model->layers[index].ops);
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
