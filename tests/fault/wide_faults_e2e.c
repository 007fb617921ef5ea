/* Wide and permanent faults, and what meets them: symbol codes, retirement, scrubbing and parity.
 */
#include <sys/stat.h>

#include "fault/inject/poison_page.h"
#include "tests/support/launch.h"
#include "tests/support/samples.h"

#define JOB "steps=4 compute=stream batch.seq_len=8 batch.microbatches=2 "

static const char *const regions[] = {"weights",   "master",      "moment1", "moment2",
                                      "gradients", "activations", "data",    "redundancy"};

static void check_exact(const struct run *run, const struct run *clean) {
  assert_exit(run->exit, 0);
  assert_string_equal(digest_of(run), digest_of(clean));
  assert_int_equal(count_of(run, "bytes.useful"), count_of(clean, "bytes.useful"));
}

static void symbol_codes_carry_on_through_a_dead_chip(void **state) {
  static const char *const codes[] = {"chipkill", "ddr5 dram.preset=ddr5", "ssc-dsd"};
  struct run clean = run_job(2, JOB);
  for (size_t i = 0; i < COUNT_OF(codes); i++) {
    struct run run = run_job(
        2,
        JOB
        "memory.ecc=%s memory.spare_frames=20 'faults=[{kind: chip, permanent: true, step: 2}]'",
        codes[i]);
    struct stat events;
    check_exact(&run, &clean);
    assert_int_equal(count_of(&run, "faults.outcomes.corrected"), 1);
    assert_int_equal(count_of(&run, "faults.retired_bytes"), 20 * 4096);
    assert_contains(run.exit.out, "spare frames ran out");
    /* Every correction is counted, and the log is a burst and then summaries. */
    assert_true(count_of(&run, "recovery.correct.count") > 100000);
    assert_true(stat(path_join(run.folder.text, "events.jsonl").text, &events) == 0 &&
                events.st_size < 2000000);
    assert_true(json_count_at(first_event(&run, "suppressed"), "count") > 1000);
    assert_true(json_is_string(json_at(first_event(&run, "detection"), "syndrome")));
  }
  struct run wide = run_job(
      2, JOB
      "memory.ecc=chipkill dram.chip_width=8 'faults=[{kind: chip, permanent: true, step: 2}]'");
  assert_exit(wide.exit, 3);
}

static void a_stuck_double_is_retired_in_every_region(void **state) {
  struct run clean = run_job(2, JOB);
  for (size_t i = 0; i < COUNT_OF(regions); i++) {
    struct run run = run_job(2,
                             JOB "memory.ecc=crc recovery.redundancy=mirror 'faults=[{kind: "
                                 "double, permanent: true, region: %s, step: 2}]'",
                             regions[i]);
    check_exact(&run, &clean);
    assert_int_equal(count_of(&run, "faults.outcomes.recovered"), 1);
    assert_int_equal(count_of(&run, "faults.retired_bytes"), 4096);
    assert_string_equal(json_text_at(first_event(&run, "retirement"), "region"), regions[i]);
  }
}

static void without_spares_only_correctable_errors_carry_on(void **state) {
  const char *job = JOB "recovery.redundancy=mirror memory.spare_frames=0 memory.retire=2";
  struct run bit = run_job(2,
                           "%s 'faults=[{kind: bit, permanent: true, region: weights, tensor: "
                           "lm_head.weight, step: 1}]'",
                           job);
  assert_exit(bit.exit, 0);
  assert_contains(bit.exit.out, "spare frames ran out");
  assert_string_equal(json_text_at(first_event(&bit, "detection"), "tensor"), "lm_head.weight");
  struct run stuck =
      run_job(2, "%s 'faults=[{kind: double, permanent: true, region: master, step: 2}]'", job);
  assert_exit(stuck.exit, 3);
  assert_contains(stuck.exit.err, "no spare frame is left");
  stuck = run_job(
      2, "%s memory.retire=off 'faults=[{kind: double, permanent: true, region: master, step: 2}]'",
      job);
  assert_exit(stuck.exit, 3);
  assert_contains(stuck.exit.err, "does not hold the repair");
}

