/* Each rung, and each way of ending, with faults aimed to bring it about. */
#include "tests/support/launch.h"
#include "tests/support/samples.h"

#define JOB "steps=3 batch.seq_len=16 cache.block_size=16KiB data.path=t.bin "
#define MIRRORED JOB "pipeline.stages=2 recovery.redundancy=mirror "

static void each_region_is_recovered_by_its_rung(void **state) {
  static const char *const rungs[][2] = {{"weights", "refetch"},  {"master", "rebuild"},
                                         {"moment1", "rebuild"},  {"moment2", "rebuild"},
                                         {"gradients", "replay"}, {"activations", "replay"},
                                         {"data", "refetch"},     {"redundancy", "refetch"}};
  write_raw_sample("t.bin");
  struct run clean = run_job(4, MIRRORED);
  for (size_t i = 0; i < COUNT_OF(rungs); i++) {
    struct run run = run_job(
        4,
        MIRRORED "'faults=[{kind: bit, region: %s, step: 1}, {kind: double, region: %s, step: 2}]'",
        rungs[i][0], rungs[i][0]);
    const json_t *rung = json_at(json_at(run.result, "recovery"), rungs[i][1]);
    assert_exit(run.exit, 0);
    assert_string_equal(digest_of(&run), digest_of(&clean));
    assert_int_equal(count_of(&run, "faults.outcomes.corrected"), 1);
    assert_int_equal(count_of(&run, "faults.outcomes.recovered"), 1);
    assert_int_equal(count_of(&run, "recovery.correct.count"), 1);
    assert_int_equal(json_count_at(rung, "count"), 1);
    assert_int_equal(count_of(&run, "bytes.useful"), count_of(&clean, "bytes.useful"));
    assert_true(count_of(&run, "bytes.replay") > 0 && json_figure_at(run.result, "goodput") < 1);
    assert_near(json_figure_at(rung, "phases.detect") + json_figure_at(rung, "phases.agree") +
                    json_figure_at(rung, "phases.fetch") + json_figure_at(rung, "phases.verify") +
                    json_figure_at(rung, "phases.replay"),
                json_figure_at(rung, "max_s"), 1e-9);
    assert_string_equal(json_text_at(first_event(&run, "repair"), "region"), rungs[i][0]);
  }
}

/* With one microbatch, a matrix's gradient is first loaded when it is pushed. By the head's turn
 * the other blocks have been updated, and the replay must leave them alone. */
static void damage_half_way_through_an_update_is_recovered(void **state) {
  write_raw_sample("t.bin");
  struct run clean = run_job(4, MIRRORED "batch.microbatches=1");
  struct run run =
      run_job(4, MIRRORED "batch.microbatches=1 'faults=[{kind: double, region: gradients, tensor: "
                          "lm_head.weight, step: 2},"
                          "{kind: double, region: moment2, tensor: "
                          "model.layers.1.mlp.up_proj.weight, index: 3000, step: 2},"
                          "{kind: double, region: master, tensor: "
                          "model.layers.1.mlp.up_proj.weight, index: 3500, step: 3}]'");
  assert_exit(run.exit, 0);
  assert_string_equal(digest_of(&run), digest_of(&clean));
  assert_int_equal(count_of(&run, "faults.outcomes.recovered"), 3);
  assert_int_equal(count_of(&run, "bytes.useful"), count_of(&clean, "bytes.useful"));
}

/* After damaged weights, the stage's next load is the refetch's, of master. A script strikes
 * just that word just then. */
static void a_second_fault_during_a_repair_is_recovered(void **state) {
  write_raw_sample("t.bin");
  struct run first = run_job(
      2, MIRRORED
      "compute=stream 'faults=[{kind: double, region: weights, tensor: lm_head.weight, step: 2}]'");
  json_t *fault = json_array_get(run_lines(&first, "faults.jsonl"), 0);
  struct json_log script;
  struct error error;
  assert_ok(json_log_open(&script, "script.jsonl", &error));
  json_log_append(&script, json_deep_copy(fault));
  json_put(fault, "id", json_text("2"));
  json_put(fault, "region", json_text("master"));
  json_put(fault, "progress", json_figure(json_figure_at(fault, "progress") + 1e-6));
  json_log_append(&script, json_incref(fault));
  json_log_close(&script);

  struct run run = run_job(2, MIRRORED "compute=stream 'faults=[{replay: script.jsonl}]'");
  json_t *faults = run_lines(&run, "faults.jsonl");
  const json_t *in_master = json_array_get(faults, 0); /* it had to be repaired first */
  assert_exit(run.exit, 0);
  assert_string_equal(digest_of(&run), digest_of(&first));
  assert_int_equal(count_of(&run, "faults.outcomes.recovered"), 2);
  assert_string_equal(json_text_at(in_master, "region"), "master");
  assert_true(json_figure_at(in_master, "t_struck_s") >
              json_figure_at(json_array_get(faults, 1), "t_detected_s"));
}

