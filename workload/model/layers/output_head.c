/* The final norm, the projection to logits, and the loss. */
#include "workload/model/layers/layer_kinds.h"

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
