/* The layers of a decoder-only transformer: its input embedding, the pre-norm layer that most
 * architectures repeat, and its output head. */
#include "workload/model/layers/layer_kinds.h"

/* A table of tokens, and in some architectures a table of positions. */
void layer_add_embedding(struct builder *builder) {
  const struct shape *shape = builder->shape;
  struct tensor table = {.form = FORM_TABLE, .rows = shape->vocabulary, .columns = shape->hidden};
  builder_op(builder, shape_is_embedding(shape) ? OP_SPARSE_ADD : OP_LOOKUP, NO_ACTIVATION,
             NO_ACTIVATION, builder->residual, 0);
  builder_tensor(builder, builder->names->tokens, table);
  if (shape->positions) {
    table.rows = shape->positions;
    table.by_position = true;
    builder_tensor(builder, builder->names->positions, table);
  }
}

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

/* The final norm, the projection to logits, and the loss. */
void layer_add_output_head(struct builder *builder) {
  const struct shape *shape = builder->shape;
  int normed = builder_norm(builder, builder->names->final_norm);
  int logits = builder_activation(builder, ACTIVATION_PROJECTED, shape->vocabulary);
  builder_op(builder, OP_LINEAR, normed, NO_ACTIVATION, logits, 0);
  builder_tensor(builder, builder->names->head,
                 (struct tensor){.form = FORM_MATRIX,
                                 .rows = shape->vocabulary,
                                 .columns = shape->hidden,
                                 .is_head = true,
                                 .alias = shape->tied});
  builder_op(builder, OP_LOSS, logits, NO_ACTIVATION, logits, SAVES_OUTPUT);
}
