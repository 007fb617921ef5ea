/* Reading a Hugging Face config.json into a shape. */
#include <inttypes.h>
#include <string.h>

#include "base/files.h"
#include "base/numbers.h"
#include "base/shipped.h"
#include "base/text.h"
#include "base/units.h"
#include "workload/shape.h"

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

/* Keeps the first error, so that a run of reads needs one check at its end. */
struct reader {
  const char *name;
  const struct node *config;
  struct shape *shape;
  struct error *error;
  bool failed;
};

/* The value of the first of `keys` ("a|b|c") that is present and not null. */
static const struct node *find(const struct node *map, const char *keys, struct shown *key) {
  for (const char *at = keys; *at; at += *at == '|') {
    int length = (int)strcspn(at, "|");
    text_format(key->text, sizeof key->text, "%.*s", length, at);
    const struct node *node = node_get(map, key->text);
    if (node && node->kind != NODE_NULL)
      return node;
    at += length;
  }
  return NULL;
}

static void complain(struct reader *reader, const struct node *node, const char *key,
                     const char *problem) {
  if (!reader->failed)
    error_set(reader->error, CODE_BAD_INPUT, "%s:%d: %s: %s", reader->name,
              (node ? node : reader->config)->line, key, problem);
  reader->failed = true;
}

static void require(struct reader *reader, bool holds, const char *keys, const char *problem) {
  struct shown key;
  const struct node *node = find(reader->config, keys, &key);
  if (!holds)
    complain(reader, node, key.text, problem);
}

static double number_in(struct reader *reader, const struct node *map, const char *keys,
                        double fallback) {
  struct shown key;
  struct error problem;
  const struct node *node = find(map, keys, &key);
  double value = fallback;
  if (node && !(parse_number(node->text, &value, &problem) &&
                (value > 0 || fail_input(&problem, "must be above 0"))))
    complain(reader, node, key.text, problem.message);
  return value;
}

static uint64_t count_within(struct reader *reader, const char *keys, uint64_t fallback,
                             uint64_t least, uint64_t most) {
  struct shown key;
  struct error problem;
  const struct node *node = find(reader->config, keys, &key);
  uint64_t value = fallback;
  if (!node || (parse_count(node->text, &value, &problem) &&
                ((value >= least && value <= most) ||
                 fail_input(&problem, "must be from %" PRIu64 " to %" PRIu64, least, most))))
    return value;
  complain(reader, node, key.text, problem.message);
  return max_u64(fallback, 1);
}

static uint64_t width(struct reader *reader, const char *keys, uint64_t fallback) {
  return count_within(reader, keys, fallback, 1, SHAPE_MAX_WIDTH);
}

/* For keys where null means something else than absence does. */
static uint64_t nullable(struct reader *reader, const char *key, uint64_t if_absent) {
  return count_within(reader, key, node_get(reader->config, key) ? 0 : if_absent, 0, UINT32_MAX);
}

static bool flag(struct reader *reader, const char *keys, bool fallback) {
  struct shown key;
  struct error problem;
  const struct node *node = find(reader->config, keys, &key);
  bool value = fallback;
  if (node && !parse_switch(node->text, &value, &problem))
    complain(reader, node, key.text, "must be true or false");
  return value;
}

static const char *word_in(const struct node *map, const char *keys, const char *fallback) {
  struct shown key;
  const struct node *node = find(map, keys, &key);
  return node ? node->text : fallback;
}

static void real_lacks(struct reader *reader, bool lacking, const char *feature,
                       const char *value) {
  char *out = reader->shape->real_lacks;
  if (lacking && !out[0])
    text_format(out, sizeof reader->shape->real_lacks, "%s%s%.40s", feature, value[0] ? " " : "",
                value);
}

static void read_dimensions(struct reader *reader) {
  struct shape *shape = reader->shape;
  const struct defaults *usual = &defaults[shape->family];
  bool gpt2 = shape->family == FAMILY_GPT2;
  const char *hidden_key = gpt2 ? "hidden_size|n_embd" : "hidden_size";
  const char *heads_key = gpt2 ? "num_attention_heads|n_head" : "num_attention_heads";
  shape->layers = count_within(reader, gpt2 ? "num_hidden_layers|n_layer" : "num_hidden_layers",
                               usual->layers, 1, SHAPE_MAX_LAYERS);
  shape->hidden = width(reader, hidden_key, usual->hidden);
  shape->heads = width(reader, heads_key, usual->heads);
  shape->vocabulary = width(reader, "vocab_size", usual->vocabulary);
  shape->intermediate = gpt2 ? width(reader, "n_inner", 4 * shape->hidden)
                             : width(reader, "intermediate_size", usual->intermediate);
  shape->kv_heads = shape->heads;
  shape->head_dim = shape->hidden / shape->heads;
  if (shape_is_gated(shape)) {
    uint64_t kv_heads = nullable(reader, "num_key_value_heads", usual->kv_heads);
    shape->kv_heads = kv_heads ? kv_heads : shape->heads;
    shape->head_dim =
        width(reader, "head_dim", usual->head_dim ? usual->head_dim : shape->head_dim);
  } else {
    require(reader, shape->hidden % shape->heads == 0, heads_key, "must divide the hidden size");
  }
  require(reader, shape->head_dim > 0, heads_key, "is larger than the hidden size");
  require(reader, shape->heads % shape->kv_heads == 0, "num_key_value_heads",
          "must divide num_attention_heads");
}

