/* The litmus tests on every pair of protocol and model, in one process, where a thread can take a
 * step between any two messages. */
#include "tools/litmus/litmus.h"
#include "tests/support/coherence_harness.h"

enum { MAX_TURNS = 100000 };

struct system {
  struct harness *harness;
  struct litmus_thread threads[LITMUS_THREADS];
};

static void filled(void *context, int node, uint64_t line) {
  struct system *system = context;
  litmus_filled(&system->threads[node], system->harness->nodes[node].lines[line].copy.last);
}

static void open_system(struct system *system, enum protocol_kind protocol, struct random *random) {
  struct harness_options options = {.protocol = protocol,
                                    .nodes = LITMUS_THREADS + 1,
                                    .caches = LITMUS_THREADS,
                                    .lines = LITMUS_LINES,
                                    .lease = 1 + random_below(random, 4)};
  for (int node = 0; node < options.nodes; node++)
    options.group_of[node] = (int)random_below(random, 3);
  for (int line = 0; line < options.lines; line++)
    options.home_of[line] = (int)random_below(random, LITMUS_THREADS + 1);
  system->harness = harness_open(&options, random);
  system->harness->filled = filled;
  system->harness->context = system;
}

static bool is_over(const struct system *system) {
  bool over = harness_is_quiet(system->harness);
  for (int role = 0; role < LITMUS_THREADS; role++)
    over &= litmus_is_done(&system->threads[role]);
  return over;
}

static void take_turn(struct system *system) {
  struct harness *harness = system->harness;
  uint64_t choice = random_below(harness->random, LITMUS_THREADS + 2);
  if (choice < LITMUS_THREADS) {
    litmus_step(&system->threads[choice], true);
  } else if (!harness_is_quiet(harness)) {
    struct coherence *receiver = &harness->nodes[TAILQ_FIRST(&harness->in_flight)->msg.to].machine;
    coherence_end_read(receiver, harness_deliver(harness));
  } else if (random_below(harness->random, 4) == 0) {
    harness_advance_clocks(harness);
  }
}

static bool shows_outcome(struct system *system, const struct litmus_test *test,
                          enum consistency model) {
  struct harness *harness = system->harness;
  bool seen = true;
  harness_reset(harness);
  memset(harness->homes, 0, sizeof harness->homes);
  for (int role = 0; role < LITMUS_THREADS; role++)
    litmus_start(&system->threads[role], test, role, &harness->nodes[role].machine, model,
                 random_below(harness->random, UINT64_MAX));
  for (int turn = 0; !is_over(system); turn++) {
    check(turn < MAX_TURNS, "%s never ended", test->name);
    take_turn(system);
  }
  check(!harness->violation, "%s", harness->violation);
  for (int role = 0; role < LITMUS_THREADS; role++)
    seen &= !system->threads[role].ruled_out;
  for (uint64_t line = 0; line < LITMUS_LINES; line++)
    seen &= litmus_final_fits(test, line, harness->homes[line].last);
  return seen;
}

/* Stops at the first sighting. */
static bool appears(const struct litmus_test *test, enum protocol_kind protocol,
                    enum consistency model, int systems, struct random *random) {
  bool seen = false;
  for (int i = 0; i < systems && !seen; i++) {
    struct system system;
    open_system(&system, protocol, random);
    for (int run = 0; run < 50 && !seen; run++)
      seen = shows_outcome(&system, test, model);
    harness_close(system.harness);
  }
  return seen;
}

/* These need a load to be late, or a store to reach one cache before another. */
static bool needs_more_than_a_store_buffer(const struct litmus_test *test) {
  return !strcmp(test->name, "LB") || !strcmp(test->name, "IRIW") || !strcmp(test->name, "WRC");
}

static void check_pair(enum protocol_kind protocol, enum consistency model, struct random *random) {
  for (const struct litmus_test *test = litmus_tests; test < litmus_tests + LITMUS_TESTS; test++) {
    bool allowed = litmus_allows(test, model);
    if (!allowed || !needs_more_than_a_store_buffer(test))
      check(appears(test, protocol, model, allowed ? 2000 : test_rounds(15), random) == allowed,
            "%s under %s %s %s", protocol_names[protocol], consistency_names[model],
            allowed ? "never showed" : "showed", test->name);
  }
}

static void each_valid_pair_shows_what_its_model_allows(void **state) {
  struct random random = test_random();
  for (int protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
    for (int model = 0; model < CONSISTENCY_COUNT; model++)
      if (!coherence_why_unsupported(protocol, model))
        check_pair(protocol, model, &random);
}

static void each_refused_pair_would_break_its_model(void **state) {
  struct random random = test_random();
  const struct litmus_test *mp = &litmus_tests[1];
  for (int protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
    for (int model = 0; model < CONSISTENCY_COUNT; model++)
      if (coherence_why_unsupported(protocol, model))
        check(!litmus_allows(mp, model) && appears(mp, protocol, model, 20000, &random),
              "%s may give %s after all", protocol_names[protocol], consistency_names[model]);
}

RUN_TESTS(TEST(each_valid_pair_shows_what_its_model_allows),
          TEST(each_refused_pair_would_break_its_model))
