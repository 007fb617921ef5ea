/* The dense feed-forward block, gated or not. */
#include "base/text.h"
#include "workload/model/layers/layer_kinds.h"

/* The output width of the up projection, which in some architectures holds the gate as well. */
static uint64_t up_width(const struct builder *builder, uint64_t width) {
  return builder->names->gate_in_up ? 2 * width : width;
}

struct mlp_activations layer_mlp_activations(struct builder *builder, int input, uint64_t width) {
  struct mlp_activations activations = {.input = input, .gate = NO_ACTIVATION};
  if (builder->names->gate)
    activations.gate = builder_activation(builder, ACTIVATION_PROJECTED, width);
  activations.up = builder_activation(builder, ACTIVATION_PROJECTED, up_width(builder, width));
  activations.activated = builder_activation(builder, ACTIVATION_MLP, width);
  return activations;
}

static void add_projection(struct builder *builder, const char *module, const char *projection,
                           int input, int output, uint64_t inputs, uint64_t outputs) {
  char name[48];
  text_format(name, sizeof name, "%s.%s", module, projection);
  builder_projection(builder, name, input, output, inputs, outputs, builder->shape->mlp_bias);
}

void layer_add_mlp_ops(struct builder *builder, const char *module, uint64_t width,
                       struct mlp_activations activations) {
  const struct module_names *names = builder->names;
  uint64_t hidden = builder->shape->hidden;
  if (names->gate)
    add_projection(builder, module, names->gate, activations.input, activations.gate, hidden,
                   width);
  add_projection(builder, module, names->up, activations.input, activations.up, hidden,
                 up_width(builder, width));
  builder_op(builder, OP_NONLINEARITY, activations.up, activations.gate, activations.activated,
             SAVES_INPUTS);
  add_projection(builder, module, names->down, activations.activated, builder->residual, width,
                 hidden);
}

void layer_add_mlp(struct builder *builder, int input) {
  uint64_t width = builder->shape->intermediate;
  struct mlp_activations activations = layer_mlp_activations(builder, input, width);
  builder_next_residual(builder);
  layer_add_mlp_ops(builder, builder->names->mlp, width, activations);
}
