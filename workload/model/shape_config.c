/* Reading a Hugging Face config.json into a shape. */
#include <inttypes.h>
#include <string.h>

#include "base/builtin_files.h"
#include "base/files.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "workload/model/config_reader.h"
#include "workload/model/shape.h"

/* The defaults of each type's configuration class in `transformers`. 0 means "derived". */
static const struct defaults {
  uint64_t layers, hidden, intermediate, heads, kv_heads, head_dim, vocabulary;
  double norm_eps;
  bool tied;
  const char *real_lacks;
} defaults[FAMILY_COUNT] = {
    [FAMILY_GPT2] = {12, 768, 0, 12, 0, 0, 50257, 1e-5, true, ""},
    [FAMILY_GPT_NEOX] = {44, 6144, 24576, 64, 0, 0, 50432, 1e-5, false,
                         "GPT-NeoX's parallel residual and partial rotary embedding"},
    [FAMILY_LLAMA] = {32, 4096, 11008, 32, 0, 0, 32000, 1e-6, false, ""},
    [FAMILY_MISTRAL] = {32, 4096, 14336, 32, 8, 0, 32000, 1e-6, false, ""},
    [FAMILY_MIXTRAL] = {32, 4096, 14336, 32, 8, 0, 32000, 1e-5, false, "mixture of experts"},
    [FAMILY_QWEN2] = {32, 4096, 22016, 32, 32, 0, 151936, 1e-6, false, ""},
    [FAMILY_QWEN3] = {32, 4096, 22016, 32, 32, 128, 151936, 1e-6, false, "query and key norms"},
    [FAMILY_QWEN3_MOE] = {24, 2048, 6144, 32, 4, 0, 151936, 1e-6, false, "mixture of experts"},
    [FAMILY_GEMMA] = {28, 3072, 24576, 16, 16, 256, 256000, 1e-6, true,
                      "Gemma's gated GELU, offset norms and scaled embedding"},
    [FAMILY_PHI3] = {32, 3072, 8192, 32, 0, 0, 32064, 1e-5, false,
                     "Phi-3's fused qkv_proj and gate_up_proj"},
    [FAMILY_DEEPSEEK_V3] = {61, 7168, 18432, 128, 0, 0, 129280, 1e-6, false,
                            "latent attention and mixture of experts"},
    [FAMILY_EMBEDDING] = {0, 64, 0, 0, 0, 0, 65536, 0, false, "an embedding table on its own"},
};

static void real_lacks(struct config_reader *reader, bool lacking, const char *feature,
                       const char *value) {
  char *out = reader->shape->real_lacks;
  if (lacking && !out[0])
    text_format(out, sizeof reader->shape->real_lacks, "%s%s%.40s", feature, value[0] ? " " : "",
                value);
}

static void read_dimensions(struct config_reader *reader) {
  struct shape *shape = reader->shape;
  const struct defaults *usual = &defaults[shape->family];
  bool gpt2 = shape->family == FAMILY_GPT2;
  const char *hidden_key = gpt2 ? "hidden_size|n_embd" : "hidden_size";
  const char *heads_key = gpt2 ? "num_attention_heads|n_head" : "num_attention_heads";
  shape->layers = config_count(reader, gpt2 ? "num_hidden_layers|n_layer" : "num_hidden_layers",
                               usual->layers, 1, SHAPE_MAX_LAYERS);
  shape->hidden = config_width(reader, hidden_key, usual->hidden);
  shape->heads = config_width(reader, heads_key, usual->heads);
  shape->vocabulary = config_width(reader, "vocab_size", usual->vocabulary);
  shape->intermediate = gpt2 ? config_width(reader, "n_inner", 4 * shape->hidden)
                             : config_width(reader, "intermediate_size", usual->intermediate);
  shape->kv_heads = shape->heads;
  shape->head_dim = shape->hidden / shape->heads;
  if (shape_is_gated(shape)) {
    uint64_t kv_heads = config_nullable(reader, "num_key_value_heads", usual->kv_heads);
    shape->kv_heads = kv_heads ? kv_heads : shape->heads;
    shape->head_dim =
        config_width(reader, "head_dim", usual->head_dim ? usual->head_dim : shape->head_dim);
  } else {
    config_require(reader, shape->hidden % shape->heads == 0, heads_key,
                   "must divide the hidden size");
  }
  config_require(reader, shape->head_dim > 0, heads_key, "is larger than the hidden size");
  config_require(reader, shape->heads % shape->kv_heads == 0, "num_key_value_heads",
                 "must divide num_attention_heads");
}

