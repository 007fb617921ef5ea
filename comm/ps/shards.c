#include "comm/ps/shards.h"

#include "memory/ecc/code.h"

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

int shards_group_copies(const struct shard_map *map) {
  return map->group ? map->group : mesh_copies(&map->mesh);
}

/* How far apart the copies are that have the same tensors of a buffer. */
static int copy_stride(const struct shard_map *map, enum buffer_kind kind) {
  return kind == BUFFER_EXPERTS ? map->mesh.expert : 1;
}

static int holders_of(const struct shard_map *map, enum buffer_kind kind) {
  if (map->mesh.servers)
    return map->mesh.servers;
  return map->mesh.replicated ? 1 : shards_group_copies(map) / copy_stride(map, kind);
}

int shards_holders(const struct shard_map *map) {
  return holders_of(map, BUFFER_DENSE);
}

uint64_t shards_shared_bytes(const struct shard_map *map, int stage) {
  return stage == 0 || stage == map->mesh.stages - 1 ? map->shared_bytes : 0;
}

static uint64_t buffer_bytes(const struct shard_map *map, int stage, enum buffer_kind kind) {
  if (kind == BUFFER_TIED)
    return shards_shared_bytes(map, stage);
  if (kind == BUFFER_EXPERTS)
    return map->expert_bytes ? map->expert_bytes[stage] : 0;
  return map->stage_bytes[stage];
}

static uint64_t round_bytes(const struct shard_map *map, enum buffer_kind kind) {
  return map->block_bytes * (uint64_t)holders_of(map, kind);
}

static uint64_t rounds_of(const struct shard_map *map, int stage, enum buffer_kind kind) {
  uint64_t bytes = buffer_bytes(map, stage, kind);
  return bytes ? divide_up(bytes, round_bytes(map, kind)) : 0;
}

/* The rounds of the whole model before a buffer, as servers and the coherence protocol count them.
 */
static uint64_t model_rounds_before(const struct shard_map *map, int stage, enum buffer_kind kind) {
  uint64_t rounds = kind == BUFFER_TIED ? 0 : rounds_of(map, 0, BUFFER_TIED);
  for (int earlier = 0; kind != BUFFER_TIED && earlier < stage; earlier++)
    rounds += rounds_of(map, earlier, BUFFER_DENSE);
  return rounds;
}

static struct users users_of(const struct shard_map *map, int stage, enum buffer_kind kind) {
  bool one_user = map->tied_per_stage || (map->mesh.stages == 1 && map->one_tied_gradient);
  if (kind != BUFFER_TIED || one_user)
    return (struct users){1, {stage}};
  return (struct users){2, {0, map->mesh.stages - 1}};
}

struct flat_buffer shards_buffer(const struct shard_map *map, int stage, enum buffer_kind kind) {
  struct flat_buffer buffer = {.kind = kind,
                               .stage = stage,
                               .bytes = buffer_bytes(map, stage, kind),
                               .rounds = rounds_of(map, stage, kind),
                               .holders = holders_of(map, kind),
                               .copies = shards_group_copies(map) / copy_stride(map, kind),
                               .users = users_of(map, stage, kind)};
  for (enum buffer_kind earlier = 0; earlier < kind; earlier++) {
    uint64_t rounds = rounds_of(map, stage, earlier);
    buffer.weights_offset += buffer_bytes(map, stage, earlier);
    buffer.first_round += rounds;
    buffer.first_index += rounds * (uint64_t)holders_of(map, earlier);
  }
  if (map->mesh.servers)
    buffer.first_round = model_rounds_before(map, stage, kind);
  return buffer;
}

struct flat_buffer shards_buffer_at(const struct shard_map *map, int stage,
                                    uint64_t weights_offset) {
  enum buffer_kind kind = 0;
  for (; kind < BUFFER_DENSE && weights_offset >= buffer_bytes(map, stage, kind); kind++)
    weights_offset -= buffer_bytes(map, stage, kind);
  return shards_buffer(map, stage, kind);
}

/* Where a holder's part begins when `bytes` are divided evenly. */
static uint64_t part_start(const struct shard_map *map, int holders, uint64_t bytes, int holder) {
  uint64_t grain = shards_widen(map, GRANULE_BYTES);
  return grain * share_start(bytes / grain, (uint64_t)holders, (uint64_t)holder);
}

static uint64_t part_bytes(const struct shard_map *map, int holders, uint64_t bytes, int holder) {
  return part_start(map, holders, bytes, holder + 1) - part_start(map, holders, bytes, holder);
}

/* The stage whose workers own a buffer that `stage` uses. */
static int owning_stage(const struct shard_map *map, int stage, enum buffer_kind kind) {
  return kind == BUFFER_TIED && !map->tied_per_stage && !map->mesh.replicated ? 0 : stage;
}

