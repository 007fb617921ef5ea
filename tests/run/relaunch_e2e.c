/* Ranks that die or hang, and the launches that follow. Only processes that the test started are
 * touched. */
#include "tests/support/jobs.h"

#define EVERY_3 "'checkpoint.every=3 steps' "

static void a_killed_or_hung_rank_causes_a_relaunch(void **state) {
  struct run clean = run_job(3, "steps=12 pipeline.stages=3");
  struct run run =
      run_job(3, "steps=12 pipeline.stages=3 recovery.timeout=2s recovery.retries=1 " EVERY_3
                 "'faults=[{kind: kill, rank: 0, step: 1}, {kind: double, region: weights, step: "
                 "4}, {kind: kill, rank: 2, step: 5, region: moment1}, {kind: hang, rank: 1, step: "
                 "8}, {kind: bit, count: 40}]'");
  assert_recovered(&run, &clean);
  assert_contains(run.exit.err, "rank 1 has been silent");
  assert_int_equal(count_of(&run, "launches"), 4);
  assert_int_equal(json_count_at(json_array_get(json_at(run.result, "hosts"), 0), "lost_ranks"), 3);
  assert_int_equal(count_of(&run, "recovery.relaunch.count"), 3);
  assert_int_equal(count_of(&run, "recovery.refetch.count"), 1);
  assert_int_equal(count_of(&run, "faults.planned"), 44);
  assert_int_equal(count_of(&run, "faults.outcomes.recovered"), 4);
  assert_int_equal(json_count_at(json_array_get(run_lines(&run, "steps.jsonl"), 0), "launch"), 2);
  /* The run's clock goes on through an outage, and every instant of it is accounted for. */
  double accounted_s = 0;
  const char *activity = NULL;
  json_t *seconds = NULL;
  json_object_foreach(json_at(run.result, "time"), activity, seconds) {
    accounted_s += json_number_value(seconds);
  }
  assert_true(json_figure_at(run.result, "time.recovery") > 1.8);
  assert_near(accounted_s, json_figure_at(run.result, "wall_s"), 0.1 * accounted_s);
  assert_true(json_figure_at(run.result, "recovery.relaunch.max_s") < accounted_s);
}

static void faults_by_the_clock_do_not_pile_up_in_an_outage(void **state) {
  struct run run =
      run_job(2, "steps=12 recovery.timeout=1s " EVERY_3
                 "'faults=[{kind: hang, rank: 1, step: 5}, {kind: bit, rate: 200/s}]'");
  double training_s = json_figure_at(run.result, "wall_s") - 0.9;
  assert_exit(run.exit, 0);
  assert_true((double)count_of(&run, "faults.planned") <
              200 * training_s + 5 * sqrt(200 * training_s));
}

static void retries_without_progress_end_the_run(void **state) {
  const char *job =
      "steps=6 recovery.retries=1 " EVERY_3 "'faults=[{kind: kill, rank: 1, step: 5, count: 2}]'";
  struct run run = run_job(2, "%s", job);
  assert_exit(run.exit, 3);
  assert_contains(run.exit.err, "have not got past step 4");
  assert_int_equal(count_of(&run, "faults.outcomes.fatal"), 1);
  assert_int_equal(count_of(&run, "faults.outcomes.recovered"), 1);
  struct run resumed = resume_job(&run, 2, "%s", job);
  struct run clean = run_job(2, "steps=6");
  assert_recovered(&resumed, &clean);
}

static void stuck_cells_and_retired_pages_outlive_their_process(void **state) {
  const char *job =
      "steps=12 " EVERY_3 "'faults=[{kind: bit, region: weights, tensor: lm_head.weight, rank: 1, "
      "step: 1, permanent: true}, {kind: kill, rank: 1, step: 7}]'";
  struct run run = run_job(2, "%s memory.retire=off", job);
  json_t *events = run_lines(&run, "events.jsonl");
  uint64_t last_step = 0;
  for (size_t i = 0; i < json_array_size(events); i++)
    if (json_is_true(json_at(json_array_get(events, i), "correctable")))
      last_step = json_count_at(json_array_get(events, i), "step");
  assert_exit(run.exit, 0);
  assert_true(last_step > 7);
  run = run_job(2, "%s memory.retire=1", job);
  assert_exit(run.exit, 0);
  assert_int_equal(count_of(&run, "faults.retired_bytes"), 4096);
  assert_int_equal(occurrences(read_text(path_join(run.folder.text, "events.jsonl").text, NULL),
                               "\"retirement\""),
                   1);
  assert_int_equal(count_of(&run, "faults.outcomes.corrected"), 1);
}

