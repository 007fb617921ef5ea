#include "workload/model/model.h"

#include <stdlib.h>
#include <string.h>

#include "base/random.h"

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

uint64_t model_fingerprint(const struct model *model) {
  const struct shape *shape = &model->shape;
  const double constants[] = {
      shape->norm_eps,        shape->rope.base,         shape->rope.factor,
      shape->rope.low_factor, shape->rope.high_factor,  shape->rope.original_context,
      (double)shape->window,  (double)shape->pad_token, (double)shape->experts.per_token};
  uint64_t hash = hash_bytes(constants, sizeof constants);
  for (const struct tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
       tensor++)
    hash = random_at(random_at(hash ^ hash_bytes(tensor->name, strlen(tensor->name)), tensor->rows),
                     tensor->columns);
  return hash;
}
