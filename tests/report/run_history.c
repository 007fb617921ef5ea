/* The run's history, the hosts' verdicts, and the statistics that results quote. */
#include "base/statistics.h"
#include "report/export/result.h"
#include "report/records/host_verdicts.h"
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

/* Each round has a letter for each host's digest, or - for none. Verdicts are by first letter. */
static void hosts_are_judged_by_the_majority(void **state) {
  static const struct {
    const char *rounds[2], *verdicts;
    int sound;
  } cases[] = {{{"aaa", "bbb"}, "ooo", 0},    {{"baa", "dcc"}, "soo", 1},
               {{"aab", "ccc"}, "oos", 0},    {{"ab", "cd"}, "ss", 0},
               {{"aabb", "ccdd"}, "ssss", 0}, {{"bbaaa", "ddcec"}, "ssoso", 2},
               {{"-aa", "-bb"}, "ooo", 1}};
  static struct run_record run;
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    int sound = -1;
    run_history_init(&run.history);
    for (int round = 0; round < 2; round++) {
      for (size_t at = 0; cases[i].rounds[round][at]; at++) {
        int index = run_history_host(&run.history, (char[]){(char)('A' + at), '\0'});
        run.history.hosts[index].digest = (uint64_t)cases[i].rounds[round][at];
        run.history.hosts[index].has_digest = cases[i].rounds[round][at] != '-';
      }
      sound = hosts_compare(&run.history, (uint64_t)round);
    }
    json_t *hosts = keep(hosts_describe(&run));
    for (size_t at = 0; cases[i].verdicts[at]; at++)
      check(json_text_at(json_array_get(hosts, at), "verdict")[0] == cases[i].verdicts[at],
            "case %zu, host %zu", i, at);
    assert_int_equal(sound, cases[i].sound);
    assert_int_equal(hosts_are_sound(&run), strchr(cases[i].verdicts, 's') == NULL);
    run_history_free(&run.history);
  }
}

static struct run_record *three_hosts(void) {
  static struct run_record run;
  run = (struct run_record){.per_host = true, .slow_below = 0.8};
  run_history_init(&run.history);
  for (int i = 0; i < 3; i++) {
    int index = run_history_host(&run.history, (char[]){'n', (char)('1' + i), '\0'});
    run.history.hosts[index].gbps = 10;
  }
  return &run;
}

static void every_death_counts_against_a_burn_in(void **state) {
  static const struct {
    const char *relaunch;
    bool unclosed; /* the last launch left its history open */
    const char *verdicts;
    uint64_t unattributed;
  } cases[] = {{"null", false, "ooo", 0},
               {"null", true, "ooo", 1},
               {"{\"host\": \"N2.example.org\"}", true, "ouo", 0},
               {"{\"host\": null}", true, "ooo", 1},
               {"{\"host\": \"10.0.0.2\"}", true, "ooo", 1},
               {"{\"dead_hosts\": [\"n3\"]}", true, "ood", 0}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct run_record *run = three_hosts();
    run->history.origin_unix_s = cases[i].unclosed ? 1e9 : 0;
    struct relaunch_info info;
    bool relaunched = relaunch_info_parse(&info, cases[i].relaunch);
    hosts_record_loss(run, relaunched, &info);
    relaunch_info_free(&info);
    json_t *hosts = keep(hosts_describe(run));
    for (size_t at = 0; at < 3; at++)
      check(json_text_at(json_array_get(hosts, at), "verdict")[0] == cases[i].verdicts[at],
            "case %zu, host %zu", i, at);
    assert_int_equal(run->history.stats.unattributed_losses, cases[i].unattributed);
    assert_int_equal(hosts_are_sound(run), !cases[i].unclosed);
    run_history_free(&run->history);
  }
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
          TEST(hosts_are_judged_by_the_majority), TEST(every_death_counts_against_a_burn_in),
          TEST(a_log_loses_only_the_line_that_was_cut_short))
