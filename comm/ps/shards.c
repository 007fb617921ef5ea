#include "comm/ps/shards.h"

#include "base/numbers.h"
#include "memory/ecc/code.h"

/* A stage's own run is identified by the stage's number. */
enum { SHARED_RUN = -1 };

uint64_t shards_narrow(const struct shard_map *map, uint64_t bytes) {
  return bytes >> map->bf16;
}

uint64_t shards_widen(const struct shard_map *map, uint64_t bytes) {
  return bytes << map->bf16;
}

int shards_weights_writer(const struct shard_map *map, int rank) {
  return map->weights_writers ? map->weights_writers[rank] : rank;
}

bool shards_reads_shared_weights(const struct shard_map *map, int rank) {
  return shards_weights_writer(map, rank) != rank;
}

int shards_holders(const struct shard_map *map) {
  if (map->mesh.servers)
    return map->mesh.servers;
  return map->mesh.replicated ? 1 : map->mesh.replicas;
}

static uint64_t round_bytes(const struct shard_map *map) {
  return map->block_bytes * (uint64_t)shards_holders(map);
}

static uint64_t run_bytes(const struct shard_map *map, int run) {
  return run == SHARED_RUN ? map->shared_bytes : map->stage_bytes[run];
}

static uint64_t rounds_of(const struct shard_map *map, uint64_t bytes) {
  return divide_up(bytes, round_bytes(map));
}

static uint64_t rounds_before(const struct shard_map *map, int run) {
  uint64_t rounds = 0;
  for (int earlier = SHARED_RUN; earlier < run; earlier++)
    rounds += rounds_of(map, run_bytes(map, earlier));
  return rounds;
}

static uint64_t first_round(const struct shard_map *map, int stage) {
  return map->mesh.servers ? rounds_before(map, stage)
                           : rounds_of(map, shards_shared_bytes(map, stage));
}

/* Where a holder's part begins when `bytes` are divided evenly. */
static uint64_t part_start(const struct shard_map *map, uint64_t bytes, int holder) {
  uint64_t grain = shards_widen(map, GRANULE_BYTES);
  return grain * share_start(bytes / grain, (uint64_t)shards_holders(map), (uint64_t)holder);
}

static uint64_t part_bytes(const struct shard_map *map, uint64_t bytes, int holder) {
  return part_start(map, bytes, holder + 1) - part_start(map, bytes, holder);
}

/* A rank's number among a run's holders, or -1. */
static int holder_of(const struct shard_map *map, int rank, int run) {
  struct mesh_coords place = mesh_place(&map->mesh, rank);
  if (map->mesh.servers)
    return place.role == ROLE_SERVER ? place.replica : -1;
  if (map->mesh.replicated) {
    bool uses = run == place.stage || (run == SHARED_RUN && shards_shared_bytes(map, place.stage));
    return uses ? 0 : -1;
  }
  return place.stage == (run == SHARED_RUN ? 0 : run) ? place.replica : -1;
}

static uint64_t owned_of_run(const struct shard_map *map, int rank, int run) {
  int holder = holder_of(map, rank, run);
  return holder < 0 ? 0 : part_bytes(map, run_bytes(map, run), holder);
}

static uint64_t owned_before_run(const struct shard_map *map, int rank, int run) {
  uint64_t bytes = run == SHARED_RUN ? 0 : owned_of_run(map, rank, SHARED_RUN);
  for (int earlier = 0; map->mesh.servers && earlier < run; earlier++)
    bytes += owned_of_run(map, rank, earlier);
  return bytes;
}

