/* Feed-forward blocks: one MLP, gated or not, or a mixture of experts. */
#include <inttypes.h>

#include "base/text.h"
#include "workload/model/layers/layer_kinds.h"

/* The activations of an MLP. `gate` is NO_ACTIVATION if it has no separate gate projection. */
struct mlp {
  int input, gate, up, activated, output;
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
  mlp.output = builder_block_output(builder, builder->names->mlp_post_norm);
  return mlp;
}

static void add_projection(struct builder *builder, const char *module, const char *projection,
                           int input, int output, uint64_t inputs, uint64_t outputs) {
  builder_projection(builder, module_join(module, projection).text, input, output, inputs, outputs,
                     builder->shape->mlp_bias);
}

/* Appends one MLP of `width` under the name `module`. Several MLPs may share their activations. */
static void add_ops(struct builder *builder, const char *module, uint64_t width, struct mlp mlp) {
  const struct module_names *names = builder->names;
  uint64_t hidden = builder->shape->hidden;
  if (names->gate)
    add_projection(builder, module, names->gate, mlp.input, mlp.gate, hidden, width);
  add_projection(builder, module, names->up, mlp.input, mlp.up, hidden, up_width(builder, width));
  builder_op(builder, OP_NONLINEARITY, mlp.up, mlp.gate, mlp.activated, SAVES_INPUTS);
  add_projection(builder, module, names->down, mlp.activated, mlp.output, width, hidden);
}

void layer_add_mlp(struct builder *builder, int input) {
  uint64_t width = builder->shape->intermediate;
  struct mlp mlp = add_activations(builder, input, width);
  add_ops(builder, builder->names->mlp, width, mlp);
  builder_end_block(builder, builder->names->mlp_post_norm, mlp.output);
}

/* The MLP that all tokens use. A gate, if it has one, scales each token's output by one number. */
static void add_shared_expert(struct builder *builder, uint64_t width, struct mlp mlp) {
  const struct module_names *names = builder->names;
  int output = mlp.output;
  int gate = NO_ACTIVATION;
  if (names->shared_expert_gate) {
    gate = builder_activation(builder, ACTIVATION_PROJECTED, 1);
    builder_linear(builder, module_join(names->mlp, names->shared_expert_gate).text, mlp.input,
                   gate, false);
  }
  if (width == 0)
    return;
  if (gate != NO_ACTIVATION)
    mlp.output = builder_activation(builder, ACTIVATION_PROJECTED, builder->shape->hidden);
  add_ops(builder, module_join(names->mlp, names->shared_expert).text, width, mlp);
  if (gate != NO_ACTIVATION)
    builder_op(builder, OP_NONLINEARITY, mlp.output, gate, output, SAVES_INPUTS);
}

/* A router, the MLPs that it chooses among, and any that all tokens use. */
void layer_add_experts(struct builder *builder, int input) {
  const struct experts *experts = &builder->shape->experts;
  const struct module_names *names = builder->names;
  int scores = builder_activation(builder, ACTIVATION_PROJECTED, experts->count);
  builder_linear(builder, module_join(names->mlp, names->router).text, input, scores,
                 builder->shape->architecture->bias.router);
  builder_op(builder, OP_ROUTE, scores, NO_ACTIVATION, NO_ACTIVATION, SAVES_INPUTS);

  /* A token has activations only in the experts that it uses, whichever those are. */
  uint64_t routed = experts->per_token * experts->intermediate;
  uint64_t shared = experts->shared * experts->intermediate + experts->shared_intermediate;
  struct mlp mlp = add_activations(builder, input, routed + shared);
  for (uint64_t expert = 0; expert < experts_held(experts) && builder->ok; expert++) {
    char name[40];
    text_format(name, sizeof name, "%s.experts.%" PRIu64, names->mlp, expert);
    builder->expert = (uint32_t)expert + 1;
    add_ops(builder, name, experts->intermediate, mlp);
  }
  builder->expert = 0;
  add_shared_expert(builder, shared, mlp);
  builder_end_block(builder, names->mlp_post_norm, mlp.output);
}
