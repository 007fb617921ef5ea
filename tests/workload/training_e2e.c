/* Tests that training gives the right losses, digests and traffic, whatever the layout. */
#include "memory/isa.h"
#include "tests/support/launch.h"
#include "tests/support/samples.h"

static void check_losses(const char *fixture, int ranks, const char *layout) {
  struct path folder = path_join(FIXTURES, fixture);
  json_t *expected = json_at(read_json(path_join(folder.text, "losses.json").text), "losses");
  struct run run = run_job(ranks, "'%s/scenario.json' %s", folder.text, layout);
  json_t *steps = run_lines(&run, "steps.jsonl");
  assert_exit(run.exit, 0);
  assert_int_equal(json_array_size(steps), 10);
  for (size_t i = 0; i < 10; i++)
    assert_near(json_figure_at(json_array_get(steps, i), "loss"),
                json_real_value(json_array_get(expected, i)), 1e-4);
}

static void losses_match_pytorch_on_one_rank_and_on_four(void **state) {
  static const char *const fixtures[] = {"gpt2",       "gpt2-untied", "llama",
                                         "llama-tied", "mistral",     "qwen2"};
  for (size_t i = 0; i < COUNT_OF(fixtures); i++) {
    check_losses(fixtures[i], 1, "");
    check_losses(fixtures[i], 4, "pipeline.stages=2 batch.microbatches=2");
  }
  check_losses("gpt2", 4, "batch.microbatches=1");
  check_losses("llama", 3, "pipeline.stages=3 pipeline.schedule=gpipe");
}

/* The fixtures' vocabulary of 83 does not divide, and GPT-2's has queries, keys and values in one
 * matrix. */
static void losses_match_pytorch_under_tensor_parallelism_zero_and_recomputation(void **state) {
  check_losses("llama", 2, "parallel.tensor=2");
  check_losses("gpt2-untied", 2, "parallel.tensor=2 pipeline.schedule=zb-h1");
  check_losses("gpt2", 3, "parallel.tensor=3 recompute=full");
  check_losses("qwen2", 1, "recompute=full");
  check_losses("llama", 2, "sharding.zero=3 batch.microbatches=2");
  check_losses("gpt2", 4, "sharding.zero=2 sharding.group=2 batch.microbatches=1");
  check_losses(
      "llama-tied", 8,
      "parallel.tensor=2 pipeline.stages=2 sharding.zero=3 recompute=full batch.microbatches=2");
}

/* The fixture must tell clipping from none, or it would prove nothing. */
static void check_clipped(const char *fixture, int ranks, const char *layout) {
  struct path folder = path_join(FIXTURES, fixture);
  json_t *expected = read_json(path_join(folder.text, "clipped.json").text);
  json_t *unclipped = json_at(read_json(path_join(folder.text, "losses.json").text), "losses");
  struct run run = run_job(ranks, "'%s/scenario.json' optimizer.clip=%g %s", folder.text,
                           json_figure_at(expected, "clip"), layout);
  json_t *steps = run_lines(&run, "steps.jsonl");
  double most_change = 0;
  assert_exit(run.exit, 0);
  assert_int_equal(json_array_size(steps), 10);
  for (size_t i = 0; i < 10; i++) {
    double loss = json_real_value(json_array_get(json_at(expected, "losses"), i));
    double norm = json_real_value(json_array_get(json_at(expected, "norms"), i));
    assert_near(json_figure_at(json_array_get(steps, i), "loss"), loss, 1e-4);
    assert_near(json_figure_at(json_array_get(steps, i), "gradient_norm"), norm, 1e-4 * norm);
    most_change = fmax(most_change, fabs(loss - json_real_value(json_array_get(unclipped, i))));
  }
  assert_true(most_change > 1e-3);
}

/* Each layout holds some tensors twice, which the norm must count once. */
static void clipped_losses_and_norms_match_pytorch(void **state) {
  check_clipped("gpt2", 1, "");
  check_clipped("mistral", 1, "");
  check_clipped("gpt2-untied", 2, "parallel.tensor=2");
  check_clipped("qwen2", 2, "sharding.placement=replicated batch.microbatches=2");
  check_clipped(
      "llama", 3,
      "sharding.placement=dedicated sharding.servers=2 cache.size=8KiB cache.block_size=1KiB");
  check_clipped("llama-tied", 4, "pipeline.stages=2 sharding.zero=3 batch.microbatches=2");
}

/* Copies a fixture's weights to the file "model.safetensors", with one tensor's first value
 * changed. The fixture must hold floats. */
static void write_weights_with(const char *fixture, const char *tensor, float value) {
  struct path folder = path_join(FIXTURES, fixture);
  size_t bytes = 0;
  char *file = read_text(path_join(folder.text, "model.safetensors").text, &bytes);
  uint64_t header_bytes = 0;
  memcpy(&header_bytes, file, sizeof header_bytes);
  char *header = file + sizeof header_bytes;
  const json_t *entry = json_object_get(keep(json_loadb(header, header_bytes, 0, NULL)), tensor);
  check(entry, "%s has no tensor %s", fixture, tensor);
  json_int_t offset = json_integer_value(json_array_get(json_at(entry, "data_offsets"), 0));
  memcpy(header + header_bytes + offset, &value, sizeof value);
  write_bytes("model.safetensors", file, bytes);
}