static void read_gpt2(struct reader *reader) {
  static const char *const tanh_gelus[] = {"gelu_new", "gelu_pytorch_tanh", "gelu_fast", NULL};
  struct shape *shape = reader->shape;
  const char *activation = word_in(reader->config, "activation_function", "gelu_new");
  shape->positions = width(reader, "max_position_embeddings|n_positions", 1024);
  shape->qkv_bias = shape->out_bias = shape->mlp_bias = true;
  require(reader, !flag(reader, "add_cross_attention", false), "add_cross_attention",
          "cross-attention is not supported; set it to false");
  real_lacks(reader, text_find(tanh_gelus, activation) < 0, "activation_function", activation);
  real_lacks(reader, !flag(reader, "scale_attn_weights", true), "scale_attn_weights", "false");
  real_lacks(reader, flag(reader, "scale_attn_by_inverse_layer_idx", false),
             "scale_attn_by_inverse_layer_idx", "");
}

static void read_rope(struct reader *reader) {
  struct shown key;
  struct rope *rope = &reader->shape->rope;
  const struct node *details = find(reader->config, "rope_scaling|rope_parameters", &key);
  const char *type = word_in(details, "rope_type|type", "default");
  bool llama3 = strcmp(type, "llama3") == 0;
  rope->base = number_in(reader, details, "rope_theta",
                         number_in(reader, reader->config, "rope_theta", 1e4));
  rope->factor = 1;
  if (llama3 || strcmp(type, "linear") == 0)
    rope->factor = number_in(reader, details, "factor", 1);
  else
    real_lacks(reader, strcmp(type, "default") != 0, "RoPE scaling of type", type);
  if (llama3) {
    rope->low_factor = number_in(reader, details, "low_freq_factor", 1);
    rope->high_factor = number_in(reader, details, "high_freq_factor", 4);
    rope->original_context = number_in(reader, details, "original_max_position_embeddings", 8192);
    require(reader, rope->high_factor > rope->low_factor, key.text,
            "high_freq_factor must be above low_freq_factor");
  }
  double part = number_in(reader, details, "partial_rotary_factor",
                          number_in(reader, reader->config, "partial_rotary_factor", 1));
  real_lacks(reader, part != 1, "partial_rotary_factor", "");
  real_lacks(reader, reader->shape->head_dim % 2 != 0, "RoPE over an odd head_dim", "");
}

static void read_llama_like(struct reader *reader) {
  struct shape *shape = reader->shape;
  enum family family = shape->family;
  const char *activation = word_in(reader->config, "hidden_act", "silu");
  bool no_bias_key = family == FAMILY_MISTRAL || family == FAMILY_MIXTRAL ||
                     family == FAMILY_QWEN2 || family == FAMILY_PHI3;
  shape->out_bias = !no_bias_key && flag(reader, "attention_bias", family == FAMILY_GPT_NEOX);
  shape->qkv_bias = shape->out_bias || family == FAMILY_QWEN2;
  shape->mlp_bias =
      family == FAMILY_GPT_NEOX || (family == FAMILY_LLAMA && flag(reader, "mlp_bias", false));
  if (family == FAMILY_MISTRAL)
    shape->window = nullable(reader, "sliding_window", 4096);
  uint64_t pad = 0;
  struct error ignored;
  if (parse_count(word_in(reader->config, "pad_token_id", ""), &pad, &ignored))
    shape->pad_token = (int64_t)pad;
  real_lacks(reader, strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0,
             "hidden_act", activation);
  real_lacks(reader, flag(reader, "use_sliding_window", false), "use_sliding_window", "");
  read_rope(reader);
}

static void read_dense_layers(struct reader *reader) {
  const struct node *list = node_get(reader->config, "mlp_only_layers");
  for (size_t i = 0; list && i < list->count; i++) {
    uint64_t layer = 0;
    struct error ignored;
    if (parse_count(list->entries[i].value->text, &layer, &ignored) && layer < SHAPE_MAX_LISTED)
      reader->shape->experts.dense[layer] = true;
    else
      complain(reader, list, "mlp_only_layers", "must list layer numbers below 1024");
  }
}

