/* Classes and effects of trials and of live runs, and what is said of a run that went badly. */
#include "report/export/campaign_trials.h"
#include "report/export/result.h"
#include "report/html/report.h"
#include "report/text/summary.h"
#include "tests/support/pages.h"

static const struct trial reference = {.completed = true, .digest = 1, .loss = 2};

static json_t *parse(const char *text) {
  json_t *value = keep(json_loads(text, 0, NULL));
  check(value, "not JSON: %s", text);
  return value;
}

static const char *summary_of(const json_t *result) {
  FILE *out = fopen("summary.txt", "we");
  check(out, "cannot write");
  if (result_is_campaign(result))
    summary_of_campaign(out, result, ".");
  else
    summary_of_result(out, result, ".");
  fclose(out);
  return read_text("summary.txt", NULL);
}

static const char *page_of(const json_t *result) {
  struct error error;
  json_t *written = NULL;
  assert_int_equal(json_dump_file(result, "result.json", 0), 0);
  assert_ok(report_write(".", "", &written, &error));
  keep(written);
  return read_page(".");
}

static const struct detect_options no_detectors;
static const struct trial_setting with_loss = {&reference, true, 0.01, &no_detectors};
static const struct trial_setting without_loss = {&reference, false, 0, &no_detectors};

static void a_trial_that_leaves_state_that_is_not_finite_has_diverged(void **state) {
  struct trial trial = {.completed = true, .digest = 2, .loss = reference.loss};
  json_t *line = keep(trial_line(&trial, &with_loss));
  assert_string_equal(json_text_at(line, "effect"), "within_tolerance");
  trial.nonfinite = true;
  line = keep(trial_line(&trial, &with_loss));
  assert_string_equal(json_text_at(line, "effect"), "diverged");
  trial.completed = false;
  line = keep(trial_line(&trial, &with_loss));
  assert_string_equal(json_text_at(line, "effect"), "stopped");
}

/* Writes trials.jsonl as a version without classes did, and returns the result that it gives. */
static json_t *count_one_trial_of_each_kind(void) {
  static const struct {
    enum outcome outcome;
    bool completed;
    const char *expected;
  } cases[] = {{OUTCOME_OVERWRITTEN, true, "masked"}, {OUTCOME_LATENT, true, "masked"},
               {OUTCOME_CORRECTED, true, "ce"},       {OUTCOME_RECOVERED, true, "due"},
               {OUTCOME_FATAL, false, "due"},         {OUTCOME_SILENT, false, "due"},
               {OUTCOME_SILENT, true, "sdc"},         {OUTCOME_NOT_INJECTED, true, ""}};
  json_t *result = parse("{\"schema\": 1, \"status\": \"completed\"}");
  struct trials trials = {0};
  struct json_log log;
  struct error error;
  assert_ok(json_log_open(&log, "trials.jsonl", &error));
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct trial trial = {.number = i + 1,
                          .record.outcome = cases[i].outcome,
                          .completed = cases[i].completed,
                          .digest = reference.digest};
    json_t *line = trial_line(&trial, &without_loss);
    assert_string_equal(json_text_at(line, "class"), cases[i].expected);
    json_object_del(line, "class");
    json_log_append(&log, line);
  }
  assert_ok(trials_resume(&trials, &log, &error));
  json_log_close(&log);
  trials_describe(&trials, false, result);
  trials_free(&trials);
  return result;
}

static void a_campaigns_classes_are_shares_of_the_injected_faults(void **state) {
  struct error error;
  json_t *result = count_one_trial_of_each_kind();
  assert_int_equal(json_count_at(result, "injected"), 7);
  assert_int_equal(json_count_at(result, "classes.masked.count"), 2);
  assert_int_equal(json_count_at(result, "classes.ce.count"), 1);
  assert_int_equal(json_count_at(result, "classes.due.count"), 3);
  assert_int_equal(json_count_at(result, "by.kind.bit.classes.sdc.count"), 1);
  assert_int_equal(json_count_at(result, "outcomes.silent.count"), 2);
  /* Wilson's interval for 1 of 7. */
  assert_near(json_figure_at(result, "classes.sdc.low"), 0.0257, 1e-4);
  assert_near(json_figure_at(result, "classes.sdc.high"), 0.5131, 1e-4);
  assert_contains(summary_of(result), " 1   14.3%  (2.6% to 51.3%)\n"
                                      "              of the 7 trials whose fault was injected\n"
                                      "  by outcome");

  assert_ok(trials_write_tables(".", result, &error));
  assert_contains(read_text("outcomes.csv", NULL), "\nall,all,class,due,3,7,");
  assert_contains(read_text("outcomes.csv", NULL), "\nall,all,outcome,silent,2,8,");
  assert_contains(read_text("trials.csv", NULL), ",loss,digest,class,");
  assert_contains(read_text("trials.csv", NULL), ",silent,0,0,0,,0.0,,due,");
}

static void a_stored_campaign_gets_its_classes_from_its_trials(void **state) {
  json_t *result = count_one_trial_of_each_kind();
  json_object_del(result, "classes");
  json_object_del(result, "injected");
  assert_null(strstr(summary_of(result), "SDC"));
  assert_contains(page_of(result), "(SDC)</span><b>14.3%</b>");
  remove("trials.jsonl");
  assert_contains(page_of(result), "(SDC)</span><b>n/a</b>");
}

