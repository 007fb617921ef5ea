#include "workload/parallel/schedule.h"

#include <stdlib.h>

#include "base/numbers.h"

const char *const schedule_names[] = {"gpipe", "1f1b", "interleaved", "zb-h1", NULL};

/* Of one kind, on a stage. */
static uint64_t passes(const struct schedule *schedule) {
  return schedule->microbatches * schedule->chunks;
}

uint64_t schedule_length(const struct schedule *schedule) {
  return (schedule->kind == SCHEDULE_ZB_H1 ? 3 : 2) * passes(schedule);
}

/* Interleaving takes a group of microbatches through one chunk before it starts on the next. A
 * group needs as many as there are stages to fill the pipeline, so those left over join the others.
 */
static uint64_t groups(const struct schedule *schedule) {
  return max_u64(1, schedule->microbatches / (uint64_t)schedule->stages);
}

static struct operation nth_pass(const struct schedule *schedule, enum operation_kind kind,
                                 uint64_t n) {
  uint64_t size = schedule->microbatches / groups(schedule);
  uint64_t in_longer = schedule->microbatches % groups(schedule) * (size + 1) * schedule->chunks;
  size += n < in_longer;
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a group has a microbatch, and a stage a chunk
  uint64_t within = (n < in_longer ? n : n - in_longer) % (size * schedule->chunks);
  uint64_t turn = within / size;
  return (struct operation){kind, (n - within) / schedule->chunks + within % size,
                            kind == OP_FORWARD ? turn : schedule->chunks - 1 - turn};
}

/* The forward passes before the first backward one. */
static uint64_t lead_of(const struct schedule *schedule, int stage) {
  uint64_t later = (uint64_t)(schedule->stages - 1 - stage);
  uint64_t group = divide_up(schedule->microbatches, groups(schedule));
  if (schedule->kind == SCHEDULE_GPIPE)
    return passes(schedule);
  return min_u64(passes(schedule),
                 schedule->chunks > 1 ? 2 * later + (schedule->chunks - 1) * group + 1 : later + 1);
}

/* Some forward passes, then the two kinds in turn, then the backward passes that are left. */
static struct operation alternate(const struct schedule *schedule, uint64_t lead, uint64_t index) {
  uint64_t count = passes(schedule);
  if (index < lead)
    return nth_pass(schedule, OP_FORWARD, index);
  if (index >= 2 * count - lead)
    return nth_pass(schedule, OP_BACKWARD, index - count);
  uint64_t pair = (index - lead) / 2;
  return (index - lead) % 2 ? nth_pass(schedule, OP_FORWARD, lead + pair)
                            : nth_pass(schedule, OP_BACKWARD, pair);
}

/* ZB-H1 is 1F1B with each weight gradient put off by as many microbatches as there are stages
 * before this one. Turn t is input gradient t, weight gradient t - stage and forward pass lead + t,
 * or those of them that exist. */
static uint64_t before_turn(const struct schedule *schedule, int stage, uint64_t turn) {
  uint64_t count = schedule->microbatches;
  return min_u64(count, turn) + (turn - min_u64(turn, (uint64_t)stage)) +
         min_u64(count, lead_of(schedule, stage) + turn);
}

static struct operation zero_bubble(const struct schedule *schedule, int stage, uint64_t index) {
  uint64_t lead = lead_of(schedule, stage);
  uint64_t turn = 0;
  if (index < lead)
    return (struct operation){OP_FORWARD, index, 0};
  for (uint64_t end = schedule->microbatches + (uint64_t)stage; end - turn > 1;) {
    uint64_t middle = (turn + end) / 2;
    *(before_turn(schedule, stage, middle) <= index ? &turn : &end) = middle;
  }
  uint64_t within = index - before_turn(schedule, stage, turn);
  if (turn < schedule->microbatches && within-- == 0)
    return (struct operation){OP_INPUT_GRADIENT, turn, 0};
  if (turn >= (uint64_t)stage && within == 0)
    return (struct operation){OP_WEIGHT_GRADIENT, turn - (uint64_t)stage, 0};
  return (struct operation){OP_FORWARD, lead + turn, 0};
}

