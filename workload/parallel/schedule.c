#include "workload/parallel/schedule.h"

#include <stdlib.h>

#include "base/heap.h"
#include "base/numbers.h"

const char *const schedule_names[] = {"gpipe", "1f1b", "interleaved", "zb-h1", NULL};

/* How many passes of one kind a stage runs. */
static uint64_t passes(const struct schedule *schedule) {
  return schedule->microbatches * schedule->chunks;
}

uint64_t schedule_length(const struct schedule *schedule) {
  return (schedule->kind == SCHEDULE_ZB_H1 ? 3 : 2) * passes(schedule);
}

/* Interleaving takes a group of microbatches through one chunk before it starts on the next. To
 * fill the pipeline a group needs as many as there are stages, so any left over join other groups.
 */
static uint64_t groups(const struct schedule *schedule) {
  return max_u64(1, schedule->microbatches / (uint64_t)schedule->stages);
}

static struct pass nth_pass(const struct schedule *schedule, enum pass_kind kind, uint64_t n) {
  uint64_t size = schedule->microbatches / groups(schedule);
  uint64_t in_longer = schedule->microbatches % groups(schedule) * (size + 1) * schedule->chunks;
  if (n < in_longer) /* The groups that have one more microbatch come first. */
    size++;
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a group has a microbatch, and a stage a chunk
  uint64_t within = (n < in_longer ? n : n - in_longer) % (size * schedule->chunks);
  uint64_t turn = within / size;
  return (struct pass){kind, (n - within) / schedule->chunks + within % size,
                       kind == PASS_FORWARD ? turn : schedule->chunks - 1 - turn};
}

/* How many forward passes a stage runs before its first backward pass. */
static uint64_t warmup_passes(const struct schedule *schedule, int stage) {
  uint64_t later = (uint64_t)(schedule->stages - 1 - stage);
  uint64_t group = divide_up(schedule->microbatches, groups(schedule));
  if (schedule->kind == SCHEDULE_GPIPE)
    return passes(schedule);
  if (schedule->chunks == 1)
    return min_u64(passes(schedule), later + 1);
  return min_u64(passes(schedule), 2 * later + (schedule->chunks - 1) * group + 1);
}

/* 1F1B: the warm-up forward passes, then backward and forward passes in turn, then the remaining
 * backward passes. */
static struct pass one_f_one_b(const struct schedule *schedule, uint64_t warmup, uint64_t index) {
  uint64_t count = passes(schedule);
  if (index < warmup)
    return nth_pass(schedule, PASS_FORWARD, index);
  if (index >= 2 * count - warmup)
    return nth_pass(schedule, PASS_BACKWARD, index - count);
  uint64_t pair = (index - warmup) / 2;
  return (index - warmup) % 2 ? nth_pass(schedule, PASS_FORWARD, warmup + pair)
                              : nth_pass(schedule, PASS_BACKWARD, pair);
}

/* ZB-H1 is 1F1B with each weight gradient put off by as many microbatches as there are earlier
 * stages. After the warm-up, turn t is input gradient t, weight gradient t - stage and forward pass
 * warmup + t, or those of them that exist. Returns how many passes come before a turn. */
static uint64_t before_turn(const struct schedule *schedule, int stage, uint64_t turn) {
  uint64_t count = schedule->microbatches;
  return min_u64(count, turn) + (turn - min_u64(turn, (uint64_t)stage)) +
         min_u64(count, warmup_passes(schedule, stage) + turn);
}

static struct pass zero_bubble(const struct schedule *schedule, int stage, uint64_t index) {
  uint64_t warmup = warmup_passes(schedule, stage);
  uint64_t turn = 0;
  if (index < warmup)
    return (struct pass){PASS_FORWARD, index, 0};
  for (uint64_t end = schedule->microbatches + (uint64_t)stage; end - turn > 1;) {
    uint64_t middle = (turn + end) / 2;
    if (before_turn(schedule, stage, middle) <= index)
      turn = middle;
    else
      end = middle;
  }
  uint64_t within = index - before_turn(schedule, stage, turn);
  bool has_input_gradient = turn < schedule->microbatches;
  if (has_input_gradient && within == 0)
    return (struct pass){PASS_INPUT_GRADIENT, turn, 0};
  if (turn >= (uint64_t)stage && within == (has_input_gradient ? 1 : 0))
    return (struct pass){PASS_WEIGHT_GRADIENT, turn - (uint64_t)stage, 0};
  return (struct pass){PASS_FORWARD, warmup + turn, 0};
}

