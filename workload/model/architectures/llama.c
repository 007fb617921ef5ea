/* Llama and the architectures derived from it: RMSNorms, rotary positions and a gated MLP, which in
 * Mixtral, Qwen3-MoE and DeepSeek-V3 is a mixture of experts. */
#include <string.h>

#include "base/numbers.h"
#include "base/units.h"
#include "workload/model/architectures/registry.h"
#include "workload/model/config_reader.h"

enum { MAX_EXPERTS = 1 << 16 };

#define COMMON_NAMES                                                                               \
  .tokens = "model.embed_tokens", .layers = "model.layers", .final_norm = "model.norm",            \
  .head = "lm_head", .attention_norm = "input_layernorm", .attention_out = "self_attn.o_proj",     \
  .mlp_norm = "post_attention_layernorm"

static const struct module_names llama_names = {COMMON_NAMES, .mlp = "mlp", .gate = "gate_proj",
                                                .up = "up_proj", .down = "down_proj"};

static const struct module_names mixtral_names = {COMMON_NAMES, .mlp = "block_sparse_moe",
                                                  .gate = "w1", .up = "w3", .down = "w2"};

static const struct module_names phi3_names = {COMMON_NAMES,        .qkv = "self_attn.qkv_proj",
                                               .mlp = "mlp",        .up = "gate_up_proj",
                                               .down = "down_proj", .gate_in_up = true};

static void read_common(struct config_reader *reader) {
  const char *activation = config_word(reader->config, "hidden_act", "silu");
  config_read_pad_token(reader);
  if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
    config_real_lacks(reader, "hidden_act %.40s", activation);
  config_read_rope(reader);
}

static void read_with_attention_bias(struct config_reader *reader) {
  reader->shape->qkv_bias = reader->shape->out_bias = config_flag(reader, "attention_bias", false);
  read_common(reader);
}

static void read_llama(struct config_reader *reader) {
  read_with_attention_bias(reader);
  reader->shape->mlp_bias = config_flag(reader, "mlp_bias", false);
}

/* `real` has one attention window for all layers. Mistral lets layer_types turn its window off only
 * at the top level of a config. */
static void read_layer_types(struct config_reader *reader) {
  struct shape *shape = reader->shape;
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
  if (full == shape->layers && !reader->nested)
    shape->window = 0;
  if ((shape->window ? sliding : full) != shape->layers)
    config_real_lacks(reader, "layer_types other than one kind for all layers");
}

static void read_mistral(struct config_reader *reader) {
  reader->shape->window = config_nullable(reader, "sliding_window", 4096);
  read_layer_types(reader);
  read_common(reader);
}

static void read_qwen2(struct config_reader *reader) {
  reader->shape->qkv_bias = true;
  if (config_flag(reader, "use_sliding_window", false))
    config_real_lacks(reader, "use_sliding_window");
  read_layer_types(reader);
  read_common(reader);
}

static void read_qwen3(struct config_reader *reader) {
  reader->shape->qk_norm = true;
  read_with_attention_bias(reader);
}

static void read_routing(struct config_reader *reader, uint64_t count, uint64_t usual_per_token) {
  struct experts *experts = &reader->shape->experts;
  experts->count = count;
  experts->per_token = min_u64(count, config_width(reader, "num_experts_per_tok", usual_per_token));
  experts->every = 1;
}

static void read_mixtral(struct config_reader *reader) {
  read_common(reader);
  read_routing(reader, config_count(reader, "num_experts|num_local_experts", 8, 1, MAX_EXPERTS), 2);
  reader->shape->experts.intermediate = reader->shape->intermediate;
}

static void read_qwen3_moe(struct config_reader *reader) {
  struct experts *experts = &reader->shape->experts;
  read_qwen3(reader);
  read_routing(reader, config_count(reader, "num_local_experts|num_experts", 128, 0, MAX_EXPERTS),
               8);
  experts->intermediate = config_width(reader, "moe_intermediate_size", 768);
  experts->every = config_width(reader, "decoder_sparse_step", 1);
  const struct node *dense = node_get(reader->config, "mlp_only_layers");
  for (size_t i = 0; dense && i < dense->count; i++) {
    uint64_t layer = 0;
    struct error ignored;
    if (parse_count(dense->entries[i].value->text, &layer, &ignored) && layer < SHAPE_MAX_LISTED)
      experts->dense[layer] = true;
    else
      config_require(reader, false, "mlp_only_layers", "must list layer numbers below 1024");
  }
}

static void read_deepseek_v3(struct config_reader *reader) {
  struct shape *shape = reader->shape;
  read_with_attention_bias(reader);
  uint64_t count = config_count(reader, "num_local_experts|n_routed_experts", 256, 1, MAX_EXPERTS);
  read_routing(reader, count, 8);
  shape->experts.intermediate = config_width(reader, "moe_intermediate_size", 2048);
  shape->experts.shared = config_count(reader, "n_shared_experts", 1, 0, 64);
  shape->experts.first_layer =
      config_count(reader, "first_k_dense_replace", 3, 0, SHAPE_MAX_LAYERS);
  shape->latent.q_rank = config_nullable(reader, "q_lora_rank", 1536);
  shape->latent.kv_rank = config_width(reader, "kv_lora_rank", 512);
  shape->latent.rope_dim = config_width(reader, "qk_rope_head_dim", 64);
  shape->latent.value_dim = config_width(reader, "v_head_dim", 128);
  shape->head_dim = config_width(reader, "qk_nope_head_dim", 128) + shape->latent.rope_dim;
}

/* The sizes are layers, hidden, intermediate, heads, kv_heads, head_dim and vocabulary. */
ARCHITECTURE(llama, llama_names, read_llama, .sizes = {32, 4096, 11008, 32, 0, 0, 32000},
             .norm_eps = 1e-6);

ARCHITECTURE(mistral, llama_names, read_mistral, .sizes = {32, 4096, 14336, 32, 8, 0, 32000},
             .norm_eps = 1e-6, .context = 131072);

ARCHITECTURE(mixtral, mixtral_names, read_mixtral, .sizes = {32, 4096, 14336, 32, 8, 0, 32000},
             .norm_eps = 1e-5, .real_lacks = "mixture of experts");

ARCHITECTURE(qwen2, llama_names, read_qwen2, .sizes = {32, 4096, 22016, 32, 32, 0, 151936},
             .norm_eps = 1e-6, .context = 32768);

ARCHITECTURE(qwen3, llama_names, read_qwen3, .sizes = {32, 4096, 22016, 32, 32, 128, 151936},
             .norm_eps = 1e-6, .real_lacks = "query and key norms");

ARCHITECTURE(qwen3_moe, llama_names, read_qwen3_moe, .sizes = {24, 2048, 6144, 32, 4, 0, 151936},
             .norm_eps = 1e-6, .real_lacks = "mixture of experts");

ARCHITECTURE(gemma, llama_names, read_with_attention_bias,
             .sizes = {28, 3072, 24576, 16, 16, 256, 256000}, .norm_eps = 1e-6, .tied = true,
             .real_lacks = "Gemma's gated GELU, offset norms and scaled embedding");

ARCHITECTURE(phi3, phi3_names, read_common, .sizes = {32, 3072, 8192, 32, 0, 0, 32064},
             .norm_eps = 1e-5, .real_lacks = "Phi-3's fused qkv_proj and gate_up_proj");

ARCHITECTURE(deepseek_v3, llama_names, read_deepseek_v3,
             .sizes = {61, 7168, 18432, 128, 0, 0, 129280}, .norm_eps = 1e-6,
             .real_lacks = "latent attention and mixture of experts");
