/* A mixture of experts: a router, the MLPs that it chooses among, and any that all tokens use. */
#include <inttypes.h>

#include "base/text.h"
#include "workload/model/layers/layer_kinds.h"

void layer_add_experts(struct builder *builder, int input) {
  const struct experts *experts = &builder->shape->experts;
  char name[40];
  int scores = builder_activation(builder, ACTIVATION_PROJECTED, experts->count);
  text_format(name, sizeof name, "%s.gate", builder->names->mlp);
  builder_linear(builder, name, input, scores, false);
  builder_op(builder, OP_ROUTE, scores, NO_ACTIVATION, NO_ACTIVATION, SAVES_INPUTS);

  /* A token has activations only in the experts that it uses, whichever those are. */
  uint64_t used = experts->per_token + experts->shared;
  struct mlp_activations activations =
      layer_mlp_activations(builder, input, used * experts->intermediate);
  builder_next_residual(builder);
  for (uint64_t expert = 0; expert < experts->count && !builder->too_large; expert++) {
    text_format(name, sizeof name, "%s.experts.%" PRIu64, builder->names->mlp, expert);
    builder->expert = (uint32_t)expert + 1;
    layer_add_mlp_ops(builder, name, experts->intermediate, activations);
  }
  builder->expert = 0;
  if (experts->shared)
    layer_add_mlp_ops(builder, "mlp.shared_experts", experts->shared * experts->intermediate,
                      activations);
}
