/* Kills each rank at each of its calls in a step, on the loopback transport.
 * docs/reference/recovery.md says which rung must serve. */
#include "comm/comm.h"
#include "tests/support/fault_sweep.h"

#define MIRROR "recovery.redundancy=mirror"

/* Whether docs/reference/recovery.md says that redundancy cannot replace the rank in this case. */
static bool is_beyond_redundancy(const struct sweep_case *swept) {
  const struct sweep_job *job = swept->job;
  if (sweep_job_has(job, "redundancy=none"))
    return true;
  if (sweep_job_has(job, "cache.size") || sweep_job_has(job, "zero=3"))
    return strstr(swept->loss, "died in the update, and a cache");
  if (job->ranks == 2 && (sweep_job_has(job, "stages=2") || sweep_job_has(job, "tensor=2")))
    return strstr(swept->loss, "died in the update, and its stage has no other replica");
  return false;
}

static bool allows(const struct sweep_case *swept) {
  if (swept->job->spares == 0)
    return swept->verdict == SWEEP_RESUMED;
  if (!is_beyond_redundancy(swept))
    return swept->verdict == SWEEP_REPAIRED;
  if (sweep_job_has(swept->job, "checkpoint.every"))
    return swept->verdict == SWEEP_ROLLED_BACK;
  return swept->verdict == SWEEP_STOPPED && strstr(swept->error, "died");
}

static struct fault_sweep kill_sweep(void) {
  return (struct fault_sweep){.kind = LOOPBACK_KILL, .random = test_random(), .allows = allows};
}

/* Below full effort, the seed picks one of every two calls. */
static struct fault_sweep dense_kill_sweep(void) {
  struct fault_sweep sweep = kill_sweep();
  sweep.stride = min_u64(2, fault_sweep_stride_for_effort());
  return sweep;
}

static void every_placement_and_redundancy_survives_a_kill_at_every_call(void **state) {
  struct fault_sweep sweep = dense_kill_sweep();
  fault_sweep_all_layouts(&sweep, 1);
  fault_sweep_conclude(&sweep);
}

static void so_do_pipelines_shared_weights_and_caches(void **state) {
  static const struct sweep_job jobs[] = {
      {4, 1, "pipeline.stages=2 recovery.redundancy=parity"},
      {2, 1, "pipeline.stages=2 checkpoint.every=1steps " MIRROR},
      {2, 1, "pipeline.stages=2 " MIRROR},
      {2, 1, "cache.block_size=4KiB " MIRROR}, /* large enough to be read in the sender's buffer */
      {2, 1, "cache.size=6KiB checkpoint.every=1h " MIRROR},
      {2, 0, "memory.share_weights=on checkpoint.every=1steps"}, /* which can have no spare */
  };
  struct fault_sweep sweep = dense_kill_sweep();
  for (size_t i = 0; i < COUNT_OF(jobs); i++)
    fault_sweep_job(&sweep, &jobs[i]);
  fault_sweep_conclude(&sweep);
}

#define EXPERTS "model=experts.json parallel.expert=2 "

/* These make many more calls in a step, so they are thinned below full effort. */
static void so_does_every_axis_and_a_share(void **state) {
  static const struct sweep_job jobs[] = {
      {4, 1, "parallel.tensor=2 parallel.sequence=on framework=megatron " MIRROR},
      {2, 1, "parallel.context=2 " MIRROR},
      {4, 1, EXPERTS "recovery.redundancy=parity"},
      {4, 1, "framework=pytorch sharding.zero=3 sharding.group=2 checkpoint.every=1h " MIRROR},
      {2, 1, "parallel.tensor=2 world.ranks=8 world.first=4 checkpoint.every=1h " MIRROR},
      {2, 0, "parallel.tensor=2 world.ranks=8 sharding.zero=3 checkpoint.every=1steps"},
  };
  struct fault_sweep sweep = kill_sweep();
  write_text("experts.json", "{\"model_type\": \"mixtral\", \"num_hidden_layers\": 1, "
                             "\"hidden_size\": 8, \"intermediate_size\": 8, "
                             "\"num_attention_heads\": 1, \"num_key_value_heads\": 1, "
                             "\"vocab_size\": 64, \"num_local_experts\": 4}");
  sweep.stride = fault_sweep_stride_for_effort() * fault_sweep_stride_for_effort();
  for (size_t i = 0; i < COUNT_OF(jobs); i++)
    fault_sweep_job(&sweep, &jobs[i]);
  fault_sweep_conclude(&sweep);
}

