#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/launch.h"

#define SMALL "steps=2 batch.seq_len=8 batch.microbatches=2 'model=" FIXTURES "/llama' "

static json_t *campaign(const char *arguments, const char *folder) {
  struct exit exit = shell(TRAINMEM " campaign " SMALL "%s --json --out %s", arguments, folder);
  json_t *result = keep(json_loads(exit.out, 0, NULL));
  uint64_t total = 0;
  const char *name = NULL;
  json_t *outcome = NULL;
  assert_exit(exit, 0);
  json_object_foreach(json_at(result, "outcomes"), name, outcome) {
    double share = json_figure_at(outcome, "count") / json_figure_at(result, "trials");
    assert_true(json_figure_at(outcome, "low") <= share &&
                share <= json_figure_at(outcome, "high"));
    total += json_count_at(outcome, "count");
  }
  assert_int_equal(total, json_count_at(result, "trials"));
  assert_int_equal(json_count_at(result, "unexplained"), 0);
  return result;
}

static void under_secded_chip_faults_are_both_detected_and_silent(void **state) {
  json_t *chips = campaign("'faults=[{kind: chip, permanent: true}]' --trials 150", "chips");
  assert_int_equal(json_object_size(json_at(chips, "by.chip")), 18);
  assert_true(json_count_at(chips, "words.detected") > 0 &&
              json_count_at(chips, "words.silent") > 0);
  /* When only one of the chip's words is struck, nothing else gives a miscorrection away. */
  json_t *words = campaign("'faults=[{kind: word, region: master}]' --trials 150", "words");
  assert_true(json_count_at(words, "outcomes.fatal.count") > 0 &&
              json_count_at(words, "outcomes.silent.count") > 0);
  json_t *chipkill =
      campaign("memory.ecc=chipkill 'faults=[{table: jaguar}]' --trials 60", "chipkill");
  assert_int_equal(json_count_at(chipkill, "effects.identical.count"), 60);
}

static void effects_depend_on_the_bit(void **state) {
  json_t *result =
      campaign("memory.ecc=none 'faults=[{kind: bit, region: master, tensor: model.norm.weight, "
               "bit: 8, step: 1},"
               "{kind: bit, region: master, tensor: model.norm.weight, bit: 31, step: 1},"
               "{kind: bit, region: master, tensor: model.norm.weight, bit: 30, step: 1}]' "
               "--trials 45 --ranks 2",
               "bits");
  assert_int_equal(json_count_at(result, "outcomes.silent.count"), 45);
  assert_int_equal(json_count_at(result, "by.bit.8.effects.within_tolerance.count"),
                   json_count_at(result, "by.bit.8.trials"));
  assert_true(json_count_at(result, "by.bit.31.effects.degraded.count") > 0);
  assert_int_equal(json_count_at(result, "by.bit.30.effects.diverged.count"),
                   json_count_at(result, "by.bit.30.trials"));
  assert_int_equal(occurrences(read_text("bits/trials.csv", NULL), "\n"), 46);
  assert_contains(read_text("bits/outcomes.csv", NULL),
                  "region,master,outcome,silent,45,45,0.921348,1\n");
  assert_contains(shell(TRAINMEM " status bits").out, "45 of 45 trials");
  assert_string_equal(json_text_at(json_array_get(json_at(result, "hosts"), 0), "verdict"), "ok");
  json_t *trials = read_json_lines("bits/trials.jsonl");
  for (size_t i = 0; i < json_array_size(trials); i++)
    if (json_figure_at(json_array_get(trials, i), "loss") <
        json_figure_at(result, "reference.loss"))
      assert_string_equal(json_text_at(json_array_get(trials, i), "effect"), "within_tolerance");
}

static void an_interrupted_campaign_carries_on_to_the_same_result(void **state) {
  const char *job = "recovery.redundancy=parity 'faults=[{table: jaguar}]' --ranks 2";
  char words[256];
  struct process process = start(TRAINMEM " campaign " SMALL "%s --trials 1e9 --out broken", job);
  for (int waited = 0; waited < 3000 && (!path_exists("broken/trials.jsonl") ||
                                         !strchr(read_text("broken/trials.jsonl", NULL), '\n'));
       waited++)
    usleep(10000);
  assert_int_equal(kill(process.pid, SIGTERM), 0);
  struct exit exit = finish(process);
  assert_exit(exit, 6);
  FILE *log = fopen("broken/trials.jsonl", "a");
  check(log && fputs("{\"trial\": 99, \"outc", log) >= 0 && fclose(log) == 0,
        "cannot tear the log");

  text_format(words, sizeof words, "%s --trials %d", job,
              (int)json_count_at(read_json("broken/result.json"), "trials") + 30);
  json_t *resumed = campaign(words, "broken");
  json_t *whole = campaign(words, "whole");
  assert_true(json_equal(json_at(resumed, "by"), json_at(whole, "by")));
  assert_string_equal(read_text("broken/trials.csv", NULL), read_text("whole/trials.csv", NULL));

  exit = shell(TRAINMEM " campaign " SMALL "%s seed=2 --out broken", job);
  assert_exit(exit, 2);
  assert_contains(exit.err, "another scenario");
  write_text("t.yaml", "bit: {transient: 10}\n");
  campaign("'faults=[{table: t.yaml}]' --trials 2", "table");
  write_text("t.yaml", "row: {permanent: 10}\n");
  exit = shell(TRAINMEM " campaign " SMALL "'faults=[{table: t.yaml}]' --trials 4 --out table");
  assert_exit(exit, 2);
  exit = shell(TRAINMEM " run --out broken");
  assert_exit(exit, 2);
}

