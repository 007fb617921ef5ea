/* Llama and the dense architectures derived from it: RMSNorms, rotary positions and a gated MLP.
 * The sizes are layers, hidden, intermediate, heads, kv_heads, head_dim and vocabulary. */
#include <string.h>

#include "base/numbers.h"
#include "workload/model/architectures/llama_family.h"
#include "workload/model/config_reader.h"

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
}

static void read_qwen2(struct config_reader *reader) {
  if (config_flag(reader, "use_sliding_window", false))
    config_real_lacks(reader, "use_sliding_window");
  read_layer_types(reader);
}

static const struct module_names llama_names = {LLAMA_NAMES};

ARCHITECTURE(llama, llama_names, .model_class = "LlamaForCausalLM",
             .sizes = {32, 4096, 11008, 32, 0, 0, 32000}, .norm_eps = 1e-6,
             .bias = {ATTENTION_BIAS(false), .mlp = {"mlp_bias", false}});

ARCHITECTURE(mistral, llama_names, .model_class = "MistralForCausalLM",
             .sizes = {32, 4096, 14336, 32, 8, 0, 32000}, .norm_eps = 1e-6, .context = 131072,
             .read_config = read_mistral);

ARCHITECTURE(qwen2, llama_names, .model_class = "Qwen2ForCausalLM",
             .sizes = {32, 4096, 22016, 32, 32, 0, 151936}, .norm_eps = 1e-6, .context = 32768,
             .bias.qkv = {NULL, true}, .read_config = read_qwen2);

ARCHITECTURE(qwen3, llama_names, .sizes = {32, 4096, 22016, 32, 32, 128, 151936}, .norm_eps = 1e-6,
             .bias = {ATTENTION_BIAS(false)}, .attention.qk_norm = {NULL, true},
             .real_lacks = "query and key norms");

ARCHITECTURE(granite, llama_names, .sizes = {32, 4096, 11008, 32, 0, 0, 32000}, .norm_eps = 1e-6,
             .bias = {ATTENTION_BIAS(false), .mlp = {"mlp_bias", false}},
             .real_lacks = "Granite's scaled embedding, attention, residuals and logits");

ARCHITECTURE(smollm3, llama_names, .sizes = {36, 2048, 11008, 16, 4, 0, 128256}, .norm_eps = 1e-6,
             .tied = true, .bias = {ATTENTION_BIAS(false), .mlp = {"mlp_bias", false}},
             .positions = {NO_ROPE_LAYERS}, .real_lacks = "layers without rotary positions");

ARCHITECTURE(gemma, llama_names, .sizes = {28, 3072, 24576, 16, 16, 256, 256000}, .norm_eps = 1e-6,
             .tied = true, .activation = {"hidden_act", "gelu_pytorch_tanh"},
             .bias = {ATTENTION_BIAS(false)},
             .real_lacks = "Gemma's gated GELU, offset norms and scaled embedding");

static const struct module_names gemma2_names = {LLAMA_MODULES,
                                                 LLAMA_MATRICES,
                                                 .mlp = "mlp",
                                                 .attention_norm = "input_layernorm",
                                                 .attention_post_norm = "post_attention_layernorm",
                                                 .mlp_norm = "pre_feedforward_layernorm",
                                                 .mlp_post_norm = "post_feedforward_layernorm"};

ARCHITECTURE(gemma2, gemma2_names, .sizes = {26, 2304, 9216, 8, 4, 256, 256000}, .norm_eps = 1e-6,
             .tied = true, .activation = {"hidden_activation", "gelu_pytorch_tanh"},
             .bias = {ATTENTION_BIAS(false)},
             .real_lacks = "Gemma 2's post-norms, gated GELU and soft-capping");

ARCHITECTURE(gemma3_text, gemma2_names, .wrapper_type = "gemma3",
             .sizes = {26, 2304, 9216, 8, 4, 256, 262208}, .norm_eps = 1e-6, .tied = true,
             .activation = {"hidden_activation", "gelu_pytorch_tanh"},
             .bias = {ATTENTION_BIAS(false)}, .attention.qk_norm = {NULL, true},
             .real_lacks = "Gemma 3's post-norms, gated GELU, and query and key norms");

static const struct module_names phi3_names = {
    LLAMA_MODULES,        LLAMA_NORMS,         .qkv = "qkv_proj", .mlp = "mlp",
    .up = "gate_up_proj", .down = "down_proj", .gate_in_up = true};

ARCHITECTURE(phi3, phi3_names, .sizes = {32, 3072, 8192, 32, 0, 0, 32064}, .norm_eps = 1e-5,
             .positions.rotary_share = {"partial_rotary_factor", 1},
             .real_lacks = "Phi-3's fused qkv_proj and gate_up_proj");

static const struct module_names olmo2_names = {LLAMA_MODULES, LLAMA_MATRICES, .mlp = "mlp",
                                                .attention_post_norm = "post_attention_layernorm",
                                                .mlp_post_norm = "post_feedforward_layernorm"};

ARCHITECTURE(olmo2, olmo2_names, .sizes = {32, 4096, 11008, 32, 0, 0, 50304}, .norm_eps = 1e-5,
             .bias = {ATTENTION_BIAS(false)},
             .attention = {.qk_norm = {NULL, true}, .qk_norm_kind = QK_NORM_ALL_HEADS},
             .real_lacks = "OLMo 2's post-norms, and query and key norms");