static void read_experts(struct reader *reader) {
  struct experts *experts = &reader->shape->experts;
  enum family family = reader->shape->family;
  bool mixtral = family == FAMILY_MIXTRAL;
  bool qwen = family == FAMILY_QWEN3_MOE;
  experts->count = count_within(reader, "n_routed_experts|num_local_experts|num_experts",
                                mixtral ? 8
                                : qwen  ? 128
                                        : 256,
                                qwen ? 0 : 1, 1 << 16);
  experts->per_token =
      min_u64(experts->count, width(reader, "num_experts_per_tok", mixtral ? 2 : 8));
  experts->intermediate = mixtral ? reader->shape->intermediate
                                  : width(reader, "moe_intermediate_size", qwen ? 768 : 2048);
  experts->every = qwen ? width(reader, "decoder_sparse_step", 1) : 1;
  if (qwen)
    read_dense_layers(reader);
  if (family == FAMILY_DEEPSEEK_V3) {
    experts->shared = count_within(reader, "n_shared_experts", 1, 0, 64);
    experts->first_layer = count_within(reader, "first_k_dense_replace", 3, 0, SHAPE_MAX_LAYERS);
  }
}

static void read_latent(struct reader *reader) {
  struct latent *latent = &reader->shape->latent;
  latent->q_rank = nullable(reader, "q_lora_rank", 1536);
  latent->kv_rank = width(reader, "kv_lora_rank", 512);
  latent->rope_dim = width(reader, "qk_rope_head_dim", 64);
  latent->value_dim = width(reader, "v_head_dim", 128);
  reader->shape->head_dim = width(reader, "qk_nope_head_dim", 128) + latent->rope_dim;
}

static bool read_family(struct reader *reader) {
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

bool shape_parse(struct shape *shape, const char *name, const struct node *config,
                 struct error *error) {
  const struct node *text = node_get(config, "text_config");
  struct reader outer = {name, config, shape, error, false};
  struct reader reader = outer;
  reader.config = text && text->kind == NODE_MAP ? text : config;
  *shape = (struct shape){.pad_token = -1};
  if (!read_family(&reader))
    return false;
  enum family family = shape->family;
  const struct defaults *usual = &defaults[family];
  real_lacks(&reader, true, usual->real_lacks, "");
  if (family == FAMILY_EMBEDDING) {
    shape->hidden = width(&reader, "hidden_size", usual->hidden);
    shape->vocabulary = count_within(&reader, "vocab_size", usual->vocabulary, 1, INT32_MAX);
    shape->init_deviation = 1;
    return !reader.failed;
  }
  read_dimensions(&reader);
  shape->tied =
      flag(&reader, "tie_word_embeddings", flag(&outer, "tie_word_embeddings", usual->tied));
  shape->norm_eps = number_in(&reader, reader.config,
                              "rms_norm_eps|layer_norm_epsilon|layer_norm_eps", usual->norm_eps);
  shape->init_deviation = number_in(&reader, reader.config, "initializer_range", 0.02);
  require(&reader, shape->init_deviation <= 100, "initializer_range", "must be at most 100");
  if (family == FAMILY_GPT2)
    read_gpt2(&reader);
  else
    read_llama_like(&reader);
  if (family == FAMILY_MIXTRAL || family == FAMILY_QWEN3_MOE || family == FAMILY_DEEPSEEK_V3)
    read_experts(&reader);
  if (family == FAMILY_DEEPSEEK_V3)
    read_latent(&reader);
  require(&reader, shape->heads * shape->head_dim <= SHAPE_MAX_WIDTH, "num_attention_heads",
          "times head_dim must be at most 4194304");
  return !reader.failed && !outer.failed;
}

static bool refuse_unknown(const char *source, struct error *error) {
  char presets[400] = "";
  struct suggestion suggestion = {.word = source};
  for (const struct shipped *preset = shipped_models; preset->name; preset++)
    suggestion_offer(&suggestion, preset->name);
  if (suggestion.best)
    return fail_input(error, "'%s' is neither a file nor a preset; did you mean %s?", source,
                      suggestion.best);
  shipped_append_names(presets, sizeof presets, shipped_models);
  return fail_input(error,
                    "'%s' is neither a file nor a preset; give a config.json, its folder, "
                    "or one of: %s",
                    source, presets);
}

bool shape_load(struct shape *shape, const char *source, struct error *error) {
  const struct shipped *preset = shipped_find(shipped_models, source);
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
