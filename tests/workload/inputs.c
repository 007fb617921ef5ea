/* Reading token files and safetensors weights. */
#include <fcntl.h>
#include <unistd.h>

#include "run/job/job.h"
#include "tests/support/samples.h"
#include "tests/support/support.h"
#include "workload/data/loader.h"
#include "workload/model/safetensors.h"

static void check_sample(const char *path, const char *format) {
  struct token_file file;
  struct error error;
  uint32_t tokens[SAMPLE_TOKENS];
  assert_ok(token_file_open(&file, path, TOKEN_DTYPE_UNSET, 256, &error));
  assert_string_equal(file.format, format);
  assert_int_equal(file.count, SAMPLE_TOKENS);
  assert_ok(token_file_read(&file, 3, SAMPLE_TOKENS - 3, tokens, &error));
  for (size_t i = 3; i < SAMPLE_TOKENS; i++)
    assert_int_equal(tokens[i - 3], sample_token(i));
  token_file_close(&file);
}

static void reads_every_token_format(void **state) {
  write_raw_sample("raw.bin");
  check_sample("raw.bin", "raw");
  for (size_t width = 2; width <= 4; width += 2) {
    write_llmc_sample("llmc.bin", width);
    check_sample("llmc.bin", "llm.c");
    write_megatron_sample("text.bin", "text.idx", width);
    check_sample("text.bin", "megatron");
    check_sample("text.idx", "megatron");
    check_sample("text", "megatron");
  }
}

static bool checks_out(const char *path, uint64_t vocabulary, struct error *error) {
  struct token_file file;
  bool ok = token_file_open(&file, path, TOKEN_DTYPE_UNSET, vocabulary, error) &&
            token_file_check(&file, error);
  token_file_close(&file);
  return ok;
}

static void refuses_damaged_token_files(void **state) {
  struct error error;
  write_raw_sample("raw.bin");
  assert_refused(checks_out("raw.bin", 20, &error), "token 21 at position 3 is outside");
  assert_int_equal(truncate("raw.bin", 599), 0);
  assert_refused(checks_out("raw.bin", 256, &error), "truncated");
  for (off_t bytes = 100; bytes <= 1100; bytes += 1000) {
    write_llmc_sample("llmc.bin", 2);
    assert_int_equal(truncate("llmc.bin", bytes), 0);
    assert_refused(checks_out("llmc.bin", 256, &error), "truncated");
  }
  for (int index = 0; index < 2; index++) {
    write_megatron_sample("text.bin", "text.idx", 4);
    assert_int_equal(truncate(index ? "text.idx" : "text.bin", 60), 0);
    assert_refused(checks_out("text.bin", 256, &error),
                   index ? "text.idx is truncated" : "text.bin is truncated");
  }
  write_text("array.bin", "\x93NUMPY and so on");
  assert_refused(checks_out("array.bin", 1 << 16, &error), "NumPy");
  assert_refused(checks_out("/dev/null", 256, &error), "not a regular file");
  assert_refused(checks_out("missing.bin", 256, &error), "No such file");
}

static void reaches_tokens_past_2_to_the_32(void **state) {
  const uint64_t count = UINT64_C(5) << 30;
  const uint16_t last = 201;
  int fd = open("huge.bin", O_WRONLY | O_CREAT, 0600); /* sparse */
  assert_int_equal(pwrite(fd, &last, 2, (off_t)(2 * count - 2)), 2);
  close(fd);
  struct token_file file;
  struct error error;
  uint32_t token = 0;
  assert_ok(token_file_open(&file, "huge.bin", TOKEN_DTYPE_UNSET, 256, &error) &&
            token_file_read(&file, count - 1, 1, &token, &error));
  assert_int_equal(token, last);

  struct partition partition = {.batch.seq_len = 64, .shards.mesh.context = 1};
  struct loader_options options = {.partition = &partition, .file = &file, .order = ORDER_RANDOM};
  int beyond = 0;
  for (uint64_t sample = 0; sample < 1000; sample++)
    beyond += loader_sample_start(&options, sample) > UINT32_MAX;
  assert_in_range(beyond, 150, 250);
  options.order = ORDER_SEQUENTIAL;
  assert_int_equal(loader_sample_start(&options, count / 64 - 2), count - 128);
  assert_int_equal(loader_sample_start(&options, count / 64 - 1), 0);
  token_file_close(&file);
}

