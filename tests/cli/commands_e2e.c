/* The command line and the output folder, as scripts see them. */
#include <unistd.h>

#include "tests/support/launch.h"
#include "tests/support/samples.h"

static void assert_keys(const json_t *object, const char *keys) {
  char list[2048];
  char *rest = list;
  text_format(list, sizeof list, "%s", keys);
  for (const char *key = NULL; (key = strsep(&rest, " "));)
    check(json_at(object, key), "there is no key %s", key);
}

static void the_output_folder_has_every_promised_field(void **state) {
  struct run run = run_job(4, "demo");
  assert_exit(run.exit, 0);
  assert_contains(run.exit.err, "step 100/100  loss ");
  assert_keys(run.result, "schema version scenario.steps machine.hosts machine.cores machine.isa "
                          "machine.mpi status steps_completed "
                          "warnings digest model.parameters step_seconds.p50 step_seconds.p99 "
                          "step_seconds.max bytes.useful bytes.protection bytes.replay "
                          "bandwidth.sustained_gbps bandwidth.ceiling_gbps bandwidth.bound_by "
                          "time.compute time.memory time.comm time.idle time.data "
                          "time.recovery memory.planned_bytes memory.peak_rss_bytes faults.planned "
                          "faults.unexpected faults.retired_bytes "
                          "faults.population recovery.correct.p50_s recovery.refetch.p99_s "
                          "recovery.rebuild.max_s recovery.replay.phases goodput "
                          "sync.max_staleness cache.hit_rate cache.messages.weights");
  assert_keys(json_array_get(json_at(run.result, "hosts"), 0),
              "name gbps ceiling_gbps covered_fraction edac_ce edac_ue unexpected verdict reason");
  assert_keys(json_array_get(run_lines(&run, "steps.jsonl"), 99),
              "step t_s seconds useful_bytes launch loss");
  assert_keys(json_array_get(run_lines(&run, "events.jsonl"), 1),
              "t_s event host rank region offset rung phases");
  assert_keys(json_array_get(run_lines(&run, "faults.jsonl"), 0),
              "id kind permanent rank region tensor offset bits step t_struck_s t_detected_s "
              "outcome words_corrected words_detected words_silent");
  assert_keys(read_json(path_join(run.folder.text, "regions.3.json").text), "pid host regions");

  double wall_s = json_figure_at(run.result, "wall_s");
  double spent_s = 0;
  const char *name = NULL;
  json_t *seconds = NULL;
  json_object_foreach(json_at(json_array_get(json_at(run.result, "ranks"), 0), "time"), name,
                      seconds) {
    spent_s += json_real_value(seconds);
  }
  assert_near(spent_s, wall_s, 1e-6);
  assert_near(json_figure_at(run.result, "bandwidth.sustained_gbps"),
              json_figure_at(run.result, "bytes.useful") / wall_s / 1e9, 1e-6);

  struct exit status = shell(TRAINMEM " status %s", run.folder.text);
  assert_exit(status, 0);
  assert_contains(status.out, digest_of(&run));
  /* A busy machine adds a row, of up to two lines, about a straggler. */
  assert_true(occurrences(status.out, "\n") <= (strstr(status.out, "straggler") ? 30 : 28));

  struct error error;
  assert_ok(json_publish("again.json", json_at(run.result, "scenario"), true, &error));
  struct run again = run_job(4, "again.json");
  assert_string_equal(digest_of(&again), digest_of(&run));
  assert_true(
      json_equal(json_at(again.result, "faults.outcomes"), json_at(run.result, "faults.outcomes")));
}

static void plain_mpirun_gives_the_same_run_and_status_gives_its_code(void **state) {
  const char *job = "steps=4 pipeline.stages=2 'faults=[{kind: double, region: master, step: 3}]'";
  struct run supervised =
      run_job(2, "%s recovery.redundancy=mirror --mpi-args '--tag-output -x \"A=b c\"'", job);
  struct exit plain = shell(
      PLAIN_MPIRUN " -n 2 " TRAINMEM " run %s recovery.redundancy=mirror --json --out good", job);
  assert_exit(plain, 0);
  assert_string_equal(json_text_at(keep(json_loads(plain.out, 0, NULL)), "digest"),
                      digest_of(&supervised));
  plain = shell(PLAIN_MPIRUN " -n 2 " TRAINMEM " run %s --out bad", job);
  assert_exit(plain, 3);
  assert_int_equal(occurrences(plain.out, "unrecoverable"), 1);
  struct exit status = shell(TRAINMEM " status bad --json");
  assert_exit(status, 3);
  assert_true(json_equal(keep(json_loads(status.out, 0, NULL)), read_json("bad/result.json")));
}

