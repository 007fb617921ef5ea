/* The input embedding: a table of tokens, and in some architectures a table of positions. */
#include "workload/model/layers/layer_kinds.h"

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