/* A rank's number among the holders of a buffer that `stage` uses, or -1. */
static int holder_of(const struct shard_map *map, const struct mesh_coords *place, int stage,
                     enum buffer_kind kind) {
  if (map->mesh.servers)
    return place->role == ROLE_SERVER ? place->replica : -1;
  if (place->stage != owning_stage(map, stage, kind))
    return -1;
  return place->copy / copy_stride(map, kind) % holders_of(map, kind);
}

static uint64_t owned_of_buffer(const struct shard_map *map, const struct mesh_coords *place,
                                int stage, enum buffer_kind kind) {
  uint64_t bytes = buffer_bytes(map, stage, kind);
  int holder = bytes ? holder_of(map, place, stage, kind) : -1;
  return holder < 0 ? 0 : part_bytes(map, holders_of(map, kind), bytes, holder);
}

/* Where a buffer begins in a rank's shard. A server's shard has the buffers of all stages. */
static uint64_t owned_before_buffer(const struct shard_map *map, const struct mesh_coords *place,
                                    int stage, enum buffer_kind kind) {
  if (kind == BUFFER_TIED)
    return 0;
  uint64_t bytes = owned_of_buffer(map, place, map->mesh.servers ? 0 : stage, BUFFER_TIED);
  for (int earlier = 0; map->mesh.servers && earlier < stage; earlier++)
    bytes += owned_of_buffer(map, place, earlier, BUFFER_DENSE);
  return bytes + (kind == BUFFER_DENSE ? owned_of_buffer(map, place, stage, BUFFER_EXPERTS) : 0);
}

/* `asker` says which tensor index, group and experts are meant. */
static struct block make_block(const struct shard_map *map, const struct flat_buffer *buffer,
                               uint64_t buffer_round, int holder, const struct mesh_coords *asker) {
  const struct mesh *mesh = &map->mesh;
  uint64_t holders = (uint64_t)buffer->holders;
  uint64_t start = min_u64(buffer->bytes, buffer_round * round_bytes(map, buffer->kind));
  uint64_t round_total = min_u64(round_bytes(map, buffer->kind), buffer->bytes - start);
  int stride = copy_stride(map, buffer->kind);
  int first_copy = asker->copy - asker->copy % shards_group_copies(map) + asker->copy % stride;
  int owner = mesh_workers(mesh) + holder;
  if (!mesh->servers)
    owner = mesh_rank(mesh, owning_stage(map, buffer->stage, buffer->kind),
                      mesh->replicated ? asker->copy : first_copy + holder * stride, asker->tensor);
  struct mesh_coords owner_place = mesh_place(mesh, owner);
  return (struct block){
      .bytes = part_bytes(map, buffer->holders, round_total, holder),
      .round = buffer->first_round + buffer_round,
      .line = (model_rounds_before(map, buffer->stage, buffer->kind) + buffer_round) * holders +
              (uint64_t)holder,
      .index = buffer->first_index + buffer_round * holders + (uint64_t)holder,
      .owner = owner,
      .shared = buffer->kind == BUFFER_TIED,
      .users = buffer->users,
      .copies = {first_copy, stride, buffer->copies, asker->tensor},
      .weights_offset =
          buffer->weights_offset + start + part_start(map, buffer->holders, round_total, holder),
      .owned_offset = owned_before_buffer(map, &owner_place, buffer->stage, buffer->kind) +
                      buffer_round * map->block_bytes};
}

uint64_t shards_rounds(const struct shard_map *map) {
  uint64_t most = 0;
  for (int stage = map->mesh.servers ? map->mesh.stages - 1 : 0; stage < map->mesh.stages;
       stage++) {
    struct flat_buffer last = shards_buffer(map, stage, BUFFER_DENSE);
    most = max_u64(most, last.first_round + last.rounds);
  }
  return most;
}

uint64_t shards_largest_block(const struct shard_map *map) {
  uint64_t largest = 0;
  for (enum buffer_kind kind = 0; kind < BUFFER_KINDS; kind++) {
    uint64_t longest = 0;
    for (int stage = 0; stage < map->mesh.stages; stage++)
      longest = max_u64(longest, buffer_bytes(map, stage, kind));
    if (longest > 0)
      largest = max_u64(largest, part_bytes(map, holders_of(map, kind), longest, 0));
  }
  return min_u64(map->block_bytes, largest);
}

uint64_t shards_stage_blocks(const struct shard_map *map, int stage) {
  if (stage == NO_STAGE)
    return 0;
  struct flat_buffer last = shards_buffer(map, stage, BUFFER_DENSE);
  return last.first_index + last.rounds * (uint64_t)last.holders;
}