static void parity_rebuilds_whatever_one_rank_loses(void **state) {
  const char *job =
      JOB "memory.ecc=crc pipeline.stages=2 cache.block_size=16KiB recovery.redundancy=parity";
  struct run clean = run_job(4, "%s", job);
  json_t *plan = plan_job(4, job);
  assert_int_equal(count_of(&clean, "bytes.protection"),
                   4 * json_count_at(plan, "bytes.protection"));
  assert_int_equal(count_of(&clean, "cache.message_bytes.redundancy"),
                   4 * json_count_at(plan, "bytes.sent.redundancy"));
  assert_near(json_figure_at(plan, "memory.regions.redundancy.total_bytes") /
                  json_figure_at(plan, "memory.regions.master.total_bytes"),
              1, 0.01);
  struct run run = run_job(4,
                           "%s 'faults=[{kind: multi-rank, rank: 1, region: master, step: 2}, "
                           "{kind: bank, permanent: true, rank: 2, region: master, step: 3}]'",
                           job);
  check_exact(&run, &clean);
  assert_int_equal(count_of(&run, "faults.outcomes.recovered"), 2);
}

static void two_shares_rebuild_what_two_ranks_lose_and_one_cannot(void **state) {
  const char *job =
      JOB "memory.ecc=crc recovery.redundancy=parity 'faults=[{kind: multi-rank, rank: 0, region: "
          "weights, step: 2}, {kind: multi-rank, rank: 1, region: weights, step: 2}]'";
  struct run clean = run_job(4, JOB);
  struct run two = run_job(4, "%s recovery.parity_shares=2", job);
  check_exact(&two, &clean);
  struct run one = run_job(4, "%s", job);
  assert_exit(one.exit, 3);
}

static void poison_is_recovered_in_every_region(void **state) {
  struct error error;
  if (!poison_possible(&error))
    skip();
  struct run clean = run_job(2, JOB);
  for (size_t i = 0; i < COUNT_OF(regions); i++) {
    struct run run = run_job(2,
                             JOB "memory.ecc=%s recovery.redundancy=mirror 'faults=[{kind: poison, "
                                 "region: %s, step: 2}, {kind: poison, region: %s, count: 2}]'",
                             i % 2 ? "none" : "secded", regions[i], regions[i]);
    check_exact(&run, &clean);
    assert_true(count_of(&run, "faults.outcomes.recovered") > 0);
    assert_true(json_is_true(json_at(first_event(&run, "detection"), "bus_error")));
  }
}

static void write_two_hits(void) {
  char text[512] = "";
  for (int i = 0; i < 2; i++)
    text_append(text, sizeof text,
                "{\"id\": \"%d\", \"kind\": \"bit\", \"rank\": 0, \"region\": \"redundancy\", "
                "\"offset\": 800, "
                "\"bits\": [%d], \"word_bytes\": 8, \"step\": 2, \"progress\": %s}\n",
                i + 1, 5 + i, i ? "0.6" : "0.15");
  write_text("hits.jsonl", text);
}

/* Redundancy is read only in the update, so two hits earlier in the step meet in one word. */
static void scrubbing_keeps_two_faults_from_meeting(void **state) {
  const char *job =
      "steps=3 compute=stream recovery.redundancy=mirror 'faults=[{replay: hits.jsonl}]'";
  write_two_hits();
  struct run unscrubbed = run_job(2, "%s", job);
  assert_int_equal(count_of(&unscrubbed, "faults.outcomes.recovered"), 2);
  assert_int_equal(count_of(&unscrubbed, "faults.collisions"), 1);
  assert_int_equal(count_of(&unscrubbed, "scrub.bytes"), 0);
  struct run scrubbed = run_job(2, "%s 'memory.scrub=0.25 steps'", job);
  check_exact(&scrubbed, &unscrubbed);
  assert_int_equal(count_of(&scrubbed, "faults.outcomes.corrected"), 2);
  assert_int_equal(count_of(&scrubbed, "faults.collisions"), 0);
  assert_near(json_figure_at(scrubbed.result, "scrub.passes"), 4 * (3 - 1.0 / 9), 0.01);
  assert_true(json_figure_at(scrubbed.result, "scrub.gbps") > 0 &&
              json_figure_at(scrubbed.result, "scrub.time_share") > 0);
}

