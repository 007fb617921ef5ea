/* `trainmem lifetime` against closed forms and FaultSim's figures. */
#include "tests/support/launch.h"
#include "tools/lifetime/lifetime_settings.h"

/* The mean number of faults that one FIT gives a chip in 7 years. */
#define PER_FIT (7 * 365 * 24 * 1e-9)
#define CHIPKILL "table=t.yaml memory.ecc=chipkill "

static json_t *command(const char *name, const char *words) {
  struct exit exit = shell(TRAINMEM " %s %s --json", name, words);
  assert_exit(exit, 0);
  return keep(json_loads(exit.out, 0, NULL));
}

static json_t *lifetime(const char *words) {
  return command("lifetime", words);
}

/* Allows four standard deviations, and a share `slack` for a closed form that is approximate. */
static void check_estimate(const json_t *result, const char *path, double expected, double slack) {
  const json_t *estimate = json_at(result, path);
  double mean = json_figure_at(estimate, "mean");
  double width = json_figure_at(estimate, "high") - json_figure_at(estimate, "low");
  check(fabs(mean - expected) <= width + slack * expected && width < expected / 2,
        "%s is %g, in an interval %g wide, and not %g", path, mean, width, expected);
}

static double failures_of(const json_t *result) {
  return json_figure_at(result, "fit.due_or_sdc.count");
}

/* SEC-DED fails at each fault that is more than a bit, and those are 33.3 of the 66.1 FIT. */
static void jaguar_under_secded_gives_faultsims_figures(void **state) {
  json_t *result = lifetime("table=jaguar years=7");
  assert_int_equal(json_count_at(result, "devices"), 18);
  assert_int_equal(json_count_at(result, "trials"), 1000000);
  check_estimate(result, "probability.any_fault", -expm1(-18 * 66.1 * PER_FIT), 0);
  check_estimate(result, "probability.due_or_sdc", -expm1(-18 * 33.3 * PER_FIT), 0);
  check_estimate(json_array_get(json_at(result, "by_year"), 1), "due_or_sdc",
                 -expm1(-18 * 33.3 * PER_FIT * 2 / 7), 0);
  check_estimate(result, "fit.due_or_sdc", 18 * 33.3, 0);
  assert_near(json_figure_at(result, "probability.due.mean") +
                  json_figure_at(result, "probability.sdc.mean"),
              0.036, 0.001);
  assert_true(json_equal(result, lifetime("")));
  assert_false(json_equal(json_at(result, "fit"), json_at(lifetime("seed=2"), "fit")));
}

/* FaultSim has 8 banks, and its multi-bank fault is a whole chip. Two faults in different chips
 * then meet if either is a chip, or if they share a bank and one is that bank or they cross. The
 * sum over pairs counts a lifetime with several pairs more than once, so it is about 3% high. */
static void chipkill_fails_as_often_as_two_chips_faults_meet(void **state) {
  double with_chip = 66.1 * 66.1 - 60.7 * 60.7;
  double within_bank = (60.7 * 60.7 - 49.9 * 49.9 + 2 * 7.0 * 8.4) / 8;
  double pairs = 18 * 17 / 2.0 * (with_chip + within_bank) * PER_FIT * PER_FIT;
  shell("sed 's/multi-bank/chip/;w t.yaml' '" SOURCE_DIR "/configs/tables/jaguar.yaml'");
  json_t *result = lifetime(CHIPKILL "dram.banks=8 --trials 1e7");
  check_estimate(result, "probability.due_or_sdc", 0.985 * pairs, 0.015);
}

/* The earlier of two faults is in one of the 17 other chips, and 16 in 255 double errors are
 * miscorrected. A stuck bit in a dead chip's word goes on being read until it is detected. */
