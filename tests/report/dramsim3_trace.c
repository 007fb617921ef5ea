/* A trace for DRAMsim3 must never have a write while a read of its address may still be queued. */
#include "report/export/dramsim3_trace.h"
#include "tests/support/support.h"

enum { BURST = 64, ADDRESSES = 4 * DRAMSIM3_LOAD_DISTANCE };

struct replay {
  uint64_t lines, loads, next_cycle, pauses;
  uint64_t pause_cycle, pause_lines, pause_loads; /* at the last pause */
  uint64_t last_load[ADDRESSES];                  /* counted from 1 */
  uint64_t stores[ADDRESSES];
};

static bool replay_line(void *context, char *line, struct error *error) {
  struct replay *replay = context;
  uint64_t burst = strtoull(strsep(&line, " "), NULL, 16) / BURST;
  const char *operation = strsep(&line, " ");
  uint64_t cycle = strtoull(line, NULL, 10);
  if (cycle != replay->next_cycle) {
    uint64_t lines = replay->lines - replay->pause_lines;
    assert_true(cycle >= replay->pause_cycle + lines * DRAMSIM3_SLOW_BURST_CYCLES);
    replay->pauses++;
    replay->pause_cycle = cycle;
    replay->pause_lines = replay->lines;
    replay->pause_loads = replay->loads;
  }
  replay->lines++;
  replay->next_cycle = cycle + DRAMSIM3_BURST_CYCLES;
  if (strcmp(operation, "READ") == 0) {
    replay->last_load[burst] = ++replay->loads;
    return true;
  }
  assert_string_equal(operation, "WRITE");
  replay->stores[burst]++;
  return replay->last_load[burst] <= replay->pause_loads ||
         replay->loads - replay->last_load[burst] >= DRAMSIM3_LOAD_DISTANCE ||
         fail_input(error, "this write is too soon after its read");
}

static void update(struct dramsim3_trace *trace, uint64_t first, uint64_t count) {
  for (uint64_t burst = first; burst < first + count; burst++)
    dramsim3_trace_load(trace, burst * BURST);
  for (uint64_t burst = first; burst < first + count; burst++)
    dramsim3_trace_store(trace, burst * BURST);
}

static struct replay finish_and_replay(struct dramsim3_trace *trace, FILE *file) {
  struct error error;
  struct replay replay = {0};
  dramsim3_trace_close(trace);
  assert_int_equal(fclose(file), 0);
  assert_ok(file_each_line("trace", replay_line, &replay, &error));
  return replay;
}

static void an_update_in_place_fills_the_bus_until_its_last_stores(void **state) {
  FILE *file = fopen("trace", "we");
  struct dramsim3_trace *trace = dramsim3_trace_open(file);
  for (uint64_t first = 0; first < ADDRESSES; first += 64)
    update(trace, first, 64);
  struct replay replay = finish_and_replay(trace, file);
  assert_int_equal(replay.loads, ADDRESSES);
  for (size_t burst = 0; burst < ADDRESSES; burst++)
    assert_int_equal(replay.stores[burst], 1);
  assert_int_equal(replay.pauses, 1);
  assert_in_range(replay.lines - replay.pause_lines, 1, 2 * DRAMSIM3_LOAD_DISTANCE);
}

static void the_stores_of_a_row_that_is_always_in_use_follow_pauses(void **state) {
  enum { ROUNDS = 10000, ROW = 4 };
  struct random random = test_random();
  FILE *file = fopen("trace", "we");
  struct dramsim3_trace *trace = dramsim3_trace_open(file);
  for (int round = 0; round < ROUNDS; round++) {
    update(trace, 0, ROW);
    update(trace, ROW + random_below(&random, ADDRESSES - 2 * ROW), ROW);
  }
  struct replay replay = finish_and_replay(trace, file);
  assert_int_equal(replay.lines, 4 * ROW * ROUNDS);
  assert_int_equal(replay.stores[0], ROUNDS);
  assert_true(replay.pauses >= ROW * ROUNDS / DRAMSIM3_MAX_HELD);
}

static void the_check_catches_a_write_straight_after_its_read(void **state) {
  struct error error;
  write_text("trace", "0x40 READ 0\n0x40 WRITE 4\n");
  assert_refused(file_each_line("trace", replay_line, &(struct replay){0}, &error), "too soon");
}

RUN_TESTS(TEST(an_update_in_place_fills_the_bus_until_its_last_stores),
          TEST(the_stores_of_a_row_that_is_always_in_use_follow_pauses),
          TEST(the_check_catches_a_write_straight_after_its_read))
