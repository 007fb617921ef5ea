/* `trainmem report` on real runs: the figures must agree with the result and the logs. */
#include <signal.h>

#include "tests/support/launch.h"
#include "tests/support/pages.h"

#define JOB "compute=stream batch.seq_len=8 "

/* Exports to figures/, and checks every SVG. */
static json_t *report(const char *folder) {
  struct exit exit = shell(TRAINMEM " report '%s' --export figures --json", folder);
  assert_exit(exit, 0);
  json_t *written = keep(json_loads(exit.out, 0, NULL));
  const json_t *figures = json_at(written, "figures");
  assert_true(json_array_size(figures) > 0);
  for (size_t i = 0; i < json_array_size(figures); i++)
    assert_well_formed(read_text(json_text_at(json_array_get(figures, i), "svg"), NULL));
  return written;
}

static double first_cell(const char *figure, const char *prefix, size_t column) {
  return cell_at(csv_numbers(path_join("figures", figure).text, prefix), 0, column);
}

static void assert_figure(const char *figure, const char *prefix, size_t column, double expected) {
  assert_near(first_cell(figure, prefix, column), expected, 1e-9 * fabs(expected));
}

static void a_runs_figures_are_those_of_its_result_and_logs(void **state) {
  const char *job = "batch.seq_len=8 steps=5 pipeline.stages=2 recovery.redundancy=mirror "
                    "'faults=[{kind: bit, step: 2}, {kind: double, region: moment1, step: 4}]'";
  struct run run = run_job(2, "%s", job);
  const json_t *result = run.result;
  assert_string_equal(json_text_at(report(run.folder.text), "kind"), "run");
  const char *page = read_page(run.folder.text);
  assert_contains(page, "<h1>completed</h1><p>Exit code 0: state intact.");
  assert_contains(page, digest_of(&run));
  char slowest[48];
  text_format(slowest, sizeof slowest, "The slowest is rank %d ",
              (int)count_of(&run, "slowest_rank"));
  assert_contains(page, slowest);
  assert_near(bytes_under(csv_numbers("figures/bandwidth.csv", "useful,")) /
                  json_figure_at(result, "bytes.useful"),
              1, 1e-6);
  assert_figure("bandwidth.csv", "ceiling,", 2, json_figure_at(result, "bandwidth.ceiling_gbps"));
  assert_figure("bandwidth.csv", "fault: double,", 5, 1);
  assert_figure("bandwidth.csv", "recovery: rebuild,", 5, 1);
  assert_figure("loss.csv", "training loss,5,5,", 0, json_figure_at(result, "loss.last"));
  assert_figure("fault-outcomes.csv", "fault-outcomes,recovered,", 0, 1);
  assert_figure("recovery-phases.csv", "fetch,rebuild,", 1,
                json_figure_at(result, "recovery.rebuild.phases.fetch"));
  assert_figure("time.csv", "time,compute,", 0, json_figure_at(result, "time.compute"));
  assert_int_equal(json_array_size(csv_numbers("figures/pipeline.csv", "backward,stage 1,")), 4);
  assert_true(
      json_equal(json_at(result, "memory.regions"), json_at(plan_job(2, job), "memory.regions")));
  assert_figure("memory.csv", "planned,master,", 0,
                json_figure_at(result, "memory.regions.master.total_bytes"));
}