/* `finite_steps` is how many of the first two losses are finite in PyTorch 2.16 on a processor. */
static void an_overflow_ends_the_finite_losses_where_pytorch_does(void **state) {
  static const struct {
    const char *fixture, *tensor;
    float value;
    size_t finite_steps;
  } cases[] = {
      {"gpt2", "transformer.wpe.weight", 1e15F, 2},
      {"gpt2", "transformer.wpe.weight", 1e30F, 0},         /* in LayerNorm */
      {"gpt2", "transformer.h.0.mlp.c_fc.bias", -2e19F, 1}, /* in GELU's gradient */
      {"gpt2", "transformer.ln_f.bias", 2e37F, 0},          /* in the sum of the losses */
      {"llama", "model.embed_tokens.weight", 1e30F, 2},     /* RMSNorm wipes the row */
      {"llama", "model.embed_tokens.weight", 3e38F, 1},     /* in RMSNorm's gradient */
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    write_weights_with(cases[i].fixture, cases[i].tensor, cases[i].value);
    struct run run =
        run_job(1, "'" FIXTURES "/%s/scenario.json' weights=. steps=2", cases[i].fixture);
    json_t *steps = run_lines(&run, "steps.jsonl");
    size_t finite_steps = 0;
    assert_true(json_array_size(steps) >= cases[i].finite_steps);
    for (size_t step = 0; step < json_array_size(steps); step++)
      finite_steps += json_is_number(json_at(json_array_get(steps, step), "loss"));
    check(finite_steps == cases[i].finite_steps, "%g in %s gives %zu finite losses",
          (double)cases[i].value, cases[i].tensor, finite_steps);
  }
}

/* scripts/test fetches a version of this build that disregards openblas_set_num_threads(). */
#define OPENMP_OPENBLAS BUILD_DIR "/openblas-openmp/lib/libopenblas.so.0"
#define WITH_OPENMP                                                                                \
  "env ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0 LD_PRELOAD='" OPENMP_OPENBLAS "' "

static const char *digest_printed(struct exit exit) {
  assert_exit(exit, 0);
  const char *digest = json_text_at(keep(json_loads(exit.out, 0, NULL)), "digest");
  check(digest[0], "%s\ngave no digest", exit.command);
  return digest;
}

static void openmp_threads_do_not_change_the_digest(void **state) {
  static const char *const launches[] = {TRAINMEM " run", TRAINMEM " run --ranks 1",
                                         PLAIN_MPIRUN " --bind-to none -n 1 " TRAINMEM " run"};
  const char *job = "compute=real steps=1 batch.microbatches=1 --json";
  if (!path_exists(OPENMP_OPENBLAS)) {
    print_message("there is no " OPENMP_OPENBLAS ", which scripts/test takes from conda-forge\n");
    skip();
  }
  struct exit loaded = shell(WITH_OPENMP "LD_TRACE_LOADED_OBJECTS=1 " TRAINMEM);
  assert_contains(loaded.out, OPENMP_OPENBLAS);
  assert_int_equal(occurrences(loaded.out, "libopenblas"), 1);

  const char *on_one_thread =
      digest_printed(shell(WITH_OPENMP "OMP_NUM_THREADS=1 " TRAINMEM " run %s", job));
  for (size_t i = 0; i < COUNT_OF(launches); i++)
    assert_string_equal(
        digest_printed(shell(WITH_OPENMP "OMP_NUM_THREADS=4 %s %s", launches[i], job)),
        on_one_thread);
}

static void the_built_in_data_is_learnable(void **state) {
  struct run run = run_job(1, "steps=60");
  assert_near(json_figure_at(run.result, "loss.first"), log(256), 0.1);
  assert_true(json_figure_at(run.result, "loss.last") < 4);
}

/* Users compare digests across machines and releases, so this one may never change. */
static void the_stream_digest_is_the_same_everywhere(void **state) {
  for (enum isa isa = 0; isa < ISA_COUNT; isa = isa_after(isa)) {
    struct run run = run_job(1, "compute=stream steps=3 isa=%s", isa_names[isa]);
    assert_string_equal(json_text_at(run.result, "machine.isa"), isa_names[isa]);
    assert_string_equal(digest_of(&run), STREAM_DIGEST);
    assert_true(json_is_null(json_at(json_array_get(run_lines(&run, "steps.jsonl"), 0), "loss")));
  }
}

static void every_training_key_changes_the_digest(void **state) {
  static const char *const changes[] = {"",
                                        "seed=2",
                                        "steps=3",
                                        "batch.seq_len=63",
                                        "batch.micro_size=2",
                                        "batch.microbatches=3",
                                        "data.order=sequential",
                                        "data.path=t.bin",
                                        "optimizer.lr=2e-3",
                                        "optimizer.beta1=0.8",
                                        "optimizer.beta2=0.9",
                                        "optimizer.eps=1e-4",
                                        "optimizer.weight_decay=0.1"};
  json_t *seen = keep(json_object());
  write_raw_sample("t.bin");
  for (size_t i = 0; i < 2 * COUNT_OF(changes); i++) {
    struct run run = run_job(1, "steps=2 compute=%s %s", i % 2 ? "real" : "stream", changes[i / 2]);
    json_object_set_new(seen, digest_of(&run), json_true());
    assert_int_equal(json_object_size(seen), i + 1);
  }
}

