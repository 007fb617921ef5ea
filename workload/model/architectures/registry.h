/* Every supported architecture. To add one, define it with ARCHITECTURE() in a file of this folder,
 * and add a line here. */
#pragma once

#include "workload/model/shape.h"

#define ARCHITECTURE_LIST(X)                                                                       \
  X(gpt2)                                                                                          \
  X(gpt_neox)                                                                                      \
  X(gptj)                                                                                          \
  X(opt)                                                                                           \
  X(bloom)                                                                                         \
  X(falcon)                                                                                        \
  X(llama)                                                                                         \
  X(mistral)                                                                                       \
  X(qwen2)                                                                                         \
  X(qwen3)                                                                                         \
  X(gemma)                                                                                         \
  X(gemma2)                                                                                        \
  X(gemma3_text)                                                                                   \
  X(phi3)                                                                                          \
  X(olmo2)                                                                                         \
  X(granite)                                                                                       \
  X(smollm3)                                                                                       \
  X(mixtral)                                                                                       \
  X(qwen2_moe)                                                                                     \
  X(qwen3_moe)                                                                                     \
  X(qwen3_next)                                                                                    \
  X(deepseek_v3)                                                                                   \
  X(glm4_moe)                                                                                      \
  X(llama4_text)                                                                                   \
  X(gpt_oss)                                                                                       \
  X(embedding)

/* Defines the architecture whose model_type is `name`. The further arguments set its members. */
#define ARCHITECTURE(name, modules, ...)                                                           \
  const struct architecture architecture_##name = {                                                \
      .model_type = #name, .names = &(modules), __VA_ARGS__}

#define ARCHITECTURE_DECLARE(name) extern const struct architecture architecture_##name;
ARCHITECTURE_LIST(ARCHITECTURE_DECLARE)
