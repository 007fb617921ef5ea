/* Placements, caches and links: what they send, hold and refuse. tests/fault/property_e2e.c checks
 * their digests.
 */
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "comm/coherence/coherence.h"
#include "tests/support/jobs.h"
#include "tests/support/launch.h"

#define SERVERS(count) " sharding.placement=dedicated sharding.servers=" #count " "

static void messages_equal_their_closed_forms(void **state) {
  const char *job =
      "compute=stream steps=2 batch.seq_len=3 batch.microbatches=1 cache.block_size=4KiB";
  const uint64_t workers = 4;
  const uint64_t steps = 2;
  const uint64_t each[PROTOCOL_COUNT] = {[PROTOCOL_PUSH] = workers,
                                         [PROTOCOL_SNOOP] = 2 * workers * workers + 2 * workers,
                                         [PROTOCOL_DIRECTORY] = 4 * workers,
                                         [PROTOCOL_LEASE_STRONG] = 2 * workers,
                                         [PROTOCOL_LEASE_WEAK] = 2 * workers};
  for (enum protocol_kind protocol = 0; protocol < PROTOCOL_COUNT; protocol++) {
    struct run run =
        run_job(5, "%s" SERVERS(1) "cache.protocol=%s %s", job, protocol_names[protocol],
                protocol == PROTOCOL_HIERARCHICAL ? "cache.group=2" : "");
    uint64_t bytes = 4 * count_of(&run, "model.parameters");
    uint64_t blocks = divide_up(bytes, 4 * KIB);
    assert_exit(run.exit, 0);
    assert_int_equal(count_of(&run, "cache.message_bytes.gradients"), steps * workers * bytes);
    if (protocol == PROTOCOL_HIERARCHICAL)
      assert_int_equal(count_of(&run, "cache.between_groups"), steps * blocks * 4 * 2);
    else if (protocol != PROTOCOL_NONE)
      assert_int_equal(count_of(&run, "cache.protocol_messages"), steps * blocks * each[protocol]);
    if (protocol != PROTOCOL_NONE && protocol != PROTOCOL_HIERARCHICAL)
      assert_int_equal(count_of(&run, "cache.message_bytes.weights") +
                           count_of(&run, "cache.message_bytes.data"),
                       steps * workers * bytes);
    if (protocol == PROTOCOL_SNOOP)
      assert_int_equal(count_of(&run, "cache.bus_transactions"),
                       steps * blocks * (workers * (workers + 2) + workers + 1));
    if (protocol == PROTOCOL_DIRECTORY)
      assert_int_equal(count_of(&run, "cache.directory_bytes"), blocks);
  }

  /* When colocated there is one reader less, the owner itself. */
  struct run run = run_job(3, "%s cache.protocol=directory", job);
  assert_int_equal(count_of(&run, "cache.protocol_messages"),
                   steps * 3 * divide_up(4 * count_of(&run, "model.parameters"), 12 * KIB) * 4 * 2);

  /* Blocks of one row: each microbatch reads 3 of the table's, and all others forward and back. */
  run = run_job(3, "%s" SERVERS(1) "cache.protocol=none cache.block_size=256B", job);
  uint64_t reads = 3 + 2 * (count_of(&run, "model.parameters") / 64 - 256);
  assert_int_equal(count_of(&run, "cache.protocol_messages"), steps * 2 * reads * 2);
  assert_near(json_figure_at(run.result, "cache.hit_rate"), 0, 0);
}

