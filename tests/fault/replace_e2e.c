/* Spares that take a dead rank's place. All but the first test need Open MPI 5, and are skipped
 * without it. */
#include <signal.h>

#include "comm/comm.h"
#include "memory/host/host.h"
#include "tests/support/jobs.h"

#define MIRROR "recovery.redundancy=mirror "

static void need_ulfm(void) {
  if (!comm_can_survive(NULL))
    skip();
}

static void spares_without_ulfm_are_refused(void **state) {
  struct exit exit =
      shell(PLAIN_MPIRUN " -n 3 " TRAINMEM " run " MIRROR "recovery.spares=1 --out none");
  assert_exit(exit, 2);
  assert_int_equal(
      occurrences(exit.err, comm_can_survive(NULL) ? "--with-ft ulfm" : "need Open MPI 5"), 1);
  assert_false(path_exists("none"));
}

/* There are no checkpoints, so nothing but the redundancy can have served. */
static void a_spare_takes_over_at_any_point_of_a_step(void **state) {
  static const char *const moments[] = {"weights", "master",  "gradients",
                                        "moment1", "moment2", "redundancy"};
  struct random random = test_random();
  need_ulfm();
  for (int round = test_rounds(12); round > 0; round--) {
    struct random_job drawn = draw_job(&random);
    int ranks = drawn.replicas * drawn.stages;
    /* A lone replica's weights from before the update are on no other rank. */
    const char *first = drawn.replicas > 1 ? PICK(&random, moments) : "weights";
    const char *second = drawn.replicas > 1 ? PICK(&random, moments) : "activations";
    struct run clean = run_job(ranks, "%s %s", drawn.training, drawn.layout);
    struct run run =
        run_job(ranks + 3,
                "%s %s recovery.spares=3 'faults=[{kind: kill, step: %d, region: %s}, {kind: kill, "
                "rank: 0, step: 4, region: %s}, {kind: double, region: master, step: 5}]'",
                drawn.training, drawn.layout, round % 3 + 1, first, second);
    assert_recovered(&run, &clean);
    assert_int_equal(count_of(&run, "recovery.replace.count"), 2);
    assert_int_equal(count_of(&run, "faults.outcomes.recovered"), 3);
    assert_int_equal(count_of(&run, "spares_left"), 1);
    assert_int_equal(count_of(&run, "launches"), 1);
    assert_int_equal(json_array_size(run_lines(&run, "steps.jsonl")), STEPS);
  }
}

static void the_repairs_of_a_dead_rank_stay_in_the_result(void **state) {
  need_ulfm();
  struct run run =
      run_job(3, "steps=5 " MIRROR
                 "recovery.spares=1 'faults=[{kind: bit, region: moment1, rank: 0, step: 1}, "
                 "{kind: double, region: master, step: 2}, {kind: kill, rank: 0, step: 4}]'");
  assert_exit(run.exit, 0);
  assert_int_equal(count_of(&run, "recovery.correct.count"), 1);
  assert_int_equal(count_of(&run, "recovery.rebuild.count"), 1);
  assert_int_equal(count_of(&run, "recovery.replace.count"), 1);
}

/* The first rank keeps the run's logs, and a bad optimizer is found in the middle of an update. */
static void a_spare_replaces_a_rank_that_computes_wrongly(void **state) {
  static const struct {
    int rank;
    const char *site, *detector;
  } cases[] = {{0, "matmul", "abft"}, {1, "optimizer", "redundant"}};
  const char *job = "steps=4 batch.seq_len=8 cache.block_size=16KiB " MIRROR;
  need_ulfm();
  struct run clean = run_job(2, "%s", job);
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct run run = run_job(3,
                             "%s recovery.spares=1 detect.%s=on 'faults=[{kind: compute, site: %s, "
                             "rank: %d, step: 2, bit: 30, permanent: on}]'",
                             job, cases[i].detector, cases[i].site, cases[i].rank);
    assert_recovered(&run, &clean);
    assert_contains(run.exit.err, "computes wrongly");
    assert_int_equal(json_count_at(first_event(&run, "verdict"), "rank"), cases[i].rank);
    assert_int_equal(json_array_size(json_at(run.result, "detect.bad_ranks")), 1);
    assert_int_equal(count_of(&run, "recovery.replace.count"), 1);
    assert_int_equal(count_of(&run, "faults.outcomes.recovered"), 1);
  }
}

