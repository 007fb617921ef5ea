/* One node's share of a larger job, with real processes. */
#include "tests/support/launch.h"

#define SHARE                                                                                      \
  "compute=stream steps=6 parallel.tensor=2 pipeline.stages=2 world.ranks=64 world.first=32 "

static void a_killed_share_is_relaunched_and_forecast_as_the_whole_job(void **state) {
  struct run clean = run_job(2, SHARE);
  struct run killed =
      run_job(2, SHARE "'checkpoint.every=2 steps' 'faults=[{kind: kill, step: 4, rank: 1}]'");
  assert_recovered(&killed, &clean);
  assert_int_equal(count_of(&killed, "world.last"), 33);
  assert_int_equal(json_count_at(json_array_get(json_at(killed.result, "ranks"), 1), "world_rank"),
                   33);
  assert_true(json_is_null(json_at(killed.result, "pipeline.measured_idle_fraction")));

  struct exit forecast =
      shell(TRAINMEM " forecast samples=1000 --from '%s' --json", killed.folder.text);
  assert_exit(forecast, 0);
  assert_int_equal(json_count_at(keep(json_loads(forecast.out, 0, NULL)), "gpus"), 64);
  assert_contains(forecast.out, "2 real ranks of a job of 64");

  struct exit report = shell(TRAINMEM " report '%s'", killed.folder.text);
  assert_exit(report, 0);
  assert_contains(read_text(path_join(killed.folder.text, "report.html").text, NULL),
                  "ranks 32 to 33 of 64 are real");

  /* Other ranks would own other state. */
  static const char *const changes[][2] = {{"--ranks 4", "world.real was 2"},
                                           {SHARE "world.first=0 --ranks 2", "world.first was 32"},
                                           {"sharding.zero=3", "sharding.zero was 1"}};
  for (size_t i = 0; i < COUNT_OF(changes); i++) {
    struct exit refused =
        shell(TRAINMEM " run %s steps=8 --resume --out '%s'", changes[i][0], killed.folder.text);
    assert_exit(refused, 2);
    assert_contains(refused.err, changes[i][1]);
  }
}

/* A lone rank has no transport, and still has peers to refetch from and to hold its mirror. */
static void a_lone_rank_recovers_through_its_virtual_peers(void **state) {
  struct run clean = run_job(1, SHARE);
  struct run struck =
      run_job(1, SHARE
              "recovery.redundancy=mirror 'link={latency: 1us}' 'faults=["
              "{kind: double, step: 2, region: moment2}, {kind: double, step: 3, region: weights}, "
              "{kind: double, step: 4, region: weights}]'");
  assert_recovered(&struck, &clean);
  assert_int_equal(count_of(&struck, "faults.outcomes.recovered"), 3);
  assert_true(count_of(&struck, "recovery.rebuild.count") > 0 &&
              count_of(&struck, "recovery.refetch.count") > 0);
}

/* Both directions are paced, so a step lasts at least as long as the link needs for either. */
static void a_link_paces_virtual_peers(void **state) {
  struct run run = run_job(1, "compute=stream steps=2 world.ranks=2 'link={bandwidth: 10MB/s}'");
  double sent = json_figure_at(run.result, "cache.message_bytes.weights") +
                json_figure_at(run.result, "cache.message_bytes.gradients");
  assert_exit(run.exit, 0);
  assert_true(sent > 1e6 && json_figure_at(run.result, "wall_s") >= sent / 10e6);
}

static void a_share_that_is_too_large_is_refused_before_it_allocates(void **state) {
  struct exit refused = shell(
      TRAINMEM
      " run model=llama-3.1-405b framework=megatron batch.seq_len=131072 world.ranks=64 --out o");
  assert_exit(refused, 2);
  assert_contains(refused.err, "would need");
  assert_false(path_exists("o/steps.jsonl"));
}

RUN_TESTS(TEST(a_killed_share_is_relaunched_and_forecast_as_the_whole_job),
          TEST(a_lone_rank_recovers_through_its_virtual_peers), TEST(a_link_paces_virtual_peers),
          TEST(a_share_that_is_too_large_is_refused_before_it_allocates))