static void bytes_sent_equal_the_plan(void **state) {
  static const char *const sent[] = {"weights", "gradients", "sums", "redundancy"};
  static const struct {
    int ranks;
    const char *keys;
  } jobs[] = {{6, "pipeline.stages=2 precision=bf16" SERVERS(2)},
              {3, "pipeline.schedule=zb-h1" SERVERS(1)},
              {4, "pipeline.stages=2 sharding.placement=replicated"},
              {3, "precision=bf16 sharding.placement=replicated"},
              {5, "pipeline.stages=2 sync.mode=asp" SERVERS(1)},
              {2, "sync.mode=ssp"}};
  for (size_t i = 0; i < COUNT_OF(jobs); i++) {
    char job[512];
    text_format(job, sizeof job,
                "'model=" FIXTURES "/gpt2' batch.seq_len=9 steps=3 recovery.redundancy=mirror %s",
                jobs[i].keys);
    json_t *plan = plan_job(jobs[i].ranks, job);
    struct run run = run_job(jobs[i].ranks, "%s", job);
    assert_exit(run.exit, 0);
    assert_int_equal(count_of(&run, "bytes.useful"), 3 * json_count_at(plan, "bytes.useful"));
    assert_int_equal(2 * count_of(&run, "cache.message_bytes.forward"),
                     3 * json_count_at(plan, "bytes.sent.pipeline"));
    for (size_t kind = 0; kind < COUNT_OF(sent); kind++)
      assert_int_equal(json_count_at(json_at(run.result, "cache.message_bytes"), sent[kind]),
                       3 * json_count_at(json_at(plan, "bytes.sent"), sent[kind]));
  }
}

static uint64_t state_bytes(const json_t *plan) {
  static const char *const regions[] = {"weights", "master", "moment1", "moment2", "gradients"};
  uint64_t bytes = 0;
  for (size_t i = 0; i < COUNT_OF(regions); i++)
    bytes += json_count_at(json_at(json_at(plan, "memory.regions"), regions[i]), "bytes");
  return bytes;
}

/* ZeRO's stages 0 and 1 hold 16P and 4P + 12P/N, and sums in fp32 add 2P. */
static void the_plan_follows_zero(void **state) {
  json_t *plan = plan_job(64, "model=llama-2-7b precision=bf16");
  double p = json_figure_at(plan, "model.parameters");
  assert_near(state_bytes(plan), 6 * p + 12 * p / 64, 2 * KIB);
  assert_near(json_figure_at(plan, "bytes.sent.weights") +
                  json_figure_at(plan, "bytes.sent.gradients"),
              2 * 63 * 2 * p, 0);
  plan = plan_job(64, "model=llama-2-7b precision=bf16 sharding.placement=replicated");
  assert_near(state_bytes(plan), 18 * p, 0);
  assert_near(json_figure_at(plan, "bytes.sent.sums") +
                  json_figure_at(plan, "bytes.sent.gradients"),
              2 * 63 * 2 * p, 0);
  assert_near(state_bytes(plan_job(64, "model=llama-2-7b precision=bf16 cache.size=64MiB")),
              4 * p + 64.0 * MIB + 12 * p / 64, 2 * KIB);
  plan = plan_job(71, "model=llama-2-7b pipeline.stages=4" SERVERS(7));
  assert_near(json_figure_at(plan, "memory.regions.master.total_bytes"), 4 * p, 0);
  assert_near(json_figure_at(plan, "sharding.imbalance"), 0, 1e-6);
}

/* On one stage with one microbatch, a step goes through all state between two updates. */
static void the_plan_gives_reuse_distances(void **state) {
  json_t *plan = plan_job(1, "model=bench-33m batch.microbatches=1");
  double all = (double)state_bytes(plan) +
               json_figure_at(plan, "memory.regions.activations.bytes") +
               json_figure_at(plan, "memory.regions.data.bytes");
  assert_near(json_figure_at(plan, "reuse_distance.moment2.max_bytes"), all, 0);
  assert_true(json_figure_at(plan, "reuse_distance.weights.mean_bytes") < 0.8 * all);
  assert_true(json_is_null(json_at(plan, "reuse_distance.redundancy.mean_bytes")));
  assert_true(
      json_figure_at(plan_job(1, "model=bench-33m batch.microbatches=16 pipeline.schedule=gpipe"),
                     "reuse_distance.activations.mean_bytes") >
      json_figure_at(plan_job(1, "model=bench-33m batch.microbatches=16"),
                     "reuse_distance.activations.mean_bytes"));
}

