/* Puts the master weights of a checkpoint's shards together in one safetensors file, bit for bit.
 * Values go from a shard to their place in the file a piece at a time, so a model of any size needs
 * under 1 MiB besides one shard's header and tables. */
#pragma once

#include "tools/export/saved_model.h"

/* A number of values, and the first tensor that was found to have one. */
struct value_count {
  uint64_t values;
  const struct tensor *example;
};

struct merge_report {
  uint64_t tensors, file_bytes;
  struct value_count nonfinite;
  /* Each rank of the tensor axis has a copy of the tensors that are not cut, and a fault can make
   * the copies differ. The file gets the first rank's. */
  struct value_count differing;
};

/* Fails with CODE_CORRUPT if the checkpoint is damaged, and with CODE_STOPPED on a stop signal. The
 * caller must then remove the file. */
bool merge_shards(const struct saved_model *saved, const char *file, struct merge_report *report,
                  struct error *error);
