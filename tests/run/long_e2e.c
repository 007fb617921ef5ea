/* What a long or large run needs: a duration, figures along the way, trials, and flat memory. */
#include <signal.h>

#include "base/statistics.h"
#include "tests/support/launch.h"

#define SMALL "'model=" FIXTURES "/llama' batch.seq_len=4 compute=stream "

static void duration_adds_up_across_launches(void **state) {
  struct run run =
      run_job(2, SMALL "duration=1.2s checkpoint.every=1h 'faults=[{kind: bit, count: 9}]'");
  json_t *lines = run_lines(&run, "steps.jsonl");
  size_t count = json_array_size(lines);
  assert_exit(run.exit, 0);
  assert_true(json_is_null(json_at(run.result, "scenario.steps")));
  assert_true(json_figure_at(json_array_get(lines, count - 2), "t_s") < 1.2 &&
              json_figure_at(json_array_get(lines, count - 1), "t_s") >= 1.2);
  assert_int_equal(count_of(&run, "faults.planned"), 9);
  run = resume_job(&run, 2, SMALL "duration=1.6s 'faults=[{kind: bit, count: 9}]'");
  lines = run_lines(&run, "steps.jsonl");
  assert_true(json_figure_at(json_array_get(lines, count), "t_s") > 1.2);
  assert_true(json_figure_at(run.result, "wall_s") >= 1.6);
  assert_int_equal(json_array_size(lines), count_of(&run, "steps_completed"));
  assert_int_equal(count_of(&run, "faults.planned"), 9);
}

static void digests_along_the_way_are_those_of_shorter_runs(void **state) {
  struct run run = run_job(2, SMALL "steps=7 'digest.every=3 steps'");
  struct run shorter = run_job(2, SMALL "steps=6");
  json_t *lines = run_lines(&run, "steps.jsonl");
  for (size_t i = 0; i < 7; i++)
    assert_int_equal(json_at(json_array_get(lines, i), "digest") != NULL, i == 2 || i == 5);
  assert_string_equal(json_text_at(json_array_get(lines, 5), "digest"), digest_of(&shorter));
  assert_int_equal(count_of(&run, "bytes.useful") / 7, count_of(&shorter, "bytes.useful") / 6);
}

static void a_slow_rank_is_a_straggler_and_not_lost(void **state) {
  struct run run =
      run_job(3, SMALL
              "steps=5 recovery.timeout=1s 'faults=[{kind: slow, rank: 2, step: 3, delay: 1.5s}]'");
  const json_t *worst = json_array_get(json_at(run.result, "stragglers"), 0);
  assert_exit(run.exit, 0);
  assert_int_equal(json_count_at(worst, "rank"), 2);
  assert_true(json_figure_at(worst, "lost_s") > 1);
  assert_string_equal(json_text_at(worst, "host"),
                      json_text_at(first_event(&run, "straggler"), "host"));
  struct run replayed = run_job(3, SMALL "steps=5 'faults=[{replay: %s}]'", run.folder.text);
  assert_true(json_figure_at(json_array_get(run_lines(&replayed, "steps.jsonl"), 2), "seconds") >=
              1.5);
}

static void metrics_give_the_results_figures(void **state) {
  assert_exit(shell(TRAINMEM " run " SMALL "steps=3 'faults=[{kind: bit, step: 2}]' --out 'a\"b'"),
              0);
  const char *text = read_text("a\"b/metrics.prom", NULL);
  assert_contains(text, "# TYPE trainmem_recoveries_total counter\n");
  assert_contains(text, "/a\\\"b\",status=\"completed\"} 1\n");
  assert_contains(text, "\",outcome=\"corrected\"} 1\n");
  assert_contains(strstr(text, "\ntrainmem_steps_completed{"), "b\"} 3\n# HELP");
  assert_null(strstr(text, "\ntrainmem_loss{")); /* stream has none */
}

