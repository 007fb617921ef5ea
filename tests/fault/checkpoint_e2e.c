/* Checkpoints: rolling back to them, resuming from them, and what happens when they go bad. */
#include <signal.h>
#include <unistd.h>

#include "base/statistics.h"
#include "tests/support/jobs.h"

#define EVERY_4 "'checkpoint.every=4 steps' "
#define SMALL "'model=" FIXTURES "/llama-tied' batch.seq_len=8 "

static void lost_state_is_rolled_back(void **state) {
  struct run clean = run_job(2, "steps=12");
  struct run run = run_job(2, "steps=12 " EVERY_4 "'faults=[{kind: double, region: moment2, step: "
                              "2}, {kind: double, region: master, step: 7}]'");
  const json_t *repair = first_event(&run, "repair");
  assert_recovered(&run, &clean);
  assert_int_equal(count_of(&run, "recovery.rollback.count"), 2);
  assert_int_equal(count_of(&run, "faults.outcomes.recovered"), 2);
  assert_int_equal(json_array_size(run_lines(&run, "steps.jsonl")), 12 + 1 + 2);
  assert_true(count_of(&run, "bytes.replay") >= count_of(&clean, "bytes.useful") / 12 * 3);
  assert_int_equal(json_count_at(repair, "from_step"), 0);
  assert_true(json_is_boolean(json_at(repair, "page_cache")));
  assert_true(json_figure_at(repair, "phases.fetch") > 0 &&
              json_figure_at(repair, "phases.verify") > 0 &&
              json_figure_at(repair, "phases.replay") > 0);
  assert_true(json_figure_at(run.result, "goodput") < 1);
  assert_int_equal(count_of(&run, "checkpoint.count"), 4);
  assert_string_equal(shell("ls %s/checkpoints", run.folder.text).out,
                      "step-000000008\nstep-000000012\n");
}

static void stuck_cells_outlast_a_rollback_until_their_pages_are_retired(void **state) {
  const char *job =
      "steps=8 " EVERY_4 "'faults=[{kind: row, region: moment1, step: 6, permanent: true}]'";
  struct run clean = run_job(1, "steps=8");
  struct run run = run_job(1, "%s", job);
  assert_recovered(&run, &clean);
  assert_true(count_of(&run, "faults.retired_bytes") > 0);
  run = run_job(1, "%s memory.retire=off", job);
  assert_exit(run.exit, 3);
  assert_contains(run.exit.err, "memory does not hold the checkpoint");
  assert_int_equal(count_of(&run, "faults.outcomes.fatal"), 1);
}

static void retries_are_bounded_and_reset_by_progress(void **state) {
  const char *job = "steps=10 recovery.retries=2 " EVERY_4;
  struct run apart = run_job(1,
                             "%s 'faults=[{kind: double, region: master, step: 5}, {kind: double, "
                             "region: master, step: 6}, {kind: double, region: master, step: 7}]'",
                             job);
  assert_exit(apart.exit, 0);
  assert_int_equal(count_of(&apart, "recovery.rollback.count"), 3);
  struct run none =
      run_job(1, "%s recovery.retries=0 'faults=[{kind: double, region: master, step: 5}]'", job);
  assert_exit(none.exit, 3);
  assert_contains(none.exit.err, "recovery.retries");
  assert_int_equal(count_of(&none, "faults.outcomes.fatal"), 1);
  struct run resumed = resume_job(&none, 1, "%s", job);
  struct run clean = run_job(1, "steps=10");
  assert_recovered(&resumed, &clean);
}

/* Or the first stall after a load would include the page faults. This launch takes no snapshot. */
static void a_launch_that_loads_has_its_snapshot_memory_from_the_start(void **state) {
  const char *job = "fit=200MiB compute=stream batch.seq_len=4 recovery.retries=0 " EVERY_4;
  struct run first = run_job(1, "%s steps=1", job);
  struct run resumed =
      resume_job(&first, 1, "%s steps=3 'faults=[{kind: double, region: master, step: 2}]'", job);
  uint64_t snapshot_bytes = json_count_at(plan_job(1, job), "memory.regions.snapshot.bytes");
  assert_exit(resumed.exit, 3);
  assert_int_equal(count_of(&resumed, "checkpoint.count"), count_of(&first, "checkpoint.count"));
  assert_true(snapshot_bytes > 32 * MIB);
  assert_true(count_of(&resumed, "memory.peak_rss_bytes") + snapshot_bytes / 2 >
              count_of(&first, "memory.peak_rss_bytes"));
}

