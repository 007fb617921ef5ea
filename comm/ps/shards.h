/* Who owns which bytes of the model. All of it is arithmetic, so any rank can answer for any other.
 *
 * A stage's tensors lie end to end, and that run of bytes is dealt to its holders in rounds of one
 * block each. The holders are the servers, or else the stage's replicas; when replicated, each
 * worker is the only holder of its own copy. The last round's blocks are shortened alike, so a
 * run's shards are equal to within a grain whatever the tensors' sizes. A rank owns at most one
 * block in a round: stages share their rounds, unless there are servers.
 *
 * A tied embedding is the `shared` run. It is dealt as the first stage's is, and the first and last
 * stages both use it, each with a gradient accumulator of its own, even when they are the same
 * stage. Its rounds and its bytes come before the stage's own.
 *
 * Sizes and offsets are of fp32 values. shards_narrow() gives those of a copy or a message. */
#ifndef COMM_PS_SHARDS_H
#define COMM_PS_SHARDS_H

#include <stdbool.h>
#include <stdint.h>

#include "comm/mesh.h"

struct shard_map {
  struct mesh mesh;
  uint64_t block_bytes;
  uint64_t shared_bytes;
  uint64_t *stage_bytes; /* without the shared run */
  bool bf16;
  int owned_regions; /* master, and the moments if there are any */
  int *lenders;      /* by rank, whose copy of the weights it reads; NULL if each has its own */
};

/* The stages that use a run of bytes. A stage's own has one; the shared run has two. */
enum { MAX_USERS = 2 };
struct users {
  int count;
  int stages[MAX_USERS];
};

struct block {
  uint64_t bytes; /* 0 if there is no such block */
  uint64_t round;
  uint64_t line;  /* its number in the whole model */
  uint64_t index; /* and among those of a stage that uses it */
  int owner;
  bool shared;
  struct users users;
  uint64_t weights_offset; /* the same on every user */
  uint64_t owned_offset;   /* in the owner's master and moments */
};

uint64_t shards_narrow(const struct shard_map *map, uint64_t bytes);
uint64_t shards_widen(const struct shard_map *map, uint64_t bytes);

int shards_lender(const struct shard_map *map, int rank); /* itself, unless it borrows */
bool shards_borrows(const struct shard_map *map, int rank);

int shards_holders(const struct shard_map *map);
uint64_t shards_rounds(const struct shard_map *map);
uint64_t shards_largest_block(const struct shard_map *map);
uint64_t shards_stage_blocks(const struct shard_map *map, int stage); /* empty ones too */

/* The block that a rank uses from one holder in a round, and the one that it owns. */
struct block shards_block(const struct shard_map *map, int rank, uint64_t round, int holder);
struct block shards_owned_block(const struct shard_map *map, int rank, uint64_t round);

/* The block that holds a byte of a worker's weights. */
struct block shards_find(const struct shard_map *map, int rank, uint64_t weights_offset);
struct block shards_line(const struct shard_map *map, uint64_t line); /* not when replicated */
bool shards_uses(const struct block *block, int stage);

/* Those who contribute to a block's gradient, in the order of the sum: by user and then replica. */
int shards_contributors(const struct shard_map *map, const struct block *block);
int shards_contributor(const struct shard_map *map, const struct block *block, int slot);

/* How many bytes a rank owns of one tensor's span of a stage's weights. */
uint64_t shards_owned_within(const struct shard_map *map, int rank, int stage,
                             uint64_t weights_offset, uint64_t bytes);

/* The shared run's size if `stage` uses it, otherwise 0: where its own weights begin. */
uint64_t shards_shared_bytes(const struct shard_map *map, int stage);

/* Where on `stage` the accumulator for these weights lies. `user` tells the shared run's apart. */
uint64_t shards_gradients_offset(const struct shard_map *map, int stage, uint64_t weights_offset,
                                 int user);

/* Where in its `gradients` an owner keeps the sum for a block. A worker's takes the place of its
 * own contribution. */
uint64_t shards_sum_offset(const struct shard_map *map, int rank, const struct block *block);

uint64_t shards_weights_bytes(const struct shard_map *map, int stage);
uint64_t shards_gradients_bytes(const struct shard_map *map, int stage);
uint64_t shards_owned_bytes(const struct shard_map *map, int rank);

/* The part of shards_owned_bytes() that is of the shared run. */
uint64_t shards_owned_shared_bytes(const struct shard_map *map, int rank);

/* Of several owners of the same bytes, one speaks for them in digests and checkpoints. This is
 * where in its shard a rank begins to, and its number among those who do, or -1. */
uint64_t shards_saved_from(const struct shard_map *map, int rank);
int shards_saver(const struct shard_map *map, int rank);

#endif