static void the_decoder_decides_between_due_and_sdc(void **state) {
  write_text("t.yaml", "bit: {permanent: 2000}\nchip: {permanent: 2}\n");
  json_t *result = lifetime(CHIPKILL "--trials 1e6");
  double share = json_figure_at(result, "fit.sdc.count") / failures_of(result);
  assert_near(share, 16 / 255.0, 4 * sqrt(0.06 / failures_of(result)));
  assert_near(json_figure_at(result, "fit.interruptions.count"), failures_of(result), 0);

  json_t *unprotected = lifetime("memory.ecc=none --trials 1e5");
  check_estimate(unprotected, "probability.sdc", -expm1(-16 * 66.1 * PER_FIT), 0);
  assert_int_equal(json_count_at(unprotected, "fit.interruptions.count"), 0);
  json_t *detecting = lifetime("memory.ecc=crc --trials 1e5");
  check_estimate(detecting, "probability.due", -expm1(-17 * 66.1 * PER_FIT), 0);
  assert_int_equal(json_count_at(detecting, "probability.sdc.count"), 0);
}

/* A transient fault waits half a pass for the scrubber, and another chip must fail meanwhile. */
static void scrubbing_leaves_a_transient_fault_half_a_pass(void **state) {
  write_text("t.yaml", "chip: {transient: 2000}\n");
  json_t *result = lifetime(CHIPKILL "memory.scrub=100h --trials 4e5");
  check_estimate(result, "fit.due_or_sdc", 18 * 2000 * (17 * 2000e-9 * 50), 0.01);
}

/* One bank of 64 rows, so that stuck rows meet often. A row is 2 pages of 256 words. */
static void retirement_removes_a_fault_if_it_has_the_errors_and_the_spares(void **state) {
#define STUCK_ROWS CHIPKILL "dram.banks=1 dram.rows=64 --trials 1e5 "
  write_text("t.yaml", "row: {permanent: 1000}\n");
  double without = failures_of(lifetime(STUCK_ROWS));
  assert_true(without > 500);
  assert_near(failures_of(lifetime(STUCK_ROWS "memory.retire=50")), 0, 0);
  assert_near(failures_of(lifetime(STUCK_ROWS "memory.retire=50 memory.spare_frames=1")), without,
              0);
  assert_near(failures_of(lifetime(STUCK_ROWS "memory.retire=513 read_every=12h")), without, 0);
  assert_near(failures_of(lifetime(STUCK_ROWS "memory.retire=512 read_every=12h")), 0, 5);
}

static void ranks_share_only_a_multi_rank_fault_and_modules_nothing(void **state) {
  double one_rank = 18 * 17 / 2.0 * 20 * 20 * PER_FIT * PER_FIT;
  write_text("t.yaml", "chip: {permanent: 20}\n");
  check_estimate(lifetime(CHIPKILL "devices=54 --trials 3e6"), "probability.due_or_sdc",
                 3 * one_rank, 0.03);
  write_text("t.yaml", "multi-rank: {permanent: 20}\n");
  check_estimate(lifetime(CHIPKILL "devices=54 --trials 3e6"), "probability.due_or_sdc",
                 (4 + 1) * one_rank, 0.04);
}

static void pins_and_todays_codes_fail_only_beyond_their_symbols(void **state) {
  write_text("t.yaml", "pin: {permanent: 20}\n");
  check_estimate(lifetime("table=t.yaml --trials 3e6"), "probability.due",
                 18 * 18 / 2.0 * 71 / 72 * 20 * 20 * PER_FIT * PER_FIT, 0.03);
  check_estimate(lifetime("table=hbm memory.ecc=hbm3 devices=100 --trials 1e5"), "fit.due",
                 100 * (1.52 + 0.98 + 4.12 + 0.34), 0.01);
  write_text("t.yaml", "bit: {permanent: 10000}\nchip: {permanent: 1}\n");
  assert_true(failures_of(lifetime("table=t.yaml memory.ecc=ddr5 --trials 1e5")) > 30);
  assert_near(failures_of(lifetime("table=t.yaml memory.ecc=ddr5-ondie --trials 1e5")), 0, 0);
}

