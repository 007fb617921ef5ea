/* The architectures in small_configs.h: their counts, and the form of their layers. */
#include "tests/workload/small_configs.h"
#include "workload/model/model.h"

static struct shape load_config(void) {
  struct shape shape;
  struct error error;
  assert_ok(shape_load(&shape, "config.json", &error));
  return shape;
}

static struct shape small_shape(const char *type, const char *keys) {
  write_small_config(type, keys);
  return load_config();
}

static struct model build(struct shape shape) {
  struct model model;
  struct error error;
  assert_ok(model_build(&model, &shape, &error));
  return model;
}

static uint64_t parameters_of(struct shape shape) {
  struct model model = build(shape);
  uint64_t parameters = model.parameters;
  model_free(&model);
  return parameters;
}

static void assert_count(struct shape shape, uint64_t expected) {
  uint64_t parameters = parameters_of(shape);
  check(parameters == expected, "%zu for %s", (size_t)parameters, read_text("config.json", NULL));
  check(shape.real_lacks[0], "real compute takes %s", shape_model_type(&shape));
}

static void defaults_have_the_counts_that_transformers_gives(void **state) {
  static const struct {
    const char *config;
    uint64_t parameters;
  } cases[] = {{"{model_type: falcon}", 6921720704},
               {"{model_type: gptj}", 6050882784},
               {"{model_type: opt}", 125239296},
               {"{model_type: bloom}", 16156544},
               {"{model_type: gemma2}", 2614341888},
               {"{model_type: gemma3_text}", 2628658432},
               {"{model_type: olmo2}", 6888624128},
               {"{model_type: granite}", 6738415616},
               {"{model_type: smollm3}", 3075098624},
               {"{model_type: gpt_oss}", 116829156672},
               {"{model_type: qwen2_moe}", 14315784192},
               {"{model_type: qwen3_next}", 79674391296},
               {"{model_type: glm4_moe}", 103481200640},
               {"{model_type: llama4_text}", 107769861120},
               {"{model_type: gemma3, text_config: {num_hidden_layers: 3}}", 837729024},
               {"{model_type: llama4, text_config: {model_type: llama4_text, no_rope_layers: [], "
                "rope_scaling: {rope_type: llama3, factor: 16.0, low_freq_factor: 1.0, "
                "high_freq_factor: 1.0, original_max_position_embeddings: 8192}}}",
                107769861120},
               {"{model_type: bloom, n_embed: 96, n_layer: 3, n_head: 2}", 24420384}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    write_text("config.json", cases[i].config);
    assert_count(load_config(), cases[i].parameters);
  }
}

static void options_have_the_counts_that_transformers_gives(void **state) {
  for (size_t i = 0; i < COUNT_OF(small_configs); i++)
    assert_count(small_shape(small_configs[i].type, small_configs[i].keys),
                 small_configs[i].parameters);
}

static void assert_inputs_are_written(const struct model_layer *layer) {
  bool written[LAYER_MAX_ACTIVATIONS] = {true};
  for (const struct op *op = layer->ops; op < layer->ops + layer->op_count; op++) {
    assert_true(op->input == NO_ACTIVATION || written[op->input]);
    assert_true(op->second_input == NO_ACTIVATION || written[op->second_input]);
    if (op->output != NO_ACTIVATION)
      written[op->output] = true;
  }
}

static void operations_read_only_what_has_been_written(void **state) {
  for (size_t i = 0; i < COUNT_OF(small_configs); i++) {
    struct model model = build(small_shape(small_configs[i].type, small_configs[i].keys));
    for (uint64_t layer = 0; layer < model.layer_count; layer++)
      assert_inputs_are_written(&model.layers[layer]);
    model_free(&model);
  }
}

/* `fit` relies on both, and a resumed run on being able to repeat them. */
static void narrowing_undoes_widening(void **state) {
  for (size_t i = 0; i < COUNT_OF(small_configs); i++) {
    struct shape shape = small_shape(small_configs[i].type, small_configs[i].keys);
    uint64_t parameters = small_configs[i].parameters;
    assert_true(shape_widen(&shape));
    assert_true(parameters_of(shape) > parameters);
    assert_true(shape_narrow(&shape));
    assert_int_equal(parameters_of(shape), parameters);
    while (shape_narrow(&shape)) {
      uint64_t fewer = parameters_of(shape);
      assert_true(fewer < parameters);
      parameters = fewer;
    }
  }
}

