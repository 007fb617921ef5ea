/* Feed-forward blocks: one MLP, gated or not, or a mixture of experts. */
#include <inttypes.h>

#include "base/text.h"
#include "workload/model/layers/layer_kinds.h"

/* The activations of an MLP. `gate` is NO_ACTIVATION if it has no separate gate projection. */
struct mlp {
  int input, gate, up, activated;
};

/* The output width of the up projection, which in some architectures holds the gate as well. */
static uint64_t up_width(const struct builder *builder, uint64_t width) {
  return builder->names->gate_in_up ? 2 * width : width;
}

static struct mlp add_activations(struct builder *builder, int input, uint64_t width) {
  struct mlp mlp = {.input = input, .gate = NO_ACTIVATION};
  if (builder->names->gate)
    mlp.gate = builder_activation(builder, ACTIVATION_PROJECTED, width);
  mlp.up = builder_activation(builder, ACTIVATION_PROJECTED, up_width(builder, width));
  mlp.activated = builder_activation(builder, ACTIVATION_MLP, width);
  builder_next_residual(builder);
  return mlp;
}

static void add_projection(struct builder *builder, const char *module, const char *projection,
                           int input, int output, uint64_t inputs, uint64_t outputs) {
  char name[48];
  text_format(name, sizeof name, "%s.%s", module, projection);
  builder_projection(builder, name, input, output, inputs, outputs, builder->shape->mlp_bias);
}

/* Appends one MLP of `width` under the name `module`. Several MLPs may share their activations. */
static void add_ops(struct builder *builder, const char *module, uint64_t width, struct mlp mlp) {
  const struct module_names *names = builder->names;
  uint64_t hidden = builder->shape->hidden;
  if (names->gate)
    add_projection(builder, module, names->gate, mlp.input, mlp.gate, hidden, width);
  add_projection(builder, module, names->up, mlp.input, mlp.up, hidden, up_width(builder, width));
  builder_op(builder, OP_NONLINEARITY, mlp.up, mlp.gate, mlp.activated, SAVES_INPUTS);
  add_projection(builder, module, names->down, mlp.activated, builder->residual, width, hidden);
}

void layer_add_mlp(struct builder *builder, int input) {
  uint64_t width = builder->shape->intermediate;
  add_ops(builder, builder->names->mlp, width, add_activations(builder, input, width));
}

/* A router, the MLPs that it chooses among, and any that all tokens use. */
void layer_add_experts(struct builder *builder, int input) {
  const struct experts *experts = &builder->shape->experts;
  char name[40];
  int scores = builder_activation(builder, ACTIVATION_PROJECTED, experts->count);
  text_format(name, sizeof name, "%s.gate", builder->names->mlp);
  builder_linear(builder, name, input, scores, false);
  builder_op(builder, OP_ROUTE, scores, NO_ACTIVATION, NO_ACTIVATION, SAVES_INPUTS);

  /* A token has activations only in the experts that it uses, whichever those are. */
  uint64_t used = experts->per_token + experts->shared;
  struct mlp mlp = add_activations(builder, input, used * experts->intermediate);
  for (uint64_t expert = 0; expert < experts_held(experts) && builder->ok; expert++) {
    text_format(name, sizeof name, "%s.experts.%" PRIu64, builder->names->mlp, expert);
    builder->expert = (uint32_t)expert + 1;
    add_ops(builder, name, experts->intermediate, mlp);
  }
  builder->expert = 0;
  if (experts->shared)
    add_ops(builder, "mlp.shared_experts", experts->shared * experts->intermediate, mlp);
}
