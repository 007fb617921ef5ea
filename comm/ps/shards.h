/* Which rank owns which bytes of the model. It is all arithmetic, so any rank can answer for any
 * other.
 *
 * A stage's tensors lie end to end in a flat buffer, which is dealt out in blocks,
 * round-robin, to its holders: the servers, or else a group of the stage's copies. Each tensor
 * index and each group deals its own buffer. With three holders:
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
 * A tied embedding is a buffer of its own, dealt to the first stage's holders. The first and last
 * stages both use it, each with its own gradient accumulator, even when they are the same stage.
 * Under expert parallelism the experts are a buffer too, since fewer copies hold each of them.
 *
 * Sizes and offsets are of fp32 values. shards_narrow() gives those of a copy or a message. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/numbers.h"
#include "comm/mesh.h"

struct shard_map {
  struct mesh mesh;
  uint64_t block_bytes;
  uint64_t shared_bytes;
  uint64_t *stage_bytes;  /* without the tied embedding and `expert_bytes` */
  uint64_t *expert_bytes; /* by stage; NULL without expert parallelism */
  int group; /* under hybrid sharding, the neighbouring copies that share one state; otherwise 0 */
  bool bf16;
  bool fp32_gradients;    /* gradients are sent as fp32 even under bf16 */
  bool sharded_gradients; /* a worker keeps only the sums for what it owns, as in ZeRO-2 */
  bool tied_per_stage;    /* the first and the last stage each own the tied embedding */
  bool one_tied_gradient; /* a lone stage has one accumulator for it */
  int owned_regions;      /* master, and the moments if there are any */
  int *weights_writers;   /* by rank: whose copy of the weights it reads; NULL if none is shared */
};

/* The stages that use a block: one, or two for a block of the tied embedding. */
enum { MAX_USERS = 2 };
struct users {
  int count;
  int stages[MAX_USERS];
};

/* A stage's buffers, in the order of their bytes and their rounds. */
enum buffer_kind { BUFFER_TIED, BUFFER_EXPERTS, BUFFER_DENSE, BUFFER_KINDS };

struct flat_buffer {
  enum buffer_kind kind;
  int stage;
  uint64_t weights_offset, bytes;
  uint64_t first_round, rounds;
  uint64_t first_index; /* of its first block, among the stage's */
  int holders;
  int copies; /* that read a block, and contribute to its gradient, on each of its users */
  struct users users;
};

/* Some of a stage's copies, at one tensor index. */
struct copy_set {
  int first, stride, count;
  int tensor;
};

struct block {
  uint64_t bytes; /* 0 if there is no such block */
  uint64_t round;
  uint64_t line;  /* its number in the whole model: its line, to the coherence protocol */
  uint64_t index; /* its number among the blocks of a stage that uses it */
  int owner;
  bool shared;
  struct users users;
  struct copy_set copies;  /* those that use it, on each of those stages */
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

/* One of a stage's buffers, which may be empty, and the buffer that holds a byte of its weights. */
struct flat_buffer shards_buffer(const struct shard_map *map, int stage, enum buffer_kind kind);
struct flat_buffer shards_buffer_at(const struct shard_map *map, int stage,
                                    uint64_t weights_offset);

/* The holders of a buffer, if they are workers of the stage of `rank`. */
struct rank_group shards_holder_group(const struct shard_map *map, int rank, enum buffer_kind kind);

int shards_holders(const struct shard_map *map); /* the most that any buffer has */
int shards_group_copies(
    const struct shard_map *map); /* how many neighbouring copies share one state */
uint64_t shards_rounds(const struct shard_map *map);
uint64_t shards_largest_block(const struct shard_map *map);
uint64_t shards_stage_blocks(const struct shard_map *map, int stage); /* empty ones too */

/* The block that a rank uses from one holder in a round, and the one that it owns. */
struct block shards_block(const struct shard_map *map, int rank, uint64_t round, int holder);
struct block shards_owned_block(const struct shard_map *map, int rank, uint64_t round);

/* The block that holds a byte of a worker's weights. */
struct block shards_find(const struct shard_map *map, int rank, uint64_t weights_offset);

/* The block with a number in the whole model. Only for a mesh of stages and replicas, in which
 * each block has one owner. */
struct block shards_line(const struct shard_map *map, uint64_t line);
bool shards_uses(const struct block *block, int stage);

/* How many different stages the users are. A lone stage may use the tied embedding twice. */
int shards_user_stages(struct users users);

/* How many ranks contribute to a block's gradient, and which one is at each place in the sum. They
 * are ordered by user and then by copy. */
int shards_contributors(const struct block *block);
int shards_contributor(const struct shard_map *map, const struct block *block, int slot);

/* Where in its shard a rank has what it owns of a span within one buffer, and how much that is. */
struct range shards_owned_part(const struct shard_map *map, int rank, int stage,
                               struct range weights);
uint64_t shards_owned_within(const struct shard_map *map, int rank, int stage,
                             uint64_t weights_offset, uint64_t bytes);

/* The tied embedding's size if `stage` uses it, and otherwise 0. The stage's own weights begin
 * there. */
uint64_t shards_shared_bytes(const struct shard_map *map, int stage);

/* Where in `gradients` a stage has the accumulator for these weights. `user` chooses between the
 * two accumulators of the tied embedding. */
uint64_t shards_gradients_offset(const struct shard_map *map, int stage, uint64_t weights_offset,
                                 int user);

/* Where in its `gradients` an owner keeps the sum for a block. Unless gradients are sharded, on
 * a worker the sum replaces that worker's own contribution. */
uint64_t shards_sum_offset(const struct shard_map *map, int rank, const struct block *block);

/* The sizes of the regions `weights`, `gradients` and `master`. */
uint64_t shards_weights_bytes(const struct shard_map *map, int stage);
uint64_t shards_gradients_bytes(const struct shard_map *map, int stage);
uint64_t shards_owned_bytes(const struct shard_map *map, int rank);

/* The part of shards_owned_bytes() that is in buffers of one kind. */
uint64_t shards_owned_of_kind(const struct shard_map *map, int rank, enum buffer_kind kind);

/* When several ranks own the same bytes, only the first that is run puts them into digests and
 * checkpoints. These give the part of its shard for which a rank does so, and its number among the
 * ranks that save anything, or -1. */
struct range shards_saved(const struct shard_map *map, int rank);
int shards_saver(const struct shard_map *map, int rank);