/* Opens the weights for a model, and reads the first four values of its embedding. */
static bool read_first(const char *config, const char *path, float *values, struct error *error) {
  struct shape shape;
  struct model model = {0};
  struct safetensors file = {0};
  bool ok = shape_load(&shape, config, error) && model_build(&model, &shape, error) &&
            safetensors_open(&file, path, &model, error) &&
            safetensors_read(&file, model.tensors, 0, 4, values, error);
  safetensors_close(&file);
  model_free(&model);
  return ok;
}

/* Copies a fixture with an edited header, and new first bytes for GPT-2's embedding. */
static void rewrite(const char *source, const char *strip, const char *type, const void *first,
                    size_t first_bytes) {
  size_t bytes = 0;
  uint64_t length = 0;
  char *file = read_text(source, &bytes);
  memcpy(&length, file, 8);
  json_t *table = keep(json_loadb(file + 8, length, 0, NULL));
  json_t *edited = keep(json_object());
  json_t *embedding = json_object_get(table, "transformer.wte.weight");
  memcpy(file + 8 + length +
             json_integer_value(json_array_get(json_at(embedding, "data_offsets"), 0)),
         first, first_bytes);
  json_put(embedding, "dtype", json_text(type));
  const char *name = NULL;
  json_t *entry = NULL;
  json_object_foreach(table, name, entry) {
    json_object_set(edited, name + (text_starts_with(name, strip) ? strlen(strip) : 0), entry);
  }
  memset(file + 8, ' ', length);
  assert_true(json_dumpb(edited, file + 8, length, JSON_COMPACT) <= length);
  write_bytes("model.safetensors", file, bytes);
}

static void reads_half_precision_exactly_under_either_prefix(void **state) {
  const char *source = FIXTURES "/gpt2-untied/model.safetensors";
  const uint16_t halves[] = {0x3c00, 0xc100, 0x0001, 0x7bff};
  float values[4];
  struct error error;
  rewrite(source, "transformer.", "F16", halves, sizeof halves);
  assert_ok(read_first(FIXTURES "/gpt2-untied", ".", values, &error));
  assert_memory_equal(values, ((float[]){1, -2.5F, 0x1p-24F, 65504}), sizeof values);
  rewrite(source, "transformer.", "BF16", halves, sizeof halves);
  assert_ok(read_first(FIXTURES "/gpt2-untied", ".", values, &error));
  assert_memory_equal(values, ((float[]){0x1p-7F, -8, 0x1p-133F, 0x1.fep120F}), sizeof values);
  rewrite(source, "", "F16", (uint16_t[]){0, 0x7c00}, 4);
  assert_refused(read_first(FIXTURES "/gpt2-untied", ".", values, &error),
                 "element 1 of transformer.wte.weight is not a finite");
  rewrite(source, "", "I16", halves, 0);
  assert_refused(read_first(FIXTURES "/gpt2-untied", ".", values, &error), "is of type 'I16'");
}

static void refuses_weights_that_do_not_fit(void **state) {
  float values[4];
  size_t bytes = 0;
  struct error error;
  const char *file = read_text(FIXTURES "/llama/model.safetensors", &bytes);
  const size_t cuts[] = {3, 100, bytes / 2, bytes - 1};
  for (size_t i = 0; i < COUNT_OF(cuts); i++) {
    write_bytes("cut.safetensors", file, cuts[i]);
    assert_refused(read_first(FIXTURES "/llama", "cut.safetensors", values, &error), "truncated");
  }
  assert_refused(read_first("tiny", FIXTURES "/llama", values, &error),
                 "has shape [83, 24], but the model needs [256, 64]");
  assert_refused(read_first(FIXTURES "/gpt2", FIXTURES "/llama", values, &error),
                 "has no tensor transformer.wpe.weight");
  assert_refused(read_first("tiny", FIXTURES "/tokens.bin", values, &error),
                 "not a safetensors file");
}