#define WATCHED "detect.nonfinite=on detect.spike=on detect.abft=on detect.redundant=on "

static void detectors_get_a_table_from_one_campaign(void **state) {
  json_t *result =
      campaign(WATCHED "detect.action=log campaign.follow=2 'faults=[{kind: compute, site: matmul, "
                       "bit: 30, step: 2}, "
                       "{kind: compute, site: norm, bit: 2}, {kind: bit}]' --trials 60",
               "table");
  uint64_t products = json_count_at(result, "by.site.matmul.trials");
  uint64_t exposed = products + json_count_at(result, "by.site.norm.trials");
  assert_true(products > 0 && exposed > products && exposed < 60);
  assert_int_equal(json_count_at(result, "detectors.abft.coverage.of"), exposed);
  assert_int_equal(json_count_at(result, "detectors.abft.coverage.count"), products);
  assert_int_equal(json_count_at(result, "detectors.redundant.coverage.count"), exposed);
  assert_int_equal(json_count_at(result, "by.site.norm.detectors.spike.coverage.count"), 0);
  assert_near(json_figure_at(result, "detectors.abft.harmful_coverage.mean"), 1, 0);
  assert_near(json_figure_at(result, "detectors.any.steps_to_detection.high"), 0, 0);
  /* The reference and three other seeds each have two steps and two more. */
  assert_int_equal(json_count_at(result, "detectors.abft.false_alarms.of"), 16);
  assert_int_equal(json_count_at(result, "detectors.abft.false_alarms.count"), 0);
  assert_true(json_figure_at(result, "detectors.any.overhead.mean") >
              json_figure_at(result, "detectors.redundant.overhead.mean"));
  assert_contains(read_text("table/detectors.csv", NULL), "\nsite,norm,abft,coverage,0,");
  assert_exit(shell(TRAINMEM " report table"), 0);
  assert_contains(read_text("table/report.html", NULL), "Coverage of harmful faults");

  /* A wrong weight out of the optimizer shows only in the next step. */
  result = campaign("'model=" FIXTURES "/gpt2' detect.spike=on detect.action=log campaign.follow=1 "
                    "'faults=[{kind: compute, site: optimizer, bit: 30, step: 2}]' --trials 40",
                    "late");
  assert_near(json_figure_at(result, "detectors.spike.steps_to_detection.mean"), 1, 0);

  result = campaign(WATCHED "'faults=[{kind: compute}]' --trials 20", "replayed");
  assert_int_equal(json_count_at(result, "effects.identical.count"), 20);
  assert_true(json_is_null(json_at(result, "detectors.any.harmful_coverage")));
}

/* This job's update has so few blocks that no one sample of them is near a quarter. Half of its
 * faults come in the first step, when there is no history to see a spike against. */
static void coverage_does_not_hang_on_one_sample_or_on_the_first_step(void **state) {
  json_t *result = campaign("detect.redundant=25% detect.spike=on detect.action=log steps=2 "
                            "'faults=[{kind: compute, site: optimizer, step: 1}, "
                            "{kind: compute, site: optimizer, step: 2}]' --trials 300",
                            "sampled");
  assert_near(json_figure_at(result, "detectors.redundant.coverage.mean"), 0.25, 0.06);
  assert_int_equal(json_count_at(result, "detectors.redundant.coverage.of"), 300);
  json_t *trials = read_json_lines("sampled/trials.jsonl");
  uint64_t late = 0;
  for (size_t i = 0; i < json_array_size(trials); i++)
    late += json_count_at(json_array_get(trials, i), "step") > 1;
  assert_int_equal(json_count_at(result, "detectors.spike.coverage.of"), late);
}

/* With no learning nothing else moves, so a sign flipped in a gain of 1 is a distance of 2. The
 * model has 168 such gains, and 17,808 other weights with a deviation of 0.02. */
