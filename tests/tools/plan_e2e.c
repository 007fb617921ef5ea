/* What `plan` says of real jobs: their peak and traffic, whether they fit, and what is refused. */
#include "tests/support/launch.h"

#define REFERENCE SOURCE_DIR "/../shared/reference"

static void assert_within(const json_t *plan, const char *key, double expected, double share,
                          const char *job) {
  double planned = json_figure_at(plan, key);
  check(fabs(planned / expected - 1) <= share, "%s\nhas %s %.4g, not %.4g", job, key, planned,
        expected);
}

static void check_job(int ranks, const char *job, double peak_bytes, double step_bytes) {
  const json_t *plan = plan_job(ranks, job);
  uint64_t by_kind = 0;
  const char *kind = NULL;
  json_t *bytes = NULL;
  json_object_foreach(json_at(plan, "memory.peak.kinds"), kind, bytes) {
    by_kind += (uint64_t)json_integer_value(bytes);
  }
  assert_int_equal(by_kind, json_count_at(plan, "memory.peak_tensor_bytes"));
  assert_within(plan, "memory.peak_tensor_bytes", peak_bytes, 0.1, job);
  if (step_bytes > 0)
    assert_within(plan, "bytes.useful", step_bytes, 0.15, job);
}

/* docs/reference/frameworks.md says where these figures are from. */
static void presets_have_the_peak_and_traffic_of_their_frameworks(void **state) {
  check_job(
      1, "model=gpt2 framework=pytorch batch.seq_len=1024 batch.micro_size=8 batch.microbatches=2",
      15.44e9, 209.3e9);
  check_job(8, "llama-3-8b-fsdp", 29.61e9, 8.704e12);
  check_job(8, "llama-3-8b-fsdp recompute=none", 80.11e9, 7.125e12);
  check_job(1, "llama-3-70b-megatron", 55.39e9, 0);
  check_job(1,
            "llama-3-70b-megatron 'parallel={tensor: 8, sequence: on, context: 1}' "
            "pipeline.schedule=1f1b "
            "pipeline.chunks=1 world.ranks=512",
            36.84e9, 0);
  check_job(1,
            "mixtral-8x7b-megatron 'parallel={tensor: 2, sequence: on, expert: 4}' "
            "pipeline.schedule=1f1b "
            "pipeline.chunks=1 world.ranks=128",
            26.64e9, 0);
}

/* The table's columns are name, model, ranks, keys, peak, traffic and source. */
static void so_do_the_reference_jobs(void **state) {
  if (!path_exists(REFERENCE "/jobs.tsv"))
    skip();
  char *rest = read_text(REFERENCE "/jobs.tsv", NULL);
  int checked = 0;
  strsep(&rest, "\n");
  for (char *line = NULL; (line = strsep(&rest, "\n")) && line[0]; checked++) {
    const char *columns[6];
    char job[1024];
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
      columns[i] = strsep(&line, "\t");
      check(columns[i], "jobs.tsv has too few columns");
    }
    text_format(job, sizeof job, "'model=" REFERENCE "/%s' compute=stream %s", columns[1],
                columns[3]);
    check_job((int)strtol(columns[2], NULL, 10), job, strtod(columns[4], NULL),
              strtod(columns[5], NULL));
  }
  assert_true(checked > 0);
}

/* With few tokens, the peak comes in the backward pass, where these buffers are a large part of it.
 * The figures are traced, as the PyTorch ones above are. */
static void short_samples_peak_with_the_buffers_that_pytorch_holds(void **state) {
  static const struct {
    const char *held, *job;
    int ranks;
    double peak_bytes;
  } cases[] = {
      {"the collectives that overlap a layer",
       "model=llama-3-70b precision=bf16 recompute=full batch.seq_len=2048 batch.microbatches=1",
       512, 19.62e9},
      {"the all-reduces of hybrid sharding",
       "model=llama-3-8b precision=bf16 sharding.group=4 batch.seq_len=1024 batch.microbatches=3",
       16, 45.40e9},
      {"the sum of a tied embedding's gradients",
       "model=gpt2 recompute=full batch.seq_len=128 batch.microbatches=2", 4, 1.150e9}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    char job[256];
    text_format(job, sizeof job, "framework=pytorch %s", cases[i].job);
    assert_within(plan_job(cases[i].ranks, job), "memory.peak_tensor_bytes", cases[i].peak_bytes,
                  0.02, cases[i].held);
  }
}

static void recomputation_and_sharding_lower_the_peak_in_turn(void **state) {
  static const char *const ladders[][4] = {
      {"recompute=none", "recompute=selective", "recompute=full", NULL},
      {"sharding.zero=0", "sharding.zero=1", "sharding.zero=2", "sharding.zero=3"}};
  for (size_t i = 0; i < COUNT_OF(ladders); i++) {
    uint64_t before = UINT64_MAX;
    for (size_t step = 0; step < COUNT_OF(ladders[i]) && ladders[i][step]; step++) {
      char job[256];
      text_format(
          job, sizeof job,
          "model=llama-3-8b framework=megatron precision=bf16 batch.seq_len=2048 world.ranks=8 %s",
          ladders[i][step]);
      uint64_t peak = json_count_at(plan_job(1, job), "memory.peak_tensor_bytes");
      check(peak < before, "%s saves nothing", ladders[i][step]);
      before = peak;
    }
  }
}

