/* The litmus tests on every pair of protocol and model, in one process, where a thread can take a
 * step between any two notes. */
#include "tools/litmus/litmus.h"
#include "tests/support/coherence_harness.h"

enum { MOST_TURNS = 100000 };

struct game {
  struct rig *rig;
  struct litmus_thread threads[LITMUS_THREADS];
};

static void filled(void *context, int node, uint64_t line) {
  struct game *game = context;
  litmus_filled(&game->threads[node], game->rig->nodes[node].lines[line].copy.last);
}

static void open_game(struct game *game, enum protocol_kind protocol, struct random *random) {
  struct rig_options options = {.protocol = protocol,
                                .nodes = LITMUS_THREADS + 1,
                                .caches = LITMUS_THREADS,
                                .lines = LITMUS_LINES,
                                .lease = 1 + random_below(random, 4)};
  for (int node = 0; node < options.nodes; node++)
    options.group_of[node] = (int)random_below(random, 3);
  for (int line = 0; line < options.lines; line++)
    options.home_of[line] = (int)random_below(random, LITMUS_THREADS + 1);
  game->rig = rig_open(&options, random);
  game->rig->filled = filled;
  game->rig->context = game;
}

static bool is_over(const struct game *game) {
  bool over = rig_is_quiet(game->rig);
  for (int role = 0; role < LITMUS_THREADS; role++)
    over &= litmus_is_done(&game->threads[role]);
  return over;
}

static void take_turn(struct game *game) {
  struct rig *rig = game->rig;
  uint64_t choice = random_below(rig->random, LITMUS_THREADS + 2);
  if (choice < LITMUS_THREADS) {
    litmus_step(&game->threads[choice], true);
  } else if (!rig_is_quiet(rig)) {
    struct coherence *receiver = &rig->nodes[TAILQ_FIRST(&rig->flying)->note.to].machine;
    coherence_put_down(receiver, rig_deliver(rig));
  } else if (random_below(rig->random, 4) == 0) {
    rig_tick(rig);
  }
}

static bool shows_outcome(struct game *game, const struct litmus_test *test,
                          enum consistency model) {
  struct rig *rig = game->rig;
  bool seen = true;
  rig_reset(rig);
  memset(rig->homes, 0, sizeof rig->homes);
  for (int role = 0; role < LITMUS_THREADS; role++)
    litmus_start(&game->threads[role], test, role, &rig->nodes[role].machine, model,
                 random_below(rig->random, UINT64_MAX));
  for (int turn = 0; !is_over(game); turn++) {
    check(turn < MOST_TURNS, "%s never ended", test->name);
    take_turn(game);
  }
  check(!rig->objection, "%s", rig->objection);
  for (int role = 0; role < LITMUS_THREADS; role++)
    seen &= !game->threads[role].strayed;
  for (uint64_t line = 0; line < LITMUS_LINES; line++)
    seen &= litmus_final_fits(test, line, rig->homes[line].last);
  return seen;
}

/* Stops at the first sighting. */
static bool appears(const struct litmus_test *test, enum protocol_kind protocol,
                    enum consistency model, int systems, struct random *random) {
  bool seen = false;
  for (int system = 0; system < systems && !seen; system++) {
    struct game game;
    open_game(&game, protocol, random);
    for (int run = 0; run < 50 && !seen; run++)
      seen = shows_outcome(&game, test, model);
    rig_close(game.rig);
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
      if (!coherence_objection(protocol, model))
        check_pair(protocol, model, &random);
}

static void each_refused_pair_would_break_its_model(void **state) {
  struct random random = test_random();
  const struct litmus_test *mp = &litmus_tests[1];
  for (int protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
    for (int model = 0; model < CONSISTENCY_COUNT; model++)
      if (coherence_objection(protocol, model))
        check(!litmus_allows(mp, model) && appears(mp, protocol, model, 20000, &random),
              "%s may give %s after all", protocol_names[protocol], consistency_names[model]);
}

RUN_TESTS(TEST(each_valid_pair_shows_what_its_model_allows),
          TEST(each_refused_pair_would_break_its_model))
