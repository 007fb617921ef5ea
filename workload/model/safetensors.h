/* Reads a model's initial weights from safetensors files, in F32, F16 or BF16. Opening checks that
 * every tensor is there, whole and of the right shape. Each rank then reads only what it owns. */
#ifndef WORKLOAD_MODEL_SAFETENSORS_H
#define WORKLOAD_MODEL_SAFETENSORS_H

#include "base/files.h"
#include "workload/model/model.h"

enum stored_type { STORED_F32, STORED_F16, STORED_BF16 };

struct weights_shard {
  struct path path;
  int fd;
};

struct stored_tensor {
  bool found;
  enum stored_type type;
  size_t shard;
  uint64_t offset;
};

struct weights_file {
  const struct model *model; /* NULL when there is no file */
  struct weights_shard *shards;
  size_t shard_count;
  struct stored_tensor *stored; /* by tensor of the model */
  uint64_t unused;              /* tensors in the files that the model has no place for */
  char unused_example[96];
};

/* `path` is a .safetensors file, the .index.json of a sharded save, or a folder that holds either.
 * Close the file whether or not this succeeds. */
bool weights_open(struct weights_file *file, const char *path, const struct model *model,
                  struct error *error);
void weights_close(struct weights_file *file);

/* For a tied model: whether the file also stores a head, with other values than the embedding. */
bool weights_head_differs(const struct weights_file *file, bool *differs, struct error *error);

/* Reads `count` values of a tensor as fp32. Fails on a value that is not finite. */
bool weights_read(const struct weights_file *file, const struct tensor *tensor, uint64_t first,
                  uint64_t count, float *out, struct error *error);

#endif