static void a_bounded_cache_lowers_a_workers_memory(void **state) {
#ifdef __SANITIZE_ADDRESS__
  skip(); /* shadow memory is not in the plan */
#endif
  const char *job = "model=bench-33m compute=stream steps=1 batch.microbatches=1" SERVERS(1);
  struct run whole = run_job(2, "%s", job);
  struct run bounded = run_job(2, "%s cache.size=8MiB", job);
  double saved =
      json_figure_at(json_array_get(json_at(whole.result, "ranks"), 0), "peak_rss_bytes") -
      json_figure_at(json_array_get(json_at(bounded.result, "ranks"), 0), "peak_rss_bytes");
  assert_string_equal(digest_of(&bounded), digest_of(&whole));
  assert_near(json_figure_at(whole.result, "time.memory"),
              json_figure_at(json_array_get(json_at(whole.result, "ranks"), 0), "time.memory"),
              1e-6);
  assert_near(saved, (4 * json_figure_at(whole.result, "model.parameters") - 8.0 * MIB) * 9 / 8,
              16.0 * MIB);
}

static void the_schedule_evicts_better_than_lru(void **state) {
  const char *job = "compute=stream steps=2 pipeline.schedule=gpipe batch.microbatches=8 "
                    "batch.seq_len=1 cache.block_size=4KiB cache.size=400KiB";
  struct run lru = run_job(1, "%s cache.eviction=lru", job);
  struct run schedule = run_job(1, "%s", job);
  assert_true(2 * count_of(&schedule, "cache.evictions") < 1.2 * count_of(&lru, "cache.evictions"));
  assert_true(json_figure_at(schedule.result, "cache.hit_rate") >
              json_figure_at(lru.result, "cache.hit_rate") + 0.25);
}

/* A modelled link is a floor on time, which no load on the machine can break. */
static void a_link_holds_messages_back(void **state) {
  const char *job = "compute=stream steps=2 batch.microbatches=1";
  struct run native = run_job(2, "%s pipeline.stages=2", job);
  struct run late = run_job(2, "%s pipeline.stages=2 link.latency=50ms", job);
  assert_string_equal(digest_of(&late), digest_of(&native));
  assert_true(json_figure_at(late.result, "wall_s") >= 4 * 0.05);
  assert_true(json_figure_at(late.result, "pipeline.measured_idle_fraction") >
              json_figure_at(late.result, "pipeline.idle_fraction"));
  assert_true(json_is_true(json_at(late.result, "link.modelled")) &&
              json_is_null(json_at(native.result, "link")));
  struct run narrow =
      run_job(2, "%s" SERVERS(1) "cache.protocol=directory 'link={bandwidth: 10MB/s}'", job);
  assert_true(json_figure_at(narrow.result, "wall_s") >=
              json_figure_at(narrow.result, "cache.message_bytes.data") / 1e7);
  assert_true(json_figure_at(narrow.result, "cache.stall_s") > 0);
}

/* With eight bits of precision, the loss follows fp32's but is not it. */
static void bf16_trains_as_fp32_does(void **state) {
  struct run exact = run_job(1, "'" FIXTURES "/gpt2/scenario.json'");
  struct run rounded =
      run_job(1, "'" FIXTURES "/gpt2/scenario.json' precision=bf16 'faults=[{kind: bit, region: "
                 "weights, tensor: ln_f.weight, index: 3, bit: 14, step: 2}]'");
  assert_exit(rounded.exit, 0);
  assert_near(json_figure_at(rounded.result, "loss.last"),
              json_figure_at(exact.result, "loss.last"), 0.02);
  assert_string_not_equal(digest_of(&rounded), digest_of(&exact));
  assert_int_equal(json_count_at(json_array_get(run_lines(&rounded, "faults.jsonl"), 0), "index"),
                   3);
  assert_int_equal(count_of(&rounded, "faults.outcomes.corrected"), 1);
}