static void a_spare_takes_the_cpus_of_the_dead_rank(void **state) {
  need_ulfm();
  struct run run =
      run_job(3, "steps=3 " MIRROR "recovery.spares=1 'faults=[{kind: kill, rank: 1, step: 2}]'");
  json_t *ranks = json_at(run.result, "ranks");
  assert_int_equal(json_array_size(ranks), 2);
  struct host_facts host;
  host_examine(&host);
  if (host.numa_nodes > 1 || !json_is_true(json_at(json_array_get(ranks, 0), "bound")))
    skip();
  assert_true(json_is_true(json_at(json_array_get(ranks, 1), "bound")));
}

/* The first rank of a host counts them, and the spare must not count again what that rank did. */
static void a_spare_goes_on_counting_the_hosts_edac_errors(void **state) {
  need_ulfm();
  write_edac("edac", 0, 0);
  struct process process = start(
      TRAINMEM " run steps=1e9 " MIRROR "recovery.spares=1 memory.edac=edac --ranks 3 --out live");
  pid_t first = await_rank("live", 0);
  write_text("edac/mc0/dimm1/dimm_ce_count", "3\n");
  await_event("live", "CPU0_DIMM_B1");
  assert_int_equal(kill(first, SIGKILL), 0);
  await_event("live", "\"replace\"");
  write_text("edac/mc0/dimm1/dimm_ce_count", "5\n");
  assert_int_equal(kill(process.pid, SIGTERM), 0);
  finish(process);
  const json_t *result = read_json("live/result.json");
  assert_int_equal(json_count_at(result, "recovery.replace.count"), 1);
  assert_int_equal(json_count_at(json_array_get(json_at(result, "hosts"), 0), "edac_ce"), 5);
}

/* Whichever rung it takes: a death in an update may need the checkpoint. */
static void a_spare_takes_over_under_any_sharing(void **state) {
  static const char *const moments[] = {"weights", "master", "gradients", "moment1"};
  struct random random = test_random();
  uint64_t replaced = 0;
  need_ulfm();
  for (int round = test_rounds(8); round > 0; round--) {
    struct random_job drawn = round % 4 == 3 ? draw_table_job(&random) : draw_job(&random);
    if (!drawn.cached)
      draw_sharing(&random, &drawn, round % 2);
    if (round % 2 == 0)
      draw_cache(&random, &drawn, false);
    if (round % 3 == 1)
      draw_tiers(&random, &drawn);
    struct run clean = run_job(random_job_ranks(&drawn), "%s %s", drawn.training, drawn.layout);
    struct run run =
        run_job(random_job_ranks(&drawn) + 2,
                "%s %s recovery.spares=2 checkpoint.every=1h 'faults=[{kind: kill, step: 2, "
                "region: %s}, {kind: kill, rank: 0, step: 5}]'",
                drawn.training, drawn.layout, round % 4 == 3 ? "data" : PICK(&random, moments));
    assert_exit(run.exit, 0);
    check(strcmp(digest_of(&run), digest_of(&clean)) == 0, "%s\nhas the wrong digest",
          run.exit.command);
    check(count_of(&run, "faults.outcomes.recovered") == 2, "%s\nhad not two deaths",
          run.exit.command);
    assert_int_equal(count_of(&run, "launches"), 1);
    replaced += count_of(&run, "recovery.replace.count");
  }
  if (test_rounds(8) >= 4) /* one or two jobs may well have no redundancy that can serve */
    assert_true(replaced > 0);

  struct run clean = run_job(2, "pipeline.stages=2");
  struct run run =
      run_job(3, "pipeline.stages=2 sync.mode=asp recovery.spares=1 'checkpoint.every=4 steps' "
                 "'faults=[{kind: kill, rank: 0, step: 7}]'");
  assert_exit(run.exit, 0);
  assert_int_equal(count_of(&run, "recovery.rollback.count"), 1);
  assert_string_equal(digest_of(&run), digest_of(&clean));
}

