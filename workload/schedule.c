#include "workload/schedule.h"

#include <stdlib.h>

#include "base/numbers.h"

const char *const schedule_names[] = {"gpipe", "1f1b", NULL};

uint64_t schedule_length(const struct schedule *schedule) {
  return 2 * schedule->microbatches;
}

/* Both schedules run some forward passes, then alternate, then run the backward passes that are
 * left. GPipe's first part is all of them. Backward passes ascend under both, because gradients
 * must add up in the same order whatever the schedule. */
struct operation schedule_operation(const struct schedule *schedule, int stage, uint64_t index) {
  uint64_t count = schedule->microbatches;
  uint64_t lead = schedule->kind == SCHEDULE_GPIPE
                      ? count
                      : min_u64(count, (uint64_t)(schedule->stages - stage));
  if (index < lead)
    return (struct operation){OP_FORWARD, index, 0};
  if (index >= 2 * count - lead)
    return (struct operation){OP_BACKWARD, index - count, 0};
  uint64_t pair = (index - lead) / 2;
  return (index - lead) % 2 ? (struct operation){OP_FORWARD, lead + pair, 0}
                            : (struct operation){OP_BACKWARD, pair, 0};
}

uint64_t schedule_in_flight(const struct schedule *schedule, int stage) {
  uint64_t now = 0;
  uint64_t most = 0;
  for (uint64_t i = 0; i < schedule_length(schedule); i++) {
    enum operation_kind kind = schedule_operation(schedule, stage, i).kind;
    now += kind == OP_FORWARD;
    now -= (kind & OP_WEIGHT_GRADIENT) != 0;
    most = max_u64(most, now);
  }
  return most;
}

struct player {
  uint64_t next, time, busy;
};

/* Where a microbatch has got to. It visits the stages forward and then backward. */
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
    int visit = operation.kind == OP_FORWARD ? stage : 2 * schedule->stages - 1 - stage;
    if (journey->visits != (uint64_t)visit)
      break;
    uint64_t cost = (uint64_t)__builtin_popcount(operation.kind);
    player->busy += cost;
    player->time = max_u64(player->time, journey->time) + cost;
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
