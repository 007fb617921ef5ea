/* The classes of faults in real runs and campaigns, and how a single rank's time is accounted for.
 */
#include "fault/inject/fault.h"
#include "tests/support/launch.h"

#define JOB "compute=stream batch.seq_len=8 'model=" FIXTURES "/llama' "

/* The result's counts must be those of the lines of faults.jsonl. */
static void assert_classes(const struct run *run, int masked, int ce, int due, int sdc) {
  const int expected[CLASS_COUNT] = {masked, ce, due, sdc};
  const json_t *lines = run_lines(run, "faults.jsonl");
  for (int i = 0; i < CLASS_COUNT; i++) {
    const char *name = fault_class_names[i];
    int in_lines = 0;
    for (size_t line = 0; line < json_array_size(lines); line++)
      in_lines += strcmp(json_text_at(json_array_get(lines, line), "class"), name) == 0;
    double in_result = json_figure_at(json_at(run->result, "faults.classes"), name);
    check(in_result == expected[i] && in_lines == expected[i], "%s\n%s: %g, and %d lines, not %d",
          run->exit.command, name, in_result, in_lines, expected[i]);
  }
}

static void every_injected_fault_has_one_class(void **state) {
  struct run run =
      run_job(1, JOB "steps=3 'faults=[{kind: bit, region: master, step: 1}, "
                     "{kind: double, region: weights, step: 1}, "
                     "{kind: slow, delay: 1ms, step: 1}, "
                     "{kind: double, region: master, step: 2}, {kind: bit, step: 3}]'");
  assert_exit(run.exit, 3);
  assert_int_equal(count_of(&run, "faults.outcomes.not_injected"), 1);
  assert_classes(&run, 1, 1, 2, 0);
  struct exit exit = shell(TRAINMEM " report %s --export figures", run.folder.text);
  assert_exit(exit, 0);
  assert_contains(read_text("figures/fault-classes.csv", NULL), ",due,2,");
}

static void another_faults_stop_leaves_an_sdc_as_it_was_unless_it_is_rolled_back(void **state) {
  const char *job = JOB "steps=4 memory.ecc=none --ranks 1 "
                        "'faults=[{kind: bit, region: master, step: 1}, {kind: kill, step: 3}]'";
  struct run killed = run_job(1, "%s checkpoint.every=off", job);
  assert_exit(killed.exit, 3);
  assert_classes(&killed, 0, 0, 1, 1);
  struct run relaunched = run_job(1, "%s 'checkpoint.every=100 steps'", job);
  assert_exit(relaunched.exit, 0);
  assert_classes(&relaunched, 1, 0, 1, 0);
}

/* Writes the first silent trial of this class to fault.jsonl, for a run to replay. */
static void save_silent_trial(const json_t *trials, const char *class_name) {
  for (size_t i = 0; i < json_array_size(trials); i++) {
    const json_t *trial = json_array_get(trials, i);
    if (strcmp(json_text_at(trial, "outcome"), "silent") == 0 &&
        strcmp(json_text_at(trial, "class"), class_name) == 0) {
      assert_int_equal(json_dump_file(trial, "fault.jsonl", 0), 0);
      return;
    }
  }
  fail_at(__FILE__, __LINE__, "no silent trial is %s", class_name);
}

static void a_fault_that_is_used_and_then_stops_its_trial_is_due(void **state) {
  struct exit exit = shell(TRAINMEM " campaign " JOB "steps=3 --trials 100 --out columns "
                                    "'faults=[{kind: column, permanent: true, region: moment1}]'");
  assert_exit(exit, 0);
  const json_t *trials = read_json_lines("columns/trials.jsonl");
  const char *replay = JOB "steps=3 'faults=[{replay: fault.jsonl}]'";

  save_silent_trial(trials, "due");
  struct run stopped = run_job(1, "%s", replay);
  assert_exit(stopped.exit, 3);
  assert_int_equal(count_of(&stopped, "faults.outcomes.silent"), 1);
  assert_classes(&stopped, 0, 0, 1, 0);
  struct run restarted = run_job(1, "%s recovery.on_loss=restart", replay);
  assert_int_equal(count_of(&restarted, "mttf.losses"), 1);
  assert_classes(&restarted, 0, 0, 1, 0);

  save_silent_trial(trials, "sdc");
  struct run corrupt = run_job(1, "%s", replay);
  assert_exit(corrupt.exit, 4);
  assert_classes(&corrupt, 0, 0, 0, 1);
}

static void a_lone_rank_waits_for_nobody(void **state) {
  struct run run = run_job(1, JOB "steps=1");
  const json_t *rank = json_array_get(json_at(run.result, "ranks"), 0);
  assert_near(json_figure_at(run.result, "time.idle"), 0, 0);
  assert_near(json_figure_at(rank, "time.idle"), 0, 0);
  assert_string_not_equal(json_text_at(run.result, "bandwidth.bound_by"), "idle");
  assert_null(strstr(shell(TRAINMEM " status %s", run.folder.text).out, "other ranks"));
  double spent_s = 0;
  const char *activity = NULL;
  json_t *seconds = NULL;
  json_object_foreach(json_at(run.result, "time"), activity, seconds) {
    spent_s += json_number_value(seconds);
  }
  assert_near(spent_s, json_figure_at(run.result, "wall_s"), 1e-6);
}

static void a_host_that_loses_its_state_counts_as_a_fatal_failure(void **state) {
  struct run run = run_job(1, JOB "steps=3 layout=per-host recovery.on_loss=restart "
                                  "'faults=[{kind: double, region: master, step: 2}]'");
  assert_exit(run.exit, 3);
  assert_int_equal(count_of(&run, "mttf.losses"), 1);
  assert_contains(shell(TRAINMEM " status %s", run.folder.text).out, "from 1 fatal failure");
}

RUN_TESTS(TEST(every_injected_fault_has_one_class),
          TEST(another_faults_stop_leaves_an_sdc_as_it_was_unless_it_is_rolled_back),
          TEST(a_fault_that_is_used_and_then_stops_its_trial_is_due),
          TEST(a_lone_rank_waits_for_nobody),
          TEST(a_host_that_loses_its_state_counts_as_a_fatal_failure))