static void chooses_a_folders_weights_as_transformers_does(void **state) {
  const char *config = FIXTURES "/gpt2-untied";
  const char *source = FIXTURES "/gpt2-untied/model.safetensors";
  float values[4];
  struct error error;
  assert_refused(read_first(config, ".", values, &error), "has no model.safetensors or");

  rewrite(source, "", "BF16", (uint16_t[]){0x4000}, 2);
  assert_int_equal(rename("model.safetensors", "old.safetensors"), 0);
  write_text("model.safetensors.index.json", "{\"weight_map\": {\"a\": \"old.safetensors\"}}");
  assert_ok(read_first(config, ".", values, &error));
  assert_near(values[0], 2, 0);

  rewrite(source, "", "BF16", (uint16_t[]){0x4080}, 2);
  assert_ok(read_first(config, ".", values, &error));
  assert_near(values[0], 4, 0);

  write_text("config.json", "{\"transformers_weights\": \"old.safetensors\"}");
  assert_ok(read_first(config, ".", values, &error));
  assert_near(values[0], 2, 0);

  write_text("both.json",
             "{\"weight_map\": {\"a\": \"old.safetensors\", \"b\": \"model.safetensors\"}}");
  assert_refused(read_first(config, "both.json", values, &error),
                 "different values of transformer.wte.weight");
  write_text("adapter_config.json", "{}");
  assert_refused(read_first(config, ".", values, &error), "adapter_config.json");
}

/* Whether the Llama fixture, declared tied, is still tied with the weights in this folder. */
static bool stays_tied(void) {
  struct scenario scenario = {.model = {"config.json"}, .weights = {"."}};
  struct job job = {.scenario = &scenario, .warnings = keep(json_array())};
  struct shape shape;
  struct error error;
  json_t *config = read_json(FIXTURES "/llama/config.json");
  json_object_set_new(config, "tie_word_embeddings", json_true());
  assert_ok(json_publish("config.json", config, true, &error));
  assert_ok(job_load_shape(&job, &shape, &error));
  assert_int_equal(json_array_size(job.warnings), !shape.tied);
  return shape.tied;
}

static void unties_a_head_that_differs_from_the_embedding(void **state) {
  size_t bytes = 0;
  char *file = read_text(FIXTURES "/llama/model.safetensors", &bytes);
  write_bytes("model.safetensors", file, bytes);
  assert_false(stays_tied());

  uint64_t length = 0;
  memcpy(&length, file, 8);
  json_t *table = keep(json_loadb(file + 8, length, 0, NULL));
  json_t *head = json_at(json_object_get(table, "lm_head.weight"), "data_offsets");
  json_t *embedding = json_at(json_object_get(table, "model.embed_tokens.weight"), "data_offsets");
  char *data = file + 8 + length;
  json_int_t head_start = json_integer_value(json_array_get(head, 0));
  json_int_t head_end = json_integer_value(json_array_get(head, 1));
  memcpy(data + head_start, data + json_integer_value(json_array_get(embedding, 0)),
         (size_t)(head_end - head_start));
  write_bytes("model.safetensors", file, bytes);
  assert_true(stays_tied());

  data[head_end - 2] ^= 1;
  write_bytes("model.safetensors", file, bytes);
  assert_false(stays_tied());
}

RUN_TESTS(TEST(chooses_a_folders_weights_as_transformers_does),
          TEST(unties_a_head_that_differs_from_the_embedding), TEST(reads_every_token_format),
          TEST(refuses_damaged_token_files), TEST(reaches_tokens_past_2_to_the_32),
          TEST(reads_half_precision_exactly_under_either_prefix),
          TEST(refuses_weights_that_do_not_fit))
