/* The layout of a model on a mesh of ranks: which layers each stage has, how large each rank's
 * regions are, and where in them every tensor lies. A partition is the same on every rank and never
 * changes. It points into itself, so it must not be moved. */
#pragma once

#include "comm/ps/redundancy_layout.h"
#include "workload/model/model.h"
#include "workload/parallel/schedule.h"

struct batch {
  uint64_t seq_len;
  uint64_t micro_size;
  uint64_t microbatches; /* for each replica */
};

/* From `first` up to, but not including, `end`. */
struct range {
  uint64_t first, end;
};

/* How weights reach workers, and gradients reach their owners. If this is zeroed, both are sent
 * whole between steps. */
struct delivery {
  bool by_protocol;     /* weights go through a coherence protocol, however large the cache */
  bool asynchronous;    /* each gradient is applied as an update of its own */
  bool shared_weights;  /* a stage's replicas on a host map one copy; excludes the other members */
  uint64_t cache_bytes; /* 0 for no limit */
  uint64_t most_slots;  /* 0 for no limit */
};

struct partition_options {
  struct mesh mesh; /* stages times chunks must not exceed the model's transformer layers */
  struct batch batch;
  enum schedule_kind schedule;
  uint64_t block_bytes;
  int shares, most_stripe_data; /* parity and data members of a stripe; 1 and 1 make a mirror */
  const int *host_of;           /* by rank, or NULL for one host */
  int extra_mesh_copies;
  uint64_t chunks; /* 0 counts as 1 */
  struct delivery delivery;
};

/* One chunk of a stage. It has a slot in the stage's activations for each microbatch in flight. */
struct virtual_stage {
  struct range layers;
  uint64_t weights_start; /* within the stage's weights */
  uint64_t slots_start, in_flight;
};

struct partition {
  const struct model *model;
  struct batch batch;
  struct schedule schedule;
  struct shard_map shards;
  struct stripes stripes;
  int extra_mesh_copies; /* of the whole mesh, which run beside it on the ranks that follow */
  struct delivery delivery;
  bool cached;             /* weights come through comm/ps/cache.h */
  uint64_t most_in_flight; /* on any stage */
  struct virtual_stage *virtual_stages;
  int *layer_virtual_stages; /* by layer */
  uint64_t *weights_offsets; /* by tensor */
  uint64_t *slot_starts;     /* by layer: the bytes that all earlier layers keep for a microbatch */
};

void partition_build(struct partition *partition, const struct model *model,
                     const struct partition_options *options);
void partition_free(struct partition *partition);

/* The ranks of all copies of the mesh. */
int partition_all_ranks(const struct partition *partition);

/* The rank, of any copy, that writes the weights that `rank` reads. It is usually `rank` itself. */
int partition_weights_writer(const struct partition *partition, int rank);

int partition_layer_stage(const struct partition *partition, uint64_t layer);
const struct virtual_stage *partition_chunk(const struct partition *partition, int stage,
                                            uint64_t chunk);

/* How many blocks a stage's cache holds: 0 if it has room for them all. */
uint64_t partition_cache_slots(const struct partition *partition, int stage);
uint64_t partition_region_bytes(const struct partition *partition, int rank, enum region_id region);

/* Where a tensor lies in its stage's weights or gradients, in fp32 bytes. */
uint64_t partition_weights_offset(const struct partition *partition, const struct tensor *tensor);
uint64_t partition_gradients_offset(const struct partition *partition, const struct tensor *tensor);

/* The bytes of a layer's slot that an access moves for a microbatch. Saved activations start the
 * slot. Under ZB-H1 the input gradient then fills the whole slot with what is deferred for the
 * weight gradient, and a trailer of 8 bytes for each tensor. */
struct span partition_activations(const struct partition *partition, enum mem_access_kind access,
                                  uint64_t layer, uint64_t microbatch);
uint64_t partition_trailer_bytes(const struct partition *partition, uint64_t layer);

/* The size of a layer's slot, without the padding at its end. */
uint64_t partition_slot_floats(const struct partition *partition, uint64_t layer);

/* The size of the activations that pass from one layer to the next. */
uint64_t partition_boundary_floats(const struct partition *partition);
struct span partition_tokens(const struct partition *partition, uint64_t microbatch);

uint64_t batch_tokens(const struct batch *batch);        /* inputs in a microbatch */
uint64_t batch_sample_tokens(const struct batch *batch); /* those, and each sample's last target */

/* A table's rows need not start on granules, so a look-up moves a window of whole granules around
 * its row. The window's size does not depend on the row, which keeps traffic plannable. */
struct row_window {
  uint64_t offset, bytes; /* within the tensor */
  uint64_t row_at;        /* floats into the window */
};
struct row_window table_window(const struct tensor *table, uint64_t row);
