#include "comm/shards.h"

#include "base/numbers.h"
#include "memory/code.h"

static uint64_t round_bytes(const struct shard_map *map) {
  return map->block_bytes * (uint64_t)map->grid.replicas;
}

static uint64_t run_rounds(const struct shard_map *map, uint64_t run_bytes) {
  return divide_up(run_bytes, round_bytes(map));
}

/* Where a replica's part begins when `bytes` are dealt evenly. */
static uint64_t part_start(const struct shard_map *map, uint64_t bytes, int replica) {
  return GRANULE_BYTES *
         share_start(bytes / GRANULE_BYTES, (uint64_t)map->grid.replicas, (uint64_t)replica);
}

static uint64_t part_bytes(const struct shard_map *map, uint64_t bytes, int replica) {
  return part_start(map, bytes, replica + 1) - part_start(map, bytes, replica);
}

uint64_t shards_shared_bytes(const struct shard_map *map, int stage) {
  return stage == 0 || stage == map->grid.stages - 1 ? map->shared_bytes : 0;
}

uint64_t shards_rounds(const struct shard_map *map, int stage) {
  return run_rounds(map, shards_shared_bytes(map, stage)) +
         run_rounds(map, map->stage_bytes[stage]);
}

uint64_t shards_most_rounds(const struct shard_map *map) {
  uint64_t most = 0;
  for (int stage = 0; stage < map->grid.stages; stage++)
    most = max_u64(most, shards_rounds(map, stage));
  return most;
}

uint64_t shards_largest_block(const struct shard_map *map) {
  uint64_t longest_run = map->shared_bytes;
  for (int stage = 0; stage < map->grid.stages; stage++)
    longest_run = max_u64(longest_run, map->stage_bytes[stage]);
  return min_u64(map->block_bytes, part_bytes(map, longest_run, 0));
}

struct block shards_block(const struct shard_map *map, int stage, uint64_t round, int replica) {
  uint64_t shared_bytes = shards_shared_bytes(map, stage);
  uint64_t shared_rounds = run_rounds(map, shared_bytes);
  struct block block = {.round = round, .shared = round < shared_rounds};
  block.owner = grid_rank(&map->grid, block.shared ? 0 : stage, replica);
  block.users =
      block.shared ? (struct users){2, {0, map->grid.stages - 1}} : (struct users){1, {stage}};
  uint64_t run_bytes = block.shared ? shared_bytes : map->stage_bytes[stage];
  uint64_t run_round = block.shared ? round : round - shared_rounds;
  uint64_t start = min_u64(run_bytes, run_round * round_bytes(map));
  uint64_t dealt = min_u64(round_bytes(map), run_bytes - start);
  block.bytes = part_bytes(map, dealt, replica);
  block.weights_offset = start + part_start(map, dealt, replica);
  block.owned_offset = run_round * map->block_bytes;
  if (!block.shared) {
    block.weights_offset += shared_bytes;
    block.owned_offset += shards_owned_shared_bytes(map, block.owner);
  }
  return block;
}

struct block shards_owned_block(const struct shard_map *map, int rank, uint64_t round) {
  struct place place = grid_place(&map->grid, rank);
  struct block block = shards_block(map, place.stage, round, place.replica);
  if (block.owner != rank)
    block.bytes = 0;
  return block;
}

struct block shards_find(const struct shard_map *map, int stage, uint64_t weights_offset) {
  uint64_t shared_bytes = shards_shared_bytes(map, stage);
  uint64_t round =
      weights_offset < shared_bytes
          ? weights_offset / round_bytes(map)
          : run_rounds(map, shared_bytes) + (weights_offset - shared_bytes) / round_bytes(map);
  struct block block = shards_block(map, stage, round, 0);
  for (int replica = 1; weights_offset >= block.weights_offset + block.bytes; replica++)
    block = shards_block(map, stage, round, replica);
  return block;
}

uint64_t shards_owned_before(const struct shard_map *map, int rank, uint64_t weights_offset) {
  int stage = grid_place(&map->grid, rank).stage;
  if (weights_offset >= shards_weights_bytes(map, stage))
    return shards_owned_bytes(map, rank);
  struct block block = shards_owned_block(map, rank, shards_find(map, stage, weights_offset).round);
  uint64_t into = weights_offset - min_u64(weights_offset, block.weights_offset);
  return block.owner == rank ? block.owned_offset + min_u64(into, block.bytes) : 0;
}

uint64_t shards_gradients_offset(const struct shard_map *map, int stage, uint64_t weights_offset,
                                 int user) {
  /* Gradients lie as weights do, except that a lone stage has the shared run twice. */
  bool past_first = user > 0 || weights_offset >= shards_shared_bytes(map, stage);
  return weights_offset + (map->grid.stages == 1 && past_first ? map->shared_bytes : 0);
}

uint64_t shards_weights_bytes(const struct shard_map *map, int stage) {
  return shards_shared_bytes(map, stage) + map->stage_bytes[stage];
}

uint64_t shards_gradients_bytes(const struct shard_map *map, int stage) {
  return shards_gradients_offset(map, stage, shards_weights_bytes(map, stage), 0);
}

uint64_t shards_owned_shared_bytes(const struct shard_map *map, int rank) {
  struct place place = grid_place(&map->grid, rank);
  return place.stage == 0 ? part_bytes(map, map->shared_bytes, place.replica) : 0;
}

uint64_t shards_owned_bytes(const struct shard_map *map, int rank) {
  struct place place = grid_place(&map->grid, rank);
  return shards_owned_shared_bytes(map, rank) +
         part_bytes(map, map->stage_bytes[place.stage], place.replica);
}