/* Without a code the bit is never noticed, but the lost page is. */
static void wrong_data_counts_only_in_a_step_that_is_kept(void **state) {
  struct run clean = run_job(2, "steps=8");
  for (int step = 4; step <= 5; step++) {
    struct run run = run_job(2,
                             "steps=8 memory.ecc=none " EVERY_4
                             "'faults=[{kind: bit, region: master, bit: 20, step: %d}, {kind: "
                             "poison, region: master, step: 7}]'",
                             step);
    assert_exit(run.exit, step == 4 ? 4 : 0);
    assert_int_equal(count_of(&run, "faults.outcomes.silent"), step == 4);
    assert_int_equal(strcmp(digest_of(&run), digest_of(&clean)) != 0, step == 4);
  }
}

static void a_checkpoint_of_wrong_state_says_so_without_the_journals(void **state) {
  const char *job =
      SMALL "memory.ecc=none " EVERY_4 "'faults=[{kind: bit, region: master, step: 3}]'";
  struct run run = run_job(1, "%s steps=4", job);
  assert_exit(run.exit, 4);
  assert_exit(shell("rm -r %s/journal", run.folder.text), 0);
  run = resume_job(&run, 1, "%s steps=8", job);
  assert_exit(run.exit, 4);
  assert_contains(run.exit.out, "the ledger lacks at least 1 faults");
}

static void any_layout_resumes_from_any_other(void **state) {
  const char *faults = "'faults=[{kind: double, region: master, rate: 0.5/step}, {kind: double, "
                       "region: moment1, step: 2}, {kind: double, region: moment1, step: 5}]' "
                       "recovery.redundancy=mirror recovery.parity_shares=null";
  struct random random = test_random();
  for (int round = test_rounds(6); round > 0; round--) {
    struct random_job first = draw_job(&random);
    struct random_job second = draw_job(&random);
    int stages = between(&random, first.replicas == 1 ? 2 : 1, 2);
    struct run whole =
        run_job(first.replicas * first.stages, "%s %s %s", first.training, first.layout, faults);
    struct run part = run_job(first.replicas * first.stages, "%s %s %s steps=3 checkpoint.every=1h",
                              first.training, first.layout, faults);
    struct run rest = resume_job(&part, first.replicas * stages, "%s %s %s pipeline.stages=%d",
                                 first.training, second.layout, faults, stages);
    assert_exit(rest.exit, 0);
    assert_string_equal(digest_of(&rest), digest_of(&whole));
    assert_true(json_equal(struck_faults(&rest), struck_faults(&whole)));
    assert_int_equal(count_of(&rest, "faults.outcomes.not_injected"), 0);
    assert_int_equal(count_of(&rest, "launches"), 2);
    assert_int_equal(json_array_size(run_lines(&rest, "steps.jsonl")), STEPS);
    assert_true(json_equal(json_at(rest.result, "loss"), json_at(whole.result, "loss")));
  }
}

/* Under `replicated` only the first replica writes a shard. The others must still read every shard
 * that they need exactly once, also when the number of shards is not a power of two. */
static void replicas_that_write_no_shard_load_all_of_three(void **state) {
  const char *replicated = "sharding.placement=replicated checkpoint.every=1h";
  struct run clean = run_job(3, "steps=4");
  struct run part = run_job(3, "steps=2 checkpoint.every=1h");
  struct run rest = resume_job(&part, 3, "steps=4 %s", replicated);
  assert_exit(rest.exit, 0);
  assert_string_equal(digest_of(&rest), digest_of(&clean));

  clean = run_job(6, "steps=4 pipeline.stages=3 %s", replicated);
  struct run staged =
      run_job(6, "steps=4 pipeline.stages=3 %s 'faults=[{kind: double, region: master, step: 3}]'",
              replicated);
  assert_recovered(&staged, &clean);
  assert_int_equal(count_of(&staged, "recovery.rollback.count"), 1);
}