static void check_refused(struct exit exit, const char *words) {
  assert_exit(exit, 2);
  check(occurrences(exit.err, "trainmem: ") == 1 && strstr(exit.err, words),
        "%s\nshould say '%s' once:\n%s", exit.command, words, exit.err);
  check(!path_exists("runs"), "%s\nwrote something", exit.command);
}

static void bad_input_gets_one_message_and_writes_nothing(void **state) {
  static const char *const cases[][2] = {
      {"s.yaml", "s.yaml:2: pipline: unknown key; did you mean pipeline?"},
      {"cache.block_size=4ms", "is not a size"},
      {"data.path=cut.bin", "cut.bin is truncated"},
      {"'model=" FIXTURES "/llama' data.path=t.bin", "outside the model's vocabulary of 83"},
      {"'model=" FIXTURES "/llama' weights=cut.safetensors", "cut.safetensors is truncated"},
      {"pipeline.stages=3", "2 ranks cannot be divided among 3 stages"},
      {"model=llama-3.1-405b", "use fit=90%"},
      {"--out used", "already holds a run"},
      {"--resume", "--resume needs --out"}};
  write_text("s.yaml", "steps: 2\npipline: {stages: 2}\n");
  write_raw_sample("t.bin");
  write_llmc_sample("cut.bin", 2);
  assert_int_equal(truncate("cut.bin", 1500), 0);
  write_bytes("cut.safetensors", read_text(FIXTURES "/llama/model.safetensors", NULL), 9000);
  write_text("used/steps.jsonl", "precious");
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    check_refused(shell("env TRAINMEM_MPIRUN=false " TRAINMEM " run %s --ranks 2", cases[i][0]),
                  cases[i][1]);
    check_refused(shell(PLAIN_MPIRUN " -n 2 " TRAINMEM " run %s", cases[i][0]), cases[i][1]);
  }
  assert_string_equal(read_text("used/steps.jsonl", NULL), "precious");
  assert_false(path_exists("used/journal"));
  check_refused(shell(PLAIN_MPIRUN " -n 2 " TRAINMEM " run --ranks 3"), "the launcher started 2");
  check_refused(shell(PLAIN_MPIRUN " -n 1 " TRAINMEM " run seed=1 : -n 1 " TRAINMEM " run seed=2"),
                "another scenario");
  check_refused(
      shell(TRAINMEM " run model=llama-3.1-405b --ranks 2 --mpi-args '--host localhost:2'"),
      "use fit=90%");
}