static void read_gpt2(struct config_reader *reader) {
  static const char *const tanh_gelus[] = {"gelu_new", "gelu_pytorch_tanh", "gelu_fast", NULL};
  struct shape *shape = reader->shape;
  const char *activation = config_word(reader->config, "activation_function", "gelu_new");
  shape->positions = config_width(reader, "max_position_embeddings|n_positions", 1024);
  shape->qkv_bias = shape->out_bias = shape->mlp_bias = true;
  config_require(reader, !config_flag(reader, "add_cross_attention", false), "add_cross_attention",
                 "cross-attention is not supported; set it to false");
  real_lacks(reader, text_find(tanh_gelus, activation) < 0, "activation_function", activation);
  real_lacks(reader, !config_flag(reader, "scale_attn_weights", true), "scale_attn_weights",
             "false");
  real_lacks(reader, config_flag(reader, "scale_attn_by_inverse_layer_idx", false),
             "scale_attn_by_inverse_layer_idx", "");
}

/* The length that Llama 3's scaling extends. One at the top level wins over that in `details`. */
static double original_context(struct config_reader *reader, const struct node *details) {
  static const char key[] = "original_max_position_embeddings";
  enum family family = reader->shape->family;
  double usual = family == FAMILY_MISTRAL ? 131072 : family == FAMILY_QWEN2 ? 32768 : 2048;
  double context = config_number(reader, reader->config, "max_position_embeddings", usual);
  double inner = config_number(reader, details, key, context);
  return config_number(reader, reader->config, key, inner);
}

static void read_rope(struct config_reader *reader) {
  struct rope *rope = &reader->shape->rope;
  bool old_key = config_is_set(node_get(reader->config, "rope_scaling"));
  const char *key = old_key ? "rope_scaling" : "rope_parameters";
  const struct node *details = node_get(reader->config, key);
  bool flat = !config_is_set(details) || details->kind == NODE_MAP;
  for (size_t i = 0; details && i < details->count; i++)
    flat &= details->entries[i].value->kind != NODE_MAP;
  real_lacks(reader, !flat, key, "in any form but one flat map");
  const char *type = config_word(details, "rope_type|type", "default");
  bool llama3 = strcmp(type, "llama3") == 0;
  rope->base = config_number(reader, details, "rope_theta",
                             config_number(reader, reader->config, "rope_theta", 1e4));
  rope->factor = 1;
  if (llama3 || strcmp(type, "linear") == 0) {
    rope->factor = config_number(reader, details, "factor", 1);
    real_lacks(reader, !config_is_set(node_get(details, "factor")), key, "with no factor");
  } else if (strcmp(type, "default") != 0) {
    char feature[32];
    text_format(feature, sizeof feature, "%s of type", key);
    real_lacks(reader, true, feature, type);
  }
  if (llama3) {
    rope->low_factor = config_number(reader, details, "low_freq_factor", 1);
    rope->high_factor = config_number(reader, details, "high_freq_factor", 4);
    rope->original_context = original_context(reader, details);
    config_require(reader, rope->high_factor > rope->low_factor, key,
                   "high_freq_factor must be above low_freq_factor");
  }
  double part = config_number(reader, details, "partial_rotary_factor",
                              config_number(reader, reader->config, "partial_rotary_factor", 1));
  real_lacks(reader, part != 1, "partial_rotary_factor", "");
  real_lacks(reader, reader->shape->head_dim % 2 != 0, "RoPE over an odd head_dim", "");
}

/* `real` has one window for all layers. Only Mistral and Qwen2 among its families read layer_types,
 * and Mistral does so only at the top level of a config. */
static void read_window(struct config_reader *reader, bool nested) {
  struct shape *shape = reader->shape;
  if (shape->family != FAMILY_MISTRAL && shape->family != FAMILY_QWEN2)
    return;
  if (shape->family == FAMILY_MISTRAL)
    shape->window = config_nullable(reader, "sliding_window", 4096);
  else
    real_lacks(reader, config_flag(reader, "use_sliding_window", false), "use_sliding_window", "");
  const struct node *types = node_get(reader->config, "layer_types");
  if (!config_is_set(types))
    return;
  uint64_t full = 0;
  uint64_t sliding = 0;
  for (size_t i = 0; i < min_u64(types->count, shape->layers); i++) {
    const char *type = types->entries[i].value->text;
    full += strcmp(type, "full_attention") == 0;
    sliding += strcmp(type, "sliding_attention") == 0;
  }
  if (full == shape->layers && !nested)
    shape->window = 0;
  uint64_t as_computed = shape->window ? sliding : full;
  real_lacks(reader, as_computed != shape->layers, "layer_types",
             "other than one kind for all layers");
}

