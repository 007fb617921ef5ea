/* An architecture is a row of data: its Hugging Face module names, its config keys, and the
 * defaults that `transformers` gives them. shape_load() reads a config by that row, and the blocks
 * in workload/model/layers/ describe a layer from the result. Neither knows any model type.
 *
 * A member that a row leaves out is a feature that the architecture does not have. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A setting, and the value that it has if the config leaves its key out. With no key it always has
 * that value. The key "a|b" means a, or else b, and the flag "!a" is the opposite of a. */
struct flag_setting {
  const char *key;
  bool fallback;
};

struct count_setting {
  const char *key;
  uint64_t fallback;
};

struct number_setting {
  const char *key;
  double fallback;
};

struct word_setting {
  const char *key, *fallback;
};

/* The keys that nearly all architectures have. NULL means Llama's key, and "" means none. */
struct config_keys {
  const char *layers, *hidden, *heads, *intermediate, *norm_eps, *init_deviation;
  const char *dropout[4];
  bool no_head_keys; /* it has neither num_key_value_heads nor head_dim */
  bool no_rope_keys; /* rope_theta, rope_scaling and rope_parameters are not read */
  bool no_pad_token; /* its embedding does not heed pad_token_id */
};

/* The defaults of those keys. Where they are 0, intermediate is 4 times hidden, kv_heads is heads,
 * and head_dim is hidden over heads. */
struct default_sizes {
  uint64_t layers, hidden, intermediate, heads, kv_heads, head_dim, vocabulary;
};

/* The modules of an architecture. One that it does not have is NULL. */
struct module_names {
  const char *tokens, *positions, *embedding_norm, *layers, *final_norm, *head;
  const char *project_in, *project_out; /* between a narrower embedding and the residual stream */

  /* Within a layer. A norm is of its block's input, and a post-norm of its block's output. */
  const char *attention_norm, *attention, *linear_attention, *attention_post_norm;
  const char *mlp_norm, *mlp, *mlp_post_norm; /* with no `mlp`, its matrices are the layer's */
  const char *parallel_attention_norm, *parallel_mlp_norm; /* of a parallel layer with two norms */

  /* Within `attention`. With no `qkv`, queries, keys and values have a matrix each. */
  const char *qkv, *attention_out, *sinks;

  /* Within `mlp`. An expert has a `gate`, an `up` and a `down` too. */
  const char *gate, *up, *down, *router, *shared_expert, *shared_expert_gate;

  bool layer_norm; /* norms have a bias: they are LayerNorms, not RMSNorms */
  bool transposed; /* the matrices within a layer are stored inputs by outputs */
  bool gate_in_up; /* `up` is a gate and an up projection in one matrix */
};

struct bias_settings {
  struct flag_setting qkv, out, mlp;
  bool router, head;
};

/* How a layer differs from the sequential pre-norm one. Each member is explained in struct shape.
 */
struct layout_settings {
  struct flag_setting parallel, norm_after_add, unweighted_norms, no_final_norm;
  struct count_setting embedding_width;
};

/* Positions are rotary over whole heads, unless one of these says otherwise. */
struct position_settings {
  struct count_setting learned; /* the positions in a table */
  uint64_t learned_offset;      /* further rows of that table */
  struct flag_setting alibi;
  struct number_setting rotary_share; /* the rotated part of a head, as a fraction */
  struct count_setting rotary_dim;    /* the same, in columns */
  struct count_setting unrotated_every;
  const char *rotated_layers; /* the key of a list with a 1 or a 0 for each layer */
};

enum qk_norm_kind {
  QK_NORM_EACH_HEAD,
  QK_NORM_ALL_HEADS,  /* one norm of all the queries, and one of all the keys */
  QK_NORM_UNWEIGHTED, /* of each head, with no parameters, and only in layers that rotate */
};

struct attention_settings {
  struct flag_setting qk_norm;
  enum qk_norm_kind qk_norm_kind;
  bool gated; /* the projection of the queries also gives a gate for the output */
};

struct latent_settings {
  struct count_setting q_rank, kv_rank, rope_dim, unrotated_dim, value_dim;
};

struct linear_attention_settings {
  struct count_setting key_heads, value_heads, key_dim, value_dim, kernel, full_every;
  const char *layer_types; /* the key of a list with the kind of each layer */
};

struct expert_settings {
  struct count_setting count, per_token, intermediate, shared, shared_intermediate;
  struct count_setting first_layer, every;
  const char *dense_layers, *sparse_layers; /* the keys of lists of layer numbers */
};

struct config_reader;

/* One model_type. workload/model/architectures/registry.h lists them all. */
struct architecture {
  const char *model_type;
  const char *wrapper_type; /* the multimodal model_type whose text_config this is, or NULL */
  const char *real_lacks;   /* why `real` compute cannot run it, or NULL if it can */
  const char *model_class;  /* its class in `transformers`; needed only if `real` can run it */
  const struct module_names *names;

  struct config_keys keys;
  struct default_sizes sizes;
  double norm_eps; /* the default */
  double context;  /* the default max_position_embeddings, if it is not 2048 */
  bool tied;       /* the default */

  struct word_setting activation; /* if it is not Llama's hidden_act, whose default is silu */
  struct bias_settings bias;
  struct layout_settings layout;
  struct position_settings positions;
  struct attention_settings attention;
  struct latent_settings latent;
  struct linear_attention_settings linear;
  struct expert_settings experts;

  bool table_only; /* it is no transformer, so read_config() must read all its keys */

  /* Optional, and called last. It reads keys whose meaning depends on other keys. */
  void (*read_config)(struct config_reader *reader);
};