/* Any double in master is fatal here, so trials end at the faults' own rate. */
static void restarts_measure_the_mean_time_to_failure(void **state) {
  struct run run = run_job(1, SMALL "steps=1990 recovery.on_loss=restart memory.retire=off "
                                    "'faults=[{kind: double, region: moment1, rate: 0.05/step}]'");
  const json_t *mttf = json_at(run.result, "mttf");
  uint64_t losses = json_count_at(mttf, "losses");
  assert_exit(run.exit, 0);
  assert_near(losses, 100, 40);
  assert_in_range(count_of(&run, "faults.outcomes.fatal"), losses, losses + 15);
  assert_near(json_figure_at(mttf, "steps.mean"), 1990.0 / (double)losses, 1e-9);
  assert_near(json_figure_at(mttf, "steps.low"), 1990 / poisson_interval(losses).high, 1e-9);
  assert_true(json_figure_at(mttf, "seconds.high") > json_figure_at(mttf, "seconds.mean"));
  struct run last = run_job(1, SMALL "steps=%d", (int)json_count_at(mttf, "last_trial_steps"));
  assert_string_equal(digest_of(&run), digest_of(&last));
}

static void a_stop_does_not_change_an_experiment(void **state) {
  const char *job = SMALL "steps=100 recovery.on_loss=restart 'faults=[{kind: double, region: "
                          "master, rate: 0.2/step}, {kind: slow, rate: 1/step, delay: 10ms}]'";
  struct run whole = run_job(1, "%s", job);
  struct process process = start(TRAINMEM " run %s --out live", job);
  assert_int_equal(kill(await_rank("live", 0), SIGUSR1), 0);
  assert_exit(finish(process), 6);
  struct run resumed = resume_job(&(struct run){.folder = {"live"}}, 1, "%s", job);
  assert_int_equal(count_of(&resumed, "mttf.losses"), count_of(&whole, "mttf.losses"));
  assert_string_equal(digest_of(&resumed), digest_of(&whole));
}

static void a_host_that_failed_trains_again_on_resuming_and_keeps_its_verdict(void **state) {
  const char *job = SMALL "layout=per-host 'faults=[{kind: double, region: master, step: 8}]'";
  struct run run = run_job(1, "%s", job);
  assert_exit(run.exit, 3);
  run = resume_job(&run, 1, "%s", job);
  assert_exit(run.exit, 3);
  assert_int_equal(count_of(&run, "steps_completed"), 20);
  assert_string_equal(json_text_at(json_array_get(json_at(run.result, "hosts"), 0), "verdict"),
                      "failed");
  assert_true(json_equal(resume_job(&run, 1, "%s", job).result, run.result));
}

static void ten_times_the_steps_take_no_more_memory(void **state) {
#ifdef __SANITIZE_ADDRESS__ /* which holds on to what is freed */
  skip();
#endif
  const char *job = SMALL "'checkpoint.every=50 steps' 'digest.every=20 steps' 'faults=[{kind: "
                          "bit, rate: 2/step}, {kind: double, region: master, rate: 0.01/step}]'";
  struct run shorter = run_job(2, "%s steps=300", job);
  struct run longer = run_job(2, "%s steps=3000", job);
  assert_exit(longer.exit, 0);
  assert_true(count_of(&longer, "memory.peak_rss_bytes") <
              count_of(&shorter, "memory.peak_rss_bytes") + 2 * MIB);
}

static void sixty_four_ranks_recover_on_one_machine(void **state) {
#ifdef __SANITIZE_ADDRESS__ /* which takes minutes to start so many */
  skip();
#endif
  const char *job = "steps=4 batch.seq_len=4 batch.microbatches=2";
  struct run clean = run_job(16, "%s", job);
  struct run run =
      run_job(64,
              "%s pipeline.stages=4 recovery.redundancy=parity 'checkpoint.every=1 step' "
              "'faults=[{kind: double, region: master, step: 2}, {kind: kill, rank: 41, step: 4}]'",
              job);
  assert_recovered(&run, &clean);
  assert_int_equal(count_of(&run, "faults.outcomes.recovered"), 2);
}

RUN_TESTS(TEST(duration_adds_up_across_launches),
          TEST(digests_along_the_way_are_those_of_shorter_runs),
          TEST(a_slow_rank_is_a_straggler_and_not_lost), TEST(metrics_give_the_results_figures),
          TEST(restarts_measure_the_mean_time_to_failure),
          TEST(a_stop_does_not_change_an_experiment),
          TEST(a_host_that_failed_trains_again_on_resuming_and_keeps_its_verdict),
          TEST(ten_times_the_steps_take_no_more_memory),
          TEST(sixty_four_ranks_recover_on_one_machine))