static void without_a_code_a_flip_is_silent_and_changes_the_digest(void **state) {
  for (int ranks = 1; ranks <= 4; ranks += 3) {
    const char *job = ranks == 1 ? "steps=4 memory.ecc=none"
                                 : "steps=4 memory.ecc=none compute=stream pipeline.stages=2";
    struct run clean = run_job(ranks, "%s", job);
    struct run run =
        run_job(ranks, "%s 'faults=[{kind: bit, region: master, bit: 22, step: 2}]'", job);
    assert_exit(run.exit, 4);
    assert_string_equal(json_text_at(run.result, "status"), "corrupt");
    assert_int_equal(count_of(&run, "faults.outcomes.silent"), 1);
    assert_string_not_equal(digest_of(&run), digest_of(&clean));
  }
}

static void under_stream_the_lowest_bit_of_any_read_reaches_the_digest(void **state) {
  static const char *const regions[] = {"weights", "activations", "data"};
  struct run clean = run_job(1, "steps=2 compute=stream");
  for (size_t i = 0; i < 4 * COUNT_OF(regions); i++) {
    struct run run = run_job(1,
                             "steps=2 compute=stream memory.ecc=none 'faults=[{kind: bit, region: "
                             "%s, bit: 0, step: 2, count: %zu}]'",
                             regions[i % 3], 1 + i / 3);
    assert_exit(run.exit, 4);
    assert_string_not_equal(digest_of(&run), digest_of(&clean));
  }
}

static void an_unprotected_token_is_range_checked(void **state) {
  write_raw_sample("t.bin");
  struct run clean = run_job(1, JOB);
  struct run run =
      run_job(1, JOB "memory.ecc=none 'faults=[{kind: bit, region: data, bit: 30, step: 2}]'");
  assert_exit(run.exit, 0);
  assert_int_equal(count_of(&run, "faults.outcomes.recovered"), 1);
  assert_string_equal(digest_of(&run), digest_of(&clean));
}

static void a_double_in_master_without_redundancy_is_fatal(void **state) {
  for (int ranks = 1; ranks <= 4; ranks += 3) {
    struct run run = run_job(ranks, "steps=5 'faults=[{kind: double, region: master, tensor: "
                                    "lm_head.weight, step: 3}, {kind: bit, step: 5}]'");
    assert_exit(run.exit, 3);
    assert_string_equal(json_text_at(run.result, "status"), "unrecoverable");
    assert_contains(run.exit.err, "lost master of lm_head.weight");
    assert_int_equal(count_of(&run, "steps_completed"), 2);
    assert_int_equal(json_array_size(run_lines(&run, "steps.jsonl")), 2);
    assert_int_equal(count_of(&run, "bytes.useful"),
                     2 * json_count_at(plan_job(ranks, ""), "bytes.useful"));
    assert_int_equal(count_of(&run, "faults.outcomes.fatal"), 1);
    assert_int_equal(count_of(&run, "faults.outcomes.not_injected"), 1);
    assert_true(json_is_null(json_at(run.result, "digest")));
    assert_string_equal(json_text_at(first_event(&run, "loss"), "region"), "master");
  }
}

