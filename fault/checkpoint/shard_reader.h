/* Reads the values of one shard file, and hands out none that has not matched its checksum. A file
 * that is missing, truncated or altered fails with CODE_CORRUPT. */
#pragma once

#include "base/arena.h"
#include "fault/checkpoint/shard_file.h"

struct shard_reader {
  /* The caller fills in these before shard_reader_open(). */
  struct path name;
  struct shard_summary summary;
  struct shard_load *load; /* the bytes and the time are added to it */
  struct comm *comm;       /* is polled after each chunk, unless it is NULL */

  int fd;
  json_t *header;
  int64_t *tables;
  const int64_t *checksums;
  struct arena chunk;    /* one chunk of values, whose checksum has been verified */
  uint64_t chunk_number; /* which chunk that is */
};

/* Close the reader whether or not this succeeds. */
bool shard_reader_open(struct shard_reader *reader, struct error *error);
void shard_reader_close(struct shard_reader *reader);

/* Values that follow one another both in a tensor and in the file. */
struct shard_run {
  struct range indices; /* in the flattened tensor */
  uint64_t at;          /* in bytes from the file's first value */
};

/* Calls `visit` with each run that the file has of a tensor, in ascending order. `prefix` is one of
 * shard_prefixes. */
typedef bool shard_run_visitor(void *context, struct shard_run run, struct error *error);
bool shard_reader_each_run(const struct shard_reader *reader, const char *prefix, const char *name,
                           shard_run_visitor *visit, void *context, struct error *error);

/* Reads `count` values of a run, from the tensor's index `first` on. */
bool shard_reader_read(struct shard_reader *reader, struct shard_run run, uint64_t first,
                       uint64_t count, void *out, struct error *error);

/* Reports that the header or the tables make no sense, and returns false. */
bool shard_reader_fail_header(const struct shard_reader *reader, struct error *error);
