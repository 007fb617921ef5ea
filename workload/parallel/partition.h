/* The layout of a model on a mesh of ranks: which layers each stage has, how large each rank's
 * regions are, and where in them every tensor lies. A partition is the same on every rank and never
 * changes. It points into itself, so it must not be moved. */
#pragma once

#include "comm/ps/redundancy_layout.h"
#include "workload/access/layer_accesses.h"
#include "workload/parallel/schedule.h"

struct batch {
  uint64_t seq_len;
  uint64_t micro_size;
  uint64_t microbatches; /* for each replica */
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
  bool has_spares, has_gradient_norm;
  const struct framework *framework; /* NULL for the native one */
  enum recompute recompute;
  bool sequence_parallel;
  int zero;  /* ZeRO's stage; only 2 and 3 differ from what the mesh says */
  int group; /* the copies over which the state is sharded, or 0 for all */
};

/* One chunk of a stage. It has a slot in the stage's activations for each microbatch in flight. */
struct virtual_stage {
  struct range layers;
  uint64_t weights_start; /* within the stage's weights */
  uint64_t slots_start, in_flight;
};

/* In fp32 bytes. Unless the state is gathered, a worker's copies lie as the stage's weights do. */
struct tensor_offsets {
  uint64_t weights;  /* within the stage's weights */
  uint64_t copy;     /* of the worker's copy, in its `weights` region */
  uint64_t gradient; /* in its `gradients` region, after the sums of a gathered state */
};

/* The sizes of the parts of a stage's regions. */
struct stage_areas {
  uint64_t activations[AREA_COUNT];
  uint64_t copy_bytes, gradient_bytes; /* in fp32, where those of a gathered state take turns */
};

struct partition {
  const struct model *model; /* a worker's slice */
  struct batch batch;        /* a worker's part of it: `seq_len` is divided by the context axis */
  struct schedule schedule;
  struct shard_map shards;
  struct stripes stripes;
  int extra_mesh_copies; /* of the whole mesh, which run beside it on the ranks that follow */
  struct delivery delivery;
  bool cached;             /* weights come through comm/ps/cache.h */
  bool has_collectives;    /* within the passes through a layer */
  bool has_gradient_norm;  /* owners read their gradients once more, for clipping or a detector */
  uint64_t most_in_flight; /* on any stage */
  struct access_options access_options;
  struct layer_accesses *accesses; /* by layer */
  struct stage_areas *stage_areas;
  struct virtual_stage *virtual_stages;
  int *layer_virtual_stages;      /* by layer */
  struct tensor_offsets *offsets; /* by tensor */
  uint64_t *slot_starts; /* by layer: the bytes that all earlier layers keep for a microbatch */
};

void partition_build(struct partition *partition, const struct model *model,
                     const struct partition_options *options);
void partition_free(struct partition *partition);

/* The ranks that are run, in all copies of the mesh. */
int partition_all_ranks(const struct partition *partition);

/* The rank, of any copy, that writes the weights that `rank` reads. It is usually `rank` itself. */
int partition_weights_writer(const struct partition *partition, int rank);

int partition_layer_stage(const struct partition *partition, uint64_t layer);
const struct virtual_stage *partition_chunk(const struct partition *partition, int stage,
                                            uint64_t chunk);

/* How many blocks a stage's cache holds: 0 if it has room for them all. */
uint64_t partition_cache_slots(const struct partition *partition, int stage);
uint64_t partition_region_bytes(const struct partition *partition, int rank, enum region_id region);

/* Whether a worker holds its stage's weights from the start of a step to its end. */
bool partition_has_resident_weights(const struct partition *partition);

/* Whether each tensor has a place of its own in a worker's `weights` region. */
bool partition_weights_have_places(const struct partition *partition, int stage);

/* Where a tensor lies in its stage's weights, in a worker's copy of them, and in a worker's
 * gradients, all in fp32 bytes. */
uint64_t partition_weights_offset(const struct partition *partition, const struct tensor *tensor);
uint64_t partition_copy_offset(const struct partition *partition, const struct tensor *tensor);
uint64_t partition_gradients_offset(const struct partition *partition, int rank,
                                    const struct tensor *tensor);

/* Whether a microbatch finds a tensor's gradient begun, and so adds to it. */
bool partition_gradient_is_begun(const struct partition *partition, const struct tensor *tensor,
                                 uint64_t microbatch);

/* Where in a stage's `activations` an area begins, where a layer's slot does, and where a view of
 * one of a layer's buffers lies. */
uint64_t partition_area_offset(const struct partition *partition, int stage, enum area area);
uint64_t partition_slot_offset(const struct partition *partition, uint64_t layer,
                               uint64_t microbatch);
struct span partition_view(const struct partition *partition, uint64_t layer, struct view view,
                           uint64_t microbatch);

/* The tokens that a step predicts, over all replicas. Its loss is their mean. */
uint64_t partition_step_targets(const struct partition *partition);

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