static void what_redundancy_cannot_give_comes_from_a_checkpoint(void **state) {
  const char *job = "steps=8 pipeline.stages=2 " MIRROR
                    "recovery.spares=1 'faults=[{kind: kill, rank: 1, step: 4, region: "
                    "redundancy}, {kind: kill, rank: 0, step: 7}]'";
  need_ulfm();
  struct run clean = run_job(2, "steps=8 pipeline.stages=2");
  struct run run = run_job(3, "%s 'checkpoint.every=2 steps'", job);
  assert_recovered(&run, &clean);
  assert_int_equal(count_of(&run, "recovery.rollback.count"), 1);
  assert_int_equal(count_of(&run, "recovery.relaunch.count"), 1);
  assert_contains(run.exit.err, "rank 0 died, and no spare was left");
  run = run_job(3, "%s", job);
  assert_exit(run.exit, 3);
  assert_contains(run.exit.err, "no other replica");
  assert_int_equal(count_of(&run, "faults.outcomes.fatal"), 1);
}

static void a_run_resumes_with_spares_that_it_did_not_have(void **state) {
  need_ulfm();
  struct run clean = run_job(2, "steps=6");
  struct run part = run_job(2, "steps=3 checkpoint.every=1h");
  struct run rest =
      resume_job(&part, 3, "steps=6 " MIRROR "recovery.spares=1 'faults=[{kind: kill, step: 4}]'");
  assert_recovered(&rest, &clean);
  assert_int_equal(count_of(&rest, "recovery.replace.count"), 1);
}

static void a_hung_rank_needs_a_relaunch_even_with_spares(void **state) {
  need_ulfm();
  struct run clean = run_job(2, "steps=6");
  struct run run =
      run_job(3, "steps=6 " MIRROR "recovery.spares=1 recovery.timeout=2s checkpoint.every=1h "
                 "'faults=[{kind: hang, rank: 0, step: 3}]'");
  assert_recovered(&run, &clean);
  assert_contains(run.exit.err, "rank 0 has been silent");
}

static void kills_from_outside_leave_the_digest_as_it_was(void **state) {
  struct random random = test_random();
  need_ulfm();
  for (int round = test_rounds(4); round > 0; round--) {
    struct random_job drawn = draw_job(&random);
    char job[1024];
    int kills = 4;
    int ranks = drawn.replicas * drawn.stages;
    struct run clean = run_job(ranks, "%s %s steps=100", drawn.training, drawn.layout);
    text_format(job, sizeof job,
                "%s %s steps=100 recovery.spares=3 recovery.timeout=5s 'checkpoint.every=2 steps' "
                "'faults=[{kind: double, region: master, count: 4}]'",
                drawn.training, drawn.layout);
    struct run run = run_with_kills(ranks + 3, job, 60, &random, &kills);
    assert_recovered(&run, &clean);
    assert_int_equal(count_of(&run, "faults.planned"), 4);
    assert_true(kills > 0);
  }
}

RUN_TESTS(TEST(spares_without_ulfm_are_refused), TEST(a_spare_takes_over_at_any_point_of_a_step),
          TEST(the_repairs_of_a_dead_rank_stay_in_the_result),
          TEST(a_spare_replaces_a_rank_that_computes_wrongly),
          TEST(a_spare_takes_the_cpus_of_the_dead_rank),
          TEST(a_spare_goes_on_counting_the_hosts_edac_errors),
          TEST(a_spare_takes_over_under_any_sharing),
          TEST(what_redundancy_cannot_give_comes_from_a_checkpoint),
          TEST(a_run_resumes_with_spares_that_it_did_not_have),
          TEST(a_hung_rank_needs_a_relaunch_even_with_spares),
          TEST(kills_from_outside_leave_the_digest_as_it_was))
