/* The protocols' message counts, against their closed forms, and the store buffer. */
#include "comm/coherence/store_buffer.h"
#include "tests/support/coherence_harness.h"

enum { W = 9, HOME = W, GROUP = 3 };

static const struct patch one = {0, 1};

/* W caches in groups of three, and a home with no cache in a group of its own. */
static struct rig *open_system(enum protocol_kind protocol, int slots, struct random *random) {
  struct rig_options options = {.protocol = protocol,
                                .nodes = W + 1,
                                .caches = W,
                                .lines = RIG_LINES,
                                .slots = slots,
                                .lease = 2};
  for (int node = 0; node <= W; node++)
    options.group_of[node] = node / GROUP;
  for (int line = 0; line < RIG_LINES; line++)
    options.home_of[line] = HOME;
  return rig_open(&options, random);
}

static struct coherence *at(struct rig *rig, int node) {
  return &rig->nodes[node].machine;
}

struct cost {
  uint64_t notes, bus_transactions, between_groups, transfers;
};

/* Of all that was begun since the last call. */
static struct cost cost(struct rig *rig) {
  struct cost sum = {0};
  rig_settle(rig);
  check(!rig->objection, "%s", rig->objection);
  for (int node = 0; node < rig->options.nodes; node++) {
    struct coherence_counts *counts = &at(rig, node)->counts;
    for (int type = 0; type < NOTE_TYPES; type++)
      sum.notes += counts->notes[type];
    sum.bus_transactions += counts->bus_transactions;
    sum.between_groups += counts->between_groups;
    sum.transfers += counts->transfers;
    *counts = (struct coherence_counts){0};
  }
  return sum;
}

static struct cost read_cost(struct rig *rig, int node) {
  assert_true(coherence_read(at(rig, node), 0));
  return cost(rig);
}

static struct cost write_cost(struct rig *rig, int node) {
  assert_true(coherence_write(at(rig, node), 0, one));
  return cost(rig);
}

/* Every cache reads a line twice, all at the same time, and then the home publishes it. */
static struct cost step_cost(struct rig *rig) {
  for (int read = 0; read < 2; read++) {
    for (int node = 0; node < W; node++)
      assert_true(coherence_read(at(rig, node), 0));
    rig_settle(rig);
    for (int node = 0; node < W; node++)
      coherence_put_down(at(rig, node), 0);
  }
  assert_true(coherence_publish(at(rig, HOME), 0));
  rig_settle(rig);
  rig_tick(rig);
  rig_tick(rig);
  assert_int_equal(coherence_publishing(at(rig, HOME)), 0);
  return cost(rig);
}

static void a_dense_step_costs_its_closed_form(void **state) {
  static const uint64_t notes[PROTOCOL_COUNT] = {[PROTOCOL_PUSH] = W,
                                                 [PROTOCOL_NONE] = 2 * 2 * W,
                                                 [PROTOCOL_SNOOP] = 2 * W * W + 2 * W,
                                                 [PROTOCOL_DIRECTORY] = 4 * W,
                                                 [PROTOCOL_LEASE_STRONG] = 2 * W,
                                                 [PROTOCOL_LEASE_WEAK] = 2 * W};
  struct random random = test_random();
  for (int protocol = 0; protocol < PROTOCOL_COUNT; protocol++) {
    struct rig *rig = open_system(protocol, 0, &random);
    step_cost(rig);
    for (int step = 0; step < 50; step++) {
      struct cost spent = step_cost(rig);
      if (protocol == PROTOCOL_HIERARCHICAL)
        assert_int_equal(spent.between_groups, 4 * (W / GROUP));
      else
        assert_int_equal(spent.notes, notes[protocol]);
      if (protocol == PROTOCOL_SNOOP)
        assert_int_equal(spent.bus_transactions, W * (W + 2) + W + 1);
    }
    rig_close(rig);
  }
}

static void the_directory_costs_what_the_textbook_says(void **state) {
  struct random random = test_random();
  struct rig *rig = open_system(PROTOCOL_DIRECTORY, 0, &random);
  for (int sharers = 0; sharers < W; sharers++) {
    for (int node = 1; node <= sharers; node++)
      assert_int_equal(read_cost(rig, node).notes, 2);
    assert_int_equal(write_cost(rig, 0).notes, 2 + 2 * sharers);
    assert_int_equal(write_cost(rig, 0).notes, 0);
    assert_true(coherence_evict(at(rig, 0), 0));
    assert_int_equal(cost(rig).notes, 2);
  }
  write_cost(rig, 0);
  struct cost transfer = write_cost(rig, 1);
  assert_int_equal(transfer.notes, 3);
  assert_int_equal(transfer.transfers, 1);
  assert_int_equal(read_cost(rig, 2).notes, 4);
  assert_true(coherence_evict(at(rig, 2), 0));
  assert_int_equal(cost(rig).notes, 2);
  assert_int_equal(coherence_directory_bytes(at(rig, HOME)), 2 * RIG_LINES);
  rig_close(rig);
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
    struct rig *rig = open_system(rows[i].protocol, 0, &random);
    assert_int_equal(write_cost(rig, 0).notes, rows[i].write);
    assert_true(coherence_evict(at(rig, 0), 0));
    assert_int_equal(cost(rig).notes, rows[i].eviction);
    rig_close(rig);
  }
}

