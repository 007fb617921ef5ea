/* Which rank owns which bytes of the model. It is all arithmetic, so any rank can answer for any
 * other.
 *
 * A stage's tensors lie end to end in one flat buffer, which is dealt out in blocks, round-robin,
 * to its holders. The holders are the servers, or else the stage's replicas. With three holders:
 *
 *              holder 0   holder 1   holder 2
 *     round 0  block 0    block 1    block 2
 *     round 1  block 3    block 4    block 5
 *
 * A holder's column is its shard, and a rank owns at most one block in a round. The blocks of the
 * last round are all shortened, so that shards are equal to within a granule. When the state is
 * replicated, each worker is the only holder of its own copy. All stages use the same round
 * numbers, unless there are servers.
 *
 * A tied embedding is a flat buffer of its own, dealt to the first stage's holders. The first and
 * last stages both use it, each with its own gradient accumulator, even when they are the same
 * stage. Its rounds and its bytes come before the stage's own.
 *
 * Sizes and offsets are of fp32 values. shards_narrow() gives those of a copy or a message. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "comm/mesh.h"

struct shard_map {
  struct mesh mesh;
  uint64_t block_bytes;
  uint64_t shared_bytes;
  uint64_t *stage_bytes; /* without the tied embedding */
  bool bf16;
  int owned_regions;    /* master, and the moments if there are any */
  int *weights_writers; /* by rank: whose copy of the weights it reads; NULL if none is shared */
};

/* The stages that use a block: one, or two for a block of the tied embedding. */
enum { MAX_USERS = 2 };
struct users {
  int count;
  int stages[MAX_USERS];
};

struct block {
  uint64_t bytes; /* 0 if there is no such block */
  uint64_t round;
  uint64_t line;  /* its number in the whole model: its line, to the coherence protocol */
  uint64_t index; /* its number among the blocks of a stage that uses it */
  int owner;
  bool shared;
  struct users users;
  uint64_t weights_offset; /* the same on every user */
  uint64_t owned_offset;   /* in the owner's master and moments */
};

/* From bytes of fp32 values to bytes as they are stored and sent, which may be as bf16, and
 * back. */
uint64_t shards_narrow(const struct shard_map *map, uint64_t bytes);
uint64_t shards_widen(const struct shard_map *map, uint64_t bytes);

/* Ranks on one host may share a copy of the weights. This gives the rank that writes the copy which
 * `rank` reads. That is `rank` itself, unless shards_reads_shared_weights() is true. */
int shards_weights_writer(const struct shard_map *map, int rank);
bool shards_reads_shared_weights(const struct shard_map *map, int rank);

int shards_holders(const struct shard_map *map);
uint64_t shards_rounds(const struct shard_map *map);
uint64_t shards_largest_block(const struct shard_map *map);
uint64_t shards_stage_blocks(const struct shard_map *map, int stage); /* empty ones too */

/* The block that a rank uses from one holder in a round, and the one that it owns. */
struct block shards_block(const struct shard_map *map, int rank, uint64_t round, int holder);
struct block shards_owned_block(const struct shard_map *map, int rank, uint64_t round);

/* The block that holds a byte of a worker's weights. */
struct block shards_find(const struct shard_map *map, int rank, uint64_t weights_offset);

/* The block with a number in the whole model. Do not use it when the state is replicated. */
struct block shards_line(const struct shard_map *map, uint64_t line);
bool shards_uses(const struct block *block, int stage);

/* How many ranks contribute to a block's gradient, and which one is at each place in the sum. They
 * are ordered by user and then by replica. */
int shards_contributors(const struct shard_map *map, const struct block *block);
int shards_contributor(const struct shard_map *map, const struct block *block, int slot);

/* How many bytes a rank owns of one tensor's span of a stage's weights. */
uint64_t shards_owned_within(const struct shard_map *map, int rank, int stage,
                             uint64_t weights_offset, uint64_t bytes);

/* The tied embedding's size if `stage` uses it, and otherwise 0. The stage's own weights begin
 * there. */
uint64_t shards_shared_bytes(const struct shard_map *map, int stage);

/* Where in `gradients` a stage has the accumulator for these weights. `user` chooses between the
 * two accumulators of the tied embedding. */
uint64_t shards_gradients_offset(const struct shard_map *map, int stage, uint64_t weights_offset,
                                 int user);

/* Where in its `gradients` an owner keeps the sum for a block. On a worker the sum
 * replaces that worker's own contribution. */
uint64_t shards_sum_offset(const struct shard_map *map, int rank, const struct block *block);

/* The sizes of the regions `weights`, `gradients` and `master`. */
uint64_t shards_weights_bytes(const struct shard_map *map, int stage);
uint64_t shards_gradients_bytes(const struct shard_map *map, int stage);
uint64_t shards_owned_bytes(const struct shard_map *map, int rank);

/* The part of shards_owned_bytes() that is of the tied embedding. */
uint64_t shards_owned_shared_bytes(const struct shard_map *map, int rank);

/* When several ranks own the same bytes, only one puts them into digests and checkpoints. These
 * give the offset in its shard from which a rank does so, and its number among the ranks that save
 * anything, or -1. */
uint64_t shards_saved_from(const struct shard_map *map, int rank);
int shards_saver(const struct shard_map *map, int rank);