/* The buffer of a stage that has blocks in a round. If there is none, the result has no rounds. */
static struct flat_buffer buffer_of_round(const struct shard_map *map, int stage, uint64_t round) {
  for (enum buffer_kind kind = 0; stage != NO_STAGE && kind < BUFFER_KINDS; kind++) {
    if (buffer_bytes(map, stage, kind) == 0)
      continue;
    struct flat_buffer buffer = shards_buffer(map, stage, kind);
    if (round >= buffer.first_round && round < buffer.first_round + buffer.rounds)
      return buffer;
  }
  return (struct flat_buffer){0};
}

struct block shards_block(const struct shard_map *map, int rank, uint64_t round, int holder) {
  struct mesh_coords place = mesh_place(&map->mesh, rank);
  struct flat_buffer buffer = buffer_of_round(map, place.stage, round);
  if (buffer.holders == 0 || holder >= buffer.holders)
    return (struct block){.round = round};
  return make_block(map, &buffer, round - buffer.first_round, holder, &place);
}

struct block shards_line(const struct shard_map *map, uint64_t line) {
  uint64_t holders = (uint64_t)shards_holders(map);
  uint64_t round = line / holders;
  int stage = 0;
  enum buffer_kind kind = round < rounds_of(map, 0, BUFFER_TIED) ? BUFFER_TIED : BUFFER_DENSE;
  if (kind == BUFFER_DENSE)
    round -= rounds_of(map, 0, BUFFER_TIED);
  for (;
       kind == BUFFER_DENSE && stage < map->mesh.stages - 1 && round >= rounds_of(map, stage, kind);
       stage++)
    round -= rounds_of(map, stage, kind);
  struct flat_buffer buffer = shards_buffer(map, stage, kind);
  return make_block(map, &buffer, round, (int)(line % holders), &(struct mesh_coords){0});
}

struct block shards_owned_block(const struct shard_map *map, int rank, uint64_t round) {
  struct mesh_coords place = mesh_place(&map->mesh, rank);
  if (place.role == ROLE_SERVER)
    return shards_line(map, round * (uint64_t)map->mesh.servers + (uint64_t)place.replica);
  struct flat_buffer buffer = buffer_of_round(map, place.stage, round);
  int holder = buffer.rounds ? holder_of(map, &place, buffer.stage, buffer.kind) : -1;
  if (holder < 0)
    return (struct block){.round = round};
  return make_block(map, &buffer, round - buffer.first_round, holder, &place);
}

struct block shards_find(const struct shard_map *map, int rank, uint64_t weights_offset) {
  struct mesh_coords place = mesh_place(&map->mesh, rank);
  struct flat_buffer buffer = shards_buffer_at(map, place.stage, weights_offset);
  uint64_t at = weights_offset - buffer.weights_offset;
  uint64_t start = at - at % round_bytes(map, buffer.kind);
  uint64_t round_total = min_u64(round_bytes(map, buffer.kind), buffer.bytes - start);
  int holder = (int)((at - start) / part_bytes(map, buffer.holders, round_total, 0));
  while (part_start(map, buffer.holders, round_total, holder + 1) <= at - start)
    holder++;
  return make_block(map, &buffer, at / round_bytes(map, buffer.kind), holder, &place);
}

int shards_user_stages(struct users users) {
  return users.stages[0] == users.stages[users.count - 1] ? 1 : 2;
}

bool shards_uses(const struct block *block, int stage) {
  return block->bytes > 0 &&
         (block->users.stages[0] == stage || block->users.stages[block->users.count - 1] == stage);
}

int shards_contributors(const struct block *block) {
  return block->bytes > 0 ? block->users.count * block->copies.count : 0;
}

int shards_contributor(const struct shard_map *map, const struct block *block, int slot) {
  const struct copy_set *copies = &block->copies;
  return mesh_rank(&map->mesh, block->users.stages[slot / copies->count],
                   copies->first + slot % copies->count * copies->stride, copies->tensor);
}

struct rank_group shards_holder_group(const struct shard_map *map, int rank,
                                      enum buffer_kind kind) {
  return mesh_copy_group(&map->mesh, rank, holders_of(map, kind), copy_stride(map, kind));
}

/* How many of a buffer's first `at` bytes a holder has. */
static uint64_t held_before(const struct shard_map *map, const struct flat_buffer *buffer,
                            int holder, uint64_t at) {
  uint64_t full_round = round_bytes(map, buffer->kind);
  uint64_t start = at - at % full_round;
  uint64_t round_total = min_u64(full_round, buffer->bytes - start);
  uint64_t into = at - min_u64(at, start + part_start(map, buffer->holders, round_total, holder));
  return at / full_round * map->block_bytes +
         min_u64(into, part_bytes(map, buffer->holders, round_total, holder));
}

