/* The run's history, and the statistics that results quote. */
#include "base/statistics.h"
#include "report/export/result.h"
#include "tests/support/support.h"

static void published_figures(void **state) {
  assert_near(daly_interval_s(60, 54 * 86400.0 / 419), 1116.29, 0.005);
  assert_near(daly_interval_s(60, 20), 20, 0);
  /* Halves of the chi-squared quantiles. */
  assert_near(poisson_interval(0).low, 0, 0);
  assert_near(poisson_interval(0).high, 3.6889, 1e-4);
  assert_near(poisson_interval(1).low, 0.0253, 1e-4);
  assert_near(poisson_interval(10).low, 4.7954, 1e-4);
  assert_near(poisson_interval(10).high, 18.3904, 1e-4);
  assert_near(poisson_interval(1000000).high, 1001961.9, 0.5);
}

/* Ten hours in which steps of 1 GB slow from 1 s to 2 s half way. */
static void add_slowing_steps(struct run_history *history) {
  struct step_record step = {.useful_bytes = 1000000000, .loss = NAN};
  while (step.t_ns < 36000 * NS_PER_S) {
    step.duration_ns = (step.t_ns < 18000 * NS_PER_S ? 1 : 2) * NS_PER_S;
    step.t_ns += step.duration_ns;
    step.step++;
    run_history_add_step(history, &step);
  }
}

static void the_series_shows_drift_and_survives_saving(void **state) {
  static struct run_history history;
  static struct run_history again;
  json_t *results[] = {keep(json_object()), keep(json_object())};
  run_history_init(&history);
  add_slowing_steps(&history);
  history.stats.sums[COUNTER(protection_bytes)] = 0x1p70L; /* a cluster's, after some days */
  history.stats.sums[COUNTER(sent_bytes) + TAG_REPAIR] = 0x1p62L + 1;
  rung_record_add(&history.stats.rungs[RUNG_RELAUNCH],
                  (uint64_t[PHASE_COUNT]){1, 20, 300, 4000, 50000});
  run_history_from_json(&again, keep(run_history_to_json(&history)));
  result_set_history(results[0], &history);
  result_set_history(results[1], &again);
  assert_true(json_equal(results[0], results[1]));
  assert_near(json_figure_at(results[1], "bandwidth.drift"), -0.5, 1e-9);
  assert_in_range(json_array_size(json_at(results[1], "bandwidth.series")), 64, 128);
  assert_int_equal(json_count_at(results[1], "bytes.useful"), 27000 * 1000000000ULL);
  run_history_free(&history);
  run_history_free(&again);
}

static void a_log_loses_only_the_line_that_was_cut_short(void **state) {
  struct json_log log;
  struct error error;
  write_text("log", "{\"a\": 1}\n{\"a\": ");
  assert_ok(json_log_open(&log, "log", &error));
  json_log_append(&log, json_pack("{si}", "a", 2));
  json_log_close(&log);
  assert_string_equal(read_text("log", NULL), "{\"a\": 1}\n{\"a\": 2}\n");
  assert_int_equal(log.bytes, 18);
}

RUN_TESTS(TEST(published_figures), TEST(the_series_shows_drift_and_survives_saving),
          TEST(a_log_loses_only_the_line_that_was_cut_short))
