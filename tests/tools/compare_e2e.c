/* `trainmem compare`, on real runs. */
#include <signal.h>

#include "tests/support/launch.h"

#define SMALL "compute=stream batch.seq_len=8 'digest.every=1 step' "

static json_t *compare(const char *a, const char *b, int code) {
  struct exit exit = shell(TRAINMEM " compare %s %s --json", a, b);
  assert_exit(exit, code);
  return keep(json_loads(exit.out, 0, NULL));
}

/* The delay is five times the slowest step of the run without it, or more, so that it stands clear
 * of the noise however busy the machine is. */
static void a_slow_rank_is_flagged_and_a_fast_one_is_not(void **state) {
  struct run usual = run_job(1, SMALL "steps=12 batch.microbatches=1");
  double delay_s = fmax(0.1, 5 * json_figure_at(usual.result, "step_seconds.max"));
  struct run slow = run_job(1,
                            SMALL "steps=12 batch.microbatches=1 'faults=[{kind: slow, step: 1, "
                                  "permanent: true, delay: %.0fms}]'",
                            1000 * delay_s);
  const json_t *comparison = compare(usual.folder.text, slow.folder.text, 7);
  assert_true(json_figure_at(comparison, "speed.low") > 0.9);
  assert_string_equal(json_text_at(comparison, "digests.verdict"), "equal");
  assert_int_equal(json_count_at(comparison, "digests.compared"), 12);
  assert_int_equal(json_array_size(json_at(comparison, "scenario")), 1);
  assert_int_equal(json_array_size(json_at(comparison, "machine")), 0);
  assert_true(json_equal(comparison, compare(usual.folder.text, slow.folder.text, 7)));
  assert_string_equal(
      json_text_at(compare(slow.folder.text, usual.folder.text, 0), "speed.verdict"), "not_slower");
  struct exit shown =
      shell(TRAINMEM " compare %s %s --margin 0.5", usual.folder.text, slow.folder.text);
  assert_exit(shown, 7);
  assert_contains(shown.out, "B is slower than A, by more than 50%");
  assert_contains(shown.out, "{kind: slow, permanent: on, step: 1");
}

static void silent_damage_shows_in_its_step_even_against_a_live_run(void **state) {
  struct run struck = run_job(
      1, SMALL "steps=4 memory.ecc=none 'faults=[{kind: bit, region: master, step: 3, bit: 22}]'");
  struct process live = start(TRAINMEM " run " SMALL "steps=1e9 --out live");
  pid_t rank = await_rank("live", 0);
  const json_t *comparison = NULL;
  do
    comparison = compare("live", struck.folder.text, 0);
  while (json_count_at(comparison, "a.logged_steps") < 3 && kill(rank, 0) == 0);
  kill(rank, SIGKILL);
  finish(live);
  assert_string_equal(json_text_at(comparison, "a.status"), "running");
  assert_string_equal(json_text_at(comparison, "b.status"), "corrupt");
  assert_string_equal(json_text_at(comparison, "speed.verdict"), "too_few_steps");
  assert_true(json_is_true(json_at(comparison, "digests.comparable")));
  assert_int_equal(json_count_at(comparison, "digests.first_differing_step"), 3);
}

static void bad_input_is_refused(void **state) {
  static const char *const cases[][2] = {{"a", "name two runs"},
                                         {"a b", "a holds no run"},
                                         {". .", "holds a campaign"},
                                         {"result.json .", "is a file"}};
  write_text("result.json", "{\"schema\": 1, \"status\": \"completed\", \"trials\": 1}");
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct exit exit = shell(TRAINMEM " compare %s", cases[i][0]);
    assert_exit(exit, 2);
    assert_contains(exit.err, cases[i][1]);
  }
}

RUN_TESTS(TEST(a_slow_rank_is_flagged_and_a_fast_one_is_not),
          TEST(silent_damage_shows_in_its_step_even_against_a_live_run), TEST(bad_input_is_refused))
