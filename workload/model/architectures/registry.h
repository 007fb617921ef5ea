/* Every supported architecture. To add one, define it with ARCHITECTURE() in a file of this folder,
 * and add a line here. */
#pragma once

#include "workload/model/shape.h"

#define ARCHITECTURE_LIST(X)                                                                       \
  X(gpt2)                                                                                          \
  X(gpt_neox)                                                                                      \
  X(llama)                                                                                         \
  X(mistral)                                                                                       \
  X(mixtral)                                                                                       \
  X(qwen2)                                                                                         \
  X(qwen3)                                                                                         \
  X(qwen3_moe)                                                                                     \
  X(gemma)                                                                                         \
  X(phi3)                                                                                          \
  X(deepseek_v3)                                                                                   \
  X(falcon)                                                                                        \
  X(embedding)

/* Defines the architecture whose model_type is `name`. Any further arguments set other members. */
#define ARCHITECTURE(name, modules, reader, ...)                                                   \
  const struct architecture architecture_##name = {                                                \
      .model_type = #name, .names = &(modules), .read_config = (reader), __VA_ARGS__}

#define ARCHITECTURE_DECLARE(name) extern const struct architecture architecture_##name;
ARCHITECTURE_LIST(ARCHITECTURE_DECLARE)