static void arrivals_follow_their_table(void **state) {
  write_text("t.yaml", "source: made up\nbit: {transient: 30}\nword: {transient: 10}\n");
  struct run run = run_job(
      2, JOB
      "steps=100 memory.ecc=ssc-dsd 'faults=[{table: t.yaml, acceleration: 1e6, step_time: 4h}]'");
  const json_t *source = json_array_get(json_at(run.result, "faults.sources"), 0);
  double expected = 40e-9 * (2 * 2 * 36) * 1e6 * 400;
  assert_string_equal(json_text_at(source, "source"), "made up");
  assert_int_equal(json_count_at(source, "devices"), 2 * 2 * 36);
  assert_near(json_figure_at(source, "acceleration"), 1e6, 0);
  assert_near(count_of(&run, "faults.planned"), expected, 4 * sqrt(expected));
  assert_near(occurrences(read_text(path_join(run.folder.text, "faults.jsonl").text, NULL),
                          "\"kind\": \"word\""),
              expected / 4, 2 * sqrt(expected));
}

static void a_run_is_replayed_under_the_same_code_or_another(void **state) {
  struct run first = run_job(2, JOB "recovery.redundancy=mirror 'faults=[{kind: bit, rate: "
                                    "20/step}, {kind: double, region: master, bit: 0, step: 2}]'");
  struct run same =
      run_job(2, JOB "recovery.redundancy=mirror 'faults=[{replay: %s}]'", first.folder.text);
  assert_true(json_equal(json_at(same.result, "faults.outcomes"),
                         json_at(first.result, "faults.outcomes")));
  struct run bare =
      run_job(2, JOB "memory.ecc=none 'faults=[{replay: %s/faults.jsonl}]'", first.folder.text);
  assert_exit(bare.exit, 4);
  assert_int_equal(count_of(&bare, "faults.planned"), count_of(&first, "faults.planned"));
  assert_true(count_of(&bare, "faults.outcomes.not_injected") >
              0); /* check bits and the mirror are gone */

  struct run aimed = run_job(1, JOB "'faults=[{kind: bit, region: master, count: 5, step: 2}]'");
  struct run other =
      run_job(1, JOB "memory.ecc=ssc-dsd 'faults=[{replay: %s}]'", aimed.folder.text);
  for (size_t i = 0; i < 5; i++) {
    const json_t *before = json_array_get(run_lines(&aimed, "faults.jsonl"), i);
    char place[160];
    text_format(place, sizeof place, "\"tensor\": \"%s\", \"index\": %d,",
                json_text_at(before, "tensor"), (int)json_count_at(before, "index"));
    assert_contains(read_text(path_join(other.folder.text, "faults.jsonl").text, NULL), place);
  }
}

static void a_kernel_log_becomes_a_schedule(void **state) {
  write_text("kern.log", SAMPLE_LOG);
  struct run run = run_job(
      2, JOB
      "steps=10 recovery.redundancy=mirror 'faults=[{log: kern.log, region: master, rank: 1}]'");
  json_t *faults = run_lines(&run, "faults.jsonl");
  assert_exit(run.exit, 0);
  assert_int_equal(count_of(&run, "faults.planned"), 5);
  assert_int_equal(count_of(&run, "faults.outcomes.recovered"), 2);
  assert_int_equal(
      json_count_at(json_array_get(json_at(run.result, "faults.sources"), 0), "skipped_lines"), 3);
  assert_int_equal(
      json_count_at(json_array_get(json_at(run.result, "faults.sources"), 0), "unused_lines"), 1);
  assert_true(json_equal(json_at(json_array_get(faults, 0), "offset"),
                         json_at(json_array_get(faults, 1), "offset")));
  assert_true(json_equal(json_at(json_array_get(faults, 0), "bits"),
                         json_at(json_array_get(faults, 1), "bits")));
}

