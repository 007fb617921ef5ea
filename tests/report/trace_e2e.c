/* The Chrome trace of real runs. */
#include "report/export/chrome_trace.h"
#include "tests/support/launch.h"

#define JOB "compute=stream batch.seq_len=8 "

static json_t *events_of(const struct run *run) {
  return json_at(read_json(path_join(run->folder.text, TRACE_FILE).text), "traceEvents");
}

static int count_named(const json_t *events, const char *name) {
  int count = 0;
  for (size_t i = 0; i < json_array_size(events); i++)
    count += strcmp(json_text_at(json_array_get(events, i), "name"), name) == 0;
  return count;
}

static const json_t *find(const json_t *events, const char *name, uint64_t rank, uint64_t step,
                          uint64_t microbatch) {
  for (size_t i = 0; i < json_array_size(events); i++) {
    const json_t *event = json_array_get(events, i);
    if (strcmp(json_text_at(event, "name"), name) == 0 && json_count_at(event, "pid") == rank &&
        json_count_at(event, "args.step") == step &&
        json_count_at(event, "args.microbatch") == microbatch)
      return event;
  }
  fail_at(__FILE__, __LINE__, "rank %d has no %s in step %d", (int)rank, name, (int)step);
}

static double end_of(const json_t *event) {
  return json_figure_at(event, "ts") + json_figure_at(event, "dur");
}

/* A viewer cannot draw two spans of one rank that only partly overlap. */
static void assert_spans_nest(const json_t *events) {
  for (size_t i = 0; i < json_array_size(events); i++) {
    for (size_t j = 0; j < i; j++) {
      const json_t *outer = json_array_get(events, i);
      const json_t *inner = json_array_get(events, j);
      double start = json_figure_at(outer, "ts");
      check(json_count_at(outer, "pid") != json_count_at(inner, "pid") || !json_at(outer, "dur") ||
                !(json_figure_at(inner, "ts") < start - 0.01 && end_of(inner) > start + 0.01),
            "%s begins within %s", json_text_at(outer, "name"), json_text_at(inner, "name"));
    }
  }
}

/* No stage can begin a microbatch before the one that sends it has ended. */
static void assert_causal(const json_t *events, uint64_t steps, double slack_us) {
  for (uint64_t step = 1; step <= steps; step++) {
    for (uint64_t micro = 0; micro < 4; micro++) {
      assert_true(end_of(find(events, "forward", 0, step, micro)) <=
                  json_figure_at(find(events, "forward", 1, step, micro), "ts") + slack_us);
      assert_true(end_of(find(events, "backward", 1, step, micro)) <=
                  json_figure_at(find(events, "backward", 0, step, micro), "ts") + slack_us);
    }
  }
}

/* The mark's time is by the struck rank's run clock, and the spans' are by rank 0's. */
static void assert_fault_is_marked_in_step(const json_t *events, uint64_t step) {
  for (size_t i = 0; i < json_array_size(events); i++) {
    const json_t *mark = json_array_get(events, i);
    if (strcmp(json_text_at(mark, "cat"), "fault") != 0)
      continue;
    const json_t *span = find(events, "step", json_count_at(mark, "pid"), step, 0);
    assert_true(json_figure_at(mark, "ts") >= json_figure_at(span, "ts"));
    assert_true(json_figure_at(mark, "ts") <= end_of(span));
  }
}

static void a_trace_has_every_operation_in_causal_order_and_the_faults(void **state) {
  struct run run = run_job(2, JOB "steps=3 pipeline.stages=2 trace=on recovery.redundancy=mirror "
                                  "'faults=[{kind: double, region: moment1, step: 2}]'");
  json_t *events = events_of(&run);
  assert_int_equal(count_named(events, "step"), 2 * 3);
  assert_int_equal(count_named(events, "forward"), 2 * 3 * 4);
  assert_int_equal(count_named(events, "process_name"), 2);
  assert_int_equal(count_named(events, "fault: double"), 1);
  assert_int_equal(count_named(events, "repair: rebuild"), 1);
  assert_spans_nest(events);
  assert_causal(events, 3, 0);
  assert_fault_is_marked_in_step(events, 2);
  assert_true(end_of(find(events, "step", 0, 3, 0)) <= 1e6 * json_figure_at(run.result, "wall_s"));
}