static struct op attention_of(const struct model_layer *layer) {
  const struct op *op = layer->ops;
  while (op->kind != OP_ATTENTION)
    op++;
  return *op;
}

/* Unless a case says otherwise, there are 4 heads of 8 columns, and GQA makes 2 of them keys. */
static void attention_records_its_columns(void **state) {
  static const struct {
    const char *type, *keys;
    uint64_t layer, rotated, keys_and_values;
  } cases[] = {{"bloom", "", 0, 0, 64},
               {"opt", "", 0, 0, 64},
               {"falcon", "", 0, 5 * 8, 16},
               {"falcon", "alibi: true", 0, 0, 16},
               {"gptj", "rotary_dim: 6", 0, 8 * 6, 64},
               {"gpt_neox", "", 0, 8 * 2, 64},
               {"glm4_moe", MOE, 0, 6 * 4, 32},
               {"glm4_moe", MOE "rope_parameters: {partial_rotary_factor: 0.25}", 0, 6 * 2, 32},
               {"smollm3", GQA, 2, 6 * 8, 32},
               {"smollm3", GQA, 3, 0, 32},
               {"llama4_text", LLAMA4 "no_rope_layers: [0, 1, 1, 1]", 0, 0, 32},
               {"qwen3_next", NEXT, 2, 0, 0},
               {"qwen3_next", NEXT, 3, 6 * 4, 64}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct model model = build(small_shape(cases[i].type, cases[i].keys));
    struct op attention = attention_of(&model.layers[cases[i].layer + 1]);
    assert_int_equal(attention.columns, cases[i].rotated);
    assert_int_equal(attention.key_value_columns, cases[i].keys_and_values);
    model_free(&model);
  }
}

/* In floats for each token. With no norm before it, a projection must keep its own input. */
static void layers_keep_what_their_norms_need(void **state) {
  enum { H = 32, F = 40 };
  static const struct {
    const char *type, *keys;
    uint64_t saved;
  } cases[] = {{"olmo2", "intermediate_size: 40", 8 * H + 2 * F},
               {"gemma2", "intermediate_size: 40, head_dim: 8", 8 * H + 2 * F},
               {"opt", "ffn_dim: 40, do_layer_norm_before: false", 7 * H + F},
               {"gptj", "n_inner: 40", 5 * H + F}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct model model = build(small_shape(cases[i].type, cases[i].keys));
    assert_int_equal(model.layers[1].saved_floats, cases[i].saved);
    model_free(&model);
  }
}

static void refuses_settings_that_cannot_be_built(void **state) {
  static const char *const cases[][3] = {
      {"qwen3_next", "layer_types: [sliding_attention]", "layer_types: must list"},
      {"qwen3_next", "linear_num_key_heads: 5", "linear_num_key_heads: must divide"},
      {"qwen3_next", "full_attention_interval: 0", "full_attention_interval: must be from 1"},
      {"llama4_text", GQA "moe_layers: 2", "moe_layers: must be a list"},
      {"llama4_text", GQA "moe_layers: [1024]", "moe_layers: must list"},
      {"glm4_moe", GQA "partial_rotary_factor: 2", "partial_rotary_factor: must be from 0 to 1"},
      {"opt", "do_layer_norm_before: 3", ": do_layer_norm_before: must be true or false"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct shape shape;
    struct error error;
    write_small_config(cases[i][0], cases[i][1]);
    assert_refused(shape_load(&shape, "config.json", &error), cases[i][2]);
  }
}

RUN_TESTS(TEST(defaults_have_the_counts_that_transformers_gives),
          TEST(options_have_the_counts_that_transformers_gives),
          TEST(operations_read_only_what_has_been_written), TEST(narrowing_undoes_widening),
          TEST(attention_records_its_columns), TEST(layers_keep_what_their_norms_need),
          TEST(refuses_settings_that_cannot_be_built))
