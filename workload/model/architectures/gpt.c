/* GPT-2 and the architectures like it: LayerNorms, and an MLP with no gate. The sizes are layers,
 * hidden, intermediate, heads, kv_heads, head_dim and vocabulary. */
#include "workload/model/architectures/registry.h"
#include "workload/model/config_reader.h"

#define ALL_BIASES(key, fallback)                                                                  \
  .qkv = {key, fallback}, .out = {key, fallback}, .mlp = {key, fallback}

#define GPT2_KEYS                                                                                  \
  .layers = "num_hidden_layers|n_layer", .hidden = "hidden_size|n_embd",                           \
  .heads = "num_attention_heads|n_head", .intermediate = "n_inner",                                \
  .norm_eps = "layer_norm_epsilon", .dropout = {"attn_pdrop", "embd_pdrop", "resid_pdrop"},        \
  .no_head_keys = true, .no_rope_keys = true, .no_pad_token = true

#define GPT2_MODULES                                                                               \
  .tokens = "transformer.wte", .layers = "transformer.h", .final_norm = "transformer.ln_f",        \
  .head = "lm_head", .attention_norm = "ln_1", .attention = "attn", .mlp = "mlp",                  \
  .layer_norm = true

#define MEGATRON_LAYER                                                                             \
  .attention_norm = "input_layernorm", .qkv = "query_key_value", .attention_out = "dense",         \
  .mlp_norm = "post_attention_layernorm", .mlp = "mlp", .up = "dense_h_to_4h",                     \
  .down = "dense_4h_to_h", .layer_norm = true

#define BLOOM_KEYS                                                                                 \
  .hidden = "n_embed|hidden_size", .norm_eps = "layer_norm_epsilon",                               \
  .dropout = {"attention_dropout", "hidden_dropout"}, .no_head_keys = true, .no_rope_keys = true,  \
  .no_pad_token = true

#define BLOOM_MODULES                                                                              \
  .tokens = "transformer.word_embeddings", .layers = "transformer.h",                              \
  .final_norm = "transformer.ln_f", .head = "lm_head", .attention = "self_attention",              \
  MEGATRON_LAYER

static void read_gpt2(struct config_reader *reader) {
  config_require(reader, !config_flag(reader, "add_cross_attention", false), "add_cross_attention",
                 "cross-attention is not supported; set it to false");
  if (!config_flag(reader, "scale_attn_weights", true))
    config_real_lacks(reader, "scale_attn_weights false");
  if (config_flag(reader, "scale_attn_by_inverse_layer_idx", false))
    config_real_lacks(reader, "scale_attn_by_inverse_layer_idx");
}

static const struct module_names gpt2_names = {GPT2_MODULES,       .positions = "transformer.wpe",
                                               .qkv = "c_attn",    .attention_out = "c_proj",
                                               .mlp_norm = "ln_2", .up = "c_fc",
                                               .down = "c_proj",   .transposed = true};

ARCHITECTURE(gpt2, gpt2_names, .model_class = "GPT2LMHeadModel", .keys = {GPT2_KEYS},
             .sizes = {12, 768, 0, 12, 0, 0, 50257}, .norm_eps = 1e-5, .tied = true,
             .activation = {"activation_function", "gelu_new"}, .bias = {ALL_BIASES(NULL, true)},
             .positions.learned = {"max_position_embeddings|n_positions", 1024},
             .read_config = read_gpt2);

static const struct module_names gptj_names = {GPT2_MODULES, .attention_out = "out_proj",
                                               .up = "fc_in", .down = "fc_out"};

ARCHITECTURE(gptj, gptj_names, .keys = {GPT2_KEYS}, .sizes = {28, 4096, 0, 16, 0, 0, 50400},
             .norm_eps = 1e-5, .activation = {"activation_function", "gelu_new"},
             .bias = {.mlp = {NULL, true}, .head = true}, .layout.parallel = {NULL, true},
             .positions.rotary_dim = {"rotary_dim", 64},
             .real_lacks = "GPT-J's parallel residual and partial rotary embedding");

static const struct module_names gpt_neox_names = {.tokens = "gpt_neox.embed_in",
                                                   .layers = "gpt_neox.layers",
                                                   .final_norm = "gpt_neox.final_layer_norm",
                                                   .head = "embed_out",
                                                   .attention = "attention",
                                                   MEGATRON_LAYER};

