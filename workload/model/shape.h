/* A transformer's dimensions and features, as read from a Hugging Face config.json. What a config
 * leaves out gets the default that `transformers` gives it. */
#ifndef WORKLOAD_MODEL_SHAPE_H
#define WORKLOAD_MODEL_SHAPE_H

#include <stdint.h>

#include "base/yaml_document.h"

enum family {
  FAMILY_GPT2,
  FAMILY_GPT_NEOX,
  FAMILY_LLAMA,
  FAMILY_MISTRAL,
  FAMILY_MIXTRAL,
  FAMILY_QWEN2,
  FAMILY_QWEN3,
  FAMILY_QWEN3_MOE,
  FAMILY_GEMMA,
  FAMILY_PHI3,
  FAMILY_DEEPSEEK_V3,
  FAMILY_EMBEDDING, /* no transformer: one table, of `vocabulary` rows and `hidden` columns */
  FAMILY_COUNT,
};
extern const char *const family_names[FAMILY_COUNT + 1];

enum { SHAPE_MAX_LAYERS = 1 << 16, SHAPE_MAX_WIDTH = 1 << 22, SHAPE_MAX_LISTED = 1024 };

struct experts {
  uint64_t count; /* 0 in a dense model */
  uint64_t per_token;
  uint64_t shared;
  uint64_t intermediate;
  uint64_t first_layer;         /* those before it are dense */
  uint64_t every;               /* as are all but each this-many-th */
  bool dense[SHAPE_MAX_LISTED]; /* and those listed here */
};

/* DeepSeek's attention through low-rank projections. */
struct latent {
  uint64_t q_rank; /* 0 when queries are projected directly */
  uint64_t kv_rank;
  uint64_t rope_dim;
  uint64_t value_dim;
};

struct rope {
  double base;
  double factor;     /* 1 when positions are not scaled */
  double low_factor; /* this and the next two are 0 unless the scaling is Llama 3's */
  double high_factor;
  double original_context;
};

struct shape {
  enum family family;
  uint64_t layers, hidden, intermediate, heads, kv_heads, head_dim, vocabulary;
  uint64_t positions; /* rows of a learned position table, or 0 */
  uint64_t window;    /* how far back attention sees, or 0 for all the way */
  int64_t pad_token;  /* whose embedding gets no gradient, or -1 */
  bool tied, qkv_bias, out_bias, mlp_bias;
  bool bf16; /* the precision that it is trained in, which no config decides */
  double norm_eps, init_deviation;
  struct rope rope;
  struct experts experts;
  struct latent latent;
  char real_lacks[96];   /* a feature that `real` compute does not have, or "" */
  char dropout_keys[48]; /* those that ask for dropout, which is never applied; or "" */
};

/* `source` is a preset's name, a config.json, or its folder. */
bool shape_load(struct shape *shape, const char *source, struct error *error);
bool shape_parse(struct shape *shape, const char *name, const struct node *config,
                 struct error *error);

const char *shape_model_type(const struct shape *shape);
bool shape_is_embedding(const struct shape *shape);
bool shape_is_gated(const struct shape *shape); /* has gate and up projections, and RMS norms */
bool shape_has_experts(const struct shape *shape, uint64_t layer);

/* The same architecture at twice or half the width. False when it can go no further. */
bool shape_widen(struct shape *shape);
bool shape_narrow(struct shape *shape);

#endif
