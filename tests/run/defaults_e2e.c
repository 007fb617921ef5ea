/* What a run does when it is not told: checkpoints, the saved scenario, and state that is not
 * finite. */
#include <signal.h>

#include "tests/support/launch.h"

#define JOB "compute=stream batch.seq_len=4 "

static void a_long_run_outlives_a_dead_rank_without_being_asked(void **state) {
  struct process process =
      start(TRAINMEM
            " run " JOB "duration=1h --ranks 2 --out live "
            "'faults=[{kind: kill, rank: 1, step: 3}, {kind: double, region: master, step: 5}]'");
  await_event("live", "\"rung\": \"rollback\"");
  assert_int_equal(kill(process.pid, SIGTERM), 0);
  assert_exit(finish(process), 6);
  json_t *result = read_json("live/result.json");
  assert_true(json_is_true(json_at(result, "checkpoint.by_default")));
  assert_int_equal(json_count_at(result, "recovery.relaunch.count"), 1);
}

static void short_runs_and_those_that_say_off_take_no_checkpoint(void **state) {
  const char *loss = "'faults=[{kind: double, region: master, step: 3}]'";
  struct run off = run_job(1, JOB "duration=1h checkpoint.every=off %s", loss);
  struct run brief = run_job(1, JOB "duration=1h steps=5");
  assert_exit(off.exit, 3);
  assert_int_equal(count_of(&off, "checkpoint.count"), 0);
  assert_int_equal(count_of(&brief, "checkpoint.count"), 0);
  assert_true(json_equal(json_at(plan_job(1, "duration=72h"), "memory.regions"),
                         json_at(plan_job(1, "checkpoint.every=off"), "memory.regions")));
}

/* With no learning a gain stays at 1, and the top bit of its exponent then makes it infinite. */
static void state_that_is_not_finite_spares_the_last_finite_checkpoint(void **state) {
  struct run run = run_job(
      2, "steps=6 batch.seq_len=4 memory.ecc=none 'checkpoint.every=1 steps' 'faults=[{kind: bit, "
         "region: master, tensor: model.norm.weight, index: 0, bit: 30, step: 3}]' optimizer.lr=0 "
         "optimizer.weight_decay=0");
  assert_exit(run.exit, 4);
  assert_contains(run.exit.err, "the state of step 3 holds NaN or infinity");
  assert_string_equal(shell("ls %s/checkpoints", run.folder.text).out,
                      "step-000000002\nstep-000000005\nstep-000000006\n");
}

static void a_trial_that_leaves_infinity_in_a_moment_has_diverged(void **state) {
  assert_exit(
      shell(
          TRAINMEM
          " campaign steps=2 batch.seq_len=4 memory.ecc=none --trials 4 --out trials "
          "'faults=[{kind: bit, region: gradients, tensor: model.norm.weight, bit: 30, step: 2}]'"),
      0);
  const json_t *lines = read_json_lines("trials/trials.jsonl");
  for (size_t i = 0; i < 4; i++) {
    assert_true(json_is_number(json_at(json_array_get(lines, i), "loss")));
    assert_string_equal(json_text_at(json_array_get(lines, i), "effect"), "diverged");
  }
}

static void resume_alone_goes_on_with_the_saved_scenario_and_ranks(void **state) {
  const char *job = JOB "seed=7 memory.ecc=crc dram.row_model=off checkpoint.every=1h";
  struct run part = run_job(2, "%s steps=2", job);
  struct run whole = run_job(2, "%s steps=4", job);
  assert_true(json_equal(resume_job(&part, 1, "%s", "").result, part.result));
  struct run rest = resume_job(&part, 1, "steps=4");
  assert_recovered(&rest, &whole);
  assert_string_equal(json_text_at(rest.result, "scenario.memory.ecc"), "crc");
  assert_null(strstr(rest.exit.err, "warning"));
}

static void a_change_of_digest_on_resuming_is_announced(void **state) {
  const char *job = JOB "precision=bf16 checkpoint.every=1h";
  struct run part = run_job(2, "%s steps=1", job);
  struct run rest = resume_job(&part, 2, "%s steps=2 sharding.placement=replicated", job);
  assert_contains(rest.exit.err, "the digest is not that of an unbroken run");
}

/* A saved scenario spells out every key, which must not pass for the user having set it. */
static void only_a_changed_dram_refresh_is_said_to_change_nothing(void **state) {
  const char *warning = "dram.refresh changes nothing";
  assert_exit(shell(TRAINMEM " run " JOB "steps=1 dram.row_model=off --out no-rows"), 0);
  struct exit saved = shell(TRAINMEM " plan no-rows/scenario.json");
  assert_exit(saved, 0);
  assert_null(strstr(saved.out, warning));
  assert_contains(shell(TRAINMEM " plan no-rows/scenario.json dram.refresh=100").out, warning);
}

static void a_run_that_diverges_or_gets_no_fault_says_so(void **state) {
  struct exit diverged =
      shell(TRAINMEM
            " run steps=60 batch.seq_len=8 optimizer.lr=1 optimizer.eps=1e-30 optimizer.beta2=0");
  assert_contains(diverged.out, "but the training diverged");
  struct exit cut_short =
      shell(TRAINMEM " run " JOB "steps=1e9 duration=10ms 'faults=[{kind: bit, count: 5}]'");
  assert_contains(cut_short.err, "will almost surely give no faults");
  assert_contains(cut_short.out, "asks for faults, but none came");
}

static void one_stage_takes_a_context_that_no_message_could_hold(void **state) {
  plan_job(1, "model=llama-3-8b batch.seq_len=131072");
  struct exit sent =
      shell(TRAINMEM " plan model=llama-3-8b batch.seq_len=131072 pipeline.stages=2 --ranks 2");
  assert_exit(sent, 2);
  assert_contains(sent.err, "2 GiB of one message");
}

RUN_TESTS(TEST(a_run_that_diverges_or_gets_no_fault_says_so),
          TEST(a_long_run_outlives_a_dead_rank_without_being_asked),
          TEST(short_runs_and_those_that_say_off_take_no_checkpoint),
          TEST(state_that_is_not_finite_spares_the_last_finite_checkpoint),
          TEST(a_trial_that_leaves_infinity_in_a_moment_has_diverged),
          TEST(resume_alone_goes_on_with_the_saved_scenario_and_ranks),
          TEST(a_change_of_digest_on_resuming_is_announced),
          TEST(only_a_changed_dram_refresh_is_said_to_change_nothing),
          TEST(one_stage_takes_a_context_that_no_message_could_hold))
