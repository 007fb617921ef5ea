/* Jobs on GPUs, each against the same on the processor. With fewer GPUs than ranks they go through
 * pinned memory, and otherwise by NCCL. */
#include "comm/comm.h"
#include "tests/gpu/bench.h"
#include "tests/support/jobs.h"

#define CUDA " device=cuda "
#define SMALL                                                                                      \
  "compute=stream steps=6 batch.seq_len=4 batch.microbatches=2 'model=" FIXTURES "/llama-tied' "

static int use_program(void **state) {
  launch_use(PROGRAM);
  return skip_all_without_a_gpu(state);
}

static const char *transport_for(int ranks) {
  struct gpu_properties facts;
  struct error error;
  assert_ok(gpu_find(0, &facts, &error));
  return ranks == 1 ? "" : ranks <= facts.visible ? "nccl" : "mpi-pinned";
}

static void the_digest_is_that_of_every_processor(void **state) {
  struct run run = run_job(1, "steps=3" CUDA);
  assert_string_equal(digest_of(&run), STREAM_DIGEST);
  assert_string_equal(json_text_at(run.result, "scenario.compute"), "stream");
  assert_true(json_figure_at(run.result, "gpu.kernel_gbps") > 0 &&
              json_figure_at(run.result, "bandwidth.ceiling_gbps") > 0);
  /* Only the tokens and the digest pass through the host. */
  assert_true(count_of(&run, "gpu.kernel_bytes") >= count_of(&run, "bytes.useful"));
  assert_true(count_of(&run, "gpu.host_bytes") < count_of(&run, "bytes.useful") / 10);
}

static struct random_job draw_stream_trial(struct random *random, int round) {
  struct random_job drawn = round % 8 == 7 ? draw_table_job(random) : draw_job(random);
  text_append(drawn.training, sizeof drawn.training, " compute=stream");
  text_append(drawn.layout, sizeof drawn.layout, " cache.block_size=%s",
              round % 2 ? "23KiB" : "1MiB");
  if (!drawn.cached && round % 4 > 0)
    draw_sharing(random, &drawn, round % 4 < 3);
  if (!drawn.cached && round % 4 == 3)
    draw_cache(random, &drawn, false);
  return drawn;
}

static void any_job_has_the_processors_digest_and_bytes_through_recoverable_faults(void **state) {
  static const char *const of_tables[] = {"master", "redundancy", "data"};
  struct random random = test_random();
  for (int round = 0; round < test_rounds(16); round++) {
    struct random_job drawn = draw_stream_trial(&random, round);
    bool table = strstr(drawn.training, "table.json");
    char faults[1024] = "";
    if (!table)
      draw_recoverable_faults(&random, &drawn, region_names, REGION_COUNT, faults, sizeof faults);
    else
      text_format(faults, sizeof faults, "{kind: double, region: %s, step: 2}",
                  PICK(&random, of_tables));
    struct run clean = run_job(random_job_ranks(&drawn), "%s %s", drawn.training, drawn.layout);
    struct run run = run_job(random_job_ranks(&drawn), "%s %s" CUDA "'faults=[%s]'", drawn.training,
                             drawn.layout, faults);
    assert_recovered(&run, &clean);
    assert_string_equal(json_text_at(run.result, "gpu.transport"),
                        transport_for(random_job_ranks(&drawn)));
    assert_true(table || count_of(&run, "faults.outcomes.recovered") >=
                             (strstr(drawn.layout, "ssc-dsd") ? 1 : STEPS));
  }
}

static void experts_and_tables_with_ragged_rows_do_too(void **state) {
  write_text("moe.json",
             "{\"model_type\": \"mixtral\", \"hidden_size\": 24, \"intermediate_size\": 40, "
             "\"num_hidden_layers\": 2, \"num_attention_heads\": 2, "
             "\"num_key_value_heads\": 2, \"vocab_size\": 50, \"num_local_experts\": 4, "
             "\"num_experts_per_tok\": 1}");
  const char *job = "model=moe.json compute=stream steps=3 batch.seq_len=37 precision=bf16";
  struct run clean = run_job(1, "%s", job);
  struct run run = run_job(1, "%s" CUDA, job);
  assert_recovered(&run, &clean);
}

/* A trial is unexplained if its digest changed and the ledger did not say so. */
static void the_ledger_sees_what_kernels_are_given(void **state) {
  static const char *const keys[] = {"memory.ecc=none", "memory.ecc=secded 'memory.scrub=1 steps'",
                                     "memory.ecc=chipkill"};
  for (size_t i = 0; i < COUNT_OF(keys); i++) {
    struct exit exit =
        shell(PROGRAM " campaign " SMALL CUDA
                      "steps=2 %s 'faults=[{kind: bit, count: 3}, {kind: word}, {kind: row}, "
                      "{kind: column, permanent: true}]' --trials %d --json",
              keys[i], test_rounds(60));
    json_t *result = keep(json_loads(exit.out, 0, NULL));
    assert_exit(exit, 0);
    assert_int_equal(json_count_at(result, "unexplained"), 0);
    assert_true(
        json_count_at(result, i == 0 ? "outcomes.silent.count" : "outcomes.corrected.count") > 0);
    assert_true(i < 2 || json_count_at(result, "outcomes.silent.count") +
                                 json_count_at(result, "outcomes.fatal.count") ==
                             0);
  }
}

