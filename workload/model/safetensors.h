/* Reads a model's initial weights from safetensors files, in F32, F16 or BF16. Opening checks that
 * every tensor is there, whole and of the right shape. Each rank then reads only what it owns. */
#pragma once

#include "base/files.h"
#include "workload/model/model.h"

struct safetensors {
  const struct model *model; /* NULL when there is no file */
  struct safetensors_shard *shards;
  size_t shard_count;
  struct stored_tensor *stored; /* by tensor of the model */
  uint64_t unused;              /* tensors in the files that the model has no place for */
  char unused_example[96];
};

/* `path` is a .safetensors file, the .index.json of a sharded save, or a folder that holds either.
 * Close the file whether or not this succeeds. */
bool safetensors_open(struct safetensors *file, const char *path, const struct model *model,
                      struct error *error);
void safetensors_close(struct safetensors *file);

/* For a tied model: whether the file also stores a head, with other values than the embedding. */
bool safetensors_head_differs(const struct safetensors *file, bool *differs, struct error *error);

/* Reads `count` values of a tensor as fp32. Fails on a value that is not finite. */
bool safetensors_read(const struct safetensors *file, const struct tensor *tensor, uint64_t first,
                      uint64_t count, float *out, struct error *error);
