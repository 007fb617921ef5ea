/* A model: its parameter tensors in the order of use, grouped into layers.
 *
 * Layer 0 is the input embedding, the transformer layers follow, and the last layer is the final
 * norm with the output head. A pipeline never splits a layer. */
#pragma once

#include "workload/model/layer_ops.h"
#include "workload/model/shape.h"

struct model {
  struct shape shape;
  struct tensor *tensors;
  uint64_t tensor_count;
  struct model_layer *layers;
  uint64_t layer_count; /* shape.layers + 2 */
  uint64_t parameters;  /* a tied tensor counts once */
  uint64_t bytes;       /* of one padded fp32 copy */

  const struct model *whole; /* NULL unless this is a slice: see workload/model/model_slice.h */
  bool is_tensor_slice;
};

/* Call model_free() whether or not this succeeds. */
bool model_build(struct model *model, const struct shape *shape, struct error *error);
void model_free(struct model *model);

bool model_is_embedding(const struct model *model);

/* Finds a tensor by its full or short name, or returns NULL. A tied head gives the embedding. */
const struct tensor *model_find(const struct model *model, const char *name);

/* A hash of the tensors' names and shapes and of the model's constants. Runs store it, so it must
 * not change. It is the same whether or not the head is tied. */
uint64_t model_fingerprint(const struct model *model);
