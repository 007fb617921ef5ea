/* GPT-2 and GPT-NeoX: LayerNorms, one matrix for queries, keys and values, and an ungated MLP. */
#include <string.h>

#include "base/text.h"
#include "workload/model/architectures/registry.h"
#include "workload/model/config_reader.h"

static void read_gpt2(struct config_reader *reader) {
  static const char *const tanh_gelus[] = {"gelu_new", "gelu_pytorch_tanh", "gelu_fast", NULL};
  struct shape *shape = reader->shape;
  const char *activation = config_word(reader->config, "activation_function", "gelu_new");
  shape->unfused_gelu =
      strcmp(activation, "gelu_pytorch_tanh") != 0 && text_find(tanh_gelus, activation) >= 0;
  shape->positions = config_width(reader, "max_position_embeddings|n_positions", 1024);
  shape->qkv_bias = shape->out_bias = shape->mlp_bias = true;
  config_require(reader, !config_flag(reader, "add_cross_attention", false), "add_cross_attention",
                 "cross-attention is not supported; set it to false");
  if (text_find(tanh_gelus, activation) < 0)
    config_real_lacks(reader, "activation_function %.40s", activation);
  if (!config_flag(reader, "scale_attn_weights", true))
    config_real_lacks(reader, "scale_attn_weights false");
  if (config_flag(reader, "scale_attn_by_inverse_layer_idx", false))
    config_real_lacks(reader, "scale_attn_by_inverse_layer_idx");
}

static const struct module_names gpt2_names = {.tokens = "transformer.wte",
                                               .positions = "transformer.wpe",
                                               .layers = "transformer.h",
                                               .final_norm = "transformer.ln_f",
                                               .head = "lm_head",
                                               .attention_norm = "ln_1",
                                               .qkv = "attn.c_attn",
                                               .attention_out = "attn.c_proj",
                                               .mlp_norm = "ln_2",
                                               .mlp = "mlp",
                                               .up = "c_fc",
                                               .down = "c_proj",
                                               .transposed = true,
                                               .layer_norm = true};

ARCHITECTURE(gpt2, gpt2_names, read_gpt2, .sizes = {12, 768, 0, 12, 0, 0, 50257}, .norm_eps = 1e-5,
             .tied = true,
             .keys = {.layers = "num_hidden_layers|n_layer",
                      .hidden = "hidden_size|n_embd",
                      .heads = "num_attention_heads|n_head",
                      .intermediate = "n_inner",
                      .norm_eps = "layer_norm_epsilon",
                      .dropout = {"attn_pdrop", "embd_pdrop", "resid_pdrop"},
                      .no_head_keys = true});

/* Its layer is described as a sequential one, which has the same tensors as its parallel one. */
static void read_gpt_neox(struct config_reader *reader) {
  reader->shape->qkv_bias = reader->shape->out_bias = config_flag(reader, "attention_bias", true);
  reader->shape->mlp_bias = true;
  config_read_pad_token(reader);
  config_read_rope(reader);
}

static const struct module_names gpt_neox_names = {.tokens = "gpt_neox.embed_in",
                                                   .layers = "gpt_neox.layers",
                                                   .final_norm = "gpt_neox.final_layer_norm",
                                                   .head = "embed_out",
                                                   .attention_norm = "input_layernorm",
                                                   .qkv = "attention.query_key_value",
                                                   .attention_out = "attention.dense",
                                                   .mlp_norm = "post_attention_layernorm",
                                                   .mlp = "mlp",
                                                   .up = "dense_h_to_4h",
                                                   .down = "dense_4h_to_h",
                                                   .layer_norm = true};

ARCHITECTURE(gpt_neox, gpt_neox_names, read_gpt_neox, .sizes = {44, 6144, 24576, 64, 0, 0, 50432},
             .norm_eps = 1e-5,
             .real_lacks = "GPT-NeoX's parallel residual and partial rotary embedding",
             .keys = {.norm_eps = "layer_norm_eps", .no_head_keys = true});