static void a_fit_allows_for_the_allocator(void **state) {
  const json_t *tight = plan_job(1, "llama-3-8b-fsdp memory.capacity=36GB");
  assert_true(json_count_at(tight, "memory.peak_tensor_bytes") <
              json_count_at(tight, "memory.capacity_bytes"));
  assert_true(json_is_false(json_at(tight, "memory.fits")));
  const json_t *roomy = plan_job(1, "llama-3-8b-fsdp memory.capacity=40GB");
  assert_true(json_is_true(json_at(roomy, "memory.fits")));
  assert_int_equal(json_array_size(json_at(roomy, "memory.nearest")), 0);

  struct exit text = shell(TRAINMEM " plan model=llama-3-8b");
  assert_true(text_starts_with(text.out, "  batch       sequence length 64,"));
  struct run run = run_job(1, "steps=1 memory.capacity=1MB");
  assert_exit(run.exit, 0);
  assert_contains(run.exit.err, "would not fit on its devices");
}

static void every_layout_that_is_offered_fits(void **state) {
  static const char *const jobs[] = {
      "llama-3-8b-fsdp recompute=none",
      "model=llama-3-8b framework=megatron precision=bf16 batch.seq_len=8192 memory.capacity=24GB "
      "world.ranks=8",
      "model=qwen2.5-0.5b sharding.placement=replicated batch.micro_size=8 batch.seq_len=1024 "
      "memory.capacity=4GB world.ranks=2"};
  for (size_t i = 0; i < COUNT_OF(jobs); i++) {
    const json_t *plan = plan_job(1, jobs[i]);
    const json_t *nearest = json_at(plan, "memory.nearest");
    assert_true(json_is_false(json_at(plan, "memory.fits")));
    assert_true(json_array_size(nearest) > 0);
    for (size_t n = 0; n < json_array_size(nearest); n++) {
      const json_t *layout = json_array_get(nearest, n);
      char job[640];
      text_format(job, sizeof job, "%s %s", jobs[i], json_text_at(layout, "keys"));
      const json_t *changed = plan_job(1, job);
      assert_contains(json_text_at(plan, "memory.advice"), json_text_at(layout, "keys"));
      check(json_is_true(json_at(changed, "memory.fits")), "%s does not fit", job);
      assert_int_equal(json_count_at(changed, "memory.peak_tensor_bytes"),
                       json_count_at(layout, "peak_tensor_bytes"));
    }
  }
}

static void an_impossible_layout_is_refused_with_the_nearest_that_works(void **state) {
  static const struct {
    const char *job, *cause, *nearest;
  } cases[] = {
      {"parallel.tensor=3 --ranks 3", "attention heads (4)", "parallel.tensor=2 --ranks 2"},
      {"model=llama-3-8b parallel.tensor=16 --ranks 16", "key and value heads (8)",
       "parallel.tensor=8"},
      {"parallel.tensor=2 pipeline.stages=2 --ranks 7", "ranks (7)", "--ranks 8"},
      {"pipeline.stages=4 world.ranks=9", "pipeline.stages: the ranks (9)", "world.ranks=8"},
      {"model=mixtral-8x7b parallel.expert=8 --ranks 4", "expert groups of 8", "parallel.expert=4"},
      {"parallel.context=4 batch.seq_len=63 --ranks 4", "tokens of a sample (63)",
       "batch.seq_len=64"},
      {"parallel.tensor=4 parallel.sequence=on batch.seq_len=9 --ranks 4", "parallel.sequence",
       "batch.seq_len=8"},
      {"sharding.group=5 --ranks 8", "groups of 5", "sharding.group=4"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct exit refused = shell(TRAINMEM " plan %s", cases[i].job);
    assert_exit(refused, 2);
    assert_contains(refused.err, cases[i].cause);
    assert_contains(refused.err, cases[i].nearest);
  }
}

static void keys_that_cannot_go_together_are_refused(void **state) {
  static const char *const cases[][2] = {
      {"parallel.expert=2 --ranks 2", "has no experts"},
      {"world.first=1", "needs world.ranks"},
      {"world.ranks=2 --ranks 4", "the job has only 2 ranks"},
      {"world.ranks=8 world.first=7 --ranks 2", "use world.first=6 or lower"},
      {"world.ranks=8 compute=real", "virtual peers"},
      {"world.ranks=8 faults.0.kind=bit faults.0.rank=4 --ranks 2", "rank 4 is not run"},
      {"framework=pytorch compute=real", "use compute=stream"},
      {"framework=megatron sharding.group=2 --ranks 4", "set sharding.zero"},
      {"sharding.zero=3 sharding.placement=replicated", "keep either"},
      {"sharding.zero=2 pipeline.schedule=zb-h1", "use 1f1b"},
      {"parallel.tensor=2 sync.mode=asp --ranks 2", "use sync.mode=bsp"},
      {"sharding.zero=3 cache.size=1MiB", "does not go with cache.size"},
      {"model=embedding recompute=full", "no layers to recompute"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct exit refused = shell(TRAINMEM " plan %s", cases[i][0]);
    assert_exit(refused, 2);
    assert_contains(refused.err, cases[i][1]);
  }
}

RUN_TESTS(TEST(presets_have_the_peak_and_traffic_of_their_frameworks),
          TEST(so_do_the_reference_jobs),
          TEST(short_samples_peak_with_the_buffers_that_pytorch_holds),
          TEST(recomputation_and_sharding_lower_the_peak_in_turn),
          TEST(a_fit_allows_for_the_allocator), TEST(every_layout_that_is_offered_fits),
          TEST(an_impossible_layout_is_refused_with_the_nearest_that_works),
          TEST(keys_that_cannot_go_together_are_refused))
