/* Reading configs, and the tensors and operations that they give. */
#include "workload/model/model.h"

#include "base/builtin_files.h"
#include "tests/support/support.h"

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
  for (const struct builtin_file *preset = builtin_models; preset->name; preset++) {
    assert_ok(count_parameters(preset->name, &count, &error));
    assert_int_equal(count, json_integer_value(json_object_get(expected, preset->name)));
  }
}

/* Defaults and rarer options of every type. make_fixtures.py has `transformers` count them. */
static void configs_have_the_counts_that_transformers_gives(void **state) {
  json_t *cases = read_json(FIXTURES "/counts.json");
  struct error error;
  assert_true(json_array_size(cases) >= 22);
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
  assert_string_equal(shape.real_lacks, "rope_scaling of type yarn");
}

/* A two-layer model of 1,000 tokens. `keys` is the rest of its config, as YAML. */
static struct shape shape_with(const char *type, const char *keys) {
  char text[512];
  struct shape shape;
  struct error error;
  text_format(text, sizeof text, "{model_type: %s, num_hidden_layers: 2, vocab_size: 1000, %s}",
              type, keys);
  assert_ok(load_text(text, &shape, &error));
  return shape;
}

static void honours_rope_as_transformers_does(void **state) {
  const char *empty = "rope_scaling: {}, rope_parameters: {rope_theta: 300}";
  assert_near(shape_with("llama", empty).rope.base, 300, 0);
  static const struct {
    const char *type, *outer, *inner;
    double context;
  } cases[] = {
      {"llama", "", "", 2048},
      {"mistral", "", "", 131072},
      {"qwen2", "", "", 32768},
      {"llama", "max_position_embeddings: 96,", "", 96},
      {"llama", "max_position_embeddings: 96,", "original_max_position_embeddings: 48", 48},
      {"llama", "original_max_position_embeddings: 24,", "original_max_position_embeddings: 48",
       24}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    char keys[256];
    text_format(keys, sizeof keys, "%s rope_scaling: {rope_type: llama3, factor: 4, %s}",
                cases[i].outer, cases[i].inner);
    assert_near(shape_with(cases[i].type, keys).rope.original_context, cases[i].context, 0);
  }
}

static void an_architecture_reads_only_its_own_keys(void **state) {
  const char *all = "rms_norm_eps: 0.5, layer_norm_epsilon: 0.25, layer_norm_eps: 0.125";
  assert_near(shape_with("llama", all).norm_eps, 0.5, 0);
  assert_near(shape_with("gpt2", all).norm_eps, 0.25, 0);
  assert_near(shape_with("gpt_neox", all).norm_eps, 0.125, 0);
  assert_near(shape_with("qwen2", "layer_norm_epsilon: 0.25").norm_eps, 1e-6, 0);
  assert_int_equal(shape_with("mixtral", "n_routed_experts: 3").experts.count, 8);
  assert_int_equal(shape_with("deepseek_v3", "num_experts: 3").experts.count, 256);
  assert_int_equal(shape_with("llama", "sliding_window: 5").window, 0);
}

static void honours_padding_windows_and_ties(void **state) {
  assert_int_equal(shape_with("llama", "pad_token_id: -3").pad_token, 997);
  assert_int_equal(shape_with("llama", "pad_token_id: 0").pad_token, 0);
  assert_int_equal(shape_with("llama", "pad_token_id: null").pad_token, -1);

  const char *full = "sliding_window: 5, layer_types: [full_attention, full_attention]";
  const char *sliding = "sliding_window: 5, layer_types: [sliding_attention, sliding_attention]";
  assert_int_equal(shape_with("mistral", full).window, 0);
  assert_int_equal(shape_with("mistral", sliding).window, 5);
  assert_string_equal(shape_with("mistral", full).real_lacks, "");
  assert_string_equal(shape_with("mistral", sliding).real_lacks, "");
  assert_string_equal(shape_with("qwen2", full).real_lacks, "");

  for (int levels = 0; levels < 4; levels++) {
    char keys[128];
    text_format(
        keys, sizeof keys,
        "tie_word_embeddings: %s, text_config: {model_type: llama, tie_word_embeddings: %s}",
        levels & 1 ? "true" : "false", levels & 2 ? "true" : "false");
    assert_int_equal(shape_with("llava", keys).tied, levels > 0);
  }
}

