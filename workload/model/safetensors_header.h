/* Builds the header of a safetensors file, whose tensors lie in the order in which they are added.
 */
#pragma once

#include "base/json_util.h"
#include "workload/model/layer_ops.h"

struct safetensors_header {
  json_t *entries;
  uint64_t data_bytes; /* of the tensors so far */
};

struct safetensors_header safetensors_header_begin(void);

/* `type` is a dtype such as "F32". It takes ownership of `shape`, an array of dimensions. */
void safetensors_header_add(struct safetensors_header *header, const char *name, const char *type,
                            json_t *shape, uint64_t bytes);

/* Returns all that comes before the file's data, for the caller to free. */
char *safetensors_header_finish(struct safetensors_header *header, uint64_t *bytes);

/* The dimensions that `transformers` gives a tensor. */
json_t *safetensors_shape(const struct tensor *tensor);