/* In a time namespace, rank 1's clock is a day ahead. */
static void ranks_with_other_clocks_are_aligned(void **state) {
  if (shell("unshare -T --monotonic 86400 true").code != 0)
    skip();
  const char *job = TRAINMEM " run " JOB "steps=3 pipeline.stages=2 trace=on --out run";
  assert_exit(shell(PLAIN_MPIRUN " -n 1 %s : -n 1 unshare -T --monotonic 86400 %s", job, job), 0);
  json_t *events = events_of(&(struct run){.folder = {"run"}});
  find(events, "clock aligned", 1, 0, 0);
  double doubt_us = 0; /* the clocks are aligned more than once, and any of those may be in force */
  for (size_t i = 0; i < json_array_size(events); i++)
    doubt_us = fmax(doubt_us, json_figure_at(json_array_get(events, i), "args.within_us"));
  assert_true(doubt_us < 1e6);
  assert_causal(events, 3, doubt_us);
}

static void a_trace_begins_where_asked_and_keeps_to_its_size(void **state) {
  struct run run = run_job(
      1, JOB
      "steps=100 trace=on tracing.step=5 tracing.size=64KiB 'faults=[{kind: bit, rate: 9/step}]'");
  json_t *events = events_of(&run);
  assert_in_range(file_size(path_join(run.folder.text, TRACE_FILE).text), 60 * KIB, 64 * KIB);
  assert_int_equal(count_named(events, "tracing.size is reached"), 1);
  for (size_t i = 0; i < json_array_size(events); i++)
    assert_true(!json_at(json_array_get(events, i), "dur") ||
                json_count_at(json_array_get(events, i), "args.step") >= 5);
  find(events, "step", 0, 5, 0);
}

static void a_trace_outlives_a_relaunch_and_a_job_that_dies(void **state) {
  struct run run = run_job(
      2, JOB "steps=4 trace=on 'checkpoint.every=2 steps' 'faults=[{kind: kill, step: 4}]'");
  assert_int_equal(count_named(events_of(&run), "process_name"), 4);
  assert_spans_nest(events_of(&run));
  find(events_of(&run), "step", 1, 4, 0);
  run = run_job(2, JOB "steps=4 trace=on 'faults=[{kind: kill, step: 3}]'");
  assert_exit(run.exit, 3);
  assert_int_equal(count_named(events_of(&run), "step"), 2 * 2);
}

static void asynchronous_ranks_and_servers_are_traced(void **state) {
  struct run run = run_job(3, JOB "steps=4 trace=on sharding.placement=dedicated "
                                  "sharding.servers=1 sync.mode=ssp sync.staleness=2");
  assert_int_equal(count_named(events_of(&run), "step"), 3 * 4);
  assert_spans_nest(events_of(&run));
}

static void every_run_keeps_one_step_for_the_timeline(void **state) {
  struct run run = run_job(4, JOB "steps=5 pipeline.stages=2 pipeline.schedule=zb-h1");
  json_t *timeline = keep(trace_timeline(run.folder.text, run.result));
  const json_t *last = json_array_get(json_at(timeline, "stages"), 1);
  assert_false(path_exists(path_join(run.folder.text, TRACE_FILE).text));
  assert_int_equal(json_count_at(timeline, "step"), 3);
  assert_int_equal(json_count_at(last, "rank"), 2);
  assert_int_equal(count_named(json_at(last, "operations"), "weight gradient"), 4);
  assert_int_equal(json_array_size(json_at(last, "operations")), 3 * 4);
}

RUN_TESTS(TEST(a_trace_has_every_operation_in_causal_order_and_the_faults),
          TEST(ranks_with_other_clocks_are_aligned),
          TEST(a_trace_begins_where_asked_and_keeps_to_its_size),
          TEST(a_trace_outlives_a_relaunch_and_a_job_that_dies),
          TEST(asynchronous_ranks_and_servers_are_traced),
          TEST(every_run_keeps_one_step_for_the_timeline))
