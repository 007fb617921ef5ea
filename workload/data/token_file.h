/* The training data: one sequence of token ids, from a file or a folder of shards joined end to
 * end.
 *
 * With no path it is the built-in corpus, which acts as an endless file. For a transformer that is
 * a few dozen fixed phrases in random order, so that there is something to learn. For the
 * `embedding` model it is row numbers drawn by Zipf's law. */
#pragma once

#include "workload/data/token_format.h"
#include "workload/data/zipf.h"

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

struct token_file {
  struct path path; /* of the tokens or their folder; "" for the built-in corpus */
  const char *format;
  int fd; /* of the first shard; -1 for the built-in corpus */
  uint64_t count;
  uint64_t vocabulary;
  enum token_dtype dtype; /* as the user gave it */
  bool looks_wider;       /* some raw shard's ids appear to be wider than `dtype` */
  struct left_out left_out;
  struct token_shard *shards; /* a single file is one shard */
  size_t shard_count;
  struct zipf rows; /* if started, the built-in corpus is drawn from this distribution */
};

/* For a Megatron data set, `path` may be the .bin, the .idx or their common prefix. Close the file
 * whether or not this succeeds.
 *
 * A folder's shards are its .bin and .npy files or, if it has none, all its files except metadata.
 * They are joined in natural order: shard_2 comes before shard_10. Shards named as a validation or
 * test split are left out, unless there are no others. */
bool token_file_open(struct token_file *file, const char *path, enum token_dtype dtype,
                     uint64_t vocabulary, struct error *error);
void token_file_close(struct token_file *file);

/* Makes token_file_close() release nothing, for when a thread that may yet wake is stuck reading.
 */
void token_file_abandon(const struct token_file *file);

/* Fails on an id that is outside the vocabulary. Several threads may call it at once. */
bool token_file_read(const struct token_file *file, uint64_t first, uint64_t count, uint32_t *out,
                     struct error *error);

/* Checks the first 2^24 tokens against the vocabulary. The rest are checked as they are read. */
bool token_file_check(const struct token_file *file, struct error *error);