static void token_formats_train_alike(void **state) {
  write_raw_sample("raw.bin");
  write_llmc_sample("llmc.bin", 4);
  write_megatron_sample("text.bin", "text.idx", 2);
  struct run raw = run_job(1, "steps=3 data.path=raw.bin");
  struct run llmc = run_job(1, "steps=3 data.path=llmc.bin");
  struct run megatron = run_job(2, "steps=3 data.path=text.bin pipeline.stages=2");
  assert_string_equal(digest_of(&llmc), digest_of(&raw));
  assert_string_equal(digest_of(&megatron), digest_of(&raw));
  assert_true(json_figure_at(raw.result, "data.stall_s") > 0);
}

static void every_architecture_streams_as_planned(void **state) {
  json_t *cases = read_json(FIXTURES "/counts.json");
  json_t *types = keep(json_object());
  struct error error;
  for (size_t i = 0; i < json_array_size(cases); i++) {
    const json_t *entry = json_array_get(cases, i);
    const char *job = "model=config.json compute=stream steps=2 batch.seq_len=5";
    if (json_count_at(entry, "parameters") > 1000000)
      continue;
    assert_ok(json_publish("config.json", json_at(entry, "config"), true, &error));
    struct run run = run_job(1, "%s", job);
    assert_exit(run.exit, 0);
    uint64_t planned = 2 * json_count_at(plan_job(1, job), "bytes.useful");
    assert_in_range(count_of(&run, "bytes.useful"),
                    count_of(&run, "model.experts") ? planned / 2 : planned, planned);
    json_object_set_new(types, json_text_at(run.result, "model.type"), json_true());
  }
  assert_int_equal(json_object_size(types), 11);
}

static void counted_bytes_equal_planned_bytes(void **state) {
  static const char *const sent[][2] = {{"weights", "weights"},
                                        {"gradients", "gradients"},
                                        {"redundancy", "redundancy"},
                                        {"forward", "pipeline"}};
  for (int stages = 1; stages <= 3; stages += 2) {
    char job[512];
    text_format(job, sizeof job,
                "'model=" FIXTURES
                "/gpt2' batch.seq_len=9 steps=3 recovery.redundancy=mirror pipeline.stages=%d",
                stages);
    json_t *plan = plan_job(6, job);
    struct run run = run_job(6, "%s", job);
    assert_int_equal(count_of(&run, "bytes.useful"), 3 * json_count_at(plan, "bytes.useful"));
    assert_int_equal(count_of(&run, "bytes.protection"),
                     3 * json_count_at(plan, "bytes.protection"));
    assert_int_equal(count_of(&run, "bytes.replay"), 0);
    assert_int_equal(count_of(&run, "memory.planned_bytes"),
                     json_count_at(plan, "memory.planned_bytes"));
    for (size_t i = 0; i < COUNT_OF(sent); i++)
      assert_int_equal(json_count_at(json_at(run.result, "cache.message_bytes"), sent[i][0]) *
                           (i == 3 ? 2 : 1),
                       3 * json_count_at(json_at(plan, "bytes.sent"), sent[i][1]));
  }
}

static void peak_memory_is_near_the_plan(void **state) {
#ifdef __SANITIZE_ADDRESS__
  skip(); /* shadow memory is not in the plan */
#endif
  static const char *const jobs[] = {"model=bench-33m compute=real recovery.redundancy=mirror",
                                     "model=mixtral-8x7b fit=2GB pipeline.stages=2 memory.ecc=crc"};
  for (size_t i = 0; i < COUNT_OF(jobs); i++) {
    struct run run = run_job(2, "%s steps=1", jobs[i]);
    double planned = json_figure_at(plan_job(2, jobs[i]), "memory.planned_bytes");
    assert_true(planned > 6e8);
    assert_near(count_of(&run, "memory.peak_rss_bytes"), planned, 0.1 * planned + 100.0 * MIB);
  }
}

RUN_TESTS(TEST(losses_match_pytorch_on_one_rank_and_on_four),
          TEST(clipped_losses_and_norms_match_pytorch),
          TEST(losses_match_pytorch_under_tensor_parallelism_zero_and_recomputation),
          TEST(an_overflow_ends_the_finite_losses_where_pytorch_does),
          TEST(openmp_threads_do_not_change_the_digest), TEST(the_built_in_data_is_learnable),
          TEST(the_stream_digest_is_the_same_everywhere),
          TEST(every_training_key_changes_the_digest), TEST(token_formats_train_alike),
          TEST(every_architecture_streams_as_planned), TEST(counted_bytes_equal_planned_bytes),
          TEST(peak_memory_is_near_the_plan))