static void damage_to_both_copies_or_too_many_replays_is_an_honest_stop(void **state) {
  char script[512] = "";
  for (int rank = 0; rank < 2; rank++)
    text_append(
        script, sizeof script,
        "{\"id\": \"%d\", \"kind\": \"double\", \"rank\": %d, \"region\": \"%s\", \"offset\": 800, "
        "\"bits\": [1, 2], \"word_bytes\": 8, \"step\": 2, \"progress\": 0}\n",
        rank + 1, rank, rank ? "redundancy" : "master");
  write_text("script.jsonl", script);
  struct run both =
      run_job(2, "steps=3 recovery.redundancy=mirror 'faults=[{replay: script.jsonl}]'");
  assert_exit(both.exit, 3);
  assert_contains(both.exit.err, "both damaged");
  for (int doubles = 3; doubles <= 4; doubles++) {
    char faults[512] = "";
    for (int layer = 0; layer < doubles; layer++)
      text_append(
          faults, sizeof faults,
          "{kind: double, region: gradients, tensor: layers.%d.mlp.up_proj.weight, step: 2},",
          layer);
    struct run run = run_job(1, "steps=3 'faults=[%s]'", faults);
    assert_exit(run.exit, doubles == 3 ? 0 : 3);
    assert_int_equal(count_of(&run, "faults.outcomes.recovered"), 3);
  }
}

static void an_aimed_fault_strikes_the_named_bit(void **state) {
  struct run run = run_job(2, "steps=2 'faults=[{kind: bit, region: moment1, tensor: "
                              "lm_head.weight, index: 7, bit: 22, step: 2}]'");
  const json_t *fault = json_array_get(run_lines(&run, "faults.jsonl"), 0);
  const json_t *detection = first_event(&run, "detection");
  assert_string_equal(json_text_at(fault, "tensor"), "lm_head.weight");
  assert_int_equal(json_count_at(fault, "index"), 7);
  assert_int_equal(json_integer_value(json_array_get(json_at(fault, "bits"), 0)), 32 + 22);
  assert_int_equal(json_count_at(fault, "step"), 2);
  assert_int_equal(json_count_at(detection, "rank"), json_count_at(fault, "rank"));
  assert_int_equal(json_count_at(detection, "offset"), json_count_at(fault, "offset"));
  assert_true(json_figure_at(fault, "t_detected_s") >= json_figure_at(fault, "t_struck_s"));
}

static void unaimed_faults_are_uniform_over_allocated_bits(void **state) {
  const char *job = "steps=40 batch.seq_len=8 compute=stream recovery.redundancy=mirror "
                    "'faults=[{kind: bit, rate: 100/step}]'";
  struct run run = run_job(2, "%s", job);
  json_t *faults = run_lines(&run, "faults.jsonl");
  json_t *regions = json_at(plan_job(2, job), "memory.regions");
  double total = (double)json_array_size(faults);
  double in_check_bits = 0;
  double in_mirror = 0;
  for (size_t i = 0; i < json_array_size(faults); i++) {
    const json_t *fault = json_array_get(faults, i);
    in_check_bits += json_integer_value(json_array_get(json_at(fault, "bits"), 0)) >= 64;
    in_mirror += strcmp(json_text_at(fault, "region"), "redundancy") == 0;
  }
  assert_near(total, 4000, 320); /* each is five standard errors */
  assert_near(in_check_bits / total, 1.0 / 9, 0.025);
  assert_near(in_mirror / total,
              json_figure_at(regions, "redundancy.total_bytes") /
                  (8 * json_figure_at(regions, "check_bits.total_bytes")),
              0.032);
  assert_true(count_of(&run, "faults.outcomes.overwritten") > 0 &&
              count_of(&run, "faults.outcomes.latent") > 0);
  struct run again = run_job(2, "%s isa=scalar", job);
  assert_true(
      json_equal(json_at(run.result, "faults.outcomes"), json_at(again.result, "faults.outcomes")));
}

static void a_rate_can_be_by_the_clock(void **state) {
  struct run run = run_job(1, "steps=40 'faults=[{kind: bit, rate: 1000/s, count: 20}]'");
  assert_exit(run.exit, 0);
  assert_in_range(count_of(&run, "faults.planned"), 1, 20);
}

RUN_TESTS(TEST(each_region_is_recovered_by_its_rung),
          TEST(damage_half_way_through_an_update_is_recovered),
          TEST(a_second_fault_during_a_repair_is_recovered),
          TEST(without_a_code_a_flip_is_silent_and_changes_the_digest),
          TEST(under_stream_the_lowest_bit_of_any_read_reaches_the_digest),
          TEST(an_unprotected_token_is_range_checked),
          TEST(a_double_in_master_without_redundancy_is_fatal),
          TEST(damage_to_both_copies_or_too_many_replays_is_an_honest_stop),
          TEST(an_aimed_fault_strikes_the_named_bit),
          TEST(unaimed_faults_are_uniform_over_allocated_bits), TEST(a_rate_can_be_by_the_clock))