/* With no checkpoints asked for, the state goes to disk through a window smaller than itself. */
static void a_stopped_run_resumes_and_a_live_one_does_not(void **state) {
  struct process process =
      start(TRAINMEM
            " run compute=stream duration=1h checkpoint.every=off fit=40MB --ranks 2 --out live");
  await_rank("live", 0);
  struct exit early = shell(TRAINMEM " run live/scenario.json --resume --ranks 2 --out live");
  assert_exit(early, 2);
  assert_contains(early.err, "still going");
  assert_int_equal(kill(process.pid, SIGTERM), 0);
  struct exit exit = finish(process);
  assert_exit(exit, 6);
  struct run stopped = {.folder = {"live"}, .result = read_json("live/result.json")};
  int steps = (int)count_of(&stopped, "steps_completed") + 3;
  struct run resumed = resume_job(&stopped, 2, "live/scenario.json steps=%d", steps);
  struct run clean = run_job(2, "compute=stream fit=40MB steps=%d", steps);
  assert_recovered(&resumed, &clean);
  assert_true(json_figure_at(resumed.result, "wall_s") > json_figure_at(stopped.result, "wall_s"));
  struct run again = resume_job(&stopped, 2, "live/scenario.json steps=%d", steps);
  assert_true(json_equal(again.result, resumed.result));
}

static void a_scenario_that_contradicts_the_run_is_refused(void **state) {
  static const char *const cases[][2] = {
      {"seed=2", "seed was 1 and would be 2"},
      {"optimizer.lr=0.01", "optimizer.lr was 0.001 and would be 0.01"},
      {"--ranks 2", "global batch (replicas x microbatches x micro_size) was 4 and would be 8"},
      {"model=tiny", "model.layers was"},
      {"compute=stream", "compute was"},
      {"'data.path=" FIXTURES "/tokens.bin'", "data.tokens was unset"},
      {"steps=3", "at step 4 already"},
      {"steps=9 'faults=[{kind: bit, step: 2}]'", "has passed"}};
  struct run run = run_job(1, SMALL "steps=4 " EVERY_4);
  const char *before = shell("find %s -printf '%%p %%s %%T@\\n'", run.folder.text).out;
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct exit exit =
        shell(TRAINMEM " run " SMALL "%s --resume --out %s", cases[i][0], run.folder.text);
    assert_exit(exit, 2);
    assert_contains(exit.err, cases[i][1]);
  }
  assert_string_equal(shell("find %s -printf '%%p %%s %%T@\\n'", run.folder.text).out, before);
  struct run split = resume_job(&run, 2, SMALL "steps=6 batch.microbatches=2");
  assert_exit(split.exit, 0);
  assert_contains(split.exit.err, "replicas changed");
  assert_contains(split.exit.err, "checkpoint.every was 4 steps and is now unset");
  assert_contains(shell(TRAINMEM " run " SMALL
                                 "steps=5 batch.microbatches=2 --ranks 2 --resume --out %s",
                        run.folder.text)
                      .err,
                  "at step 6 already");
  struct run bare = run_job(1, SMALL "steps=2");
  assert_contains(shell(TRAINMEM " run " SMALL "--resume --out %s", bare.folder.text).err,
                  "no checkpoint to go on from");
  assert_exit(shell(TRAINMEM " run " SMALL "--resume --out new"), 0);
  write_text("mine/faults.jsonl", "my own\n");
  assert_exit(shell(TRAINMEM " run " SMALL "--resume --out mine"), 2);
  assert_string_equal(read_text("mine/faults.jsonl", NULL), "my own\n");
}

static void corrupt(const char *name, struct random *random) {
  size_t bytes = 0;
  char *contents = read_text(name, &bytes);
  int way = between(random, 0, 4);
  /* The header and tables are a small part of a file, so they get draws of their own. */
  size_t at = way == 2   ? random_below(random, 300)
              : way == 3 ? bytes - 2 - random_below(random, 30)
                         : random_below(random, bytes - 1);
  contents[at] = (char)(contents[at] ^ (way < 2 ? 0 : 1 << between(random, 0, 4)));
  if (way == 0)
    assert_int_equal(unlink(name), 0);
  else
    write_bytes(name, contents, way == 1 ? at : bytes);
}