struct range shards_owned_part(const struct shard_map *map, int rank, int stage,
                               struct range weights) {
  struct mesh_coords place = mesh_place(&map->mesh, rank);
  struct flat_buffer buffer = shards_buffer_at(map, stage, weights.first);
  int holder = holder_of(map, &place, stage, buffer.kind);
  if (holder < 0)
    return (struct range){0, 0};
  uint64_t base = owned_before_buffer(map, &place, stage, buffer.kind);
  return (struct range){
      base + held_before(map, &buffer, holder, weights.first - buffer.weights_offset),
      base + held_before(map, &buffer, holder, weights.end - buffer.weights_offset)};
}

uint64_t shards_owned_within(const struct shard_map *map, int rank, int stage,
                             uint64_t weights_offset, uint64_t bytes) {
  return range_length(
      shards_owned_part(map, rank, stage, (struct range){weights_offset, weights_offset + bytes}));
}

uint64_t shards_gradients_offset(const struct shard_map *map, int stage, uint64_t weights_offset,
                                 int user) {
  /* Gradients lie as weights do, except that a lone stage may have the tied embedding twice. */
  bool has_two = map->mesh.stages == 1 && users_of(map, stage, BUFFER_TIED).count == 2;
  bool past_first = user > 0 || weights_offset >= shards_shared_bytes(map, stage);
  return weights_offset + (has_two && past_first ? map->shared_bytes : 0);
}

uint64_t shards_sum_offset(const struct shard_map *map, int rank, const struct block *block) {
  int stage = mesh_place(&map->mesh, rank).stage;
  return stage == NO_STAGE || map->sharded_gradients
             ? block->owned_offset
             : shards_gradients_offset(map, stage, block->weights_offset, 0);
}

uint64_t shards_weights_bytes(const struct shard_map *map, int stage) {
  uint64_t bytes = 0;
  for (enum buffer_kind kind = 0; stage != NO_STAGE && kind < BUFFER_KINDS; kind++)
    bytes += buffer_bytes(map, stage, kind);
  return bytes;
}

uint64_t shards_gradients_bytes(const struct shard_map *map, int stage) {
  return shards_gradients_offset(map, stage, shards_weights_bytes(map, stage), 0);
}

uint64_t shards_owned_of_kind(const struct shard_map *map, int rank, enum buffer_kind kind) {
  struct mesh_coords place = mesh_place(&map->mesh, rank);
  if (place.role == ROLE_WORKER)
    return owned_of_buffer(map, &place, place.stage, kind);
  uint64_t bytes = 0;
  for (int stage = 0; stage < (kind == BUFFER_TIED ? 1 : map->mesh.stages); stage++)
    bytes += owned_of_buffer(map, &place, stage, kind);
  return bytes;
}

uint64_t shards_owned_bytes(const struct shard_map *map, int rank) {
  struct mesh_coords place = mesh_place(&map->mesh, rank);
  int last = place.stage == NO_STAGE ? map->mesh.stages - 1 : place.stage;
  return owned_before_buffer(map, &place, last, BUFFER_DENSE) +
         owned_of_buffer(map, &place, last, BUFFER_DENSE);
}

/* Whether a rank that is run, and comes before this worker, owns the same bytes of a buffer. */
static bool has_earlier_owner(const struct shard_map *map, int rank, enum buffer_kind kind) {
  const struct mesh *mesh = &map->mesh;
  struct mesh_coords place = mesh_place(mesh, rank);
  int stride = mesh->replicated ? copy_stride(map, kind) : shards_group_copies(map);
  if (place.copy >= stride &&
      mesh_rank(mesh, place.stage, place.copy - stride, place.tensor) < rank)
    return true;
  int last_alike = mesh_copies(mesh) - stride + place.copy % stride;
  return kind == BUFFER_TIED && place.stage > 0 &&
         mesh_rank(mesh, 0, last_alike, place.tensor) < rank;
}

/* The experts have the fewest owners and the tied embedding the most, so a rank that saves a buffer
 * also saves the experts. They lie in the middle of the shard, so what it saves is contiguous. */
struct range shards_saved(const struct shard_map *map, int rank) {
  struct range saved = {0, shards_owned_bytes(map, rank)};
  if (map->mesh.servers)
    return saved;
  if (has_earlier_owner(map, rank, BUFFER_TIED))
    saved.first = shards_owned_of_kind(map, rank, BUFFER_TIED);
  if (has_earlier_owner(map, rank, BUFFER_DENSE))
    saved.end -= shards_owned_of_kind(map, rank, BUFFER_DENSE);
  if (has_earlier_owner(map, rank, BUFFER_EXPERTS))
    saved.end = saved.first;
  return saved;
}

int shards_saver(const struct shard_map *map, int rank) {
  if (range_length(shards_saved(map, rank)) == 0)
    return -1;
  int before = 0;
  for (int other = 0; other < rank; other++)
    before += range_length(shards_saved(map, other)) > 0;
  return before;
}
