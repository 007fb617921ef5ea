/* Multi-head and grouped-query self-attention. */
#include "workload/model/layers/layer_kinds.h"

void layer_add_attention(struct builder *builder, int input) {
  const struct shape *shape = builder->shape;
  const struct module_names *names = builder->names;
  uint64_t queries = shape->heads * shape->head_dim;
  uint64_t keys = shape->kv_heads * shape->head_dim;
  int qkv = builder_activation(builder, ACTIVATION_QKV, queries + 2 * keys);
  int attended = builder_activation(builder, ACTIVATION_ATTENDED, queries);
  if (names->qkv) {
    builder_linear(builder, names->qkv, input, qkv, shape->qkv_bias);
  } else {
    builder_op(builder, OP_LINEAR, input, NO_ACTIVATION, qkv, 0);
    builder_matrix(builder, "self_attn.q_proj", shape->hidden, queries, shape->qkv_bias);
    builder_matrix(builder, "self_attn.k_proj", shape->hidden, keys, shape->qkv_bias);
    builder_matrix(builder, "self_attn.v_proj", shape->hidden, keys, shape->qkv_bias);
  }
  if (shape->qk_norm) {
    builder_norm_to(builder, "self_attn.q_norm", qkv, qkv, shape->head_dim);
    builder_norm_to(builder, "self_attn.k_norm", qkv, qkv, shape->head_dim);
  }
  builder_op(builder, OP_ATTENTION, qkv, NO_ACTIVATION, attended, SAVES_INPUTS | SAVES_OUTPUT);
  builder_linear(builder, names->attention_out, attended, builder_next_residual(builder),
                 shape->out_bias);
}
