#include <signal.h>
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
          TEST(an_interrupted_campaign_carries_on_to_the_same_result), TEST(ecc_prints_its_counts))