/* `asker` matters only when the state is replicated, and is then the owner. */
static struct block make_block(const struct shard_map *map, int run, uint64_t run_round, int holder,
                               int asker) {
  const struct mesh *mesh = &map->mesh;
  bool shared = run == SHARED_RUN;
  uint64_t holders = (uint64_t)shards_holders(map);
  uint64_t start = min_u64(run_bytes(map, run), run_round * round_bytes(map));
  uint64_t round_total = min_u64(round_bytes(map), run_bytes(map, run) - start);
  uint64_t base = shared ? 0 : shards_shared_bytes(map, run);
  int owner = asker;
  if (mesh->servers)
    owner = mesh_workers(mesh) + holder;
  else if (!mesh->replicated)
    owner = mesh_rank(mesh, shared ? 0 : run, holder);
  return (struct block){
      .bytes = part_bytes(map, round_total, holder),
      .round = (shared ? 0 : first_round(map, run)) + run_round,
      .line = (rounds_before(map, run) + run_round) * holders + (uint64_t)holder,
      .index = (rounds_of(map, base) + run_round) * holders + (uint64_t)holder,
      .owner = owner,
      .shared = shared,
      .users = shared ? (struct users){2, {0, mesh->stages - 1}} : (struct users){1, {run}},
      .weights_offset = base + start + part_start(map, round_total, holder),
      .owned_offset = owned_before_run(map, owner, run) + run_round * map->block_bytes};
}

uint64_t shards_shared_bytes(const struct shard_map *map, int stage) {
  return stage == 0 || stage == map->mesh.stages - 1 ? map->shared_bytes : 0;
}

uint64_t shards_rounds(const struct shard_map *map) {
  uint64_t most = 0;
  for (int stage = map->mesh.servers ? map->mesh.stages - 1 : 0; stage < map->mesh.stages; stage++)
    most = max_u64(most, first_round(map, stage) + rounds_of(map, map->stage_bytes[stage]));
  return most;
}

uint64_t shards_largest_block(const struct shard_map *map) {
  uint64_t longest_run = 0;
  for (int run = SHARED_RUN; run < map->mesh.stages; run++)
    longest_run = max_u64(longest_run, run_bytes(map, run));
  return min_u64(map->block_bytes, part_bytes(map, longest_run, 0));
}

uint64_t shards_stage_blocks(const struct shard_map *map, int stage) {
  if (stage == NO_STAGE)
    return 0;
  return (rounds_of(map, shards_shared_bytes(map, stage)) +
          rounds_of(map, map->stage_bytes[stage])) *
         (uint64_t)shards_holders(map);
}

struct block shards_block(const struct shard_map *map, int rank, uint64_t round, int holder) {
  int stage = mesh_place(&map->mesh, rank).stage;
  if (stage != NO_STAGE && round < rounds_of(map, shards_shared_bytes(map, stage)))
    return make_block(map, SHARED_RUN, round, holder, rank);
  if (stage != NO_STAGE && round >= first_round(map, stage))
    return make_block(map, stage, round - first_round(map, stage), holder, rank);
  return (struct block){.round = round};
}

struct block shards_line(const struct shard_map *map, uint64_t line) {
  uint64_t round = line / (uint64_t)shards_holders(map);
  int run = SHARED_RUN;
  for (; run < map->mesh.stages - 1 && round >= rounds_of(map, run_bytes(map, run)); run++)
    round -= rounds_of(map, run_bytes(map, run));
  return make_block(map, run, round, (int)(line % (uint64_t)shards_holders(map)), -1);
}

struct block shards_owned_block(const struct shard_map *map, int rank, uint64_t round) {
  struct mesh_coords place = mesh_place(&map->mesh, rank);
  struct block block =
      place.role == ROLE_SERVER
          ? shards_line(map, round * (uint64_t)map->mesh.servers + (uint64_t)place.replica)
          : shards_block(map, rank, round, place.replica % shards_holders(map));
  if (block.owner != rank)
    block.bytes = 0;
  return block;
}

struct block shards_find(const struct shard_map *map, int rank, uint64_t weights_offset) {
  int stage = mesh_place(&map->mesh, rank).stage;
  uint64_t shared_bytes = shards_shared_bytes(map, stage);
  int run = weights_offset < shared_bytes ? SHARED_RUN : stage;
  uint64_t at = weights_offset - (run == SHARED_RUN ? 0 : shared_bytes);
  uint64_t start = at - at % round_bytes(map);
  uint64_t round_total = min_u64(round_bytes(map), run_bytes(map, run) - start);
  int holder = (int)((at - start) / part_bytes(map, round_total, 0));
  while (part_start(map, round_total, holder + 1) <= at - start)
    holder++;
  return make_block(map, run, at / round_bytes(map), holder, rank);
}

