/* Self-attention: multi-head, grouped-query, and DeepSeek's latent kind. */
#include "workload/model/layers/layer_kinds.h"

/* The attention itself, whose output is `width` wide, and the projection of that output. */
static void attend(struct builder *builder, int qkv, uint64_t width, uint64_t rotated_columns) {
  uint64_t queries = builder->shape->heads * builder->shape->head_dim;
  int attended = builder_activation(builder, ACTIVATION_ATTENDED, width);
  builder_attention(builder, qkv, attended, rotated_columns,
                    builder->layer->activations[qkv].width - queries);
  builder_linear(builder, builder->names->attention_out, attended, builder_next_residual(builder),
                 builder->shape->out_bias);
}

void layer_add_attention(struct builder *builder, int input) {
  const struct shape *shape = builder->shape;
  const struct module_names *names = builder->names;
  uint64_t queries = shape->heads * shape->head_dim;
  uint64_t keys = shape->kv_heads * shape->head_dim;
  int qkv = builder_activation(builder, ACTIVATION_QKV, queries + 2 * keys);
  if (names->qkv) {
    builder_linear(builder, names->qkv, input, qkv, shape->qkv_bias);
  } else {
    builder_op(builder, OP_LINEAR, input, NO_ACTIVATION, qkv, 0);
    builder_matrix(builder, "self_attn.q_proj", shape->hidden, queries, shape->qkv_bias);
    builder_matrix(builder, "self_attn.k_proj", shape->hidden, keys, shape->qkv_bias);
    builder_matrix(builder, "self_attn.v_proj", shape->hidden, keys, shape->qkv_bias);
  }
  if (shape->qk_norm) {
    builder_norm_part(builder, "self_attn.q_norm", qkv, 0, queries, shape->head_dim);
    builder_norm_part(builder, "self_attn.k_norm", qkv, queries, keys, shape->head_dim);
  }
  attend(builder, qkv, queries, shape->positions ? 0 : queries + keys);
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
  attend(builder, qkv, shape->heads * latent->value_dim, shape->heads * latent->rope_dim);
}