/* Under every schedule a chunk's weight gradients come in the order of the microbatches, so that
 * they add up to the same bits. A single stage has no bubble to shrink, and so takes each
 * microbatch through all its chunks. */
struct pass schedule_pass(const struct schedule *schedule, int stage, uint64_t index) {
  uint64_t chunks = schedule->chunks;
  if (schedule->kind == SCHEDULE_ZB_H1)
    return zero_bubble(schedule, stage, index);
  if (schedule->stages > 1 || chunks == 1)
    return one_f_one_b(schedule, warmup_passes(schedule, stage), index);
  return nth_pass(schedule, index / chunks % 2 ? PASS_BACKWARD : PASS_FORWARD,
                  index / (2 * chunks) * chunks + index % chunks);
}

struct in_flight schedule_in_flight(const struct schedule *schedule, int stage) {
  struct in_flight now = {0};
  struct in_flight most = {0};
  for (uint64_t i = 0; i < schedule_length(schedule); i++) {
    struct pass pass = schedule_pass(schedule, stage, i);
    if (pass.kind == PASS_FORWARD) {
      now.all++;
      now.by_chunk[pass.chunk]++;
    } else if (pass.kind & PASS_WEIGHT_GRADIENT) {
      now.all--;
      now.by_chunk[pass.chunk]--;
    }
    most.all = max_u64(most.all, now.all);
    most.by_chunk[pass.chunk] = max_u64(most.by_chunk[pass.chunk], now.by_chunk[pass.chunk]);
  }
  return most;
}

int schedule_virtual_stages(const struct schedule *schedule) {
  return schedule->stages * (int)schedule->chunks;
}

int schedule_virtual_stage(const struct schedule *schedule, int stage, uint64_t chunk) {
  return (int)chunk * schedule->stages + stage;
}

struct stage_clock {
  uint64_t next, time;
};

/* How far a microbatch has got. It visits the virtual stages forward and then backward. */
struct progress {
  uint64_t visits, time;
};

/* Runs a stage's passes until one has no input yet. Returns how many ran. */
static uint64_t simulate_stage(const struct schedule *schedule, int stage,
                               struct stage_clock *clock, struct progress *by_microbatch) {
  uint64_t first = clock->next;
  for (; clock->next < schedule_length(schedule); clock->next++) {
    struct pass pass = schedule_pass(schedule, stage, clock->next);
    struct progress *progress = &by_microbatch[pass.microbatch];
    int number = schedule_virtual_stage(schedule, stage, pass.chunk);
    int visit =
        pass.kind == PASS_FORWARD ? number : 2 * schedule_virtual_stages(schedule) - 1 - number;
    bool communicates = pass.kind != PASS_WEIGHT_GRADIENT;
    if (communicates && progress->visits != (uint64_t)visit)
      break;
    uint64_t cost = (uint64_t)__builtin_popcount(pass.kind);
    clock->time = max_u64(clock->time, communicates ? progress->time : 0) + cost;
    if (communicates)
      *progress = (struct progress){progress->visits + 1, clock->time};
  }
  return clock->next - first;
}

bool schedule_simulate(const struct schedule *schedule, struct schedule_timing *timing,
                       struct error *error) {
  struct stage_clock *clocks = heap_calloc((size_t)schedule->stages, sizeof *clocks);
  struct progress *by_microbatch = heap_calloc(schedule->microbatches, sizeof *by_microbatch);
  bool ok = true;
  uint64_t end = 0;
  for (uint64_t left = schedule_length(schedule) * (uint64_t)schedule->stages; ok && left > 0;) {
    uint64_t ran = 0;
    for (int stage = 0; stage < schedule->stages; stage++) {
      ran += simulate_stage(schedule, stage, &clocks[stage], by_microbatch);
      end = max_u64(end, clocks[stage].time);
    }
    left -= ran;
    ok = ran > 0 || fail_system(error, "the %s schedule deadlocks", schedule_names[schedule->kind]);
  }
  *timing = (struct schedule_timing){end, (double)(end - 3 * passes(schedule)) / (double)end};
  free(clocks);
  free(by_microbatch);
  return ok;
}