static void requests_that_cannot_be_met_say_why(void **state) {
  static const char *const cases[][2] = {
      {"run model=mixtral-8x7b compute=real", "real does not have mixture of experts"},
      {"run recovery.redundancy=mirror", "use --ranks 2 or more"},
      {"plan pipeline.stages=5 --ranks 5", "the model has 4"},
      {"plan model=gpt2 batch.seq_len=2048", "only 1024 positions"},
      {"plan fit=1kB", "even the smallest model"},
      {"plan 'faults=[{kind: bit, rank: 2}]' --ranks 2", "there is no rank 2"},
      {"plan 'faults=[{kind: bit, region: redundancy}]'", "no redundancy to strike"},
      {"plan 'faults=[{kind: bit, tensor: lm_head.wieght}]'", "such as lm_head.weight"},
      {"plan 'faults=[{kind: bit, tensor: model.norm.weight, index: 64}]'", "past the end"},
      {"plan 'faults=[{kind: bit, tensor: lm_head.weight, rank: 0}]' pipeline.stages=2 --ranks 2",
       "nothing in any region on rank 0"},
      {"plan 'faults=[{kind: bit, step: 1, rate: 1/step}]'", "both step and rate"},
      {"plan 'faults=[{step: 1}]'", "has no kind"},
      {"plan recovery.parity_shares=2 --ranks 4", "needs recovery.redundancy=parity"},
      {"plan recovery.redundancy=parity recovery.parity_shares=2 --ranks 2",
       "use --ranks 3 or more"},
      {"plan 'faults=[{kind: bit, acceleration: 5}]'", "only with a table"},
      {"plan 'faults=[{kind: bit, table: jaguar}]'", "more than one origin"},
      {"plan 'faults=[{table: jaguar, acceleration: 1e18}]'", "faster than they can be recorded"},
      {"campaign", "needs some to draw from"},
      {"campaign 'faults=[{kind: bit}, {kind: row, rate: 1/step}]'", "cannot be weighed"},
      {"ecc ssc-dsd --errors 3", "sample them with --trials"},
      {"ecc hamming", "name a code"},
      {"run --ranks 2 --mpi-args '--output-filename o'", "cannot go to files"},
      {"run --ranks 0", "--ranks: '0'"},
      {"run --mpi-args=-v", "only when trainmem starts MPI"},
      {"run --out /dev/null/x", "is not a folder"},
      {"status nowhere", "holds no run"},
      {"train", "not a command of this version"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++)
    check_refused(shell(TRAINMEM " %s", cases[i][0]), cases[i][1]);
  check_refused(shell("env SLURM_STEP_NUM_TASKS=4 " TRAINMEM " run"), "srun --mpi=pmix");
  struct exit exit = shell(TRAINMEM " plan stpes=1 --json");
  assert_int_equal(json_count_at(keep(json_loads(exit.out, 0, NULL)), "exit_code"), 2);
  exit = shell("env TRAINMEM_MPIRUN=/nowhere " TRAINMEM " run --ranks 2");
  assert_exit(exit, 1);
  assert_contains(exit.err, "cannot run mpirun");
}

static void plan_reports_without_allocating(void **state) {
  json_t *plan = plan_job(4, "pipeline.stages=4 batch.microbatches=8");
  assert_near(json_figure_at(plan, "pipeline.idle_fraction"), 3.0 / 11, 1e-12);
  assert_true(
      json_equal(json_at(plan, "pipeline.in_flight"), keep(json_pack("[iiii]", 4, 3, 2, 1))));
  assert_true(json_is_true(json_at(plan, "memory.fits")));
  plan = plan_job(16384, "model=llama-3.1-405b pipeline.stages=16");
  assert_int_equal(json_count_at(plan, "memory.regions.master.total_bytes"),
                   4 * UINT64_C(405853388800));
  assert_true(json_is_false(json_at(plan, "memory.fits")));
  plan_job(2, "model=llama-3.1-405b cache.block_size=256B 'faults=[{kind: bit, index: 5}]'");
}

static void summaries_name_a_tier_by_its_preset_and_count_one_step(void **state) {
  assert_contains(shell(TRAINMEM " plan cxl").out, "on a tier based on cxl-pool:");
  assert_contains(shell(TRAINMEM " plan 'memory.place.master={latency: 1us}'").out, "on a tier:");
  assert_contains(shell(TRAINMEM " run steps=1").out, "completed: 1 of 1 step in ");
  assert_contains(shell(TRAINMEM " run steps=2").out, "completed: 2 of 2 steps in ");
}

static void fit_comes_close_from_either_side(void **state) {
  static const char *const models[] = {"tiny", "gpt2", "llama-3-70b", "deepseek-v3"};
  for (size_t i = 0; i < COUNT_OF(models); i++) {
    char job[128];
    text_format(job, sizeof job, "model=%s 'fit=3 GB' pipeline.stages=2", models[i]);
    json_t *plan = plan_job(4, job);
    assert_in_range(json_count_at(plan, "memory.total_bytes"), 2700000000, 3000000000);
    assert_contains(json_text_at(plan, "model.fit"), "layers");
  }
  json_t *plan = plan_job(2, "fit=10%");
  assert_near(json_figure_at(plan, "memory.total_bytes") /
                  json_figure_at(plan, "memory.available_bytes"),
              0.099, 0.0011);
}

static void the_installed_program_finds_its_presets_anywhere(void **state) {
  struct exit exit =
      shell("'" CMAKE "' --install '" BUILD_DIR "' --prefix '%s'", path_absolute("prefix").text);
  assert_exit(exit, 0);
  assert_true(path_exists("prefix/share/trainmem/configs/models/bench-33m.json"));
  for (int twice = 0; twice < 2; twice++) {
    exit = shell("prefix/bin/trainmem run demo steps=2 --ranks 2");
    assert_exit(exit, 0);
    assert_contains(exit.out, "runs/2");
  }
}

static void the_reference_page_is_the_option_table(void **state) {
  struct exit tables = shell(TRAINMEM " help scenario --markdown");
  assert_contains(tables.out, "`recovery.timeout`");
  check(strstr(read_text(SOURCE_DIR "/docs/reference/scenario.md", NULL), tables.out),
        "docs/reference/scenario.md is out of date: paste in the output of `trainmem help scenario "
        "--markdown`");
  assert_contains(shell(TRAINMEM " run --help").out, "recovery.timeout");
  assert_contains(shell(TRAINMEM " status --help").out, "exit with its code");
}

RUN_TESTS(TEST(the_output_folder_has_every_promised_field),
          TEST(plain_mpirun_gives_the_same_run_and_status_gives_its_code),
          TEST(bad_input_gets_one_message_and_writes_nothing),
          TEST(requests_that_cannot_be_met_say_why), TEST(plan_reports_without_allocating),
          TEST(summaries_name_a_tier_by_its_preset_and_count_one_step),
          TEST(fit_comes_close_from_either_side),
          TEST(the_installed_program_finds_its_presets_anywhere),
          TEST(the_reference_page_is_the_option_table))
