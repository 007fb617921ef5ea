/* A model's architecture and its dimensions, as read from a Hugging Face config.json. What a config
 * leaves out gets the default that `transformers` gives it. */
#pragma once

#include <stdint.h>

#include "base/yaml_document.h"

enum { SHAPE_MAX_LAYERS = 1 << 16, SHAPE_MAX_WIDTH = 1 << 22, SHAPE_MAX_LISTED = 1024 };

struct experts {
  uint64_t count;               /* routed experts in a layer; 0 in a dense model */
  uint64_t elsewhere;           /* of those, how many other ranks hold under expert parallelism */
  uint64_t per_token;           /* how many of them each token is routed to */
  uint64_t shared;              /* further experts that every token uses */
  uint64_t intermediate;        /* the width of one expert's MLP */
  uint64_t first_layer;         /* earlier layers are dense */
  uint64_t every;               /* only each this-many-th layer has experts */
  bool dense[SHAPE_MAX_LISTED]; /* layers that the config lists as dense */
};

static inline uint64_t experts_held(const struct experts *experts) {
  return experts->count - experts->elsewhere;
}

/* DeepSeek's attention through low-rank projections. All zero for ordinary attention. */
struct latent_attention {
  uint64_t q_rank; /* 0 when queries are projected directly */
  uint64_t kv_rank, rope_dim, value_dim;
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
  uint64_t positions; /* rows of a learned position table, or 0 */
  uint64_t window;    /* how far back attention sees, or 0 for all the way */
  int64_t pad_token;  /* the token whose embedding gets no gradient, or -1 */
  bool tied, qk_norm, qkv_bias, out_bias, mlp_bias;
  bool unfused_gelu; /* `transformers` computes its GELU with many operators, as for gelu_new */
  bool bf16;         /* the precision that it is trained in, which no config decides */
  double norm_eps, init_deviation;
  struct rope rope;
  struct experts experts;
  struct latent_attention latent;
  char real_lacks[96];   /* a feature that `real` compute does not have, or "" */
  char dropout_keys[48]; /* the keys that ask for dropout, which is never applied; or "" */
};

/* The config.json keys of an architecture. NULL means Llama's key, and "a|b" means a, or else b. */
struct config_keys {
  const char *layers, *hidden, *heads, *intermediate, *norm_eps;
  const char *dropout[4];
  bool no_head_keys; /* it has neither num_key_value_heads nor head_dim */
};

/* The defaults of a configuration class in `transformers`. Where they are 0, intermediate is 4
 * times hidden, kv_heads is heads, and head_dim is hidden over heads. */
struct default_sizes {
  uint64_t layers, hidden, intermediate, heads, kv_heads, head_dim, vocabulary;
};

/* The modules that an architecture has, under their Hugging Face names. */
struct module_names {
  const char *tokens, *positions, *layers, *final_norm, *head;
  const char *attention_norm, *attention_out, *mlp_norm, *mlp; /* within a layer */
  const char *qkv;              /* NULL if queries, keys and values have a matrix each */
  const char *gate, *up, *down; /* within an MLP; `gate` is NULL if it has no such matrix */
  bool layer_norm;              /* norms have a bias: they are LayerNorms, not RMSNorms */
  bool transposed;              /* the matrices within a layer are stored inputs by outputs */
  bool gate_in_up;              /* `up` is a gate and an up projection in one matrix */
};

struct config_reader;

/* One model_type. workload/model/architectures/registry.h lists them all. */
struct architecture {
  const char *model_type;
  struct default_sizes sizes;
  double norm_eps;        /* the default */
  double context;         /* the default max_position_embeddings, if it is not 2048 */
  bool tied;              /* the default */
  const char *real_lacks; /* why `real` compute cannot run it, or NULL if it can */
  struct config_keys keys;
  const struct module_names *names;
  bool table_only; /* it is no transformer, so read_config() must read all its keys */

  /* Reads the keys that not all architectures have. Unless its layer is layer_add_decoder(), it
   * must also set the shape's `add_layer`. */
  void (*read_config)(struct config_reader *reader);
};

/* `source` is a preset's name, a config.json, or the folder of one. */
bool shape_load(struct shape *shape, const char *source, struct error *error);

const char *shape_model_type(const struct shape *shape);

/* Whether it is no transformer, but one table of `vocabulary` rows and `hidden` columns. */
bool shape_is_embedding(const struct shape *shape);

/* `layer` counts transformer layers from 0. */
bool shape_has_experts(const struct shape *shape, uint64_t layer);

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
