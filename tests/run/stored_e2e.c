/* Folders that a released version wrote. The fixtures must never be made anew. */
#include "tests/support/launch.h"

#define MODEL "'model=" FIXTURES "/gpt2-untied' "
#define CAMPAIGN TRAINMEM " campaign compute=stream steps=2 'faults=[{table: jaguar}]' "
#define SWEEP TRAINMEM " sweep compute=stream steps=2 memory.ecc=none,secded "

static void copy_and_open(const char *name) {
  assert_exit(shell("cp -r '" FIXTURES "/format-1/%s' old", name), 0);
  assert_exit(shell(TRAINMEM " status old"), 0);
  assert_exit(shell(TRAINMEM " report old"), 0);
}

static void assert_refusal(struct exit exit, const char *words) {
  assert_exit(exit, 2);
  assert_contains(exit.err, words);
}

static void a_run_of_format_1_resumes_to_the_unbroken_digest(void **state) {
  const char *job = "old/scenario.json " MODEL "steps=6";
  copy_and_open("run");
  assert_refusal(shell(TRAINMEM " run %s precision=bf16 --ranks 2 --out old --resume", job),
                 "precision was fp32 and would be bf16");
  assert_refusal(shell(TRAINMEM " run %s --out old --resume", job),
                 "micro_size) was 8 and would be 4");
  struct run whole = run_job(2, "%s", job);
  struct run run = resume_job(&(struct run){.folder = {"old"}}, 2, "%s", job);
  assert_exit(run.exit, 0);
  assert_null(strstr(run.exit.err, "changed on resuming"));
  assert_string_equal(digest_of(&run), digest_of(&whole));
  assert_int_equal(json_array_size(run_lines(&run, "steps.jsonl")), 6);
  assert_true(json_equal(struck_faults(&run), struck_faults(&whole)));
  assert_true(json_is_null(json_at(run.result, "started_at")));
}

static void a_campaign_of_format_1_extends_as_an_unbroken_one(void **state) {
  copy_and_open("campaign");
  assert_refusal(shell(CAMPAIGN "seed=2 --out old"), "seed was 1 and would be 2");
  assert_refusal(shell(CAMPAIGN "faults.0.acceleration=5 --out old"), "faults.0.acceleration");
  assert_refusal(shell(CAMPAIGN "--ranks 2 --out old"), "--ranks was 1 and would be 2");
  assert_exit(shell(CAMPAIGN "--trials 12 --out old"), 0);
  assert_exit(shell(CAMPAIGN "--trials 12 --out new"), 0);
  /* How many words a wide fault's trial decodes depends on how the version that ran it recovers. */
  assert_string_equal(shell("cut -d, -f1-11,15- old/trials.csv").out,
                      shell("cut -d, -f1-11,15- new/trials.csv").out);
  assert_string_equal(shell("tail -n 6 old/trials.csv").out, shell("tail -n 6 new/trials.csv").out);
  assert_contains(shell("cut -d, -f1-17 old/trials.csv").out,
                  read_text(FIXTURES "/format-1/campaign/trials.csv", NULL));
  assert_string_equal(read_text("old/outcomes.csv", NULL), read_text("new/outcomes.csv", NULL));
}

/* Version 0.1 scored none of these trials as diverged. */
static void trials_that_format_1_judged_by_their_loss_are_run_again(void **state) {
  const char *campaign = TRAINMEM
      " campaign steps=2 batch.seq_len=4 memory.ecc=none --trials 6 "
      "'faults=[{kind: bit, region: gradients, tensor: model.norm.weight, bit: 30, step: 2}]'";
  copy_and_open("campaign-real");
  /* Under `real`, the fault-free digest is that of the OpenBLAS kernel that the fixture had. */
  json_t *result = read_json("old/result.json");
  struct error error;
  json_put(result, "reference", json_object());
  assert_ok(json_publish("old/result.json", result, true, &error));
  struct exit exit = shell("%s --out old", campaign);
  assert_exit(exit, 0);
  assert_contains(exit.err, "running 4 trials again");
  assert_int_equal(json_count_at(read_json("old/result.json"), "effects.diverged.count"), 6);
  assert_null(strstr(shell("%s --out old", campaign).err, "trials again"));
}

/* Version 0.1 gave this one exit code 0, though a rank was killed. */
static void an_unstable_burn_in_of_format_1_does_not_pass(void **state) {
  assert_exit(shell("cp -r '" FIXTURES "/format-1/burn-in' old"), 0);
  assert_exit(shell(TRAINMEM " status old"), 5);
  assert_exit(shell(TRAINMEM " run --resume --out old"), 5);
}

static void a_sweep_of_format_1_takes_more_repeats(void **state) {
  copy_and_open("sweep");
  assert_refusal(shell(SWEEP "seed=2 --out old"), "seed was unset and would be 2");
  assert_exit(shell(SWEEP "--repeat 2 --out old"), 0);
  assert_exit(shell(SWEEP "--repeat 3 --out old"), 0);
  const json_t *rows = json_at(read_json("old/sweep.json"), "rows");
  for (size_t i = 0; i < 2; i++) {
    assert_int_equal(json_count_at(json_array_get(rows, i), "figures.step_s.count"), 3);
    assert_true(json_is_string(json_at(json_array_get(rows, i), "digest")));
  }
  assert_string_equal(json_text_at(read_json("old/row1-run3/scenario.json"), "checkpoint.every"),
                      "off");
}

RUN_TESTS(TEST(trials_that_format_1_judged_by_their_loss_are_run_again),
          TEST(an_unstable_burn_in_of_format_1_does_not_pass),
          TEST(a_run_of_format_1_resumes_to_the_unbroken_digest),
          TEST(a_campaign_of_format_1_extends_as_an_unbroken_one),
          TEST(a_sweep_of_format_1_takes_more_repeats))
