/* One rank's part of a checkpoint: a safetensors file. docs/checkpoints.md has the format.
 *
 * Values are checksummed as they leave protected memory and as they enter it again, so they are
 * never without one guard or the other. */
#ifndef FAULT_CHECKPOINT_SHARD_FILE_H
#define FAULT_CHECKPOINT_SHARD_FILE_H

#include "base/json.h"
#include "workload/optimizer/train_state.h"

enum {
  SHARD_CHUNK_BYTES = 256 * 1024, /* of values, for each checksum */
  SHARD_PIECE_BYTES = 32 * 1024,  /* moved between polls */
};

/* The file is a header, values and tables. This is what the manifest keeps of it. */
struct shard_summary {
  uint64_t header_bytes, values_bytes, tables_bytes;
  uint64_t checksum;                 /* of the header and tables */
  uint64_t first_tensor, end_tensor; /* the range of the model's that it has parts of */
};

/* Before each tensor's name, by owned region. */
extern const char *const shard_prefixes[OWNED_REGIONS];

uint64_t shard_checksum(const struct shard_summary *summary, const void *header,
                        const void *tables);

/* The end of the run of extents, from `first` on, that are of one tensor. */
uint64_t shard_tensor_end(const struct extents *extents, uint64_t first);

/* The least range of the model's tensors that has them all. */
struct range shard_tensors(const struct model *model, const struct extents *extents);

struct shard_image {
  struct state *state;
  struct shard_summary summary;
  char *header;
  int64_t *tables; /* the runs, and then */
  int64_t *checksums;
  uint64_t packed_bytes;
  uint64_t region, extent, element; /* the next to pack */
};

bool shard_image_open(struct shard_image *image, struct state *state, struct error *error);
void shard_image_close(struct shard_image *image);
void shard_image_rewind(struct shard_image *image);

/* Loads the next values into `window`, which must have room for a piece, and returns their size.
 * They are right only if the loads found no damage. */
uint64_t shard_image_pack(struct shard_image *image, uint8_t *window, uint64_t capacity);

struct shard_load {
  uint64_t values; /* stored so far */
  uint64_t read_bytes, verify_ns;
  bool cached; /* the page cache may have served some of it */
};

/* Stores whatever this rank owns of a file's values, and adds to `load`. It fails with CODE_CORRUPT
 * if the file is at fault. */
bool shard_read(const char *name, const struct shard_summary *summary, struct state *state,
                struct shard_load *load, struct error *error);

#endif