static void a_live_run_gives_only_the_classes_that_it_knows(void **state) {
  static struct run_record run;
  run_history_init(&run.history);
  run.setting = keep(json_object());
  run.history.stats.sums[COUNTER(faults.planned)] = 6;
  run.history.stats.sums[COUNTER(faults.outcomes) + OUTCOME_CORRECTED] = 2;
  run.history.stats.sums[COUNTER(faults.outcomes) + OUTCOME_SILENT] = 3;
  run.history.stats.sums[COUNTER(faults.silent_due)] = 1;
  const char *summary = summary_of(keep(result_build(&run, NULL)));
  assert_contains(summary,
                  "6 planned: 0 masked, 2 corrected (CE), 1 uncorrectable (DUE), 2 silent (SDC)");
  assert_contains(summary, "real errors 0 found by trainmem");
  run.history.state.epoch = 1;
  json_t *result = keep(result_build(&run, NULL));
  assert_true(json_is_null(json_at(result, "faults.classes.sdc")));
  assert_contains(summary_of(result), "2 corrected (CE), uncorrectable (DUE) not yet known");
  assert_contains(summary_of(result), "silent (SDC)\n              not yet known");
  run_history_free(&run.history);
}

/* Three hosts, of which the last has the given verdict. */
static json_t *burn_in(int exit_code, const char *verdict) {
  json_t *result = parse("{\"schema\": 1, \"status\": \"completed\", \"hosts\": [],"
                         "\"scenario\": {\"layout\": \"per-host\"},"
                         "\"mttf\": {\"losses\": 0, \"seconds\": {\"low\": 9}}}");
  json_put(result, "exit_code", json_integer(exit_code));
  for (int i = 0; i < 3; i++)
    json_array_append_new(json_at(result, "hosts"),
                          json_pack("{ss}", "verdict", i < 2 ? "ok" : verdict));
  return result;
}

static void assert_complaint(const json_t *result, const char *words) {
  const char *summary = summary_of(result);
  const char *found = strstr(summary, words);
  check(found && found < strchr(summary, '\n'), "the first line lacks '%s':\n%s", words, summary);
  assert_null(strstr(summary, "3 of 3 ok"));
  const char *banner = strstr(page_of(result), "class=\"verdict ");
  check(banner && !text_starts_with(banner, "class=\"verdict good"), "the banner is green");
  found = strstr(banner, words);
  check(found && found < strstr(banner, "</p>"), "the banner lacks '%s'", words);
}

static void any_verdict_but_ok_is_said_first_whatever_the_exit_code(void **state) {
  static const struct {
    const char *verdict, *words;
    bool lost;
  } cases[] = {{"slow", "1 host is slow", false},
               {"suspect", "1 host is suspect", false},
               {"unstable", "1 host is unstable", true},
               {"dead", "1 host is dead", true},
               {"failed", "1 host has failed", true}};
  json_t *sound = burn_in(CODE_OK, "ok");
  assert_contains(summary_of(sound), "state intact (exit 0)");
  assert_contains(summary_of(sound), "3 of 3 ok");
  assert_contains(page_of(sound), "class=\"verdict good");
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    json_t *result = burn_in(CODE_SUSPECT, cases[i].verdict);
    assert_complaint(result, cases[i].words);
    assert_complaint(burn_in(CODE_OK, cases[i].verdict), cases[i].words);
    assert_int_equal(strstr(summary_of(result), "no fatal failure") == NULL, cases[i].lost);
  }
}

static void a_loss_that_no_host_accounts_for_clears_none(void **state) {
  json_t *result = burn_in(CODE_SUSPECT, "ok");
  json_put(result, "unattributed_losses", json_count(2));
  assert_complaint(result, "2 deaths or reboots could not be attributed");
  assert_null(strstr(summary_of(result), "no fatal failure"));
  json_t *stored = burn_in(CODE_OK, "ok");
  json_put(stored, "mttf.losses", json_count(1));
  assert_complaint(stored, "1 death or reboot could not be attributed");
}

static void unused_lines_of_a_log_are_counted_in_the_summary(void **state) {
  json_t *result = parse("{\"faults\": {\"sources\": [{\"faults\": 1, \"lines\": 9}]}}");
  assert_null(strstr(summary_of(result), "not used"));
  json_put(json_array_get(json_at(result, "faults.sources"), 0), "unused_lines", json_count(3));
  assert_contains(summary_of(result), "3 lines looked like errors and were not used");
}

RUN_TESTS(TEST(a_trial_that_leaves_state_that_is_not_finite_has_diverged),
          TEST(a_campaigns_classes_are_shares_of_the_injected_faults),
          TEST(a_stored_campaign_gets_its_classes_from_its_trials),
          TEST(a_live_run_gives_only_the_classes_that_it_knows),
          TEST(any_verdict_but_ok_is_said_first_whatever_the_exit_code),
          TEST(a_loss_that_no_host_accounts_for_clears_none),
          TEST(unused_lines_of_a_log_are_counted_in_the_summary))