/* A negative id counts from the end of the vocabulary, as in PyTorch's Embedding. */
static void read_pad_token(struct config_reader *reader) {
  const struct node *node = node_get(reader->config, "pad_token_id");
  if (!node || node->kind == NODE_NULL)
    return;
  struct shape *shape = reader->shape;
  bool negative = node->text[0] == '-';
  uint64_t magnitude = 0;
  struct error ignored;
  if (!parse_count(node->text + negative, &magnitude, &ignored) ||
      (negative && magnitude > shape->vocabulary))
    real_lacks(reader, true, "a pad_token_id", "that is not one row of the embedding");
  else
    shape->pad_token = (int64_t)(negative ? shape->vocabulary - magnitude : magnitude);
}

static void read_llama_like(struct config_reader *reader) {
  struct shape *shape = reader->shape;
  enum family family = shape->family;
  const char *activation = config_word(reader->config, "hidden_act", "silu");
  bool no_bias_key = family == FAMILY_MISTRAL || family == FAMILY_MIXTRAL ||
                     family == FAMILY_QWEN2 || family == FAMILY_PHI3;
  shape->out_bias =
      !no_bias_key && config_flag(reader, "attention_bias", family == FAMILY_GPT_NEOX);
  shape->qkv_bias = shape->out_bias || family == FAMILY_QWEN2;
  shape->mlp_bias = family == FAMILY_GPT_NEOX ||
                    (family == FAMILY_LLAMA && config_flag(reader, "mlp_bias", false));
  read_pad_token(reader);
  real_lacks(reader, strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0,
             "hidden_act", activation);
  read_rope(reader);
}

static void read_dense_layers(struct config_reader *reader) {
  const struct node *list = node_get(reader->config, "mlp_only_layers");
  for (size_t i = 0; list && i < list->count; i++) {
    uint64_t layer = 0;
    struct error ignored;
    if (parse_count(list->entries[i].value->text, &layer, &ignored) && layer < SHAPE_MAX_LISTED)
      reader->shape->experts.dense[layer] = true;
    else
      config_complain(reader, list, "mlp_only_layers", "must list layer numbers below 1024");
  }
}

static void read_experts(struct config_reader *reader) {
  struct experts *experts = &reader->shape->experts;
  enum family family = reader->shape->family;
  bool mixtral = family == FAMILY_MIXTRAL;
  bool qwen = family == FAMILY_QWEN3_MOE;
  const char *count_keys = mixtral ? "num_experts|num_local_experts"
                           : qwen  ? "num_local_experts|num_experts"
                                   : "num_local_experts|n_routed_experts";
  experts->count = config_count(reader, count_keys,
                                mixtral ? 8
                                : qwen  ? 128
                                        : 256,
                                qwen ? 0 : 1, 1 << 16);
  experts->per_token =
      min_u64(experts->count, config_width(reader, "num_experts_per_tok", mixtral ? 2 : 8));
  experts->intermediate = mixtral
                              ? reader->shape->intermediate
                              : config_width(reader, "moe_intermediate_size", qwen ? 768 : 2048);
  experts->every = qwen ? config_width(reader, "decoder_sparse_step", 1) : 1;
  if (qwen)
    read_dense_layers(reader);
  if (family == FAMILY_DEEPSEEK_V3) {
    experts->shared = config_count(reader, "n_shared_experts", 1, 0, 64);
    experts->first_layer = config_count(reader, "first_k_dense_replace", 3, 0, SHAPE_MAX_LAYERS);
  }
}

static void read_latent(struct config_reader *reader) {
  struct latent *latent = &reader->shape->latent;
  latent->q_rank = config_nullable(reader, "q_lora_rank", 1536);
  latent->kv_rank = config_width(reader, "kv_lora_rank", 512);
  latent->rope_dim = config_width(reader, "qk_rope_head_dim", 64);
  latent->value_dim = config_width(reader, "v_head_dim", 128);
  reader->shape->head_dim = config_width(reader, "qk_nope_head_dim", 128) + latent->rope_dim;
}

static bool read_family(struct config_reader *reader) {
  const struct node *type = node_get(reader->config, "model_type");
  int family = type ? text_find(family_names, type->text) : -1;
  char known[160] = "";
  text_append_list(known, sizeof known, family_names);
  if (!type)
    return fail_input(reader->error,
                      "%s has no model_type; it must be a Hugging Face config.json "
                      "of one of these: %s",
                      reader->name, known);
  if (family < 0)
    return fail_input(reader->error, "%s:%d: model_type '%.60s' is not supported; these are: %s",
                      reader->name, type->line, type->text, known);
  reader->shape->family = (enum family)family;
  return true;
}

/* A wrapper such as LLaVA has its own tie_word_embeddings, and is tied if either level says so. */
static bool read_tied(struct config_reader *reader, struct config_reader *outer) {
  static const char key[] = "tie_word_embeddings";
  bool usual = defaults[reader->shape->family].tied;
  bool outer_tied = config_flag(outer, key, usual);
  bool inner_tied = config_flag(reader, key, outer_tied);
  return inner_tied || config_flag(outer, key, false);
}

