/* Chooses which files of a folder are the shards to train on.
 *
 * The shards are its .bin and .npy files or, if it has none, all its files except metadata. Shards
 * named as a validation or test split are left out, unless there are no others. */
#ifndef WORKLOAD_DATA_TOKEN_FOLDER_H
#define WORKLOAD_DATA_TOKEN_FOLDER_H

#include "base/files.h"

struct name_count {
  uint64_t count;
  char example[NAME_MAX + 1];
};

/* Entries that were not read, although a user might expect them to be. Hidden files and metadata
 * are not counted. */
struct left_out {
  struct name_count held_out; /* validation and test shards */
  struct name_count other;    /* subfolders, arrays of lengths and the like, and other endings */
};

/* Calls `visit` with the path of each shard, in natural order: shard_2 comes before shard_10.
 * Fails if there is none. */
bool token_folder_each_shard(const char *folder, name_visitor *visit, void *context,
                             struct left_out *left_out, struct error *error);

#endif