static void a_group_keeps_its_sharing_to_itself(void **state) {
  struct random random = test_random();
  struct rig *rig = open_system(PROTOCOL_HIERARCHICAL, 0, &random);
  assert_int_equal(write_cost(rig, 0).between_groups, 2);
  struct cost inside = write_cost(rig, 1), across = write_cost(rig, GROUP);
  assert_int_equal(inside.between_groups, 0);
  assert_int_equal(inside.transfers, 1);
  assert_int_equal(across.between_groups, 4);
  assert_int_equal(across.transfers, 1);
  assert_int_equal(coherence_directory_bytes(at(rig, HOME)), RIG_LINES);
  rig_close(rig);
}

static void a_pushed_write_reaches_each_sharer(void **state) {
  struct random random = test_random();
  struct rig *rig = open_system(PROTOCOL_PUSH, 0, &random);
  for (int node = 0; node < W; node++) {
    assert_int_equal(read_cost(rig, node).notes, 2);
    assert_int_equal(write_cost(rig, 0).notes, 2 + node);
  }
  assert_true(coherence_evict(at(rig, 1), 0));
  assert_int_equal(cost(rig).notes, 1);
  assert_true(coherence_publish(at(rig, HOME), 0));
  assert_int_equal(cost(rig).notes, W - 1);
  rig_close(rig);
}

static void a_strong_write_waits_for_the_clock(void **state) {
  struct random random = test_random();
  struct rig *rig = open_system(PROTOCOL_LEASE_STRONG, 0, &random);
  read_cost(rig, 0);
  write_cost(rig, 1);
  read_cost(rig, 2);
  for (int clock = 0; clock < 2; clock++) {
    assert_true(coherence_is_readable(at(rig, 0), 0));
    assert_true(coherence_awaits_clock(at(rig, 1)) && coherence_awaits_clock(at(rig, 2)));
    rig_tick(rig);
    rig_settle(rig);
  }
  assert_false(coherence_is_readable(at(rig, 0), 0) || coherence_is_busy(at(rig, 1), 0));
  assert_true(coherence_is_readable(at(rig, 2), 0));
  assert_int_equal(rig->nodes[2].lines[0].copy.version, 1);
  rig_close(rig);
}

static void a_clean_line_makes_room_at_once(void **state) {
  struct random random = test_random();
  for (int protocol = 0; protocol < PROTOCOL_COUNT; protocol++) {
    struct rig *rig = open_system(protocol, 1, &random);
    for (uint64_t line = 0; line < RIG_LINES; line++) {
      assert_true(coherence_read(at(rig, 0), line));
      assert_false(coherence_read(at(rig, 0), (line + 1) % RIG_LINES));
      cost(rig);
    }
    rig_close(rig);
  }
}

static void each_model_begins_the_stores_that_it_may(void **state) {
  struct random random = test_random();
  for (int model = 0; model < CONSISTENCY_COUNT; model++) {
    struct rig *rig = open_system(PROTOCOL_NONE, 0, &random);
    struct store_buffer stores;
    uint64_t added = 0;
    store_buffer_start(&stores, at(rig, 0), model);
    while (store_buffer_add(&stores, added % 2, (struct patch){0, added}))
      added++;
    assert_int_equal(added, model == CONSISTENCY_SC ? 1 : STORE_BUFFER_DEPTH);
    store_buffer_drain(&stores, NULL);
    assert_int_equal(coherence_is_busy(at(rig, 0), 1), model == CONSISTENCY_RELEASE);
    assert_false(store_buffer_allow_load(&stores, 0));
    assert_int_equal(store_buffer_allow_load(&stores, 2), model != CONSISTENCY_SC);
    for (; !store_buffer_are_empty(&stores); rig_settle(rig))
      store_buffer_drain(&stores, &random);
    assert_int_equal(rig->homes[0].version + rig->homes[1].version, added);
    assert_int_equal(rig->homes[(added - 1) % 2].last, added - 1);
    rig_close(rig);
  }
}

RUN_TESTS(TEST(a_dense_step_costs_its_closed_form),
          TEST(the_directory_costs_what_the_textbook_says),
          TEST(a_lone_write_and_its_eviction_cost_their_closed_forms),
          TEST(a_group_keeps_its_sharing_to_itself), TEST(a_pushed_write_reaches_each_sharer),
          TEST(a_strong_write_waits_for_the_clock), TEST(a_clean_line_makes_room_at_once),
          TEST(each_model_begins_the_stores_that_it_may))