static void repeats_of_an_address_do_not_cancel(void **state) {
  write_text(
      "kern.log",
      "EDAC MC0: 1 CE on A (page:0x1 offset:0x0 )\nEDAC MC0: 1 CE on A (page:0x1 offset:0x0 )\n");
  struct run run = run_job(1, JOB "steps=1 'faults=[{log: kern.log, region: moment1}]'");
  assert_int_equal(count_of(&run, "faults.outcomes.corrected"), 2);
  write_text(
      "kern.log",
      "EDAC MC0: 1 CE on A (page:0x1 offset:0x0 )\nEDAC MC0: 1 UE on A (page:0x1 offset:0x0 )\n");
  run = run_job(1, JOB "steps=1 'faults=[{log: kern.log, region: moment1}]'");
  assert_exit(run.exit, 3);
}

static const char *warning_with(const json_t *root, const char *words) {
  size_t i = 0;
  const json_t *warning = NULL;
  json_array_foreach(json_at(root, "warnings"), i, warning) {
    if (strstr(json_string_value(warning), words))
      return json_string_value(warning);
  }
  return "";
}

static void unused_lines_of_a_log_are_named(void **state) {
  write_text("kern.log", SAMPLE_LOG "[ 99.0] NVRM: Xid (PCI:0000:07:00): 79, GPU has fallen off\n");
  const json_t *plan = plan_job(1, JOB "'faults=[{log: kern.log}]'");
  assert_contains(warning_with(plan, "not used"), "line 10, line 11. Line 11 is Xid 79");
}

static void a_scenario_that_would_get_no_faults_says_so(void **state) {
  static const char *const cases[][2] = {
      {"steps=4 'faults=[{table: t.yaml, devices: 20}]'", "2e-06 are expected in an hour"},
      {"steps=4 'faults=[{table: t.yaml}]'", "set `acceleration`"},
      {"steps=4 'faults=[{table: t.yaml, acceleration: 1000}]'", "raise `acceleration`"},
      {"steps=4 'faults=[{table: t.yaml, devices: 20, step_time: 10h}]'", "8e-05 are expected"},
      {"duration=2h 'faults=[{table: t.yaml, devices: 20}]'", "4e-06 are expected"},
      {"steps=4 'faults=[{kind: bit, rate: 0.001/step}]'", "0.004 are expected"},
      {"duration=1s 'faults=[{kind: bit, rate: 1e-6/step}]'", "1e-06 are expected in a step"},
      {"duration=36s 'faults=[{kind: kill, rate: 1/h}]'", "0.01 are expected"},
      {"steps=4 'faults=[{kind: bit, rate: 0/s}]'", "0 are expected"},
      {"steps=4 'faults=[{kind: bit, count: 0}]'", "`count` is 0"},
      {"steps=4 'faults=[{replay: empty.jsonl}]'", "none struck"},
      {"steps=1 'faults=[{replay: hits.jsonl}]' recovery.redundancy=mirror", "in step 2"},
      {"steps=4 'faults=[{kind: bit}]'", NULL},
      {"steps=4 'faults=[{kind: bit, rate: 0.5/step}]'", NULL},
      {"steps=1e6 'faults=[{kind: bit, rate: 1/h}]'", NULL},
      {"duration=10h 'faults=[{kind: bit, rate: 1/h}]'", NULL},
      {"steps=4 'faults=[{table: t.yaml, acceleration: 1e6, step_time: 1h}]'", NULL}};
  write_text("t.yaml", "bit: {transient: 100}\n");
  write_text("empty.jsonl", "");
  write_two_hits();
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    const char *warning = warning_with(plan_job(2, cases[i][0]), "no faults");
    if (cases[i][1])
      assert_contains(warning, cases[i][1]);
    else
      assert_string_equal(warning, "");
  }
}

RUN_TESTS(TEST(unused_lines_of_a_log_are_named), TEST(a_scenario_that_would_get_no_faults_says_so),
          TEST(repeats_of_an_address_do_not_cancel),
          TEST(symbol_codes_carry_on_through_a_dead_chip),
          TEST(a_stuck_double_is_retired_in_every_region),
          TEST(without_spares_only_correctable_errors_carry_on),
          TEST(parity_rebuilds_whatever_one_rank_loses),
          TEST(two_shares_rebuild_what_two_ranks_lose_and_one_cannot),
          TEST(poison_is_recovered_in_every_region), TEST(scrubbing_keeps_two_faults_from_meeting),
          TEST(arrivals_follow_their_table), TEST(a_run_is_replayed_under_the_same_code_or_another),
          TEST(a_kernel_log_becomes_a_schedule))
