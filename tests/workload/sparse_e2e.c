/* The workloads that do not read everything: an embedding table, and routed experts. */
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "tests/support/jobs.h"
#include "tests/support/launch.h"

static bool is_msi(const struct random_job *drawn) {
  return strstr(drawn->layout, "=snoop") || strstr(drawn->layout, "=directory") ||
         strstr(drawn->layout, "=hierarchical");
}

/* The reference makes every add at the row's owner, one at a time. */
static void a_table_has_one_digest_with_recoverable_faults_too(void **state) {
  static const char *const regions[] = {"master",     "master",  "data",
                                        "redundancy", "weights", "weights"};
  struct random random = test_random();
  for (int round = test_rounds(14); round > 0; round--) {
    struct random_job drawn = draw_table_job(&random);
    char faults[1024];
    draw_recoverable_faults(&random, &drawn, regions, COUNT_OF(regions), faults, sizeof faults);
    struct run clean =
        run_job(drawn.replicas, "%s cache.protocol=none cache.consistency=sc", drawn.training);
    struct run run =
        run_job(random_job_ranks(&drawn),
                "%s %s 'checkpoint.every=%s' 'memory.scrub=2 steps' 'faults=[%s]'", drawn.training,
                drawn.layout, is_msi(&drawn) ? "2 steps" : "off", faults);
    assert_exit(run.exit, 0);
    check(strcmp(digest_of(&run), digest_of(&clean)) == 0, "%s\nhas the wrong digest",
          run.exit.command);
    assert_int_equal(count_of(&run, "faults.unexpected") + count_of(&run, "faults.outcomes.fatal"),
                     0);
    assert_true(count_of(&run, "faults.outcomes.recovered") > 0);
    /* Only a Modified block, which lies in `weights`, can need a checkpoint. */
    assert_true(count_of(&run, "recovery.rollback.count") <=
                (uint64_t)occurrences(faults, "weights"));
  }
}

static void workers_take_modified_blocks_from_each_other(void **state) {
  struct run run = run_job(3, "embedding steps=2");
  struct run other_seed = run_job(3, "embedding steps=2 seed=2 cache.protocol=push");
  assert_true(count_of(&run, "cache.ownership_transfers") > 0 &&
              count_of(&run, "cache.messages.transfer") > 0);
  assert_int_equal(count_of(&other_seed, "cache.ownership_transfers"), 0);
  assert_string_not_equal(digest_of(&run), digest_of(&other_seed));
  json_t *plan = plan_job(3, "embedding");
  assert_int_equal(count_of(&run, "bytes.useful"), 2 * json_count_at(plan, "bytes.useful"));
  assert_int_equal(json_count_at(plan, "memory.regions.moment1.total_bytes"), 0);
}

/* The table is one block, which a lone worker reads before its first add, and holds from then on.
 */
static void a_clean_block_is_refetched_and_a_modified_one_is_lost(void **state) {
  const char *job = "model=table.json steps=4 cache.protocol=directory recovery.redundancy=mirror "
                    "sharding.placement=dedicated sharding.servers=1";
  const char *modified = "'faults=[{kind: double, region: weights, step: 3}]'";
  write_text("table.json", "{\"model_type\": \"embedding\", \"vocab_size\": 1}");
  struct run clean = run_job(2, "%s", job);
  struct run run =
      run_job(2, "%s 'faults=[{kind: double, region: weights, index: 0, step: 1}]'", job);
  assert_string_equal(digest_of(&run), digest_of(&clean));
  assert_int_equal(count_of(&run, "recovery.refetch.count"), 1);

  run = run_job(2, "%s %s", job, modified);
  assert_exit(run.exit, 3);
  assert_contains(json_text_at(run.result, "error"), "a Modified block");
  assert_int_equal(count_of(&run, "faults.outcomes.fatal"), 1);
  run = run_job(2, "%s %s checkpoint.every=1h", job, modified);
  assert_recovered(&run, &clean);
  assert_int_equal(count_of(&run, "recovery.rollback.count"), 1);
}

/* With one cache slot, another block has overwritten the lost one before ranks vote on damage. */
static void a_loss_is_fatal_though_its_words_are_overwritten(void **state) {
  int losses = 0;
  for (int seed = 1; seed <= 6; seed++) {
    struct run run = run_job(1,
                             "embedding steps=2 batch.seq_len=16 cache.size=4KiB seed=%d "
                             "'faults=[{kind: double, region: weights, step: 2}]'",
                             seed);
    assert_int_equal(count_of(&run, "faults.outcomes.fatal"), run.exit.code == 3);
    losses += run.exit.code == 3;
  }
  assert_true(losses > 0);
}

static void a_server_that_loads_nothing_is_struck_too(void **state) {
  write_text("table.json", "{\"model_type\": \"embedding\", \"vocab_size\": 1}");
  struct run run =
      run_job(2, "model=table.json steps=4 cache.protocol=directory sharding.placement=dedicated "
                 "sharding.servers=1 'faults=[{kind: slow, rank: 1, step: 3, delay: 1ms}]'");
  assert_int_equal(count_of(&run, "faults.outcomes.overwritten"), 1);
}

static void only_the_routed_experts_are_read(void **state) {
  const char *job =
      "model=moe.json steps=3 batch.seq_len=4 batch.microbatches=2 cache.block_size=4KiB";
  write_text("moe.json", "{\"model_type\": \"mixtral\", \"num_hidden_layers\": 2, \"hidden_size\": "
                         "32, \"intermediate_size\": 64, "
                         "\"num_attention_heads\": 2, \"num_key_value_heads\": 2, \"vocab_size\": "
                         "64, \"num_local_experts\": 32}");
  struct run pushed = run_job(2, "%s", job);
  struct run asked =
      run_job(4, "%s cache.protocol=lease-weak pipeline.stages=2 pipeline.schedule=zb-h1", job);
  struct run skewed = run_job(2, "%s sparse.zipf=4", job);
  assert_string_equal(digest_of(&asked), digest_of(&pushed));
  assert_true(2 * count_of(&asked, "cache.message_bytes.data") <
              count_of(&pushed, "cache.message_bytes.weights"));
  assert_true(count_of(&skewed, "bytes.useful") < count_of(&pushed, "bytes.useful"));
  assert_true(count_of(&pushed, "bytes.useful") <
              3 * json_count_at(plan_job(2, job), "bytes.useful"));
}

RUN_TESTS(TEST(a_table_has_one_digest_with_recoverable_faults_too),
          TEST(workers_take_modified_blocks_from_each_other),
          TEST(a_clean_block_is_refetched_and_a_modified_one_is_lost),
          TEST(a_loss_is_fatal_though_its_words_are_overwritten),
          TEST(a_server_that_loads_nothing_is_struck_too), TEST(only_the_routed_experts_are_read))