bool shards_uses(const struct block *block, int stage) {
  return block->bytes > 0 &&
         (block->users.stages[0] == stage || block->users.stages[block->users.count - 1] == stage);
}

int shards_contributors(const struct shard_map *map, const struct block *block) {
  return block->bytes > 0 ? block->users.count * map->mesh.replicas : 0;
}

int shards_contributor(const struct shard_map *map, const struct block *block, int slot) {
  return mesh_rank(&map->mesh, block->users.stages[slot / map->mesh.replicas],
                   slot % map->mesh.replicas);
}

/* How many of a run's first `at` bytes a holder has. */
static uint64_t held_before(const struct shard_map *map, int run, int holder, uint64_t at) {
  uint64_t start = at - at % round_bytes(map);
  uint64_t round_total = min_u64(round_bytes(map), run_bytes(map, run) - start);
  uint64_t into = at - min_u64(at, start + part_start(map, round_total, holder));
  return at / round_bytes(map) * map->block_bytes +
         min_u64(into, part_bytes(map, round_total, holder));
}

uint64_t shards_owned_within(const struct shard_map *map, int rank, int stage,
                             uint64_t weights_offset, uint64_t bytes) {
  uint64_t shared_bytes = shards_shared_bytes(map, stage);
  int run = weights_offset < shared_bytes ? SHARED_RUN : stage;
  uint64_t at = weights_offset - (run == SHARED_RUN ? 0 : shared_bytes);
  int holder = holder_of(map, rank, run);
  return holder < 0 ? 0
                    : held_before(map, run, holder, at + bytes) - held_before(map, run, holder, at);
}

uint64_t shards_gradients_offset(const struct shard_map *map, int stage, uint64_t weights_offset,
                                 int user) {
  /* Gradients lie as weights do, except that a lone stage has the tied embedding twice. */
  bool past_first = user > 0 || weights_offset >= shards_shared_bytes(map, stage);
  return weights_offset + (map->mesh.stages == 1 && past_first ? map->shared_bytes : 0);
}

uint64_t shards_sum_offset(const struct shard_map *map, int rank, const struct block *block) {
  int stage = mesh_place(&map->mesh, rank).stage;
  return stage == NO_STAGE ? block->owned_offset
                           : shards_gradients_offset(map, stage, block->weights_offset, 0);
}

uint64_t shards_weights_bytes(const struct shard_map *map, int stage) {
  return stage == NO_STAGE ? 0 : shards_shared_bytes(map, stage) + map->stage_bytes[stage];
}

uint64_t shards_gradients_bytes(const struct shard_map *map, int stage) {
  return shards_gradients_offset(map, stage, shards_weights_bytes(map, stage), 0);
}

uint64_t shards_owned_shared_bytes(const struct shard_map *map, int rank) {
  return owned_of_run(map, rank, SHARED_RUN);
}

uint64_t shards_owned_bytes(const struct shard_map *map, int rank) {
  int stage = mesh_place(&map->mesh, rank).stage;
  int last = stage == NO_STAGE ? map->mesh.stages - 1 : stage;
  return owned_before_run(map, rank, last) + owned_of_run(map, rank, last);
}

uint64_t shards_saved_from(const struct shard_map *map, int rank) {
  struct mesh_coords place = mesh_place(&map->mesh, rank);
  if (map->mesh.replicated && place.replica > 0)
    return shards_owned_bytes(map, rank);
  return map->mesh.replicated && place.stage > 0 ? shards_owned_shared_bytes(map, rank) : 0;
}

int shards_saver(const struct shard_map *map, int rank) {
  struct mesh_coords place = mesh_place(&map->mesh, rank);
  if (shards_owned_bytes(map, rank) == 0)
    return -1;
  if (map->mesh.replicated)
    return place.replica == 0 ? place.stage : -1;
  int before = 0;
  for (int other = 0; other < rank; other++)
    before += shards_owned_bytes(map, other) > 0;
  return before;
}
