/* Self-attention: multi-head, grouped-query, DeepSeek's latent kind, and the linear kind. */
#include "workload/model/layers/layer_kinds.h"

static void project_output(struct builder *builder, const char *module, int input, bool bias) {
  const char *post_norm = builder->names->attention_post_norm;
  int output = builder_block_output(builder, post_norm);
  builder_linear(builder, module, input, output, bias);
  builder_end_block(builder, post_norm, output);
}

/* Multiplies attention's output by a gate, which is as many of the columns of `qkv`. */
static int add_output_gate(struct builder *builder, int attended, int qkv) {
  uint64_t width = builder->layer->activations[attended].width;
  int gated = builder_activation(builder, ACTIVATION_MLP, width);
  builder_op(builder, OP_NONLINEARITY, attended, qkv, gated, SAVES_INPUTS);
  return gated;
}

/* The attention itself, whose output is `width` wide, and the projection of that output. */
static void attend(struct builder *builder, int qkv, uint64_t width, uint64_t rotated_columns,
                   uint64_t key_value_columns) {
  const struct shape *shape = builder->shape;
  const struct module_names *names = builder->names;
  int attended = builder_activation(builder, ACTIVATION_ATTENDED, width);
  builder_attention(builder, qkv, attended, rotated_columns, key_value_columns);
  if (names->sinks)
    builder_parameter(builder, module_join(names->attention, names->sinks).text, 1, shape->heads);
  if (shape->architecture->attention.gated)
    attended = add_output_gate(builder, attended, qkv);
  project_output(builder, module_join(names->attention, names->attention_out).text, attended,
                 shape->out_bias);
}

/* A norm of the queries or of the keys, which are `columns` of `qkv`. */
static void add_qk_norm(struct builder *builder, const char *name, int qkv, uint64_t first_column,
                        uint64_t columns) {
  enum qk_norm_kind kind = builder->shape->architecture->attention.qk_norm_kind;
  struct module_path module = module_join(builder->names->attention, name);
  builder_norm_part(builder, kind == QK_NORM_UNWEIGHTED ? NULL : module.text, qkv, first_column,
                    columns, kind == QK_NORM_ALL_HEADS ? columns : builder->shape->head_dim);
}

void layer_add_attention(struct builder *builder, int input) {
  const struct shape *shape = builder->shape;
  const struct attention_settings *settings = &shape->architecture->attention;
  const char *module = builder->names->attention;
  uint64_t queries = shape->heads * shape->head_dim;
  uint64_t before_keys = settings->gated ? 2 * queries : queries;
  uint64_t keys = shape->kv_heads * shape->head_dim;
  int qkv = builder_activation(builder, ACTIVATION_QKV, before_keys + 2 * keys);
  bool bias = shape->qkv_bias;
  if (builder->names->qkv) {
    builder_linear(builder, module_join(module, builder->names->qkv).text, input, qkv, bias);
  } else {
    builder_op(builder, OP_LINEAR, input, NO_ACTIVATION, qkv, 0);
    builder_matrix(builder, module_join(module, "q_proj").text, shape->hidden, before_keys, bias);
    builder_matrix(builder, module_join(module, "k_proj").text, shape->hidden, keys, bias);
    builder_matrix(builder, module_join(module, "v_proj").text, shape->hidden, keys, bias);
  }

  bool rotates = !layer_set_has(&shape->unrotated_layers, builder->layer_index - 1);
  if (shape->qk_norm && (rotates || settings->qk_norm_kind != QK_NORM_UNWEIGHTED)) {
    add_qk_norm(builder, "q_norm", qkv, 0, queries);
    add_qk_norm(builder, "k_norm", qkv, before_keys, keys);
  }
  uint64_t rotated = rotates ? (shape->heads + shape->kv_heads) * shape->rotary_dim : 0;
  attend(builder, qkv, queries, rotated, 2 * keys);
}

/* Reaches its queries, keys and values through low-rank projections. */
void layer_add_latent_attention(struct builder *builder, int input) {
  const struct shape *shape = builder->shape;
  const struct latent_attention *latent = &shape->latent;
  uint64_t queries = shape->heads * shape->head_dim;
  uint64_t keys_values = shape->kv_heads * (shape->head_dim + latent->value_dim);
  int qkv = builder_activation(builder, ACTIVATION_QKV, queries + keys_values);
  if (latent->q_rank) {
    int q_latent = builder_activation(builder, ACTIVATION_PROJECTED, latent->q_rank);
    builder_linear(builder, "self_attn.q_a_proj", input, q_latent, shape->qkv_bias);
    builder_norm_to(builder, "self_attn.q_a_layernorm", q_latent, q_latent, latent->q_rank);
    builder_projection(builder, "self_attn.q_b_proj", q_latent, qkv, latent->q_rank, queries,
                       false);
  } else {
    builder_projection(builder, "self_attn.q_proj", input, qkv, shape->hidden, queries, false);
  }

  /* The rotary part of the keys comes straight from the first projection, for all heads. */
  int kv_latent = builder_activation(builder, ACTIVATION_PROJECTED, latent->kv_rank);
  builder_projection(builder, "self_attn.kv_a_proj_with_mqa", input, kv_latent, shape->hidden,
                     latent->kv_rank + latent->rope_dim, shape->qkv_bias);
  builder_norm_to(builder, "self_attn.kv_a_layernorm", kv_latent, kv_latent, latent->kv_rank);
  builder_projection(builder, "self_attn.kv_b_proj", kv_latent, qkv, latent->kv_rank,
                     shape->heads * (shape->head_dim - latent->rope_dim + latent->value_dim),
                     false);
  attend(builder, qkv, shape->heads * latent->value_dim, shape->heads * latent->rope_dim,
         keys_values);
}

/* Gated DeltaNet. Besides queries, keys and values it projects a gate for its output, and for each
 * value head the rates at which that head's state is written and decays. */
void layer_add_linear_attention(struct builder *builder, int input) {
  const struct linear_attention *linear = &builder->shape->linear;
  const char *module = builder->names->linear_attention;
  uint64_t hidden = builder->shape->hidden;
  uint64_t values = linear->value_heads * linear->value_dim;
  uint64_t convolved = 2 * linear->key_heads * linear->key_dim + values;
  uint64_t rates = 2 * linear->value_heads;
  int qkv = builder_activation(builder, ACTIVATION_QKV, convolved + values + rates);
  builder_op(builder, OP_LINEAR, input, NO_ACTIVATION, qkv, 0);
  builder_matrix(builder, module_join(module, "in_proj_qkvz").text, hidden, convolved + values,
                 false);
  builder_matrix(builder, module_join(module, "in_proj_ba").text, hidden, rates, false);

  int attended = builder_activation(builder, ACTIVATION_ATTENDED, values);
  builder_attention(builder, qkv, attended, 0, 0);
  builder_parameter(builder, module_join(module, "conv1d.weight").text, convolved, linear->kernel);
  builder_parameter(builder, module_join(module, "dt_bias").text, 1, linear->value_heads);
  builder_parameter(builder, module_join(module, "A_log").text, 1, linear->value_heads);

  builder_norm_to(builder, module_join(module, "norm").text, attended, attended, linear->value_dim);
  int gated = add_output_gate(builder, attended, qkv);
  project_output(builder, module_join(module, "out_proj").text, gated, false);
}
