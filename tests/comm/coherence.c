/* The protocols' message counts, against their closed forms, and the store buffer. */
#include "comm/coherence/store_buffer.h"
#include "tests/support/coherence_harness.h"

enum { W = 9, HOME = W, GROUP = 3 };

static const struct patch one = {.value = 1};

/* W caches in groups of three, and a home with no cache in a group of its own. */
static struct harness *open_system(enum protocol_kind protocol, int slots, struct random *random) {
  struct harness_options options = {.protocol = protocol,
                                    .nodes = W + 1,
                                    .caches = W,
                                    .lines = HARNESS_LINES,
                                    .slots = slots,
                                    .lease = 2};
  for (int node = 0; node <= W; node++)
    options.group_of[node] = node / GROUP;
  for (int line = 0; line < HARNESS_LINES; line++)
    options.home_of[line] = HOME;
  return harness_open(&options, random);
}

static struct coherence *at(struct harness *harness, int node) {
  return &harness->nodes[node].machine;
}

struct cost {
  uint64_t messages, bus_transactions, between_groups, transfers;
};

/* Of all that was begun since the last call. */
static struct cost cost(struct harness *harness) {
  struct cost sum = {0};
  harness_deliver_all(harness);
  check(!harness->violation, "%s", harness->violation);
  for (int node = 0; node < harness->options.nodes; node++) {
    struct coherence_counts *counts = &at(harness, node)->counts;
    for (int type = 0; type < COH_MSG_TYPES; type++)
      sum.messages += counts->messages[type];
    sum.bus_transactions += counts->bus_transactions;
    sum.between_groups += counts->between_groups;
    sum.transfers += counts->transfers;
    *counts = (struct coherence_counts){0};
  }
  return sum;
}

static struct cost read_cost(struct harness *harness, int node) {
  assert_true(coherence_read(at(harness, node), 0));
  return cost(harness);
}

static struct cost write_cost(struct harness *harness, int node) {
  assert_true(coherence_write(at(harness, node), 0, one));
  return cost(harness);
}

/* Every cache reads a line twice, all at the same time, and then the home publishes it. */
static struct cost step_cost(struct harness *harness) {
  for (int read = 0; read < 2; read++) {
    for (int node = 0; node < W; node++)
      assert_true(coherence_read(at(harness, node), 0));
    harness_deliver_all(harness);
    for (int node = 0; node < W; node++)
      coherence_end_read(at(harness, node), 0);
  }
  assert_true(coherence_publish(at(harness, HOME), 0));
  harness_deliver_all(harness);
  harness_advance_clocks(harness);
  harness_advance_clocks(harness);
  assert_int_equal(at(harness, HOME)->publishing, 0);
  return cost(harness);
}

static void a_dense_step_costs_its_closed_form(void **state) {
  static const uint64_t expected[PROTOCOL_COUNT] = {[PROTOCOL_PUSH] = W,
                                                    [PROTOCOL_NONE] = 2 * 2 * W,
                                                    [PROTOCOL_SNOOP] = 2 * W * W + 2 * W,
                                                    [PROTOCOL_DIRECTORY] = 4 * W,
                                                    [PROTOCOL_LEASE_STRONG] = 2 * W,
                                                    [PROTOCOL_LEASE_WEAK] = 2 * W};
  struct random random = test_random();
  for (int protocol = 0; protocol < PROTOCOL_COUNT; protocol++) {
    struct harness *harness = open_system(protocol, 0, &random);
    step_cost(harness);
    for (int step = 0; step < 50; step++) {
      struct cost spent = step_cost(harness);
      if (protocol == PROTOCOL_HIERARCHICAL)
        assert_int_equal(spent.between_groups, 4 * (W / GROUP));
      else
        assert_int_equal(spent.messages, expected[protocol]);
      if (protocol == PROTOCOL_SNOOP)
        assert_int_equal(spent.bus_transactions, W * (W + 2) + W + 1);
    }
    harness_close(harness);
  }
}

static void the_directory_costs_what_the_textbook_says(void **state) {
  struct random random = test_random();
  struct harness *harness = open_system(PROTOCOL_DIRECTORY, 0, &random);
  for (int sharers = 0; sharers < W; sharers++) {
    for (int node = 1; node <= sharers; node++)
      assert_int_equal(read_cost(harness, node).messages, 2);
    assert_int_equal(write_cost(harness, 0).messages, 2 + 2 * sharers);
    assert_int_equal(write_cost(harness, 0).messages, 0);
    assert_true(coherence_evict(at(harness, 0), 0));
    assert_int_equal(cost(harness).messages, 2);
  }
  write_cost(harness, 0);
  struct cost transfer = write_cost(harness, 1);
  assert_int_equal(transfer.messages, 3);
  assert_int_equal(transfer.transfers, 1);
  assert_int_equal(read_cost(harness, 2).messages, 4);
  assert_true(coherence_evict(at(harness, 2), 0));
  assert_int_equal(cost(harness).messages, 2);
  assert_int_equal(coherence_directory_bytes(at(harness, HOME)), 2 * HARNESS_LINES);
  harness_close(harness);
}

