/* A model's architecture and its dimensions, as read from a Hugging Face config.json. What a config
 * leaves out gets the default that `transformers` gives it. */
#pragma once

#include <stdint.h>

#include "base/files.h"
#include "base/yaml_document.h"
#include "workload/model/architecture.h"

enum { SHAPE_MAX_LAYERS = 1 << 16, SHAPE_MAX_WIDTH = 1 << 22, SHAPE_MAX_LISTED = 1024 };

enum listing { LISTING_NONE, LISTING_IN, LISTING_OUT };

/* Some of the transformer layers, which count from 0. What the config lists for a layer overrides
 * the rule, and the rule covers the layers that `fit` adds. */
struct layer_set {
  uint64_t first;                   /* earlier layers are not in the set */
  uint64_t every;                   /* each this-many-th layer is in it; none is if this is 0 */
  uint8_t listed[SHAPE_MAX_LISTED]; /* an enum listing for each layer */
};

bool layer_set_has(const struct layer_set *set, uint64_t layer);

struct experts {
  uint64_t count;               /* routed experts in a layer; 0 in a dense model */
  uint64_t elsewhere;           /* of those, how many other ranks hold under expert parallelism */
  uint64_t per_token;           /* how many of them each token is routed to */
  uint64_t shared;              /* further experts of the same width, which every token uses */
  uint64_t intermediate;        /* the width of one expert's MLP */
  uint64_t shared_intermediate; /* the width of a shared expert that has a width of its own */
  struct layer_set layers;      /* the others are dense */
};

static inline uint64_t experts_held(const struct experts *experts) {
  return experts->count - experts->elsewhere;
}

/* DeepSeek's attention through low-rank projections. All zero for ordinary attention. */
struct latent_attention {
  uint64_t q_rank; /* 0 when queries are projected directly */
  uint64_t kv_rank, rope_dim, value_dim;
};

/* Gated DeltaNet, which keeps a state of fixed size in place of scores. All zero without it. */
struct linear_attention {
  uint64_t key_heads, value_heads, key_dim, value_dim;
  uint64_t kernel;              /* the length of its depthwise convolution */
  struct layer_set full_layers; /* these have ordinary attention instead */
};

/* Rotary position embedding. */
struct rope {
  double base;
  double factor;                                    /* 1 when positions are not scaled */
  double low_factor, high_factor, original_context; /* 0 unless the scaling is Llama 3's */
};

struct builder;

struct shape {
  const struct architecture *architecture;
  void (*add_layer)(struct builder *builder); /* describes one transformer layer */
  uint64_t layers, hidden, intermediate, heads, kv_heads, head_dim, vocabulary;
  uint64_t positions;       /* rows of a learned position table, or 0 */
  uint64_t embedding_width; /* the columns of the token table if they are not `hidden`, or 0 */
  uint64_t rotary_dim;      /* the columns of each head that are rotated */
  struct layer_set unrotated_layers;
  uint64_t window;   /* how far back attention sees, or 0 for all the way */
  int64_t pad_token; /* the token whose embedding gets no gradient, or -1 */
  bool tied, qk_norm, qkv_bias, out_bias, mlp_bias;
  /* If not 0, attention and the MLP both read the layer's input, through this many norms. */
  uint64_t parallel_norms;
  bool norm_after_add;   /* each norm is of the residual stream after its block, not before */
  bool unweighted_norms; /* norms have no parameters */
  bool final_norm;
  bool unfused_gelu; /* `transformers` computes its GELU with many operators, as for gelu_new */
  bool bf16;         /* the precision that it is trained in, which no config decides */
  double norm_eps, init_deviation;
  struct rope rope;
  struct experts experts;
  struct latent_attention latent;
  struct linear_attention linear;
  char real_lacks[96];   /* a feature that `real` compute does not have, or "" */
  char dropout_keys[48]; /* the keys that ask for dropout, which is never applied; or "" */
};

/* `source` is a preset's name, a config.json, or the folder of one. */
bool shape_load(struct shape *shape, const char *source, struct error *error);

/* The config.json that `source` names, or "" for a preset. */
struct path shape_config_file(const char *source);

const char *shape_model_type(const struct shape *shape);

/* Whether it is no transformer, but one table of `vocabulary` rows and `hidden` columns. */
bool shape_is_embedding(const struct shape *shape);

/* `layer` counts transformer layers from 0. */
bool shape_has_experts(const struct shape *shape, uint64_t layer);
bool shape_has_linear_attention(const struct shape *shape, uint64_t layer);

/* These double or halve the model's width. They return false if it can go no further. */
bool shape_widen(struct shape *shape);
bool shape_narrow(struct shape *shape);

/* A dimension that tensor parallelism divides. The vocabulary is not one, since it can be padded.
 */
struct split_dimension {
  const char *name; /* a plural, for messages */
  uint64_t *size;
};
enum { SHAPE_MAX_SPLIT = 8 };

/* Lists those that the model has, and returns how many they are. */
size_t shape_split_dimensions(struct shape *shape, struct split_dimension list[SHAPE_MAX_SPLIT]);
