/* When checkpoints fall due, on clocks that a test could not wait for. */
#include "run/job/checkpoint_policy.h"

#include "base/clock.h"
#include "tests/support/support.h"

static struct scenario scenario;
static struct run_state run;

static void begin(char *first, char *second, char *third) {
  struct error error;
  assert_ok(scenario_load(&scenario, NULL, (char *[]){first, second, third}, 3, &error));
  run = (struct run_state){0};
}

static void reach(uint64_t step, double seconds) {
  run.steps = run.furthest_step = step;
  run.wall_ns = clock_ns_of(seconds);
}

static void a_run_takes_checkpoints_once_it_is_known_to_be_long(void **state) {
  static const struct {
    char *keys[3];
    uint64_t step;
    double seconds;
    bool on;
  } cases[] = {{{"duration=10m", "seed=1", "seed=1"}, 0, 0, true},
               {{"duration=9m", "seed=1", "seed=1"}, 5000, 500, false},
               {{"duration=9m", "steps=1000000", "seed=1"}, 10, 20, false},
               {{"duration=1h", "steps=20", "seed=1"}, 10, 20, false},
               {{"steps=1000", "seed=1", "seed=1"}, 1, 5, false},
               {{"steps=1000", "seed=1", "seed=1"}, 11, 11, true},
               {{"steps=1000", "seed=1", "seed=1"}, 999, 590, false},
               {{"steps=1000", "seed=1", "seed=1"}, 999, 601, true},
               {{"duration=1h", "checkpoint.every=off", "seed=1"}, 999, 3000, false},
               {{"duration=1h", "recovery.on_loss=restart", "seed=1"}, 0, 0, true},
               {{"duration=1h", "recovery.on_loss=restart", "layout=per-host"}, 999, 3000, false}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    begin(cases[i].keys[0], cases[i].keys[1], cases[i].keys[2]);
    reach(cases[i].step, cases[i].seconds);
    check(checkpoint_policy_needs_first(&scenario, &run) == cases[i].on, "case %zu", i);
  }
}

static void take_first(double stall_s) {
  run.checkpoints.attempted = run.checkpoints.have_one = true;
  run.checkpoints.median_stall_ns = clock_ns_of(stall_s);
}

/* Daly's interval for a stall of 10 s and a failure a day is 1308 s. */
static void auto_is_unhurried_until_there_is_a_failure(void **state) {
  begin("checkpoint.every=auto", "duration=1d", "seed=1");
  take_first(0.001);
  reach(100, 59);
  assert_false(checkpoint_policy_is_due(&scenario, &run));
  reach(101, 61);
  assert_true(checkpoint_policy_is_due(&scenario, &run));

  begin("seed=1", "duration=1d", "seed=1");
  take_first(10);
  assert_near(clock_seconds(checkpoint_policy_due_ns(&scenario, &run)), 1308, 10);
}

RUN_TESTS(TEST(a_run_takes_checkpoints_once_it_is_known_to_be_long),
          TEST(auto_is_unhurried_until_there_is_a_failure))
