/* `trainmem sweep`, with real runs, signals and kills. */
#include <signal.h>

#include "tests/support/launch.h"

#define SWEEP TRAINMEM " sweep compute=stream batch.seq_len=8 --out o "

/* This sweep's second row never ends by itself. */
#define ENDLESS SWEEP "steps=1,1e9,2"

static const json_t *row_of(size_t row) {
  return json_array_get(json_at(read_json("o/sweep.json"), "rows"), row);
}

static void assert_statuses(const char *expected) {
  char statuses[200] = "";
  text_format(statuses, sizeof statuses, "%s:", json_text_at(read_json("o/sweep.json"), "status"));
  for (size_t row = 0; row_of(row); row++)
    text_append(statuses, sizeof statuses, " %s", json_text_at(row_of(row), "status"));
  assert_string_equal(statuses, expected);
}

/* The shell's process becomes the sweep's, which a test could not otherwise kill. */
static struct process start_sweep(const char *command) {
  return start("sh -c 'echo $$ >pid; exec \"$@\"' sh %s", command);
}

static void signal_sweep(int number) {
  pid_t pid = (pid_t)strtol(read_text("pid", NULL), NULL, 10);
  check(pid > 1, "the sweep left no pid");
  assert_int_equal(kill(pid, number), 0);
}

static void every_outcome_is_a_row_and_more_repeats_add_runs(void **state) {
  const char *command =
      SWEEP "steps=3 'faults=[],[{kind: double, region: master, step: 2}],[{kind: bogus}]'";
  struct exit first = shell("%s --json", command);
  assert_exit(first, 0);
  assert_true(json_equal(keep(json_loads(first.out, 0, NULL)), read_json("o/sweep.json")));
  assert_statuses("completed: completed unrecoverable refused");
  assert_contains(json_text_at(row_of(1), "error"), "no second copy");
  assert_contains(json_text_at(row_of(2), "error"), "'bogus' is not available");
  const json_t *result = read_json("o/row1-run1/result.json");
  assert_string_equal(json_text_at(row_of(0), "digest"), json_text_at(result, "digest"));
  assert_near(json_figure_at(row_of(0), "figures.wall_s.median"), json_figure_at(result, "wall_s"),
              0);

  struct exit more = shell("%s --repeat 3", command);
  assert_exit(more, 0);
  assert_contains(more.err, "6 of 9 runs to do\n");
  assert_contains(more.err, "[6/9] faults=[{kind: bogus}]  refused");
  assert_contains(more.err, "[7/9] faults=[]  completed");
  assert_true(json_equal(result, read_json("o/row1-run1/result.json")));
  assert_int_equal(json_count_at(row_of(0), "figures.step_s.count"), 3);
  assert_string_equal(json_text_at(row_of(0), "digest"), json_text_at(result, "digest"));
  assert_int_equal(occurrences(read_text("o/sweep.csv", NULL), "\n"), 1 + 3);
  assert_int_equal(occurrences(read_text("o/runs.csv", NULL), "\n"), 1 + 9);

  struct exit again = shell("%s --repeat 2", command);
  struct exit status = shell(TRAINMEM " status o");
  assert_contains(again.err, "0 of 9 runs to do");
  assert_exit(status, 0);
  assert_contains(status.out, "sweep completed: 9 of 9 runs");
  assert_string_equal(status.out, more.out);
  assert_int_equal(shell(TRAINMEM " run --out o").code, 2);
  assert_int_equal(shell(TRAINMEM " compare o o").code, 2);
}

