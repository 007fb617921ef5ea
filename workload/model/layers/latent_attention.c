/* DeepSeek's multi-head latent attention, which reaches its queries, keys and values through
 * low-rank projections. */
#include "workload/model/layers/layer_kinds.h"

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

  int attended = builder_activation(builder, ACTIVATION_ATTENDED, shape->heads * latent->value_dim);
  builder_op(builder, OP_ATTENTION, qkv, NO_ACTIVATION, attended, SAVES_INPUTS | SAVES_OUTPUT);
  builder_linear(builder, builder->names->attention_out, attended, builder_next_residual(builder),
                 shape->out_bias);
}