static void a_forecast_takes_a_fleets_interruptions(void **state) {
  json_t *result = lifetime("devices=288 fleet=2000 --trials 2e4 --out life");
  double per_day = json_figure_at(result, "interruptions_per_day.mean");
  check_estimate(result, "fleet_per_year.due_or_sdc", 2000 * 288 * 33.3 * PER_FIT / 7, 0);
  assert_near(per_day, json_figure_at(result, "fit.interruptions.mean") * 2000 * 24e-9, 1e-9);
  assert_true(json_equal(result, read_json("life/lifetime.json")));

  json_t *own = command("forecast", "--from life samples=2000");
  assert_near(json_figure_at(own, "mtbf_s"), 86400 / per_day, 1e-3);
  assert_near(json_figure_at(own, "harms.memory"), 1, 0);
  json_t *larger = command("forecast", "mix=life/lifetime.json --gpus 8000 samples=2000");
  assert_near(json_figure_at(larger, "mtbf_s"), 86400 / per_day / 4, 1e-3);
  assert_contains(shell(TRAINMEM " forecast --from life --mtbf 1h").err, "keep one");
  lifetime("memory.ecc=none --trials 1000 --out life");
  assert_contains(shell(TRAINMEM " forecast --from life").err, "met no interruption");
}

static void a_scenario_file_gives_its_memory_and_its_table(void **state) {
  write_text("s.yaml", "steps: 5\nyears: 2.5\nmemory: {ecc: ddr5, scrub: 1h}\n"
                       "faults: [{kind: kill, step: 2}, {table: ddr5, acceleration: 1e6}]\n");
  json_t *result = lifetime("s.yaml dram.banks=8 --trials 1e5");
  assert_string_equal(json_text_at(result, "dram.preset"), "ddr5");
  assert_int_equal(json_count_at(result, "dram.banks"), 8);
  assert_near(json_figure_at(result, "memory.scrub_s"), 3600, 0);
  check_estimate(result, "probability.any_fault", -expm1(-10 * 197.57 * PER_FIT * 2.5 / 7), 0);
  struct exit text = shell(TRAINMEM " lifetime s.yaml memory.spare_frames=9 --trials 10");
  assert_contains(text.out, "10 x4 chips under ddr5");
  assert_contains(text.out, "memory.spare_frames has no effect");
  assert_contains(text.out, "raise --trials");
}

static void bad_input_is_refused(void **state) {
  static const char *const cases[][2] = {{"steps=3", "steps: has no effect on `lifetime`"},
                                         {"dram.refresh=5", "dram.refresh: has no effect"},
                                         {"'faults=[{kind: bit}]'", "faults: has no effect"},
                                         {"year=3", "years"},
                                         {"years=0", "years: "},
                                         {"memory.eec=crc", "memory.ecc"},
                                         {"devices=20", "such as 36"},
                                         {"memory.scrub=3steps", "a lifetime has no steps"},
                                         {"table=jagaur", "the shipped tables are"},
                                         {"table=poison.yaml", "does not model poison"},
                                         {"table=huge.yaml", "check that the table is in FIT"},
                                         {"devices=1.8e8 --trials 1e9", "--trials: "},
                                         {"--out .", "holds another command's result"}};
  write_text("poison.yaml", "poison: {transient: 1}\n");
  write_text("huge.yaml", "bit: {transient: 1e9}\n");
  write_text("result.json", "{}");
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct exit exit = shell(TRAINMEM " lifetime %s", cases[i][0]);
    assert_exit(exit, 2);
    assert_contains(exit.err, cases[i][1]);
  }
}

static void the_help_and_the_manual_have_every_key(void **state) {
  const char *page = read_text(SOURCE_DIR "/docs/reference/lifetime.md", NULL);
  const char *help = shell(TRAINMEM " lifetime --help").out;
  for (const char *const *key = lifetime_keys; *key; key++) {
    assert_contains(page, *key);
    assert_contains(help, *key);
  }
}

RUN_TESTS(TEST(jaguar_under_secded_gives_faultsims_figures),
          TEST(chipkill_fails_as_often_as_two_chips_faults_meet),
          TEST(the_decoder_decides_between_due_and_sdc),
          TEST(scrubbing_leaves_a_transient_fault_half_a_pass),
          TEST(retirement_removes_a_fault_if_it_has_the_errors_and_the_spares),
          TEST(ranks_share_only_a_multi_rank_fault_and_modules_nothing),
          TEST(pins_and_todays_codes_fail_only_beyond_their_symbols),
          TEST(a_forecast_takes_a_fleets_interruptions),
          TEST(a_scenario_file_gives_its_memory_and_its_table), TEST(bad_input_is_refused),
          TEST(the_help_and_the_manual_have_every_key))