static void a_damaged_checkpoint_falls_back_to_the_one_before(void **state) {
  static const char *const files[] = {"manifest.json", "shard-00000.safetensors",
                                      "shard-00001.safetensors"};
  struct random random = test_random();
  struct run clean = run_job(2, SMALL "steps=10");
  struct run sound = run_job(2, SMALL "steps=8 cache.block_size=1KiB " EVERY_4);
  struct run copy = {.folder = {"copy"}};
  for (int round = test_rounds(15); round > 0; round--) {
    assert_exit(shell("sh -c 'rm -rf copy; cp -r %s copy'", sound.folder.text), 0);
    corrupt(path_join("copy/checkpoints/step-000000008", PICK(&random, files)).text, &random);
    if (round % 3 == 0)
      corrupt("copy/journal/books.json", &random);
    struct run run = resume_job(&copy, 2, SMALL "steps=10 " EVERY_4);
    assert_recovered(&run, &clean);
    assert_contains(run.exit.err, "fell back to the checkpoint of step 4");
    assert_int_equal(count_of(&run, "checkpoint.damaged"), 1);
    assert_true(path_exists("copy/checkpoints/step-000000008.damaged"));
  }
  for (int step = 4; step <= 8; step += 4)
    assert_exit(shell("truncate -s -1 %s/checkpoints/step-00000000%d/%s", sound.folder.text, step,
                      files[2]),
                0);
  struct exit exit = shell(TRAINMEM " run " SMALL "--resume --ranks 2 --out %s", sound.folder.text);
  assert_exit(exit, 2);
  assert_contains(exit.err, "is truncated");
  assert_exit(shell(TRAINMEM " status %s", sound.folder.text), 0);
}

static void a_rollback_that_fails_has_recovered_nothing(void **state) {
  struct process process =
      start(TRAINMEM " run checkpoint.every=1h --out live 'faults=[{kind: slow, step: 2, delay: "
                     "2s}, {kind: double, region: master, step: 3}]'");
  await_rank("live", 0);
  assert_exit(shell("dd of=live/checkpoints/step-000000000/shard-00000.safetensors bs=1000 "
                    "seek=2300 count=1 conv=notrunc if=/bin/sh"),
              0);
  struct exit exit = finish(process);
  assert_exit(exit, 3);
  assert_contains(exit.err, "does not match its checksum");
  assert_int_equal(json_count_at(read_json("live/result.json"), "faults.outcomes.fatal"), 1);
}

static void a_checkpoint_of_a_later_format_is_left_alone(void **state) {
  struct run run = run_job(1, SMALL "steps=4 " EVERY_4);
  struct path manifest = path_join(run.folder.text, "checkpoints/step-000000004/manifest.json");
  struct error error;
  json_t *contents = NULL;
  assert_ok(json_read_checksummed(manifest.text, 1, &contents, &error) &&
            json_write_checksummed(manifest.text, keep(contents), 2, true, &error));
  struct exit exit = shell(TRAINMEM " run " SMALL "--resume --out %s", run.folder.text);
  assert_exit(exit, 2);
  assert_contains(exit.err, "has format version 2");
  assert_true(path_exists(manifest.text));
}

/* A link to itself stands for any error that says nothing of the file's contents. */
static void a_checkpoint_that_cannot_be_opened_is_not_called_damaged(void **state) {
  struct run run = run_job(1, SMALL "steps=8 " EVERY_4);
  struct path shard =
      path_join(run.folder.text, "checkpoints/step-000000008/shard-00000.safetensors");
  assert_true(unlink(shard.text) == 0 && symlink("shard-00000.safetensors", shard.text) == 0);
  assert_exit(shell(TRAINMEM " run " SMALL "--resume --out %s", run.folder.text), 1);
  assert_string_equal(shell("ls %s/checkpoints", run.folder.text).out,
                      "step-000000004\nstep-000000008\n");
}

static void a_lone_ranks_shard_serves_as_starting_weights(void **state) {
  struct run clean = run_job(1, SMALL "steps=1");
  struct run saved = run_job(1, SMALL "steps=1 " EVERY_4);
  struct run again =
      run_job(1, SMALL "steps=1 weights=%s/checkpoints/step-000000000/shard-00000.safetensors",
              saved.folder.text);
  assert_string_equal(digest_of(&again), digest_of(&clean));
}

/* The limit lets logs grow, and not shards. */
static void a_failed_write_is_a_warning_and_costs_no_checkpoint(void **state) {
  struct run clean = run_job(1, "steps=20");
  struct run run = run_job(1, "steps=4 checkpoint.keep=1 " EVERY_4);
  struct exit exit = shell("prlimit --fsize=500000 " TRAINMEM
                           " run steps=16 checkpoint.keep=1 " EVERY_4 "--resume --out %s",
                           run.folder.text);
  assert_exit(exit, 0);
  assert_contains(
      exit.err,
      "the checkpoint of step 8 was not written, and the one of step 4 still stands: cannot write");
  assert_string_equal(shell("ls %s/checkpoints", run.folder.text).out, "step-000000004\n");
  struct run resumed = resume_job(&run, 1, "steps=20");
  assert_recovered(&resumed, &clean);
  exit = shell("prlimit --fsize=500000 " TRAINMEM " run " EVERY_4);
  assert_exit(exit, 1);
  assert_contains(exit.err, "the checkpoint of step 0 was not written");
}