/* After the last step the ranks only write their records, and no spare is called for that. */
static bool allows_at_any_time(const struct sweep_case *swept) {
  if (swept->verdict == SWEEP_STOPPED)
    return swept->finished_steps && strstr(swept->error, "--resume continues it");
  return swept->verdict == SWEEP_REPAIRED;
}

static void a_kill_in_a_checkpoint_or_at_the_end_loses_nothing(void **state) {
  struct fault_sweep sweep = kill_sweep();
  sweep.whole_run = true;
  sweep.stride = fault_sweep_stride_for_effort();
  sweep.allows = allows_at_any_time;
  fault_sweep_job(&sweep, &(struct sweep_job){2, 1, "checkpoint.every=1steps " MIRROR});
  fault_sweep_conclude(&sweep);
}

static bool allows_any_rung(const struct sweep_case *swept) {
  if (swept->verdict == SWEEP_STOPPED)
    return allows_at_any_time(swept);
  return swept->verdict == SWEEP_REPAIRED || swept->verdict == SWEEP_ROLLED_BACK;
}

static void a_second_kill_during_the_recovery_is_survived(void **state) {
  static const struct sweep_job jobs[] = {
      {3, 2, "checkpoint.every=1h " MIRROR},
      {4, 2, "checkpoint.every=1h recovery.redundancy=parity recovery.parity_shares=2"},
      {3, 2, "checkpoint.every=1steps recovery.redundancy=parity"},
  };
  struct fault_sweep sweep = kill_sweep();
  sweep.second_kill = true;
  sweep.stride = fault_sweep_stride_for_effort();
  sweep.allows = allows_any_rung;
  for (size_t i = 0; i < COUNT_OF(jobs); i++)
    fault_sweep_job(&sweep, &jobs[i]);
  fault_sweep_conclude(&sweep);
}

static bool zero_the_deltas(int tag, uint8_t *data, size_t bytes) {
  if (tag == TAG_REDUNDANCY)
    memset(data + sizeof(struct message), 0, bytes - sizeof(struct message));
  return true;
}

/* The mirror is then stale, and nothing but the digest can show it. */
static void the_sweep_catches_a_mirror_that_misses_its_updates(void **state) {
  struct fault_sweep sweep = kill_sweep();
  sweep.tamper = zero_the_deltas;
  sweep.stride = 4;
  sweep.expects_wrong = true;
  fault_sweep_job(&sweep, &(struct sweep_job){2, 1, MIRROR " memory.zero_copy=off"});
  assert_true(sweep.verdicts[SWEEP_WRONG] > 0);
  assert_int_equal(sweep.verdicts[SWEEP_REPAIRED], 0);
}

/* The scrubber reads what the spare has not yet written, where a CRC would reject bare zeros. */
static void a_spares_memory_is_valid_under_any_code(void **state) {
  struct fault_sweep sweep = kill_sweep();
  sweep.stride = 32;
  for (int code = 0; code_names[code]; code++) {
    struct sweep_job job = {2, 1, ""};
    text_format(job.keys, sizeof job.keys, MIRROR " memory.scrub=0.1steps memory.ecc=%s",
                code_names[code]);
    fault_sweep_job(&sweep, &job);
  }
  fault_sweep_conclude(&sweep);
}

RUN_TESTS_AFTER(fault_sweep_setup, TEST(a_spares_memory_is_valid_under_any_code),
                TEST(every_placement_and_redundancy_survives_a_kill_at_every_call),
                TEST(so_do_pipelines_shared_weights_and_caches),
                TEST(so_does_every_axis_and_a_share),
                TEST(a_kill_in_a_checkpoint_or_at_the_end_loses_nothing),
                TEST(a_second_kill_during_the_recovery_is_survived),
                TEST(the_sweep_catches_a_mirror_that_misses_its_updates))
