/* One rank's part of a checkpoint, as a safetensors file. docs/reference/checkpoints.md has the
 * format. shard_write.c makes such files, shard_reader.c reads them, and shard_load.c puts their
 * values in a rank's regions.
 *
 * Values are checksummed as they leave protected memory and as they enter it again, so a code or a
 * checksum guards them at all times. */
#pragma once

#include "base/json_util.h"
#include "workload/optimizer/train_state.h"

enum {
  SHARD_CHUNK_BYTES = 256 * 1024, /* of values, for each checksum */
  SHARD_PIECE_BYTES = 32 * 1024,  /* moved between polls */
};

/* What the manifest records of a file, which consists of a header, values and tables. */
struct shard_summary {
  uint64_t header_bytes, values_bytes, tables_bytes;
  uint64_t checksum;                 /* of the header and tables */
  uint64_t first_tensor, end_tensor; /* the range of the model's tensors that it has parts of */
};

/* What comes before a tensor's name in the file, by owned region. */
extern const char *const shard_prefixes[OWNED_REGIONS];

uint64_t shard_checksum(const struct shard_summary *summary, const void *header,
                        const void *tables);

/* The index after the last extent, from `first` on, that belongs to the same tensor. */
uint64_t shard_tensor_end(const struct extents *extents, uint64_t first);

/* The number of values in the extents from `first` up to `end`. */
uint64_t shard_elements(const struct extents *extents, uint64_t first, uint64_t end);

/* The smallest range of the model's tensors that covers all the extents. */
struct range shard_tensors(const struct model *model, const struct extents *extents);

/* Holds a file's header and tables, and packs its values a window at a time. */
struct shard_writer {
  struct train_state *state;
  struct shard_summary summary;
  char *header;
  int64_t *tables;    /* the index runs of tensors that are only partly here, then the checksums */
  int64_t *checksums; /* points into `tables` */
  uint64_t packed_bytes;
  uint64_t region, extent, element; /* the next value to pack */
};

void shard_writer_open(struct shard_writer *writer, struct train_state *state);
void shard_writer_close(struct shard_writer *writer);
void shard_writer_rewind(struct shard_writer *writer);

/* Loads the next values into `window`, which must have room for SHARD_PIECE_BYTES or more, and
 * returns their size. They are right only if the loads found no damage. */
uint64_t shard_writer_pack(struct shard_writer *writer, uint8_t *window, uint64_t capacity);

/* Running totals of loading a checkpoint. */
struct shard_load {
  uint64_t values; /* stored so far */
  uint64_t read_bytes, verify_ns;
  bool cached; /* the page cache may have served some of it */
};

/* Stores in this rank's regions whichever of a file's values it owns, and adds to `load`. It fails
 * with CODE_CORRUPT if the file is damaged. */
bool shard_load_state(const char *name, const struct shard_summary *summary,
                      struct train_state *state, struct shard_load *load, struct error *error);