static void a_live_run_is_left_alone_and_a_killed_one_is_read_from_its_journals(void **state) {
  struct process process =
      start(TRAINMEM " run " JOB "duration=60s trace=on tracing.size=64KiB "
                     "'faults=[{kind: bit, region: master, step: 1}]' --out '<live>'");
  pid_t rank = await_rank("<live>", 0);
  assert_string_equal(json_text_at(report("<live>"), "status"), "running");
  size_t live_steps = json_array_size(csv_numbers("figures/bandwidth.csv", "useful,"));
  assert_int_equal(kill(rank, SIGKILL), 0);
  finish(process);
  assert_string_equal(json_text_at(report("<live>"), "trace"), "<live>/trace.json");
  assert_contains(read_page("<live>"), "trainmem run: &lt;live&gt;");
  assert_contains(read_page("<live>"), "<h1>failed</h1>");
  assert_contains(read_page("<live>"), "was last alive at 2");
  assert_false(path_exists("<live>/faults.jsonl"));
  assert_true(json_array_size(json_at(read_json("<live>/trace.json"), "traceEvents")) > 0);
  assert_figure("fault-outcomes.csv", "fault-outcomes,corrected,", 0, 1);
  assert_figure("bandwidth.csv", "fault: bit,", 5, 1);
  const json_t *steps = read_json_lines("<live>/steps.jsonl");
  assert_in_range(live_steps, 1, json_array_size(steps));
  assert_near(bytes_under(csv_numbers("figures/bandwidth.csv", "useful,")) /
                  json_figure_at(json_array_get(steps, 0), "useful_bytes"),
              json_array_size(steps), 1e-3);
}

static void rolled_back_steps_are_drawn_apart(void **state) {
  struct run run = run_job(1, JOB "steps=6 'checkpoint.every=100 steps' "
                                  "'faults=[{kind: double, region: moment1, step: 4}]'");
  double useful = json_figure_at(run.result, "bytes.useful");
  report(run.folder.text);
  assert_near(bytes_under(csv_numbers("figures/bandwidth.csv", "useful,")) / useful, 1, 1e-6);
  assert_near(bytes_under(csv_numbers("figures/bandwidth.csv", "rolled back,")) / useful, 0.5,
              1e-6);
  assert_figure("bandwidth.csv", "recovery: rollback,", 5, 1);
  assert_false(path_exists("figures/loss.csv"));
}

static void a_corrupt_run_says_so_first_and_the_report_still_succeeds(void **state) {
  struct run run =
      run_job(1, JOB "steps=2 memory.ecc=none 'faults=[{kind: bit, region: master, step: 1}]'");
  report(run.folder.text);
  assert_contains(read_page(run.folder.text), "verdict bad\"><h1>corrupt</h1><p>Exit code 4");
  assert_figure("bandwidth.csv", "trouble: silent,", 5, 1);
  struct exit exit = shell(TRAINMEM " report");
  assert_exit(exit, 2);
  exit = shell(TRAINMEM " report nowhere");
  assert_exit(exit, 2);
  assert_contains(exit.err, "nowhere is not a folder");
}

static void a_campaign_and_a_probe_beside_it_share_a_page(void **state) {
  struct exit exit =
      shell(TRAINMEM " campaign " JOB "steps=1 'faults=[{kind: bit}]' --trials 12 --out both");
  assert_exit(exit, 0);
  exit = shell(TRAINMEM " probe latency max_size=16KiB time=100us trials=1 --out both");
  assert_exit(exit, 0);
  assert_string_equal(json_text_at(report("both"), "kind"), "campaign");
  assert_contains(read_page("both"), "12 of 12 trials");
  const json_t *corrected = json_at(read_json("both/result.json"), "outcomes.corrected");
  const char *row = "\"share, with its 95% Wilson interval\",corrected,";
  assert_figure("trial-outcomes.csv", row, 0, json_figure_at(corrected, "count") / 12);
  assert_figure("trial-outcomes.csv", row, 2, json_figure_at(corrected, "high"));
  assert_figure("probe-latency.csv", "random,4096,", 0,
                json_figure_at(json_array_get(json_at(read_json("both/probe.json"), "points"), 0),
                               "random_ns"));
}

RUN_TESTS(TEST(a_runs_figures_are_those_of_its_result_and_logs),
          TEST(a_live_run_is_left_alone_and_a_killed_one_is_read_from_its_journals),
          TEST(rolled_back_steps_are_drawn_apart),
          TEST(a_corrupt_run_says_so_first_and_the_report_still_succeeds),
          TEST(a_campaign_and_a_probe_beside_it_share_a_page))
