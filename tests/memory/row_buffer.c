/* The row-buffer model against closed forms. */
#include "memory/dram/bus_monitor.h"
#include "tests/support/support.h"

enum { BURSTS = 1 << 20 };

struct rates {
  double hit, empty, conflict;
};

/* Sequential if `random` is NULL, and otherwise uniform over `bytes`. */
static struct rates play(const struct dram *dram, uint64_t bytes, uint64_t refresh_every,
                         struct random *random) {
  struct bus_monitor bus;
  struct bus_options options = {.dram = dram, .refresh_every = refresh_every};
  struct arena arena = {0};
  struct error error;
  const uint64_t *counts = bus.outcomes[REGION_MASTER];
  bus_monitor_allocate(&bus, &options, bytes, &arena);
  assert_ok(arena_map(&arena, false, &error));
  bus_monitor_allocate(&bus, &options, bytes, &arena);
  bus.modelling = true;
  for (uint64_t i = 0; random && i < BURSTS; i++)
    bus_monitor_access(&bus, REGION_MASTER, random_below(random, bytes / BURST_BYTES) * BURST_BYTES,
                       BURST_BYTES, false);
  for (uint64_t at = 0; !random && at < BURSTS * BURST_BYTES; at += 4096)
    bus_monitor_access(&bus, REGION_MASTER, at, 4096, false);
  arena_unmap(&arena);
  assert_int_equal(counts[ROW_HIT] + counts[ROW_EMPTY] + counts[ROW_CONFLICT], BURSTS);
  return (struct rates){(double)counts[ROW_HIT] / BURSTS, (double)counts[ROW_EMPTY] / BURSTS,
                        (double)counts[ROW_CONFLICT] / BURSTS};
}

static void a_sequential_stream_misses_once_a_row(void **state) {
  for (int preset = 0; dram_preset_names[preset]; preset++) {
    struct dram dram = dram_under(&dram_presets[preset], &code_secded);
    double per_row = (double)dram.row_bytes / BURST_BYTES;
    double banks = (double)(dram.shape.banks * dram.shape.ranks);
    struct rates rates = play(&dram, BURSTS * BURST_BYTES, 0, NULL);
    assert_near(rates.hit, 1 - 1 / per_row, 0);
    assert_near(rates.empty, banks / BURSTS, 0);
    /* A refresh costs one more, unless it falls between two rows. */
    assert_near(play(&dram, BURSTS * BURST_BYTES, 3121, NULL).hit,
                (1 - 1 / per_row) * (1 - 1.0 / 3121), 2e-6);
  }
}

static void a_random_stream_hits_once_in_as_many_as_a_bank_has_rows(void **state) {
  struct random random = test_random();
  struct dram dram = dram_under(&dram_presets[DRAM_DDR4], &code_secded);
  double banks = 32;
  for (uint64_t rows = 1; rows <= 256; rows *= 4) {
    uint64_t bytes = rows * 32 * dram.row_bytes;
    assert_near(play(&dram, bytes, 0, &random).hit, 1 / (double)rows, 3e-3);
    /* Between refreshes, each bank that is used at all is found empty once. */
    double empty = banks * (1 - pow(1 - 1 / banks, 64)) / 64;
    struct rates rates = play(&dram, bytes, 64, &random);
    assert_near(rates.empty, empty, 3e-3);
    assert_near(rates.hit, (1 - empty) / (double)rows, 3e-3);
    assert_near(rates.conflict, (1 - empty) * (1 - 1 / (double)rows), 3e-3);
  }
}

static void a_window_skips_and_then_fills(void **state) {
  uint64_t window[3];
  struct bus_monitor bus = {.recording = true, .window = window, .skip = 5, .capacity = 3};
  bus_monitor_access(&bus, REGION_MASTER, 0, 256, false);
  bus_monitor_access(&bus, REGION_MASTER, 4096, 128, false);
  bus_monitor_access(&bus, REGION_MASTER, 8192, 256, true);
  assert_memory_equal(window, ((uint64_t[]){4096 + 64, 8192 + BUS_STORE, 8192 + 64 + BUS_STORE}),
                      sizeof window);
  assert_false(bus.recording);
}

RUN_TESTS(TEST(a_sequential_stream_misses_once_a_row),
          TEST(a_random_stream_hits_once_in_as_many_as_a_bank_has_rows),
          TEST(a_window_skips_and_then_fills))
