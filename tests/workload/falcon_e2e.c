/* Falcon, in its three kinds of layer: parallel with one norm, parallel with two, and sequential.
 */
#include "tests/support/launch.h"

static const struct {
  const char *keys, *sizes;
  uint64_t parameters; /* as `transformers` counts them */
} variants[] = {
    {"multi_query: true", "", 6921720704},
    {"new_decoder_architecture: true, num_kv_heads: 8",
     "hidden_size: 8192, num_attention_heads: 128, num_hidden_layers: 60", 41303293952},
    {"parallel_attn: false, multi_query: false, bias: true",
     "hidden_size: 2048, num_attention_heads: 32, num_hidden_layers: 24, vocab_size: 50304",
     1311625216}};

static void write_config(const char *keys, const char *sizes) {
  char text[256];
  text_format(text, sizeof text, "{model_type: falcon, %s, %s}", keys, sizes);
  write_text("config.json", text);
}

static void has_the_published_parameter_counts(void **state) {
  for (size_t i = 0; i < COUNT_OF(variants); i++) {
    write_config(variants[i].keys, variants[i].sizes);
    assert_int_equal(json_count_at(plan_job(1, "model=config.json"), "model.parameters"),
                     variants[i].parameters);
  }
}

static void streams_the_planned_bytes_to_one_digest_under_any_schedule(void **state) {
  static const char *const jobs[] = {
      "model=config.json steps=2 batch.seq_len=5",
      "model=config.json steps=2 batch.seq_len=5 pipeline.stages=2 pipeline.schedule=zb-h1"};
  for (size_t i = 0; i < COUNT_OF(variants); i++) {
    struct run runs[2];
    write_config(variants[i].keys,
                 "hidden_size: 64, num_attention_heads: 16, num_hidden_layers: 2, vocab_size: 300");
    for (int ranks = 1; ranks <= 2; ranks++) {
      struct run *run = &runs[ranks - 1];
      *run = run_job(ranks, "%s", jobs[ranks - 1]);
      assert_exit(run->exit, 0);
      assert_int_equal(count_of(run, "bytes.useful"),
                       2 * json_count_at(plan_job(ranks, jobs[ranks - 1]), "bytes.useful"));
    }
    assert_string_equal(digest_of(&runs[1]), digest_of(&runs[0]));
  }
}

static void real_compute_refuses_it(void **state) {
  write_config("bias: false", "num_hidden_layers: 1");
  struct exit exit = shell(TRAINMEM " run model=config.json compute=real");
  assert_exit(exit, 2);
  assert_contains(exit.err, "Falcon's parallel attention");
}

RUN_TESTS(TEST(has_the_published_parameter_counts),
          TEST(streams_the_planned_bytes_to_one_digest_under_any_schedule),
          TEST(real_compute_refuses_it))