static void a_run_resumes_under_any_other_sharing(void **state) {
  struct random random = test_random();
  for (int round = test_rounds(4); round > 0; round--) {
    struct random_job first = draw_job(&random);
    struct random_job second = first;
    draw_sharing(&random, &first, true);
    do {
      second = (struct random_job){.replicas = first.replicas, .stages = between(&random, 1, 2)};
      text_format(second.training, sizeof second.training, "%s", first.training);
      text_format(second.layout, sizeof second.layout, "pipeline.stages=%d", second.stages);
      draw_sharing(&random, &second, round % 2);
    } while (strstr(second.training, "bf16") && !strstr(first.training, "bf16"));
    if (round % 2 == 0)
      draw_cache(&random, &second, false);
    struct run clean = run_job(first.replicas, "%s", first.training);
    struct run part = run_job(random_job_ranks(&first), "%s %s steps=3 checkpoint.every=1h",
                              first.training, first.layout);
    struct run rest =
        resume_job(&part, random_job_ranks(&second),
                   "%s %s checkpoint.every=1h 'faults=[{kind: double, region: master, step: 5}]'",
                   first.training, second.layout);
    assert_exit(rest.exit, 0);
    check(strcmp(digest_of(&rest), digest_of(&clean)) == 0, "%s\nafter\n%s\nhas the wrong digest",
          rest.exit.command, part.exit.command);
    assert_int_equal(count_of(&rest, "recovery.rollback.count"), 1);
  }
}

static void keys_that_clash_are_refused_with_the_reason(void **state) {
  static const char *const cases[][2] = {
      {"cache.consistency=sc", "not acknowledged"},
      {"cache.protocol=lease-weak cache.consistency=tso", "under their leases"},
      {"sharding.placement=dedicated", "needs at least one"},
      {"sharding.servers=1", "needs sharding.placement=dedicated"},
      {SERVERS(4), "leave none to train"},
      {SERVERS(1) "pipeline.stages=2", "--ranks 3"},
      {"sharding.placement=replicated cache.size=1MiB", "every worker owns"},
      {"sync.staleness=2", "needs sync.mode=ssp"},
      {"sync.mode=asp cache.protocol=lease-strong", "use lease-weak"},
      {"pipeline.chunks=2", "needs pipeline.schedule=interleaved"},
      {"pipeline.schedule=interleaved pipeline.stages=2 pipeline.chunks=3",
       "each chunk needs a layer"},
      {"cache.size=1KiB", "no room for one block"},
      {"cache.size=0", "is not all"},
      {"link=ethernet", "choose from native"},
      {"link.bandwidth=100Gb/s", "in bytes"},
      {"link.speed=1", "latency and bandwidth"},
      {"model=embedding compute=real", "use compute=stream"},
      {"model=embedding sync.mode=ssp", "write an embedding table themselves"},
      {"model=embedding 'faults=[{kind: bit, region: moment1}]'", "nothing in moment1"},
      {"precision=bf16 'faults=[{kind: bit, region: weights, bit: 30}]'", "bits 0 to 15"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct exit exit = shell(TRAINMEM " run %s --ranks 4 --out none", cases[i][0]);
    assert_exit(exit, 2);
    assert_contains(exit.err, cases[i][1]);
    assert_false(path_exists("none"));
  }
  assert_contains(shell(TRAINMEM " plan cache.lease=3").out, "cache.lease changes nothing");
}

RUN_TESTS(TEST(messages_equal_their_closed_forms), TEST(bytes_sent_equal_the_plan),
          TEST(the_plan_follows_zero), TEST(the_plan_gives_reuse_distances),
          TEST(a_bounded_cache_lowers_a_workers_memory), TEST(the_schedule_evicts_better_than_lru),
          TEST(a_link_holds_messages_back), TEST(bf16_trains_as_fp32_does),
          TEST(a_run_resumes_under_any_other_sharing),
          TEST(keys_that_clash_are_refused_with_the_reason))
