/* A model laid over a grid of ranks: which units each stage has, how large each rank's regions are,
 * and where in them every tensor lies. It must not move, holds no state, and is the same on every
 * rank. */
#ifndef WORKLOAD_PARALLEL_PARTITION_H
#define WORKLOAD_PARALLEL_PARTITION_H

#include "comm/ps/redundancy_layout.h"
#include "workload/model/model.h"
#include "workload/parallel/schedule.h"

struct batch {
  uint64_t seq_len;
  uint64_t micro_size;
  uint64_t microbatches; /* for each replica */
};

/* Half-open. */
struct range {
  uint64_t first, end;
};

/* How weights reach workers, and gradients their owners. Zeroed, both go between steps, whole. */
struct delivery {
  bool by_protocol;  /* weights need one, however large the cache */
  bool asynchronous; /* each gradient is an update */
  bool lent;         /* a host's replicas of a stage map one copy; it cannot go with the others */
  uint64_t cache_bytes; /* 0 for no limit */
  uint64_t most_slots;  /* likewise */
};

struct partition_options {
  struct mesh mesh; /* with no more legs than the model has layers */
  struct batch batch;
  enum schedule_kind schedule;
  uint64_t block_bytes;
  int shares, most_stripe_data; /* of the redundancy; 1 and 1 make a mirror */
  const int *host_of;           /* by rank, or NULL for one host */
  int more_copies;
  uint64_t chunks; /* 0 counts as 1 */
  struct delivery delivery;
};

struct leg {
  struct range units;
  uint64_t weights_start;          /* in its stage's */
  uint64_t slots_start, in_flight; /* in its stage's activations, a slot for each microbatch */
};

struct partition {
  const struct model *model;
  struct batch batch;
  struct schedule schedule;
  struct shard_map shards;
  struct stripes stripes;
  int more_copies; /* of the whole grid, which run beside it on the ranks that follow */
  struct delivery delivery;
  bool cached;             /* weights come through comm/ps/cache.h */
  uint64_t most_in_flight; /* on any stage */
  struct leg *legs;
  int *unit_legs;
  uint64_t *slot_starts; /* by unit: the bytes that all earlier units have for a microbatch */
};

bool partition_build(struct partition *partition, const struct model *model,
                     const struct partition_options *options, struct error *error);
void partition_free(struct partition *partition);

int partition_all_ranks(const struct partition *partition);        /* of every copy */
int partition_lender(const struct partition *partition, int rank); /* among those */
int partition_layer_stage(const struct partition *partition, uint64_t layer);
struct range partition_tensors(const struct partition *partition, int leg);

/* How many blocks a stage's cache holds: 0 if it has room for them all. */
uint64_t partition_cache_slots(const struct partition *partition, int stage);
uint64_t partition_region_bytes(const struct partition *partition, int rank, enum region_id region);

uint64_t partition_weights_offset(const struct partition *partition, const struct tensor *tensor);
uint64_t partition_gradients_offset(const struct partition *partition, const struct tensor *tensor);

/* What a unit saves for a microbatch; what, under ZB-H1, its input gradient then leaves in the same
 * place, which ends in a note of 8 bytes for each tensor; and that microbatch's tokens. */
struct span partition_saved(const struct partition *partition, uint64_t unit, uint64_t microbatch);
struct span partition_deferred(const struct partition *partition, uint64_t unit,
                               uint64_t microbatch);
uint64_t partition_note_bytes(const struct partition *partition, uint64_t unit);
uint64_t partition_slot_floats(const struct partition *partition,
                               uint64_t unit); /* without padding */
struct span partition_tokens(const struct partition *partition, uint64_t microbatch);

/* Whether a stage needs tokens: the first takes inputs from them, the last targets. */
bool partition_reads_tokens(const struct partition *partition, int stage);

uint64_t batch_tokens(const struct batch *batch);        /* inputs in a microbatch */
uint64_t batch_sample_tokens(const struct batch *batch); /* with each sample's last target too */

/* A table's rows need not start on granules, so a look-up moves a window of whole granules around
 * its row. The window's size does not depend on the row, which keeps traffic plannable. */
struct window {
  uint64_t offset, bytes; /* within the tensor */
  uint64_t row_at;        /* floats into the window */
};
struct window table_window(const struct tensor *table, uint64_t row);

#endif