/* Each family reads only its own key, and ignores those of the others. */
static const char *norm_eps_key(enum family family) {
  if (family == FAMILY_GPT2)
    return "layer_norm_epsilon";
  return family == FAMILY_GPT_NEOX ? "layer_norm_eps" : "rms_norm_eps";
}

static void read_dropout(struct config_reader *reader) {
  static const char *const gpt2_keys[] = {"attn_pdrop", "embd_pdrop", "resid_pdrop", NULL};
  static const char *const llama_keys[] = {"attention_dropout", NULL};
  struct shape *shape = reader->shape;
  const char *const *keys = shape->family == FAMILY_GPT2 ? gpt2_keys : llama_keys;
  for (; *keys; keys++) {
    double rate = 0;
    struct error ignored;
    if (parse_number(config_word(reader->config, *keys, "0"), &rate, &ignored) && rate > 0)
      text_append(shape->dropout_keys, sizeof shape->dropout_keys, "%s%s",
                  shape->dropout_keys[0] ? ", " : "", *keys);
  }
}

/* Keys that `transformers` acts on whatever the family, at either level of a nested config. */
static void read_general_keys(struct config_reader *reader) {
  const struct node *config = reader->config;
  config_require(reader, !config_is_set(node_get(config, "per_layer_config")), "per_layer_config",
                 "layers with settings of their own are not supported");
  real_lacks(reader, !config_flag(reader, "is_causal", true), "is_causal", "false");
  real_lacks(reader, config_is_set(node_get(config, "quantization_config")), "quantization_config",
             "");
}

bool shape_parse(struct shape *shape, const char *name, const struct node *config,
                 struct error *error) {
  const struct node *text = node_get(config, "text_config");
  struct config_reader outer = {name, config, shape, error, false};
  struct config_reader reader = outer;
  reader.config = text && text->kind == NODE_MAP ? text : config;
  *shape = (struct shape){.pad_token = -1};
  if (!read_family(&reader))
    return false;
  enum family family = shape->family;
  const struct defaults *usual = &defaults[family];
  real_lacks(&reader, true, usual->real_lacks, "");
  if (family == FAMILY_EMBEDDING) {
    shape->hidden = config_width(&reader, "hidden_size", usual->hidden);
    shape->vocabulary = config_count(&reader, "vocab_size", usual->vocabulary, 1, INT32_MAX);
    shape->init_deviation = 1;
    return !reader.failed;
  }
  read_dimensions(&reader);
  read_general_keys(&reader);
  read_general_keys(&outer);
  read_window(&reader, reader.config != config);
  read_dropout(&reader);
  shape->tied = read_tied(&reader, &outer);
  shape->norm_eps = config_number(&reader, reader.config, norm_eps_key(family), usual->norm_eps);
  shape->init_deviation = config_number(&reader, reader.config, "initializer_range", 0.02);
  config_require(&reader, shape->init_deviation <= 100, "initializer_range", "must be at most 100");
  if (family == FAMILY_GPT2)
    read_gpt2(&reader);
  else
    read_llama_like(&reader);
  if (family == FAMILY_MIXTRAL || family == FAMILY_QWEN3_MOE || family == FAMILY_DEEPSEEK_V3)
    read_experts(&reader);
  if (family == FAMILY_DEEPSEEK_V3)
    read_latent(&reader);
  config_require(&reader, shape->heads * shape->head_dim <= SHAPE_MAX_WIDTH, "num_attention_heads",
                 "times head_dim must be at most 4194304");
  return !reader.failed && !outer.failed;
}

static bool refuse_unknown(const char *source, struct error *error) {
  char presets[400] = "";
  struct suggestion suggestion = {.word = source};
  for (const struct builtin_file *preset = builtin_models; preset->name; preset++)
    suggestion_offer(&suggestion, preset->name);
  if (suggestion.best)
    return fail_input(error, "'%s' is neither a file nor a preset; did you mean %s?", source,
                      suggestion.best);
  builtin_append_names(presets, sizeof presets, builtin_models);
  return fail_input(error,
                    "'%s' is neither a file nor a preset; give a config.json, its folder, "
                    "or one of: %s",
                    source, presets);
}

bool shape_load(struct shape *shape, const char *source, struct error *error) {
  const struct builtin_file *preset = builtin_find(builtin_models, source);
  if (!preset && !path_exists(source))
    return refuse_unknown(source, error);
  struct path file =
      !preset && path_is_folder(source) ? path_join(source, "config.json") : path_join("", source);
  struct document document;
  bool ok = preset ? document_parse(&document, source, preset->text, strlen(preset->text), error)
                   : document_read(&document, file.text, error);
  ok = ok && shape_parse(shape, file.text, document.root, error);
  document_free(&document);
  return ok;
}