static void a_lone_write_and_its_eviction_cost_their_closed_forms(void **state) {
  static const struct {
    enum protocol_kind protocol;
    uint64_t write, eviction;
  } rows[] = {{PROTOCOL_NONE, 2, 0},
              {PROTOCOL_SNOOP, 2 * W, 2},
              {PROTOCOL_LEASE_STRONG, 2, 0},
              {PROTOCOL_LEASE_WEAK, 2, 0}};
  struct random random = test_random();
  for (size_t i = 0; i < COUNT_OF(rows); i++) {
    struct harness *harness = open_system(rows[i].protocol, 0, &random);
    assert_int_equal(write_cost(harness, 0).messages, rows[i].write);
    assert_true(coherence_evict(at(harness, 0), 0));
    assert_int_equal(cost(harness).messages, rows[i].eviction);
    harness_close(harness);
  }
}

static void a_group_keeps_its_sharing_to_itself(void **state) {
  struct random random = test_random();
  struct harness *harness = open_system(PROTOCOL_HIERARCHICAL, 0, &random);
  assert_int_equal(write_cost(harness, 0).between_groups, 2);
  struct cost inside = write_cost(harness, 1), across = write_cost(harness, GROUP);
  assert_int_equal(inside.between_groups, 0);
  assert_int_equal(inside.transfers, 1);
  assert_int_equal(across.between_groups, 4);
  assert_int_equal(across.transfers, 1);
  assert_int_equal(coherence_directory_bytes(at(harness, HOME)), HARNESS_LINES);
  harness_close(harness);
}

static void a_pushed_write_reaches_each_sharer(void **state) {
  struct random random = test_random();
  struct harness *harness = open_system(PROTOCOL_PUSH, 0, &random);
  for (int node = 0; node < W; node++) {
    assert_int_equal(read_cost(harness, node).messages, 2);
    assert_int_equal(write_cost(harness, 0).messages, 2 + node);
  }
  assert_true(coherence_evict(at(harness, 1), 0));
  assert_int_equal(cost(harness).messages, 1);
  assert_true(coherence_publish(at(harness, HOME), 0));
  assert_int_equal(cost(harness).messages, W - 1);
  harness_close(harness);
}

static void a_strong_write_waits_for_the_clock(void **state) {
  struct random random = test_random();
  struct harness *harness = open_system(PROTOCOL_LEASE_STRONG, 0, &random);
  read_cost(harness, 0);
  write_cost(harness, 1);
  read_cost(harness, 2);
  for (int clock = 0; clock < 2; clock++) {
    assert_true(coherence_is_readable(at(harness, 0), 0));
    assert_true(coherence_awaits_clock(at(harness, 1)) && coherence_awaits_clock(at(harness, 2)));
    harness_advance_clocks(harness);
    harness_deliver_all(harness);
  }
  assert_false(coherence_is_readable(at(harness, 0), 0) || coherence_is_busy(at(harness, 1), 0));
  assert_true(coherence_is_readable(at(harness, 2), 0));
  assert_int_equal(harness->nodes[2].lines[0].copy.version, 1);
  harness_close(harness);
}

static void a_clean_line_makes_room_at_once(void **state) {
  struct random random = test_random();
  for (int protocol = 0; protocol < PROTOCOL_COUNT; protocol++) {
    struct harness *harness = open_system(protocol, 1, &random);
    for (uint64_t line = 0; line < HARNESS_LINES; line++) {
      assert_true(coherence_read(at(harness, 0), line));
      assert_false(coherence_read(at(harness, 0), (line + 1) % HARNESS_LINES));
      cost(harness);
    }
    harness_close(harness);
  }
}

static void each_model_begins_the_stores_that_it_may(void **state) {
  struct random random = test_random();
  for (int model = 0; model < CONSISTENCY_COUNT; model++) {
    struct harness *harness = open_system(PROTOCOL_NONE, 0, &random);
    struct store_buffer stores = {.node = at(harness, 0), .model = model};
    uint64_t added = 0;
    while (store_buffer_add(&stores, added % 2, (struct patch){.value = added}))
      added++;
    assert_int_equal(added, model == CONSISTENCY_SC ? 1 : STORE_BUFFER_DEPTH);
    store_buffer_drain(&stores, NULL);
    assert_int_equal(coherence_is_busy(at(harness, 0), 1), model == CONSISTENCY_RELEASE);
    assert_false(store_buffer_allows_load(&stores, 0));
    assert_int_equal(store_buffer_allows_load(&stores, 2), model != CONSISTENCY_SC);
    for (; stores.count > 0; harness_deliver_all(harness))
      store_buffer_drain(&stores, &random);
    assert_int_equal(harness->homes[0].version + harness->homes[1].version, added);
    assert_int_equal(harness->homes[(added - 1) % 2].last, added - 1);
    harness_close(harness);
  }
}

RUN_TESTS(TEST(a_dense_step_costs_its_closed_form),
          TEST(the_directory_costs_what_the_textbook_says),
          TEST(a_lone_write_and_its_eviction_cost_their_closed_forms),
          TEST(a_group_keeps_its_sharing_to_itself), TEST(a_pushed_write_reaches_each_sharer),
          TEST(a_strong_write_waits_for_the_clock), TEST(a_clean_line_makes_room_at_once),
          TEST(each_model_begins_the_stores_that_it_may))