/* A chunk's weight gradients ascend under every schedule, because they must add up in one order. A
 * lone stage has no bubble to shrink, and takes a microbatch through all its chunks. */
struct operation schedule_operation(const struct schedule *schedule, int stage, uint64_t index) {
  uint64_t chunks = schedule->chunks;
  if (schedule->kind == SCHEDULE_ZB_H1)
    return zero_bubble(schedule, stage, index);
  if (schedule->stages > 1 || chunks == 1)
    return alternate(schedule, lead_of(schedule, stage), index);
  return nth_pass(schedule, index / chunks % 2 ? OP_BACKWARD : OP_FORWARD,
                  index / (2 * chunks) * chunks + index % chunks);
}

struct in_flight schedule_in_flight(const struct schedule *schedule, int stage) {
  struct in_flight now = {0};
  struct in_flight most = {0};
  for (uint64_t i = 0; i < schedule_length(schedule); i++) {
    struct operation operation = schedule_operation(schedule, stage, i);
    uint64_t change = operation.kind == OP_FORWARD          ? 1
                      : operation.kind & OP_WEIGHT_GRADIENT ? UINT64_MAX
                                                            : 0;
    now.all += change;
    now.by_chunk[operation.chunk] += change;
    most.all = max_u64(most.all, now.all);
    most.by_chunk[operation.chunk] =
        max_u64(most.by_chunk[operation.chunk], now.by_chunk[operation.chunk]);
  }
  return most;
}

int schedule_virtual_stages(const struct schedule *schedule) {
  return schedule->stages * (int)schedule->chunks;
}

int schedule_virtual_stage(const struct schedule *schedule, int stage, uint64_t chunk) {
  return (int)chunk * schedule->stages + stage;
}

struct player {
  uint64_t next, time, busy;
};

/* Where a microbatch has got to. It visits the legs forward and then backward. */
struct journey {
  uint64_t visits, time;
};

/* Runs a stage's operations until one has no input yet. Returns how many ran. */
static uint64_t play_stage(const struct schedule *schedule, int stage, struct player *player,
                           struct journey *journeys) {
  uint64_t first = player->next;
  for (; player->next < schedule_length(schedule); player->next++) {
    struct operation operation = schedule_operation(schedule, stage, player->next);
    struct journey *journey = &journeys[operation.microbatch];
    int leg = schedule_virtual_stage(schedule, stage, operation.chunk);
    int visit =
        operation.kind == OP_FORWARD ? leg : 2 * schedule_virtual_stages(schedule) - 1 - leg;
    bool travels = operation.kind != OP_WEIGHT_GRADIENT;
    if (travels && journey->visits != (uint64_t)visit)
      break;
    uint64_t cost = (uint64_t)__builtin_popcount(operation.kind);
    player->busy += cost;
    player->time = max_u64(player->time, travels ? journey->time : 0) + cost;
    if (travels)
      *journey = (struct journey){journey->visits + 1, player->time};
  }
  return player->next - first;
}

bool schedule_play(const struct schedule *schedule, struct timeline *timeline,
                   struct error *error) {
  struct player *players = calloc((size_t)schedule->stages, sizeof *players);
  struct journey *journeys = calloc(schedule->microbatches, sizeof *journeys);
  bool ok = (players && journeys) || fail_memory(error);
  uint64_t left = schedule_length(schedule) * (uint64_t)schedule->stages;
  while (ok && left > 0) {
    uint64_t ran = 0;
    for (int stage = 0; stage < schedule->stages; stage++)
      ran += play_stage(schedule, stage, &players[stage], journeys);
    left -= ran;
    ok = ran > 0 || fail_system(error, "the %s schedule deadlocks", schedule_names[schedule->kind]);
  }
  *timeline = (struct timeline){0};
  if (ok) {
    for (int stage = 0; stage < schedule->stages; stage++)
      timeline->makespan = max_u64(timeline->makespan, players[stage].time);
    timeline->idle_fraction =
        (double)(timeline->makespan - players[0].busy) / (double)timeline->makespan;
  }
  free(players);
  free(journeys);
  return ok;
}
