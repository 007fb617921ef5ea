/* Comparing runs that are made up: how often the verdict on speed is wrong, and where digests part.
 */
#include <sys/stat.h>

#include "tests/support/support.h"
#include "tools/compare/comparison.h"
#include "tools/compare/slowdown.h"

#define MARGIN 0.05

enum { LONGEST = 1000 };

/* The logarithm of a step's time is autoregressive. */
struct noise {
  size_t steps;
  double deviation, correlation;
  double stall_chance;  /* of a step that takes 20 times as long */
  double jitter;        /* a further deviation, by which each step is independent */
  double run_deviation; /* and another, which is drawn once for the whole run */
  double burst; /* how much slower a fifth of the steps are, in stretches of a tenth of the run */
};

static double normal(struct random *random) {
  double radius = sqrt(-2 * log(random_fraction(random)));
  return radius * cos(2 * M_PI * random_fraction(random));
}

static struct step_log make_log(struct logged_step *steps, struct noise noise, double seconds,
                                struct random *random) {
  double level = normal(random);
  double run_level = noise.run_deviation * normal(random);
  bool in_burst = random_fraction(random) < 0.2;
  for (size_t i = 0; i < noise.steps; i++) {
    level = noise.correlation * level + sqrt(1 - pow(noise.correlation, 2)) * normal(random);
    double jitter = noise.jitter > 0 ? noise.jitter * normal(random) : 0;
    double factor = exp(run_level + noise.deviation * level + jitter);
    if (random_fraction(random) < noise.stall_chance)
      factor *= 20;
    if (random_fraction(random) < (in_burst ? 10 : 2.5) / (double)noise.steps)
      in_burst = !in_burst;
    if (in_burst)
      factor *= 1 + noise.burst;
    steps[i] = (struct logged_step){
        .step = i + 1, .seconds = (float)(seconds * factor), .useful_bytes = 1e6F};
  }
  return (struct step_log){.steps = steps, .count = noise.steps};
}

static struct run_speed simulated_pace(struct noise noise, double seconds, struct random *random) {
  struct logged_step steps[LONGEST];
  struct step_log log = make_log(steps, noise, seconds, random);
  return run_speed_of(&log);
}

static double alarm_rate(struct noise noise, double slowdown, int pairs, struct random *random) {
  int alarms = 0;
  for (int pair = 0; pair < pairs; pair++) {
    struct run_speed a = simulated_pace(noise, 1, random);
    struct run_speed b = simulated_pace(noise, 1 + slowdown, random);
    alarms += slowdown_between(&a, &b, MARGIN).verdict == SPEED_SLOWER;
  }
  return (double)alarms / pairs;
}

/* From the published table for a two-sided test at 5%. */
static void critical_values_are_mann_and_whitneys(void **state) {
  static const size_t table[][3] = {{5, 5, 2},    {6, 6, 5},   {8, 8, 13},  {5, 10, 8},
                                    {10, 10, 23}, {16, 5, 15}, {5, 16, 15}, {16, 16, 75}};
  for (size_t i = 0; i < COUNT_OF(table); i++)
    assert_int_equal(slowdown_critical_pairs(table[i][0], table[i][1]), table[i][2]);
}

/* Equal pairs are drawn in great numbers, fewer for long runs, so that chance alone does not carry
 * a rate of 3.7% over the bound of 5%. */
