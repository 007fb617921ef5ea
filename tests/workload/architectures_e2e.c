/* The architectures in small_configs.h, under `stream`. */
#include "tests/support/launch.h"
#include "tests/workload/small_configs.h"

#define JOB "model=config.json steps=2 batch.seq_len=5"

/* The plan counts every expert that a microbatch could use, and a run only those that it does. */
static struct run run_as_planned(int ranks, const char *job) {
  struct run run = run_job(ranks, "%s", job);
  assert_exit(run.exit, 0);
  uint64_t planned = 2 * json_count_at(plan_job(ranks, job), "bytes.useful");
  assert_in_range(count_of(&run, "bytes.useful"),
                  count_of(&run, "model.experts") ? planned / 2 : planned, planned);
  return run;
}

static void each_streams_the_planned_bytes(void **state) {
  for (size_t i = 0; i < COUNT_OF(small_configs); i++) {
    if (i > 0 && strcmp(small_configs[i].type, small_configs[i - 1].type) == 0)
      continue;
    write_small_config(small_configs[i].type, small_configs[i].keys);
    run_as_planned(1, JOB " pipeline.schedule=zb-h1");
  }
}

/* This OPT has no final norm, so the only tensor of its last layer is the tied head. */
static void a_bare_tied_head_has_one_digest_under_any_layout(void **state) {
  write_small_config("opt", "ffn_dim: 40, do_layer_norm_before: false");
  struct run plain = run_as_planned(1, JOB);
  struct run staged = run_job(2, JOB " pipeline.stages=2 pipeline.schedule=zb-h1 "
                                     "cache.size=32KiB cache.block_size=4KiB");
  assert_exit(staged.exit, 0);
  assert_string_equal(digest_of(&staged), digest_of(&plain));
}

RUN_TESTS(TEST(each_streams_the_planned_bytes),
          TEST(a_bare_tied_head_has_one_digest_under_any_layout))
