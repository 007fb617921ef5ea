/* Who owns which bytes of the model. All of it is arithmetic, so any rank can answer for any other.
 *
 * A stage's tensors lie end to end, and that run of bytes is dealt to the stage's replicas in
 * rounds of one block each. The last round's blocks are shortened alike, so shards are equal to
 * within a granule whatever the tensors' sizes.
 *
 * A tied embedding is the `shared` run. The first stage owns it, and the first and last stages both
 * use it, each with a gradient accumulator of its own, even when they are the same stage. Its
 * rounds and its bytes come before the stage's own. */
#ifndef COMM_SHARDS_H
#define COMM_SHARDS_H

#include <stdbool.h>
#include <stdint.h>

#include "comm/grid.h"

struct shard_map {
  struct grid grid;
  uint64_t block_bytes;
  uint64_t shared_bytes;
  uint64_t *stage_bytes; /* without the shared run */
};

/* Those who use a run of bytes. A stage's own has one user; the shared run has two. */
enum { MAX_USERS = 2 };
struct users {
  int count;
  int stages[MAX_USERS];
};

struct block {
  uint64_t bytes; /* may be 0 in the last round */
  uint64_t round;
  int owner;
  bool shared;
  struct users users;
  uint64_t weights_offset; /* the same on every user */
  uint64_t owned_offset;   /* in the owner's master and moments */
};

uint64_t shards_rounds(const struct shard_map *map, int stage);
uint64_t shards_most_rounds(const struct shard_map *map);
uint64_t shards_largest_block(const struct shard_map *map);

/* The block that `replica` (of the owning stage) owns in one of `stage`'s rounds. */
struct block shards_block(const struct shard_map *map, int stage, uint64_t round, int replica);

/* The block that `rank` owns in a round. It has 0 bytes if there is none. */
struct block shards_owned_block(const struct shard_map *map, int rank, uint64_t round);

/* The block that holds a byte of `stage`'s weights. */
struct block shards_find(const struct shard_map *map, int stage, uint64_t weights_offset);

/* How many bytes `rank` owns of its stage's weights before an offset. */
uint64_t shards_owned_before(const struct shard_map *map, int rank, uint64_t weights_offset);

/* The shared run's size if `stage` uses it, otherwise 0: where its own weights begin. */
uint64_t shards_shared_bytes(const struct shard_map *map, int stage);

/* Where on `stage` the accumulator for these weights lies. `user` tells the shared run's apart. */
uint64_t shards_gradients_offset(const struct shard_map *map, int stage, uint64_t weights_offset,
                                 int user);

uint64_t shards_weights_bytes(const struct shard_map *map, int stage);
uint64_t shards_gradients_bytes(const struct shard_map *map, int stage);
uint64_t shards_owned_bytes(const struct shard_map *map, int rank);

/* The part of shards_owned_bytes() that is of the shared run. */
uint64_t shards_owned_shared_bytes(const struct shard_map *map, int rank);

#endif
