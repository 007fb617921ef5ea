/* Training under bounded staleness (ssp) and with no bound (asp). */
#include <signal.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "memory/damage.h"
#include "tests/support/jobs.h"
#include "tests/support/launch.h"

#define THREE_WORKERS "compute=stream sharding.placement=dedicated sharding.servers=2 "

/* The count of blocks comes from the scenario, so a push that was never sent is missed too. */
static void assert_each_push_applied_once(const struct run *run, uint64_t steps,
                                          uint64_t each_step) {
  assert_exit(run->exit, 0);
  assert_int_equal(count_of(run, "sync.pushes_sent"), steps * each_step);
  assert_int_equal(count_of(run, "sync.pushes_applied"), steps * each_step);
  assert_int_equal(json_array_size(run_lines(run, "steps.jsonl")), steps);
}

/* A worker's first step is not stale, and its staleness grows by at most one a step. So no bucket
 * up to the largest can be empty. */
static void check_histogram(const struct run *run, uint64_t workers, uint64_t steps) {
  const json_t *histogram = json_at(run->result, "sync.staleness_histogram");
  uint64_t total = 0;
  assert_int_equal(json_array_size(histogram), count_of(run, "sync.max_staleness") + 1);
  for (size_t bucket = 0; bucket < json_array_size(histogram); bucket++) {
    uint64_t count = (uint64_t)json_integer_value(json_array_get(histogram, bucket));
    assert_in_range(count, bucket == 0 ? workers : 1, workers * steps);
    total += count;
  }
  assert_int_equal(total, workers * steps);
}

/* Rank 0 is held up in step 2 of 20. Under asp the others then finish, and in their last step read
 * weights that have its pushes only through step 1. Under ssp they stop at the bound. The two later
 * delays then cannot overlap the first, which the clock shows without relying on the counters. */
static void staleness_reaches_its_bound_and_never_passes_it(void **state) {
  static const struct {
    const char *keys;
    uint64_t least, most;
  } cases[] = {{"sync.mode=ssp", 0, 0},
               {"sync.mode=ssp sync.staleness=3", 3, 3},
               {"sync.mode=ssp sync.staleness=2 cache.protocol=lease-weak cache.lease=9", 2, 2},
               {"sync.mode=ssp sync.staleness=2 cache.protocol=directory", 0, 2},
               {"sync.mode=asp", 18, 19}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    uint64_t reached = 0;
    int delay_ms = 100;
    do { /* On a busy machine, the others need longer to get that far ahead. */
      delay_ms *= 3;
      struct run run = run_job(
          5,
          THREE_WORKERS "%s 'faults=[{kind: slow, rank: 0, step: 2, delay: %dms}, "
                        "{kind: slow, rank: 1, step: 8, delay: 100ms}, {kind: slow, rank: 2, "
                        "step: 14, delay: 100ms}]'",
          cases[i].keys, delay_ms);
      assert_each_push_applied_once(&run, 20, 3 * 4);
      check_histogram(&run, 3, 20);
      if (strstr(cases[i].keys, "ssp"))
        assert_true(1000 * json_figure_at(run.result, "wall_s") >= delay_ms + 200);
      reached = count_of(&run, "sync.max_staleness");
    } while (reached < cases[i].least && delay_ms < 5000);
    assert_in_range(reached, cases[i].least, cases[i].most);
  }
}

/* With one replica each block gets one push, which equals the synchronous update. A push that was
 * lost, doubled or partly applied would change the digest. A tied table gets two, so is avoided. */
static void one_replica_has_the_digest_of_bsp(void **state) {
  static const char *const regions[] = {"moment1", "moment2", "redundancy"};
  struct random random = test_random();
  for (int round = test_rounds(6); round > 0; round--) {
    struct random_job drawn;
    char faults[1024];
    do
      drawn = draw_job(&random);
    while (drawn.replicas > 1 || strstr(drawn.training, "gpt2") || strstr(drawn.training, "tied"));
    draw_sharing(&random, &drawn, false);
    draw_cache(&random, &drawn, true);
    draw_recoverable_faults(&random, &drawn, regions, COUNT_OF(regions), faults, sizeof faults);
    struct run clean = run_job(1, "%s", drawn.training);
    struct run run = run_job(random_job_ranks(&drawn), "%s %s sync.mode=ssp 'faults=[%s]'",
                             drawn.training, drawn.layout, faults);
    assert_exit(run.exit, 0);
    check(strcmp(digest_of(&run), digest_of(&clean)) == 0, "%s\nhas the wrong digest",
          run.exit.command);
  }
}