static void it_carries_on_after_a_stop_and_a_kill(void **state) {
  struct process process = start_sweep(ENDLESS);
  pid_t rank = await_rank("o/row2-run1", 0);
  const json_t *first = read_json("o/row1-run1/result.json");
  struct exit second = shell(ENDLESS);
  assert_exit(second, 2);
  assert_contains(second.err, "a sweep is running");
  write_text("o/row2-run1/notes", "mine");
  signal_sweep(SIGINT);
  struct exit stopped = finish(process);
  assert_exit(stopped, 6);
  assert_contains(stopped.out, "sweep stopped: 1 of 3 runs");
  assert_statuses("stopped: completed pending pending");
  await_state(rank, "XZ");
  assert_false(path_exists("o/row2-run1/result.json") || path_exists("o/row2-run1/checkpoints"));
  assert_string_equal(read_text("o/row2-run1/notes", NULL), "mine");

  process = start_sweep(ENDLESS);
  rank = await_rank("o/row2-run1-2", 0);
  write_text("o/row2-run1-2/notes", "mine");
  signal_sweep(SIGKILL);
  finish(process);
  await_state(rank, "XZ");
  assert_statuses("running: completed pending pending");
  assert_int_equal(shell(TRAINMEM " status o").code, 1);

  process = start_sweep(ENDLESS);
  kill(await_rank("o/row2-run1-3", 0), SIGKILL);
  assert_false(path_exists("o/row2-run1-2/steps.jsonl"));
  struct exit ended = finish(process);
  assert_exit(ended, 0);
  assert_statuses("completed: completed failed completed");
  assert_contains(json_text_at(row_of(1), "error"), "killed by signal 9");
  assert_true(json_equal(first, read_json("o/row1-run1/result.json")));
}

static void stopping_the_current_run_stops_the_sweep(void **state) {
  struct process process = start_sweep(SWEEP "steps=1e9,1");
  kill(await_rank("o/row1-run1", 0), SIGTERM);
  struct exit exit = finish(process);
  assert_exit(exit, 6);
  assert_statuses("stopped: pending pending");
  assert_false(path_exists("o/row1-run1"));
}

static void ranks_are_an_axis_and_do_not_outlive_a_killed_sweep(void **state) {
  struct process process =
      start_sweep(SWEEP "steps=2,1e9 pipeline.stages=2 --ranks 1,2 --mpi-args '--bind-to none'");
  pid_t ranks[] = {await_rank("o/row4-run1", 0), await_rank("o/row4-run1", 1)};
  signal_sweep(SIGKILL);
  finish(process);
  await_state(ranks[0], "XZ");
  await_state(ranks[1], "XZ");
  assert_statuses("running: refused completed refused pending");
  assert_string_equal(json_text_at(row_of(1), "values.ranks"), "2");
  assert_int_equal(json_count_at(read_json("o/row2-run1/result.json"), "machine.ranks"), 2);
  assert_true(json_figure_at(row_of(1), "figures.message_bytes.median") > 0);
}

static void it_is_refused_under_a_launcher_and_finds_a_folder_by_itself(void **state) {
  struct exit exit = shell(PLAIN_MPIRUN " -n 1 " TRAINMEM " sweep seed=1,2");
  assert_contains(exit.err, "without mpirun");
  exit = shell(TRAINMEM " sweep sede=1,2");
  assert_exit(exit, 2);
  assert_false(path_exists("runs"));
  exit = shell(TRAINMEM " sweep pipeline.stages=2");
  assert_exit(exit, 0);
  exit = shell("cat runs/*/sweep.csv");
  assert_contains(exit.out, "\n1,1,1,refused,2,");
}

static void a_launchers_reason_is_kept_in_the_row(void **state) {
  struct exit exit = shell(SWEEP "--ranks 2 --mpi-args=--no-such-flag");
  assert_exit(exit, 0);
  assert_statuses("completed: failed");
  assert_contains(exit.err, "no-such-flag");
  assert_contains(json_text_at(row_of(0), "error"), "above (");
}

RUN_TESTS(TEST(a_launchers_reason_is_kept_in_the_row),
          TEST(every_outcome_is_a_row_and_more_repeats_add_runs),
          TEST(it_carries_on_after_a_stop_and_a_kill),
          TEST(stopping_the_current_run_stops_the_sweep),
          TEST(ranks_are_an_axis_and_do_not_outlive_a_killed_sweep),
          TEST(it_is_refused_under_a_launcher_and_finds_a_folder_by_itself))
