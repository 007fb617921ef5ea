#include "workload/analysis/reuse_distance.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"

enum { MOST_USES = 1 << 23 };

/* An object is a unit's part of a region. Each has its size in a Fenwick tree at the time of its
 * last use, so the distance is a sum over the times since. */
struct player {
  const struct partition *partition;
  int rank, stage;
  uint64_t *tree, *last_uses;
  uint64_t uses, now, copies;
  bool counting;
  double weights[REGION_COUNT];
  struct reuse *by_region;
};

static void add_at(struct player *player, uint64_t time, uint64_t bytes) {
  for (; time <= player->uses; time += time & -time)
    player->tree[time] += bytes;
}

static uint64_t sum_until(const struct player *player, uint64_t time) {
  uint64_t sum = 0;
  for (; time > 0; time -= time & -time)
    sum += player->tree[time];
  return sum;
}

static void use(struct player *player, enum region_id region, uint64_t unit, uint64_t copy,
                uint64_t bytes) {
  uint64_t object =
      unit * (REGION_COUNT + player->copies) + (copy ? REGION_COUNT + copy - 1 : region);
  uint64_t *last = &player->last_uses[object];
  struct reuse *reuse = &player->by_region[region];
  if (bytes == 0)
    return;
  if (*last && player->counting) {
    double distance = (double)(sum_until(player, player->now) - sum_until(player, *last - 1));
    reuse->mean_bytes += distance * (double)bytes;
    reuse->most_bytes = fmax(reuse->most_bytes, distance);
    player->weights[region] += (double)bytes;
  }
  if (*last)
    add_at(player, *last, -bytes);
  *last = ++player->now;
  add_at(player, *last, bytes);
}

/* A unit's bytes as floats: all that this rank computes with, or those that it owns. */
static uint64_t unit_bytes(const struct player *player, uint64_t unit, bool owned) {
  const struct partition *partition = player->partition;
  const struct model *model = partition->model;
  int stage = partition->unit_legs[unit] % partition->schedule.stages;
  uint64_t bytes = 0;
  for (const struct tensor *tensor = model->tensors + model->unit_starts[unit];
       tensor < model->tensors + model->unit_starts[unit + 1]; tensor++)
    bytes += !owned ? (stage == player->stage) * tensor->bytes
             : tensor->alias
                 ? 0
                 : shards_owned_within(&partition->shards, player->rank, stage,
                                       partition_weights_offset(partition, tensor), tensor->bytes);
  return bytes;
}

struct sizes {
  uint64_t used, owned;
};

/* Tables are read by the row, which is too little to count; their gradients are cleared whole. */
static void play_operation(struct player *player, const struct sizes *sizes,
                           struct operation operation) {
  const struct partition *partition = player->partition;
  const struct leg *leg =
      &partition
           ->legs[schedule_virtual_stage(&partition->schedule, player->stage, operation.chunk)];
  for (uint64_t i = 0; i < leg->units.end - leg->units.first; i++) {
    uint64_t unit = operation.kind == OP_FORWARD ? leg->units.first + i : leg->units.end - 1 - i;
    if (unit == 0 || (unit == partition->model->unit_count - 1 && operation.kind == OP_FORWARD))
      use(player, REGION_DATA, 0, 0, partition_region_bytes(partition, player->rank, REGION_DATA));
    if (unit > 0 && operation.kind != OP_WEIGHT_GRADIENT)
      use(player, REGION_WEIGHTS, unit, 0, shards_narrow(&partition->shards, sizes[unit].used));
    use(player, REGION_ACTIVATIONS, unit, 1 + operation.microbatch % leg->in_flight,
        partition_deferred(partition, unit, 0).bytes);
    if (operation.kind & OP_WEIGHT_GRADIENT && (unit > 0 || operation.microbatch == 0))
      use(player, REGION_GRADIENTS, unit, 0, sizes[unit].used);
  }
}

static void play_step(struct player *player, const struct sizes *sizes) {
  const struct partition *partition = player->partition;
  uint64_t units = partition->model->unit_count;
  uint64_t kept = partition_region_bytes(partition, player->rank, REGION_REDUNDANCY);
  bool sums = partition_region_bytes(partition, player->rank, REGION_GRADIENTS) > 0;
  for (uint64_t unit = 0; unit < units; unit++) {
    use(player, REGION_MASTER, unit, 0, sizes[unit].owned);
    use(player, REGION_WEIGHTS, unit, 0, shards_narrow(&partition->shards, sizes[unit].used));
  }
  for (uint64_t i = 0; player->stage != NO_STAGE && i < schedule_length(&partition->schedule); i++)
    play_operation(player, sizes, schedule_operation(&partition->schedule, player->stage, i));
  for (uint64_t unit = units; player->stage == NO_STAGE && sums && unit-- > 0;)
    use(player, REGION_GRADIENTS, unit, 0, sizes[unit].owned);
  for (uint64_t unit = 0; unit < units; unit++) {
    if (sums && sizes[unit].owned > 0)
      use(player, REGION_GRADIENTS, unit, 0,
          player->stage == NO_STAGE ? sizes[unit].owned : sizes[unit].used);
    for (enum region_id region = REGION_MASTER; region_is_owned(region); region++)
      use(player, region, unit, 0, sizes[unit].owned);
    use(player, REGION_REDUNDANCY, unit, 0, kept / units);
  }
}

bool reuse_measure(const struct partition *partition, int rank,
                   struct reuse by_region[REGION_COUNT], struct error *error) {
  uint64_t units = partition->model->unit_count;
  struct player player = {.partition = partition,
                          .rank = rank,
                          .stage = mesh_place(&partition->shards.mesh, rank).stage,
                          .uses = 2 * units * (12 * partition->batch.microbatches + REGION_COUNT),
                          .by_region = by_region};
  bool playable = player.uses <= MOST_USES && !model_is_embedding(partition->model);
  for (int leg = 0; leg < schedule_virtual_stages(&partition->schedule); leg++)
    player.copies = max_u64(player.copies, partition->legs[leg].in_flight);
  struct sizes *sizes = calloc(units, sizeof *sizes);
  player.tree = calloc(playable ? player.uses + 1 : 1, sizeof(uint64_t));
  player.last_uses =
      calloc(playable ? units * (REGION_COUNT + player.copies) : 1, sizeof(uint64_t));
  bool ok = (sizes && player.tree && player.last_uses) || fail_memory(error);
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    by_region[region] = (struct reuse){0, NAN};
  for (uint64_t unit = 0; ok && unit < units; unit++)
    sizes[unit] = (struct sizes){unit_bytes(&player, unit, false), unit_bytes(&player, unit, true)};
  for (int step = 0; ok && playable && step < 2; step++) {
    player.counting = step > 0;
    play_step(&player, sizes);
  }
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    by_region[region].mean_bytes =
        player.weights[region] > 0 ? by_region[region].mean_bytes / player.weights[region] : NAN;
  free(sizes);
  free(player.tree);
  free(player.last_uses);
  return ok;
}