static void recovery_applies_every_push_once(void **state) {
  struct random random = test_random();
  for (int round = test_rounds(8); round > 0; round--) {
    struct random_job drawn = draw_job(&random);
    char faults[1024];
    char job[2048];
    int bound = between(&random, 0, 3);
    draw_sharing(&random, &drawn, false);
    draw_cache(&random, &drawn, true);
    draw_recoverable_faults(&random, &drawn, region_names, REGION_COUNT, faults, sizeof faults);
    text_format(job, sizeof job, "%s %s sync.mode=ssp sync.staleness=%d 'digest.every=4 steps'",
                drawn.training, drawn.layout, bound);
    struct run one = run_job(random_job_ranks(&drawn), "%s steps=1", job);
    struct run run = run_job(random_job_ranks(&drawn), "%s 'faults=[%s]'", job, faults);
    assert_each_push_applied_once(&run, STEPS, count_of(&one, "sync.pushes_sent"));
    assert_true(count_of(&run, "sync.max_staleness") <= (uint64_t)bound);
    assert_int_equal(count_of(&run, "faults.unexpected") + count_of(&run, "faults.outcomes.fatal"),
                     0);
    assert_int_equal(count_of(&run, "bytes.useful"),
                     STEPS *
                         json_count_at(plan_job(random_job_ranks(&drawn), job), "bytes.useful"));
    assert_true(json_text_at(json_array_get(run_lines(&run, "steps.jsonl"), 3), "digest")[0]);
  }
}

static void a_loss_or_a_death_goes_back_to_a_checkpoint(void **state) {
  const char *job = "steps=12 sharding.placement=dedicated sharding.servers=1";
  struct run clean = run_job(2, "%s", job);
  struct run run = run_job(2,
                           "%s sync.mode=asp 'checkpoint.every=3 steps' 'faults=[{kind: double, "
                           "region: moment1, step: 5}, {kind: kill, rank: 1, step: 9}]'",
                           job);
  assert_exit(run.exit, 0);
  assert_int_equal(count_of(&run, "recovery.rollback.count"), 1);
  assert_int_equal(count_of(&run, "recovery.relaunch.count"), 1);
  assert_string_equal(digest_of(&run), digest_of(&clean));
  assert_int_equal(count_of(&run, "sync.pushes_sent"), 12 * 4);
  assert_int_equal(count_of(&run, "sync.pushes_applied"), 12 * 4);
  run = run_job(3, "%s sync.mode=asp 'faults=[{kind: double, region: master, step: 5}]'", job);
  assert_exit(run.exit, 3);
  assert_in_range(count_of(&run, "steps_completed"), 4, 5);
}

/* All the faults strike before ranks first synchronise, and each retry gets further than the last.
 */
static void progress_between_sync_points_resets_the_retry_count(void **state) {
  for (int kills = 0; kills < 2; kills++) {
    const char *kind = kills ? "kill" : "double, region: moment1";
    struct run run =
        run_job(2,
                "compute=stream steps=12 sync.mode=ssp checkpoint.every=1h recovery.retries=1 "
                "'faults=[{kind: %s, step: 3}, {kind: %s, step: 6}, {kind: %s, step: 9}]'",
                kind, kind, kind);
    assert_exit(run.exit, 0);
    assert_int_equal(count_of(&run, "faults.outcomes.recovered"), 3);
  }
  struct run run = run_job(2, "compute=stream steps=12 sync.mode=ssp recovery.on_loss=restart "
                              "'faults=[{kind: double, region: moment1, step: 9}]'");
  assert_in_range(count_of(&run, "mttf.last_trial_steps"), 3, 4);
}

static void under_asp_the_slowest_worker_can_soon_catch_up(void **state) {
  struct run run = run_job(5, THREE_WORKERS "duration=300ms sync.mode=asp 'faults=[{kind: slow, "
                                            "rank: 0, step: 1, permanent: true, delay: 30ms}]'");
  assert_in_range(count_of(&run, "steps_completed"), 1, 10 + 1 + 32 + 1);
}

static void slow_workers_catch_up_at_a_signal_and_at_the_time_limit(void **state) {
  const char *job = THREE_WORKERS "sync.mode=ssp sync.staleness=5 'faults=[{kind: slow, rank: 1, "
                                  "step: 1, permanent: true, delay: 5ms}]'";
  struct process process =
      start(TRAINMEM " run %s duration=1h checkpoint.every=200ms --ranks 5 --out out", job);
  await_rank("out", 0);
  kill(process.pid, SIGTERM);
  assert_exit(finish(process), 6);
  struct run stopped = {.folder = path_join("", "out"), .result = read_json("out/result.json")};
  uint64_t steps = count_of(&stopped, "steps_completed");
  assert_int_equal(count_of(&stopped, "checkpoint.newest_step"), steps);
  assert_int_equal(count_of(&stopped, "sync.pushes_applied"), steps * 3 * 4);

  struct run rest = resume_job(&stopped, 5, "%s duration=%.0fms", job,
                               1000 * json_figure_at(stopped.result, "wall_s") + 300);
  assert_true(count_of(&rest, "steps_completed") > steps);
  assert_each_push_applied_once(&rest, count_of(&rest, "steps_completed"), 3 * 4);
  assert_contains(
      shell(TRAINMEM " run " THREE_WORKERS "steps=99999 --ranks 5 --out out --resume").err,
      "sync.mode was ssp");
}

RUN_TESTS(TEST(staleness_reaches_its_bound_and_never_passes_it),
          TEST(one_replica_has_the_digest_of_bsp), TEST(recovery_applies_every_push_once),
          TEST(a_loss_or_a_death_goes_back_to_a_checkpoint),
          TEST(progress_between_sync_points_resets_the_retry_count),
          TEST(under_asp_the_slowest_worker_can_soon_catch_up),
          TEST(slow_workers_catch_up_at_a_signal_and_at_the_time_limit))
