/* The small parts under caches, sparse workloads and bf16. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "comm/link_model.h"
#include "comm/ps/cache_slots.h"
#include "memory/bf16.h"
#include "tests/support/support.h"
#include "workload/data/zipf.h"

static void bf16_rounds_to_the_nearest_and_ties_to_even(void **state) {
  static const uint32_t cases[][2] = {
      {0x3f807fff, 0x3f80}, {0x3f808000, 0x3f80}, {0x3f808001, 0x3f81},
      {0x3f818000, 0x3f82}, {0xbf818000, 0xbf82}, {0x7f7fffff, 0x7f80},
      {0x7f800001, 0x7fc0}, {0xffffffff, 0xffff}, {0x80000000, 0x8000}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    float values[2];
    uint32_t bits[2];
    uint16_t half = 0;
    memcpy(values, cases[i], sizeof(float));
    bf16_narrow(&half, values, 1);
    bf16_widen(&values[1], &half, 1);
    bf16_round(values, 1);
    memcpy(bits, values, sizeof bits);
    assert_int_equal(half, cases[i][1]);
    assert_int_equal(bits[0], cases[i][1] << 16);
    assert_int_equal(bits[1], bits[0]);
  }
}

static void draws_follow_zipfs_law(void **state) {
  enum { THINGS = 11, DRAWS = 100000 };
  static const double exponents[] = {0, 0.7, 1, 2.5};
  struct random random = test_random();
  for (size_t i = 0; i < COUNT_OF(exponents); i++) {
    struct zipf zipf;
    uint64_t counts[THINGS] = {0};
    double total = 0;
    zipf_start(&zipf, THINGS, exponents[i]);
    for (int draw = 0; draw < DRAWS; draw++)
      counts[zipf_draw(&zipf, &random)]++;
    for (int k = 1; k <= THINGS; k++)
      total += pow(k, -exponents[i]);
    for (int k = 1; k <= THINGS; k++) {
      double expected = DRAWS * pow(k, -exponents[i]) / total;
      assert_near(counts[k - 1], expected, 5 * sqrt(expected));
    }
  }
}

enum { BLOCKS = 20, SLOTS = 12, LAPS = 50 };

static uint64_t next_lap(const void *context, uint64_t weights_offset, uint64_t bytes) {
  uint64_t now = *(const uint64_t *)context;
  return now + 1 + (weights_offset / bytes + BLOCKS - 1 - now % BLOCKS) % BLOCKS;
}

/* Reads the blocks round and round, and counts the misses. */
static uint64_t count_misses(bool has_hints) {
  uint64_t stage_bytes = BLOCKS * KIB;
  uint64_t now = 0;
  uint64_t misses = 0;
  struct shard_map map = {
      .mesh = {.stages = 1, .replicas = 1, .tensor = 1, .context = 1, .expert = 1},
      .block_bytes = KIB,
      .stage_bytes = &stage_bytes};
  struct eviction_hints eviction_hints = {has_hints ? next_lap : NULL, &now};
  struct arena arena = {0};
  struct slots slots;
  struct error error;
  slots_allocate(&slots, &map, 0, SLOTS, eviction_hints, &arena);
  assert_ok(arena_map(&arena, false, &error));
  slots_allocate(&slots, &map, 0, SLOTS, eviction_hints, &arena);
  for (; now < BLOCKS * LAPS; now++) {
    struct block block = shards_find(&map, 0, now % BLOCKS * KIB);
    struct slot *slot = slots_find(&slots, block.index);
    misses += !slot;
    if (!slot && slots.vacant_count == 0)
      slots_free(&slots, slots_victim(&slots));
    slots_unpin(&slots, slot ? slot : slots_take(&slots, &block));
    if (now % 7 == 0)
      slots_refresh_hints(&slots);
  }
  arena_unmap(&arena);
  return misses;
}

/* With k slots for a cycle of n, the best policy misses n - k in every n - 1 reads. */
static void a_cycle_defeats_lru_but_not_next_use_hints(void **state) {
  assert_int_equal(count_misses(false), BLOCKS * LAPS);
  assert_near(count_misses(true),
              SLOTS + (BLOCKS * LAPS - SLOTS) * (double)(BLOCKS - SLOTS) / (BLOCKS - 1),
              BLOCKS - SLOTS);
}

static void a_link_sends_one_message_at_a_time(void **state) {
  struct link link = {.latency_ns = 500, .bytes_per_s = 2 * NS_PER_S};
  uint64_t free_ns = 0;
  assert_int_equal(link_due_ns(&link, &free_ns, 1000, 4000), 1000 + 2000 + 500);
  assert_int_equal(link_due_ns(&link, &free_ns, 1100, 200), 1000 + 2100 + 500);
  assert_int_equal(link_due_ns(&link, &free_ns, 9000, 0), 9000 + 500);
}

RUN_TESTS(TEST(bf16_rounds_to_the_nearest_and_ties_to_even), TEST(draws_follow_zipfs_law),
          TEST(a_cycle_defeats_lru_but_not_next_use_hints),
          TEST(a_link_sends_one_message_at_a_time))