static void without_a_supervisor_a_run_warns_and_resumes(void **state) {
  const char *job = "steps=9 " EVERY_3 "'faults=[{kind: kill, rank: 1, step: 8}]'";
  struct exit exit = shell(PLAIN_MPIRUN " -n 2 " TRAINMEM " run %s --out plain", job);
  assert_true(exit.code != 0);
  assert_contains(exit.err, "no supervisor");
  assert_string_equal(json_text_at(read_json("plain/result.json"), "status"), "running");
  struct run resumed = resume_job(&(struct run){.folder = {"plain"}}, 2, "%s", job);
  struct run clean = run_job(2, "steps=9");
  assert_recovered(&resumed, &clean);
  assert_int_equal(count_of(&resumed, "faults.outcomes.recovered"), 1);
  exit = shell("env PMI_SIZE=4 " TRAINMEM " run");
  assert_exit(exit, 2);
  assert_contains(exit.err, "started 4 tasks");
}

/* Rank 1 works in another folder, where the same relative path leads nowhere. */
static void a_folder_that_is_not_shared_is_refused(void **state) {
  write_text("apart/rank.sh", "[ $OMPI_COMM_WORLD_RANK = 0 ] || cd apart\nexec \"$@\"\n");
  assert_exit(shell("mkdir -p apart/out/journal"), 0);
  struct exit exit = shell(PLAIN_MPIRUN " -n 2 sh apart/rank.sh " TRAINMEM " run --out out");
  assert_exit(exit, 2);
  assert_contains(exit.err, "use a folder that all hosts share");
}

static void under_restart_a_death_begins_a_new_trial(void **state) {
  struct run run = run_job(2, "steps=10 recovery.on_loss=restart 'faults=[{kind: kill, rank: 1, "
                              "step: 4}, {kind: double, region: master, step: 7}]'");
  struct run last_trial = run_job(2, "steps=4");
  assert_exit(run.exit, 0);
  assert_int_equal(count_of(&run, "mttf.losses"), 2);
  assert_int_equal(count_of(&run, "faults.outcomes.fatal"), 2);
  assert_string_equal(digest_of(&run), digest_of(&last_trial));
}

/* A checkpoint at every step, and kills closer together than a relaunch takes, put many of them in
 * a checkpoint or a recovery. */
static void kills_from_outside_leave_the_digest_as_it_was(void **state) {
  struct random random = test_random();
  for (int round = test_rounds(3); round > 0; round--) {
    struct random_job drawn = draw_job(&random);
    char job[1024];
    int kills = 4;
    int ranks = drawn.replicas * drawn.stages;
    struct run clean = run_job(ranks, "%s %s steps=40", drawn.training, drawn.layout);
    text_format(
        job, sizeof job,
        "%s %s steps=40 'checkpoint.every=1 step' recovery.retries=9 'faults=[{kind: double, "
        "region: master, count: 4}, {kind: slow, step: 1, permanent: true, delay: 20ms}]'",
        drawn.training, drawn.layout);
    struct run run = run_with_kills(ranks, job, 400, &random, &kills);
    assert_recovered(&run, &clean);
    assert_int_equal(count_of(&run, "faults.planned"), 5);
    assert_true(kills > 0 && count_of(&run, "launches") > 1);
  }
}

RUN_TESTS(TEST(a_killed_or_hung_rank_causes_a_relaunch),
          TEST(faults_by_the_clock_do_not_pile_up_in_an_outage),
          TEST(retries_without_progress_end_the_run),
          TEST(stuck_cells_and_retired_pages_outlive_their_process),
          TEST(without_a_supervisor_a_run_warns_and_resumes),
          TEST(a_folder_that_is_not_shared_is_refused),
          TEST(under_restart_a_death_begins_a_new_trial),
          TEST(kills_from_outside_leave_the_digest_as_it_was))
