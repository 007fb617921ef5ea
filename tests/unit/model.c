#include "workload/model.h"

#include "base/shipped.h"
#include "tests/support.h"

static bool count_parameters(const char *source, uint64_t *count, struct error *error) {
  struct shape shape;
  struct model model = {0};
  bool ok = shape_load(&shape, source, error) && model_build(&model, &shape, error);
  *count = model.parameters;
  model_free(&model);
  return ok;
}

static void presets_have_their_published_counts(void **state) {
  json_t *expected = keep(json_loads(
      "{\"tiny\": 197184, \"bench-33m\": 33563136, \"gpt2\": 124439808, \"gpt2-xl\": 1557611200,"
      " \"llama-2-7b\": 6738415616, \"llama-3-8b\": 8030261248, \"llama-3-70b\": 70553706496,"
      " \"llama-3.1-405b\": 405853388800, \"mistral-7b\": 7241732096, \"mixtral-8x7b\": "
      "46702792704,"
      " \"embedding\": 4194304, \"qwen2.5-0.5b\": 494032768, \"deepseek-v3\": 671026404352}",
      0, NULL));
  struct error error;
  uint64_t count = 0;
  for (const struct shipped *preset = shipped_models; preset->name; preset++) {
    assert_ok(count_parameters(preset->name, &count, &error));
    assert_int_equal(count, json_integer_value(json_object_get(expected, preset->name)));
  }
}

/* Defaults and rarer options of every type. make_fixtures.py has `transformers` count them. */
static void configs_have_the_counts_that_transformers_gives(void **state) {
  json_t *cases = read_json(FIXTURES "/counts.json");
  struct error error;
  assert_true(json_array_size(cases) >= (size_t)2 * FAMILY_EMBEDDING);
  for (size_t i = 0; i < json_array_size(cases); i++) {
    const json_t *entry = json_array_get(cases, i);
    uint64_t count = 0;
    assert_ok(json_publish("config.json", json_at(entry, "config"), true, &error));
    assert_ok(count_parameters(".", &count, &error));
    check(count == json_count_at(entry, "parameters"), "%zu for %s", (size_t)count,
          read_text("config.json", NULL));
  }
}

static bool load_text(const char *text, struct shape *shape, struct error *error) {
  write_text("config.json", text);
  return shape_load(shape, "config.json", error);
}

static void reads_nested_configs_and_both_places_of_rope_theta(void **state) {
  struct shape shape;
  struct error error;
  assert_ok(load_text(
      "{\"model_type\": \"llava\", \"vision_config\": {\"hidden_size\": 8}, \"x\": Infinity,"
      "\"text_config\": {\"model_type\": \"llama\", \"rope_theta\": 5e5}}",
      &shape, &error));
  assert_int_equal(shape.hidden, 4096);
  assert_near(shape.rope.base, 5e5, 0);
  assert_ok(load_text("{\"model_type\": \"llama\", \"rope_parameters\": {\"rope_theta\": 77}}",
                      &shape, &error));
  assert_near(shape.rope.base, 77, 0);
  assert_string_equal(shape.real_lacks, "");
  assert_ok(load_text("{\"model_type\": \"llama\", \"rope_scaling\": {\"type\": \"yarn\"}}", &shape,
                      &error));
  assert_string_equal(shape.real_lacks, "RoPE scaling of type yarn");
}

static void refuses_what_it_cannot_build(void **state) {
  struct shape shape;
  struct error error;
  uint64_t count = 0;
  assert_refused(load_text("{\"model_type\": \"mamba\"}", &shape, &error),
                 "'mamba' is not supported");
  assert_refused(load_text("{}", &shape, &error), "has no model_type");
  assert_refused(load_text("{\"model_type\": \"gpt2\",\n\"n_head\": 0}", &shape, &error),
                 "config.json:2: n_head");
  assert_refused(load_text("{\"model_type\": \"gpt2\", \"n_head\": 7}", &shape, &error),
                 "must divide");
  assert_refused(
      load_text("{\"model_type\": \"llama\", \"num_key_value_heads\": 5}", &shape, &error),
      "must divide");
  assert_refused(load_text("{\"model_type\": \"llama\", \"vocab_size\": [1]}", &shape, &error),
                 "vocab_size");
  assert_refused(load_text("{\"model_type\": \"llama\"", &shape, &error), "not valid YAML or JSON");
  assert_refused(shape_load(&shape, "lama-3-8b", &error), "did you mean llama-3-8b?");
  write_text("config.json", "{\"model_type\": \"mixtral\", \"num_local_experts\": 60000}");
  assert_refused(count_parameters(".", &count, &error), "too large");
}

RUN_TESTS(TEST(presets_have_their_published_counts),
          TEST(configs_have_the_counts_that_transformers_gives),
          TEST(reads_nested_configs_and_both_places_of_rope_theta),
          TEST(refuses_what_it_cannot_build))