static void drift_is_the_distance_from_the_fault_free_weights(void **state) {
  const char *job = "memory.ecc=none optimizer.lr=0 'faults=[{kind: bit, region: master, tensor: "
                    "model.norm.weight, bit: 31, step: 1}]'";
  char words[512];
  double length = sqrt(168 + (17976 - 168) * 0.02 * 0.02);
  text_format(words, sizeof words, "%s --trials 8 --ranks 2", job);
  json_t *result = campaign(words, "drift");
  assert_near(json_figure_at(result, "drift.weights.trials.median"), 2 / length, 1e-3);
  assert_near(json_figure_at(result, "drift.weights.seeds.median"),
              sqrt(2 * (length * length - 168)) / length, 1e-2);
  assert_int_equal(json_count_at(result, "drift.seeds"), 3);
  assert_int_equal(json_count_at(result, "drift.weights.beyond_seeds.count"), 0);

  text_format(words, sizeof words,
              "%s 'weights=" FIXTURES "/llama' data.order=sequential --trials 1", job);
  assert_true(json_is_null(json_at(campaign(words, "fixed"), "drift.weights.seeds")));
}

static void await_jobs(const char *result, uint64_t jobs) {
  for (int waited = 0; !path_exists(result) || json_count_at(read_json(result), "jobs") < jobs;
       waited++) {
    check(waited < 600, "%s never had %d jobs", result, (int)jobs);
    usleep(50000);
  }
}

static pid_t first_child(pid_t parent) {
  char name[64];
  text_format(name, sizeof name, "/proc/%d/task/%d/children", parent, parent);
  pid_t child = (pid_t)strtol(read_text(name, NULL), NULL, 10);
  check(child > 0, "process %d has no child", parent);
  return child;
}

static void any_number_of_jobs_gives_the_same_trials_even_if_one_dies(void **state) {
  const char *faults = "'faults=[{kind: compute}, {kind: word}]' detect.abft=on";
  char words[256];
  assert_int_equal(mkdir("tmp", 0700), 0);
  struct process process = start("env TMPDIR=\"$PWD/tmp\" " TRAINMEM " campaign " SMALL
                                 "%s campaign.jobs=3 --trials 1e9 --out many",
                                 faults);
  await_jobs("many/result.json", 3);
  pid_t worker = first_child(first_child(process.pid));
  assert_int_equal(kill(worker, SIGKILL), 0);
  await_state(worker, "ZX");
  uint64_t bytes = file_size("many/trials.jsonl");
  for (int waited = 0; file_size("many/trials.jsonl") < bytes + 20 * KIB; waited++) {
    check(waited < 3000, "the campaign waits for its dead worker");
    usleep(10000);
  }
  assert_int_equal(kill(process.pid, SIGTERM), 0);
  struct exit exit = finish(process);
  assert_exit(exit, 6);
  assert_int_equal(rmdir("tmp"), 0);

  text_format(words, sizeof words, "%s campaign.jobs=1 --trials 100", faults);
  assert_int_equal(json_count_at(campaign(words, "one"), "jobs"), 1);
  const char *of_one = read_text("one/trials.csv", NULL);
  const char *of_many = read_text("many/trials.csv", NULL);
  assert_memory_equal(of_one, of_many, min_u64(strlen(of_one), strlen(of_many)));
}

static void jobs_of_several_ranks_share_a_campaign_too(void **state) {
  struct process process =
      start(TRAINMEM " campaign " SMALL
                     "'faults=[{kind: message}]' campaign.jobs=2 --ranks 2 --trials 1e9 --out two");
  await_jobs("two/result.json", 2);
  assert_int_equal(kill(process.pid, SIGTERM), 0);
  struct exit exit = finish(process);
  assert_exit(exit, 6);
  json_t *result = read_json("two/result.json");
  assert_true(json_count_at(result, "trials") > 0);
  assert_int_equal(json_count_at(result, "classes.sdc.count"), json_count_at(result, "trials"));
}

static void ecc_prints_its_counts(void **state) {
  json_t *all = keep(json_loads(shell(TRAINMEM " ecc SECDED --errors 3 --json").out, 0, NULL));
  assert_int_equal(json_count_at(all, "patterns"), 59640);
  assert_int_equal(json_count_at(all, "miscorrected"), 33632);
  assert_int_equal(json_count_at(all, "detected"), 59640 - 33632);
  assert_contains(shell(TRAINMEM " ecc chipkill --errors 3 --trials 1e3").out,
                  "a sample of 1,000 patterns");
}

RUN_TESTS(TEST(under_secded_chip_faults_are_both_detected_and_silent),
          TEST(effects_depend_on_the_bit),
          TEST(an_interrupted_campaign_carries_on_to_the_same_result),
          TEST(detectors_get_a_table_from_one_campaign),
          TEST(coverage_does_not_hang_on_one_sample_or_on_the_first_step),
          TEST(drift_is_the_distance_from_the_fault_free_weights),
          TEST(any_number_of_jobs_gives_the_same_trials_even_if_one_dies),
          TEST(jobs_of_several_ranks_share_a_campaign_too), TEST(ecc_prints_its_counts))