static void checkpoints_pass_between_processors_and_gpus(void **state) {
  struct run clean = run_job(2, SMALL);
  struct run first = run_job(2, SMALL "'checkpoint.every=2 steps' steps=2");
  struct run second =
      resume_job(&first, 2,
                 SMALL CUDA "'checkpoint.every=2 steps' steps=5 'faults=[{kind: kill, step: 4}, "
                            "{kind: double, region: moment2, step: 5}]'");
  assert_int_equal(count_of(&second, "recovery.relaunch.count") +
                       count_of(&second, "recovery.rollback.count"),
                   2);
  struct run third = resume_job(&first, 2, SMALL);
  assert_recovered(&third, &clean);
}

static void ranks_that_share_a_gpu_say_so(void **state) {
  struct run clean = run_job(4, SMALL "pipeline.stages=2");
  setenv("TRAINMEM_DOUBLE_GPUS", "1", 1);
  setenv("CUDA_VISIBLE_DEVICES", "0", 1);
  struct run run = run_job(4, SMALL CUDA "pipeline.stages=2 recovery.redundancy=parity "
                                         "'faults=[{kind: double, region: moment1, step: 3}]'");
  unsetenv("TRAINMEM_DOUBLE_GPUS");
  unsetenv("CUDA_VISIBLE_DEVICES");
  assert_recovered(&run, &clean);
  assert_string_equal(json_text_at(run.result, "gpu.transport"), "mpi-pinned");
  assert_contains(run.exit.out, "ranks share a GPU");
}

static void a_spare_joins_a_new_communicator(void **state) {
  static const char *const moments[] = {"weights", "moment1", "redundancy"};
  if (!comm_can_survive(NULL))
    skip();
  struct run clean = run_job(3, SMALL);
  for (size_t i = 0; i < COUNT_OF(moments); i++) {
    struct run run =
        run_job(5,
                SMALL CUDA "recovery.redundancy=parity recovery.spares=2 cache.block_size=4KiB "
                           "'faults=[{kind: kill, step: 2, region: %s}, {kind: kill, rank: 0, "
                           "step: 4, region: gradients}]'",
                moments[i]);
    assert_recovered(&run, &clean);
    assert_int_equal(count_of(&run, "recovery.replace.count"), 2);
    assert_string_equal(json_text_at(run.result, "gpu.transport"), transport_for(5));
  }
}

static void a_failure_of_cuda_or_nccl_is_named_and_met_by_a_relaunch(void **state) {
  static const char *const faults[][2] = {{"ecc", "uncorrectable ECC error"},
                                          {"freeze", "has not finished its work in 1.5"},
                                          {"error", "NCCL: remote process"},
                                          {"stall", "NCCL: a transfer with rank"}};
  if (!ON_DOUBLES)
    skip();
  struct run clean = run_job(2, SMALL);
  for (size_t i = 0; i < COUNT_OF(faults); i++) {
    setenv("TRAINMEM_DOUBLE_FAULT", faults[i][0], 1);
    struct run run = run_job(2, SMALL CUDA "'checkpoint.every=2 steps' recovery.timeout=1.5s");
    unsetenv("TRAINMEM_DOUBLE_FAULT");
    assert_recovered(&run, &clean);
    assert_contains(json_text_at(first_event(&run, "detection"), "lost"), faults[i][1]);
  }
}

static void fit_is_of_the_gpus_memory(void **state) {
  json_t *plan = plan_job(1, CUDA "fit=30%");
  assert_true(json_is_true(json_at(plan, "memory.fits")));
  assert_near(json_figure_at(plan, "memory.gpu_bytes") /
                  json_figure_at(plan, "memory.available_bytes"),
              0.29, 0.01);
  assert_contains(
      json_text_at(plan_job(1, CUDA "model=llama-3-8b batch.seq_len=8192 batch.micro_size=8"),
                   "memory.advice"),
      "of GPU memory");
  setenv("TRAINMEM_DOUBLE_GPUS", "1", 1);
  if (ON_DOUBLES)
    assert_contains(json_text_at(plan_job(8, CUDA), "memory.advice"), "leave no room");
  unsetenv("TRAINMEM_DOUBLE_GPUS");
}

RUN_TESTS_AFTER(use_program, TEST(the_digest_is_that_of_every_processor),
                TEST(any_job_has_the_processors_digest_and_bytes_through_recoverable_faults),
                TEST(experts_and_tables_with_ragged_rows_do_too),
                TEST(the_ledger_sees_what_kernels_are_given),
                TEST(checkpoints_pass_between_processors_and_gpus),
                TEST(ranks_that_share_a_gpu_say_so), TEST(a_spare_joins_a_new_communicator),
                TEST(a_failure_of_cuda_or_nccl_is_named_and_met_by_a_relaunch),
                TEST(fit_is_of_the_gpus_memory))
