/* The module names and config keys that the architectures derived from Llama have in common. */
#pragma once

#include "workload/model/architectures/registry.h"

#define LLAMA_MODULES                                                                              \
  .tokens = "model.embed_tokens", .layers = "model.layers", .final_norm = "model.norm",            \
  .head = "lm_head", .attention = "self_attn", .attention_out = "o_proj"
#define LLAMA_NORMS .attention_norm = "input_layernorm", .mlp_norm = "post_attention_layernorm"
#define LLAMA_MATRICES .gate = "gate_proj", .up = "up_proj", .down = "down_proj"
#define LLAMA_NAMES LLAMA_MODULES, LLAMA_NORMS, LLAMA_MATRICES, .mlp = "mlp"

#define ATTENTION_BIAS(fallback)                                                                   \
  .qkv = {"attention_bias", fallback}, .out = {"attention_bias", fallback}

#define NO_ROPE_LAYERS                                                                             \
  .unrotated_every = {"no_rope_layer_interval", 4}, .rotated_layers = "no_rope_layers"
