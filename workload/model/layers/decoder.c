/* The pre-norm transformer layer that most architectures repeat. */
#include "workload/model/layers/layer_kinds.h"

void layer_add_decoder(struct builder *builder) {
  int normed = builder_norm(builder, builder->names->attention_norm);
  if (builder->shape->latent.kv_rank)
    layer_add_latent_attention(builder, normed);
  else
    layer_add_attention(builder, normed);
  normed = builder_norm(builder, builder->names->mlp_norm);
  if (shape_has_experts(builder->shape, builder->layer_index - 1))
    layer_add_experts(builder, normed);
  else
    layer_add_mlp(builder, normed);
}