/* Its layer is described as a sequential one, which has the same tensors as its parallel one. */
ARCHITECTURE(gpt_neox, gpt_neox_names, .keys = {.norm_eps = "layer_norm_eps", .no_head_keys = true},
             .sizes = {44, 6144, 24576, 64, 0, 0, 50432}, .norm_eps = 1e-5,
             .activation = {"hidden_act", "gelu"},
             .bias = {.qkv = {"attention_bias", true},
                      .out = {"attention_bias", true},
                      .mlp = {NULL, true}},
             .positions.rotary_share = {"rotary_pct", 0.25},
             .real_lacks = "GPT-NeoX's parallel residual and partial rotary embedding");

static const struct module_names opt_names = {.tokens = "model.decoder.embed_tokens",
                                              .positions = "model.decoder.embed_positions",
                                              .project_in = "model.decoder.project_in",
                                              .layers = "model.decoder.layers",
                                              .final_norm = "model.decoder.final_layer_norm",
                                              .project_out = "model.decoder.project_out",
                                              .head = "lm_head",
                                              .attention_norm = "self_attn_layer_norm",
                                              .attention = "self_attn",
                                              .attention_out = "out_proj",
                                              .mlp_norm = "final_layer_norm",
                                              .up = "fc1",
                                              .down = "fc2",
                                              .layer_norm = true};

ARCHITECTURE(opt, opt_names,
             .keys = {.intermediate = "ffn_dim",
                      .norm_eps = "",
                      .init_deviation = "init_std",
                      .dropout = {"attention_dropout", "dropout"},
                      .no_head_keys = true,
                      .no_rope_keys = true},
             .sizes = {12, 768, 3072, 12, 0, 0, 50272}, .norm_eps = 1e-5, .tied = true,
             .activation = {"activation_function", "relu"},
             .bias = {ALL_BIASES("enable_bias", true)},
             .layout = {.norm_after_add = {"!do_layer_norm_before", false},
                        .unweighted_norms = {"!layer_norm_elementwise_affine", false},
                        .no_final_norm = {"_remove_final_layer_norm", false},
                        .embedding_width = {"word_embed_proj_dim", 0}},
             .positions = {.learned = {"max_position_embeddings", 2048}, .learned_offset = 2},
             .real_lacks = "OPT's ReLU and offset positions");

static const struct module_names bloom_names = {
    BLOOM_MODULES, .embedding_norm = "transformer.word_embeddings_layernorm"};

/* Its GELU is its own, and is computed as gelu_fast is. */
ARCHITECTURE(bloom, bloom_names,
             .keys = {BLOOM_KEYS, .layers = "num_hidden_layers|n_layer",
                      .heads = "num_attention_heads|n_head", .intermediate = ""},
             .sizes = {2, 64, 0, 8, 0, 0, 250880}, .norm_eps = 1e-5, .tied = true,
             .activation = {NULL, "gelu_fast"}, .bias = {ALL_BIASES(NULL, true)},
             .positions.alibi = {NULL, true}, .real_lacks = "BLOOM's ALiBi and embedding norm");

/* The new decoder changes the default number of norms, and the key that gives kv_heads. */
static void read_falcon(struct config_reader *reader) {
  struct shape *shape = reader->shape;
  bool new_decoder = config_flag(reader, "new_decoder_architecture", false);
  uint64_t norms = config_count(reader, "num_ln_in_parallel_attn", new_decoder ? 2 : 1, 1, 2);
  if (shape->parallel_norms)
    shape->parallel_norms = norms;
  if (new_decoder)
    shape->kv_heads = config_width(reader, "num_kv_heads", shape->heads);
  else if (config_flag(reader, "multi_query", true))
    shape->kv_heads = 1;
  config_require(reader, shape->heads % shape->kv_heads == 0, "num_kv_heads",
                 "must divide num_attention_heads");
}

static const struct module_names falcon_names = {
    BLOOM_MODULES, .parallel_attention_norm = "ln_attn", .parallel_mlp_norm = "ln_mlp"};

ARCHITECTURE(
    falcon, falcon_names, .keys = {BLOOM_KEYS, .intermediate = "ffn_hidden_size"},
    .sizes = {32, 4544, 0, 71, 0, 0, 65024}, .norm_eps = 1e-5, .tied = true,
    .activation = {"activation", "gelu"}, .bias = {ALL_BIASES("bias", false)},
    .layout.parallel = {"parallel_attn", true}, .positions.alibi = {"alibi", false},
    .real_lacks = "Falcon's parallel attention, exact GELU and interleaved query_key_value",
    .read_config = read_falcon);