static void false_alarms_are_rare_and_slowdowns_are_found(void **state) {
  static const double slowdowns[] = {0.1, 0.2, 0.5};
  static const struct {
    const char *name;
    struct noise noise;
    double least_found[COUNT_OF(slowdowns)];
  } cases[] = {
      {"quiet", {200, .deviation = 0.01}, {0.95, 0.95, 0.95}},
      {"independent", {20, .deviation = 0.05}, {0.15, 0.85, 0.95}},
      {"stalls", {200, .deviation = 0.1, .stall_chance = 0.002}, {0.5, 0.95, 0.95}},
      {"correlated", {200, .deviation = 0.05, .correlation = 0.8}, {0.15, 0.85, 0.95}},
      {"correlated", {LONGEST, .deviation = 0.05, .correlation = 0.95}, {0.15, 0.85, 0.95}},
      {"run to run", {50, .deviation = 0.02, .run_deviation = 0.03}, {0.4, 0.9, 0.95}},
      {"bursts", {200, .deviation = 0.02, .burst = 0.3}, {0.1, 0.3, 0.75}},
      {"drift and jitter",
       {200, .deviation = 0.05, .correlation = 0.995, .jitter = 0.1},
       {0.15, 0.55, 0.9}},
      {"drift", {200, .deviation = 0.1, .correlation = 0.97}, {0, 0, 0.3}},
      {"drift", {20, .deviation = 0.1, .correlation = 0.9}, {0, 0.05, 0.4}},
      {"drift", {12, .deviation = 0.1, .correlation = 0.9}, {0, 0.05, 0.35}},
      {"wide drift", {20, .deviation = 0.2, .correlation = 0.9}, {0, 0, 0.1}}};
  struct random random = test_random();
#ifdef __SANITIZE_ADDRESS__ /* which finds as much in a few pairs, and is slow on thousands */
  for (size_t i = 0; i < COUNT_OF(cases); i++)
    for (size_t j = 0; j < COUNT_OF(slowdowns); j++)
      alarm_rate(cases[i].noise, slowdowns[j], 20, &random);
  return;
#endif
  int pairs = (int)max_u64(100, (uint64_t)test_rounds(100));
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct noise noise = cases[i].noise;
    int equal_pairs = 3 * pairs * (int)(LONGEST / max_u64(noise.steps, 100));
    if (noise.jitter > 0 && equal_pairs < 6000) /* the case that is nearest to the bound */
      equal_pairs = 6000;
    double equal = alarm_rate(noise, 0, equal_pairs, &random);
    print_message("%s, %zu steps: flagged %.3f of equal pairs", cases[i].name, noise.steps, equal);
    assert_true(equal <= 0.05);
    for (size_t j = 0; j < COUNT_OF(slowdowns); j++) {
      double found = alarm_rate(noise, slowdowns[j], pairs, &random);
      print_message(", %.2f at %g%%", found, 100 * slowdowns[j]);
      assert_true(found >= cases[i].least_found[j]);
    }
    print_message("\n");
  }
}

static struct slowdown against_steady(const struct step_log *log) {
  struct logged_step steps[200];
  struct random random = {0};
  struct step_log steady = make_log(steps, (struct noise){.steps = 200}, 1, &random);
  struct run_speed a = run_speed_of(&steady);
  struct run_speed b = run_speed_of(log);
  return slowdown_between(&a, &b, MARGIN);
}

static void warm_up_and_one_stall_are_ignored_but_not_stalls_that_recur(void **state) {
  struct logged_step steps[200];
  struct random random = test_random();
  struct step_log log = make_log(steps, (struct noise){200, .deviation = 0.001}, 1, &random);
  for (int i = 0; i < 20; i++)
    steps[i].seconds = 5;
  steps[100].seconds = 1000;
  assert_int_equal(against_steady(&log).verdict, SPEED_NOT_SLOWER);
  for (int i = 20; i < 200; i += 4)
    steps[i].seconds = 3;
  assert_int_equal(against_steady(&log).verdict, SPEED_SLOWER);
  assert_near(against_steady(&log).share, 0.5, 0.1);
  for (int i = 20; i < 200; i += 4)
    steps[i].opens_launch = true;
  assert_int_equal(against_steady(&log).verdict, SPEED_NOT_SLOWER);
}

static void a_node_that_turns_slow_late_is_flagged(void **state) {
  struct logged_step steps[200];
  struct random random = test_random();
  struct step_log log = make_log(steps, (struct noise){200, .deviation = 0.01}, 1, &random);
  for (int i = 150; i < 200; i++)
    steps[i].seconds *= 2;
  assert_true(against_steady(&log).low < MARGIN);
  assert_int_equal(against_steady(&log).verdict, SPEED_SLOWER);
}

static void a_node_that_slows_gradually_is_flagged(void **state) {
  struct logged_step steps[200];
  struct random random = test_random();
  struct step_log log = make_log(steps, (struct noise){200, .deviation = 0.01}, 1, &random);
  for (int i = 0; i < 200; i++)
    steps[i].seconds *= 1 + (float)i / 400;
  assert_int_equal(against_steady(&log).verdict, SPEED_SLOWER);
}

