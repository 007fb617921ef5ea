/* Small configs of the architectures that tests/fixtures/counts.json does not have, with their
 * rarer options. Each count is the one that `transformers` gives. */
#pragma once

#include "tests/support/support.h"

#define GQA "intermediate_size: 40, num_key_value_heads: 2, "
#define MOE GQA "moe_intermediate_size: 12, num_experts_per_tok: 2, "
#define QWEN MOE "num_experts: 3, shared_expert_intermediate_size: 20, "
#define NEXT                                                                                       \
  QWEN "head_dim: 16, linear_num_key_heads: 2, linear_num_value_heads: 4, "                        \
       "linear_key_head_dim: 6, linear_value_head_dim: 10, "
#define LLAMA4 GQA "num_local_experts: 3, intermediate_size_mlp: 56, head_dim: 8, "

static const struct small_config {
  const char *type, *keys;
  uint64_t parameters;
} small_configs[] = {
    {"falcon", "", 45984},
    {"falcon", "new_decoder_architecture: true, num_kv_heads: 2", 48288},
    {"falcon", "parallel_attn: false, multi_query: false, bias: true, alibi: true", 53536},
    {"gptj", "rotary_dim: 4", 55507},
    {"gptj", "n_inner: 20, tie_word_embeddings: true", 24771},
    {"opt", "ffn_dim: 40, max_position_embeddings: 16", 31232},
    {"opt", "ffn_dim: 40, word_embed_proj_dim: 16, do_layer_norm_before: false", 95888},
    {"opt", "ffn_dim: 40, enable_bias: false, layer_norm_elementwise_affine: false", 94880},
    {"opt", "ffn_dim: 40, _remove_final_layer_norm: true, tie_word_embeddings: false", 98848},
    {"bloom", "intermediate_size: 40", 53600},
    {"gemma2", GQA "head_dim: 10, attention_bias: true", 34368},
    {"gemma3_text", GQA "head_dim: 10, tie_word_embeddings: false", 36656},
    {"olmo2", GQA, 33440},
    {"granite", GQA "attention_bias: true, mlp_bias: true", 34080},
    {"smollm3", GQA "no_rope_layers: [0, 1, 1, 1]", 30592},
    {"gpt_oss", GQA "num_local_experts: 5, head_dim: 6", 94852},
    {"qwen2_moe", QWEN "decoder_sparse_step: 2", 36832},
    {"qwen2_moe", QWEN "mlp_only_layers: [3], qkv_bias: false", 38240},
    {"qwen3_next", NEXT "full_attention_interval: 2, attention_bias: true", 54788},
    {"qwen3_next",
     NEXT "layer_types: [full_attention, full_attention, linear_attention, full_attention]", 57426},
    {"glm4_moe",
     MOE "n_routed_experts: 3, use_qk_norm: true, attention_bias: true, n_shared_experts: 2",
     39616},
    {"llama4_text", LLAMA4 "interleave_moe_layer_step: 2", 59552},
    {"llama4_text", LLAMA4 "moe_layers: [0]", 49472},
    {"llama4_text", LLAMA4 "moe_layers: []", 39392},
};

/* Writes config.json, for a model of 4 layers with 4 heads. */
static inline void write_small_config(const char *type, const char *keys) {
  char text[640];
  text_format(text, sizeof text,
              "{model_type: %s, vocab_size: 83, hidden_size: 32, num_hidden_layers: 4, "
              "num_attention_heads: 4, pad_token_id: 0, %s}",
              type, keys);
  write_text("config.json", text);
}
