/* The architectures derived from Llama whose MLP is a mixture of experts. The sizes are layers,
 * hidden, intermediate, heads, kv_heads, head_dim and vocabulary. */
#include "workload/model/architectures/llama_family.h"

static const struct module_names mixtral_names = {
    LLAMA_MODULES, LLAMA_NORMS, .mlp = "block_sparse_moe", .router = "gate", .gate = "w1",
    .up = "w3",    .down = "w2"};

ARCHITECTURE(mixtral, mixtral_names, .sizes = {32, 4096, 14336, 32, 8, 0, 32000}, .norm_eps = 1e-5,
             .experts = {.count = {"num_experts|num_local_experts", 8},
                         .per_token = {"num_experts_per_tok", 2},
                         .intermediate = {"intermediate_size", 14336}},
             .real_lacks = "mixture of experts");

#define QWEN_EXPERT_LAYERS .every = {"decoder_sparse_step", 1}, .dense_layers = "mlp_only_layers"

static const struct module_names qwen3_moe_names = {LLAMA_NAMES, .router = "gate"};

ARCHITECTURE(qwen3_moe, qwen3_moe_names, .sizes = {24, 2048, 6144, 32, 4, 0, 151936},
             .norm_eps = 1e-6, .bias = {ATTENTION_BIAS(false)}, .attention.qk_norm = {NULL, true},
             .experts = {.count = {"num_local_experts|num_experts", 128},
                         .per_token = {"num_experts_per_tok", 8},
                         .intermediate = {"moe_intermediate_size", 768},
                         QWEN_EXPERT_LAYERS},
             .real_lacks = "mixture of experts");

static const struct module_names qwen_shared_names = {
    LLAMA_NAMES, .linear_attention = "linear_attn", .router = "gate",
    .shared_expert = "shared_expert", .shared_expert_gate = "shared_expert_gate"};

ARCHITECTURE(qwen2_moe, qwen_shared_names, .sizes = {24, 2048, 5632, 16, 16, 0, 151936},
             .norm_eps = 1e-6, .bias.qkv = {"qkv_bias", true},
             .experts = {.count = {"num_experts", 60},
                         .per_token = {"num_experts_per_tok", 4},
                         .intermediate = {"moe_intermediate_size", 1408},
                         .shared_intermediate = {"shared_expert_intermediate_size", 5632},
                         QWEN_EXPERT_LAYERS},
             .real_lacks = "mixture of experts");

ARCHITECTURE(qwen3_next, qwen_shared_names, .sizes = {48, 2048, 5632, 16, 2, 256, 151936},
             .norm_eps = 1e-6, .bias = {ATTENTION_BIAS(false)},
             .positions.rotary_share = {"partial_rotary_factor", 0.25},
             .attention = {.qk_norm = {NULL, true}, .gated = true},
             .linear = {.key_heads = {"linear_num_key_heads", 16},
                        .value_heads = {"linear_num_value_heads", 32},
                        .key_dim = {"linear_key_head_dim", 128},
                        .value_dim = {"linear_value_head_dim", 128},
                        .kernel = {"linear_conv_kernel_dim", 4},
                        .full_every = {"full_attention_interval", 4},
                        .layer_types = "layer_types"},
             .experts = {.count = {"num_experts", 512},
                         .per_token = {"num_experts_per_tok", 10},
                         .intermediate = {"moe_intermediate_size", 512},
                         .shared_intermediate = {"shared_expert_intermediate_size", 512},
                         QWEN_EXPERT_LAYERS},
             .real_lacks = "linear attention and mixture of experts");

static const struct module_names deepseek_names = {LLAMA_NAMES, .router = "gate",
                                                   .shared_expert = "shared_experts"};

ARCHITECTURE(deepseek_v3, deepseek_names, .sizes = {61, 7168, 18432, 128, 0, 0, 129280},
             .norm_eps = 1e-6, .bias = {ATTENTION_BIAS(false)},
             .latent = {.q_rank = {"q_lora_rank", 1536},
                        .kv_rank = {"kv_lora_rank", 512},
                        .rope_dim = {"qk_rope_head_dim", 64},
                        .unrotated_dim = {"qk_nope_head_dim", 128},
                        .value_dim = {"v_head_dim", 128}},
             .experts = {.count = {"num_local_experts|n_routed_experts", 256},
                         .per_token = {"num_experts_per_tok", 8},
                         .intermediate = {"moe_intermediate_size", 2048},
                         .shared = {"n_shared_experts", 1},
                         .first_layer = {"first_k_dense_replace", 3}},
             .real_lacks = "latent attention and mixture of experts");

ARCHITECTURE(glm4_moe, deepseek_names, .sizes = {46, 4096, 10944, 96, 8, 0, 151552},
             .norm_eps = 1e-5, .bias.qkv = {"attention_bias", false},
             .positions.rotary_share = {"partial_rotary_factor", 0.5},
             .attention.qk_norm = {"use_qk_norm", false},
             .experts = {.count = {"num_local_experts|n_routed_experts", 128},
                         .per_token = {"num_experts_per_tok", 8},
                         .intermediate = {"moe_intermediate_size", 1408},
                         .shared = {"n_shared_experts", 1},
                         .first_layer = {"first_k_dense_replace", 1}},
             .real_lacks = "mixture of experts");

static const struct module_names llama4_names = {
    LLAMA_MODULES,         LLAMA_NORMS,        LLAMA_MATRICES,
    .mlp = "feed_forward", .router = "router", .shared_expert = "shared_expert"};

ARCHITECTURE(llama4_text, llama4_names, .wrapper_type = "llama4",
             .keys.intermediate = "intermediate_size_mlp",
             .sizes = {48, 5120, 16384, 40, 8, 128, 202048}, .norm_eps = 1e-5,
             .bias = {ATTENTION_BIAS(false)}, .positions = {NO_ROPE_LAYERS},
             .attention = {.qk_norm = {"use_qk_norm", true}, .qk_norm_kind = QK_NORM_UNWEIGHTED},
             .experts = {.count = {"num_local_experts", 16},
                         .per_token = {"num_experts_per_tok", 1},
                         .intermediate = {"intermediate_size", 8192},
                         .shared = {NULL, 1},
                         .every = {"interleave_moe_layer_step", 1},
                         .sparse_layers = "moe_layers"},
             .real_lacks = "chunked attention and mixture of experts");

static const struct module_names gpt_oss_names = {LLAMA_NAMES, .sinks = "sinks",
                                                  .router = "router"};

ARCHITECTURE(gpt_oss, gpt_oss_names, .sizes = {36, 2880, 2880, 64, 8, 64, 201088}, .norm_eps = 1e-5,
             .bias = {ATTENTION_BIAS(true), .mlp = {NULL, true}, .router = true},
             .experts = {.count = {"num_experts|num_local_experts", 128},
                         .per_token = {"num_experts_per_tok", 4},
                         .intermediate = {"intermediate_size", 2880}},
             .real_lacks = "attention sinks and mixture of experts");