static void it_says_when_it_cannot_tell(void **state) {
  struct logged_step steps[200];
  struct random random = test_random();
  struct step_log log = make_log(steps, (struct noise){.steps = PACE_MIN_STEPS}, 9, &random);
  assert_int_equal(against_steady(&log).verdict, SPEED_SLOWER);
  log.count--;
  assert_int_equal(against_steady(&log).verdict, SPEED_TOO_FEW_STEPS);
  log = make_log(steps, (struct noise){.steps = 200}, 1, &random);
  for (int i = 0; i < 200; i++)
    steps[i].seconds = 0.5F + (float)i / 200;
  assert_int_equal(against_steady(&log).verdict, SPEED_UNSURE);
  assert_true(run_speed_of(&log).drifts);
}

static void jobs_of_different_sizes_are_compared_by_the_byte(void **state) {
  struct logged_step steps[50];
  struct random random = test_random();
  struct step_log log = make_log(steps, (struct noise){.steps = 50}, 3, &random);
  assert_int_equal(against_steady(&log).unit, PER_STEP);
  for (int i = 0; i < 50; i++)
    steps[i].useful_bytes = 4e6F;
  assert_int_equal(against_steady(&log).unit, PER_BYTE);
  assert_near(against_steady(&log).share, -0.25, 1e-6);
}

/* Twelve steps, whose digests are wrong from `wrong_from` on. */
static void write_run(const char *folder, int every, int wrong_from, const char *changes) {
  char text[2000] = "";
  json_t *result = keep(json_pack("{si ss si si so s{ss ss} s{ss}}", "schema", 1, "status",
                                  "completed", "exit_code", 0, "steps_completed", 12, "digest",
                                  json_hex(12 + (wrong_from <= 12)), "scenario", "compute", "real",
                                  "weights", "/a/w", "machine", "cpu", "one"));
  json_object_update_recursive(result, keep(json_loads(changes, 0, NULL)));
  mkdir(folder, 0777);
  json_dump_file(result, path_join(folder, "result.json").text, 0);
  for (int step = 1; step <= 12; step++) {
    text_append(text, sizeof text, "{\"step\": %d, \"seconds\": 1e-3, \"launch\": 1", step);
    if (every && step % every == 0)
      text_append(text, sizeof text, ", \"digest\": \"%016x\"", step + (step >= wrong_from));
    text_append(text, sizeof text, "}\n");
  }
  write_text(path_join(folder, "steps.jsonl").text, text);
}

/* The summary goes into the file "shown". */
static json_t *compare_a_and_b(void) {
  struct error error;
  json_t *comparison = NULL;
  assert_ok(comparison_build("a", "b", MARGIN, &comparison, &error));
  keep(comparison);
  FILE *out = fopen("shown", "we");
  check(out, "cannot write");
  comparison_show(out, comparison);
  fclose(out);
  return comparison;
}

static void the_first_digest_that_differs_is_found(void **state) {
  static const struct {
    int a_every, b_every, wrong_from, compared, last_equal, first_differing;
    const char *words;
  } cases[] = {{1, 1, 99, 12, 12, 0, "last at step 12"},
               {1, 1, 7, 7, 6, 7, "first differ at step 7"},
               {1, 1, 1, 1, 0, 1, "first differ at step 1"},
               {2, 3, 7, 2, 6, 12, "steps 7 to 12"},
               {0, 5, 3, 1, 0, 12, "steps 1 to 12"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    write_run("a", cases[i].a_every, 99, "{}");
    write_run("b", cases[i].b_every, cases[i].wrong_from, "{}");
    const json_t *digests = json_at(compare_a_and_b(), "digests");
    assert_int_equal(json_count_at(digests, "compared"), cases[i].compared);
    assert_int_equal(json_count_at(digests, "last_equal_step"), cases[i].last_equal);
    assert_int_equal(json_count_at(digests, "first_differing_step"), cases[i].first_differing);
    assert_contains(read_text("shown", NULL), cases[i].words);
  }
  write_run("b", 5, 99, "{\"status\": \"running\", \"digest\": null}");
  assert_string_equal(json_text_at(compare_a_and_b(), "digests.verdict"), "none_in_common");
}

static void digests_are_not_comparable_if_the_runs_train_or_round_differently(void **state) {
  static const char *const cases[][2] = {
      {"{\"scenario\": {\"seed\": 2}}", "not comparable: seed differs"},
      {"{\"pipeline\": {\"replicas\": 2}}", "not comparable: pipeline.replicas differs"},
      {"{\"scenario\": {\"sync\": {\"mode\": \"asp\"}}}", "not comparable: B trains under asp"},
      {"{\"machine\": {\"cpu\": \"two\"}}",
       "not comparable: machine.cpu differs, with compute=real"},
      {"{\"version\": \"9\"}", "not comparable: version differs, with compute=real"},
      {"{\"scenario\": {\"weights\": \"/b/w\", \"link\": \"rdma\"}}", "first differ at step 4"}};
  write_run("a", 1, 99, "{}");
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    write_run("b", 1, 4, cases[i][0]);
    compare_a_and_b();
    assert_contains(read_text("shown", NULL), cases[i][1]);
  }
  write_run("a", 1, 99, "{\"scenario\": {\"compute\": \"stream\"}}");
  write_run("b", 1, 4,
            "{\"scenario\": {\"compute\": \"stream\"}, \"machine\": {\"cpu\": \"two\"}}");
  const json_t *comparison = compare_a_and_b();
  assert_true(json_is_true(json_at(comparison, "digests.comparable")));
  assert_true(json_equal(json_at(comparison, "machine"),
                         keep(json_pack("[{ss ss ss}]", "key", "cpu", "a", "one", "b", "two"))));
}