/* A pipe that nobody reads stands in the shard's place. */
static void a_disk_that_takes_nothing_ends_the_run(void **state) {
  struct process process = start(TRAINMEM " run recovery.timeout=300ms " EVERY_4
                                          "'faults=[{kind: slow, step: 2, delay: 2s}]' --out live");
  await_rank("live", 0);
  assert_exit(shell("sh -c 'mkdir $0 && mkfifo $0/shard-00000.safetensors' "
                    "live/checkpoints/step-000000004.0.part"),
              0);
  struct exit exit = finish(process);
  assert_exit(exit, 1);
  assert_contains(exit.err, "has taken nothing from rank 0 for 3.00 s");
}

/* A real disk with room for one checkpoint, mounted where only this test sees it. */
static void a_full_disk_is_named_and_costs_no_checkpoint(void **state) {
  assert_exit(shell("mkdir disk"), 0);
  if (shell("unshare -m mount -t tmpfs tmpfs disk").code != 0)
    skip();
  struct run clean = run_job(2, "steps=12");
  write_text(
      "full.sh",
      "mount -t tmpfs -o size=5m tmpfs disk\n\"$@\" --out disk/run && cp -r disk/run kept\n");
  struct exit exit =
      shell("unshare -m sh full.sh " TRAINMEM " run steps=10 checkpoint.keep=1 --ranks 2 " EVERY_4);
  assert_exit(exit, 0);
  assert_contains(exit.err, "is full");
  assert_contains(exit.out, "the one of step 0 still stands");
  struct run resumed = resume_job(&(struct run){.folder = {"kept"}}, 2, "steps=12");
  assert_recovered(&resumed, &clean);
}

static void auto_follows_dalys_formula(void **state) {
  struct run run = run_job(1, SMALL "duration=1s checkpoint.every=auto 'faults=[{kind: double, "
                                    "region: master, rate: 8/s}]' recovery.retries=100");
  const json_t *record = json_at(run.result, "checkpoint");
  double mtbf_s =
      json_figure_at(run.result, "wall_s") / (double)count_of(&run, "recovery.rollback.count");
  assert_exit(run.exit, 0);
  assert_near(json_figure_at(record, "daly.mtbf_s"), mtbf_s, 1e-6);
  assert_near(json_figure_at(record, "daly.interval_s"),
              daly_interval_s(json_figure_at(record, "stall.p50_s"), mtbf_s), 1e-6);
  assert_true(count_of(&run, "checkpoint.count") > 2); /* more than the first and the last */
  assert_int_equal(
      json_count_at(run_job(1, SMALL "steps=50 checkpoint.every=1h").result, "checkpoint.count"),
      2);
}

RUN_TESTS(TEST(lost_state_is_rolled_back),
          TEST(stuck_cells_outlast_a_rollback_until_their_pages_are_retired),
          TEST(retries_are_bounded_and_reset_by_progress),
          TEST(a_launch_that_loads_has_its_snapshot_memory_from_the_start),
          TEST(wrong_data_counts_only_in_a_step_that_is_kept),
          TEST(a_checkpoint_of_wrong_state_says_so_without_the_journals),
          TEST(any_layout_resumes_from_any_other),
          TEST(replicas_that_write_no_shard_load_all_of_three),
          TEST(a_stopped_run_resumes_and_a_live_one_does_not),
          TEST(a_scenario_that_contradicts_the_run_is_refused),
          TEST(a_damaged_checkpoint_falls_back_to_the_one_before),
          TEST(a_rollback_that_fails_has_recovered_nothing),
          TEST(a_checkpoint_of_a_later_format_is_left_alone),
          TEST(a_checkpoint_that_cannot_be_opened_is_not_called_damaged),
          TEST(a_lone_ranks_shard_serves_as_starting_weights),
          TEST(a_failed_write_is_a_warning_and_costs_no_checkpoint),
          TEST(a_disk_that_takes_nothing_ends_the_run),
          TEST(a_full_disk_is_named_and_costs_no_checkpoint), TEST(auto_follows_dalys_formula))