static void names_the_key_that_real_cannot_follow(void **state) {
  static const char *const cases[][3] = {
      {"mistral", "layer_types: [full_attention, sliding_attention]", "layer_types"},
      {"qwen2", "layer_types: [sliding_attention, sliding_attention]", "layer_types"},
      {"qwen2", "layer_types: [full_attention]", "layer_types"},
      {"qwen2", "use_sliding_window: true", "use_sliding_window"},
      {"gpt2", "is_causal: false", "is_causal"},
      {"llava", "is_causal: false, text_config: {model_type: llama}", "is_causal"},
      {"llama", "quantization_config: {quant_method: bitnet}", "quantization_config"},
      {"llama", "pad_token_id: -1001", "pad_token_id"},
      {"llama", "rope_scaling: {type: linear}", "rope_scaling"},
      {"llama", "rope_scaling: linear", "rope_scaling"},
      {"llama", "rope_parameters: {full_attention: {rope_theta: 9}}", "rope_parameters"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct shape shape = shape_with(cases[i][0], cases[i][1]);
    assert_contains(shape.real_lacks, cases[i][2]);
  }
  struct shape shape = shape_with("gpt2", "attn_pdrop: 0.1, embd_pdrop: 0, resid_pdrop: 0.2");
  assert_string_equal(shape.dropout_keys, "attn_pdrop, resid_pdrop");
  struct error error;
  assert_refused(load_text("{model_type: llama, per_layer_config: {'1': {intermediate_size: 8}}}",
                           &shape, &error),
                 "per_layer_config");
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

/* Closed forms for what a transformer layer keeps, in floats for each token. */
static void layers_keep_what_their_operations_need(void **state) {
  enum { H = 64, F = 96, QKV = (4 + 2 * 2) * 16, ROUTED = 2 * F };
  static const struct {
    const char *type;
    uint64_t saved, deferred;
  } cases[] = {{"llama", 3 * H + QKV + 2 * F, 5 * H + QKV + 3 * F},
               {"phi3", 3 * H + QKV + 2 * F, 5 * H + QKV + 3 * F},
               {"gpt_neox", 6 * H + F, 8 * H + 2 * F},
               {"mixtral", 3 * H + QKV + 8 + 2 * ROUTED, 5 * H + QKV + 8 + 3 * ROUTED}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct shape shape =
        shape_with(cases[i].type, "hidden_size: 64, intermediate_size: 96, "
                                  "num_attention_heads: 4, num_key_value_heads: 2");
    struct model model;
    struct error error;
    assert_ok(model_build(&model, &shape, &error));
    assert_int_equal(model.layers[0].saved_floats, 0);
    assert_int_equal(model.layers[1].saved_floats, cases[i].saved);
    assert_int_equal(model.layers[1].deferred_floats, cases[i].deferred);
    assert_int_equal(model.layers[3].saved_floats, H + 1000);
    model_free(&model);
  }
}

RUN_TESTS(TEST(layers_keep_what_their_operations_need), TEST(presets_have_their_published_counts),
          TEST(configs_have_the_counts_that_transformers_gives),
          TEST(reads_nested_configs_and_both_places_of_rope_theta),
          TEST(honours_rope_as_transformers_does), TEST(an_architecture_reads_only_its_own_keys),
          TEST(honours_padding_windows_and_ties), TEST(names_the_key_that_real_cannot_follow),
          TEST(refuses_what_it_cannot_build))