static void a_steps_last_whole_line_counts(void **state) {
  struct step_log log;
  struct error error;
  write_text("log",
             "{\"step\": 1, \"seconds\": 1, \"launch\": 1}\n"
             "{\"step\": 2, \"seconds\": 2, \"launch\": 1, \"digest\": \"00000000000000aa\"}\n"
             "{\"step\": 3, \"seconds\": 3, \"launch\": 1}\n"
             "{\"step\": 4, \"sec\n"
             "{\"step\":2,\"seconds\":5,\"useful_bytes\":8,\"launch\":2}\n"
             "{\"step\": 3, \"seconds\": 6");
  assert_ok(step_log_read(&log, "log", &error));
  assert_int_equal(log.count, 3);
  assert_int_equal(log.damaged_lines, 1);
  assert_true(log.steps[1].seconds == 5 && log.steps[1].useful_bytes == 8);
  assert_true(log.steps[1].opens_launch && !log.steps[1].has_digest);
  assert_true(log.steps[2].seconds == 3 && !log.steps[2].opens_launch);
  step_log_free(&log);
  write_text("log", "{\"step\": 5}\n{\"step\": 2}\n{\"step\": 9}\n{\"step\": 3}\n{\"step\": 5}\n");
  assert_ok(step_log_read(&log, "log", &error));
  assert_int_equal(log.count, 4);
  for (size_t i = 1; i < log.count; i++)
    assert_true(log.steps[i].step > log.steps[i - 1].step);
  step_log_free(&log);
  mkfifo("pipe", 0600);
  assert_refused(step_log_read(&log, "pipe", &error), "not a regular file");
}

static void a_damaged_log_never_makes_an_equal_run_slower(void **state) {
  static const char alphabet[] = "0199e-.\"{}\n,n\xff";
  struct random random = test_random();
  size_t bytes = 0;
  write_run("a", 1, 99, "{}");
  write_run("b", 1, 99, "{}");
  for (int round = test_rounds(150); round > 0; round--) {
    char *text = read_text("a/steps.jsonl", &bytes);
    for (int i = 0; i < 2; i++)
      text[random_below(&random, bytes)] = alphabet[random_below(&random, sizeof alphabet)];
    write_bytes("b/steps.jsonl", text, bytes);
    const json_t *comparison = compare_a_and_b();
    assert_in_range(json_count_at(comparison, "b.logged_steps"), 8, 12);
    assert_true(json_equal(json_at(comparison, "exit_code"), keep(json_integer(CODE_OK))));
  }
}

RUN_TESTS(TEST(critical_values_are_mann_and_whitneys),
          TEST(false_alarms_are_rare_and_slowdowns_are_found),
          TEST(warm_up_and_one_stall_are_ignored_but_not_stalls_that_recur),
          TEST(a_node_that_turns_slow_late_is_flagged),
          TEST(a_node_that_slows_gradually_is_flagged), TEST(it_says_when_it_cannot_tell),
          TEST(jobs_of_different_sizes_are_compared_by_the_byte),
          TEST(the_first_digest_that_differs_is_found),
          TEST(digests_are_not_comparable_if_the_runs_train_or_round_differently),
          TEST(a_steps_last_whole_line_counts), TEST(a_damaged_log_never_makes_an_equal_run_slower))
