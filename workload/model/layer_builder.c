#include "workload/model/layer_builder.h"

#include "base/array.h"
#include "base/invariant.h"
#include "base/text.h"
#include "memory/ecc/code.h"

enum { MAX_TENSORS = 1 << 20 };
#define MAX_PARAMETERS (UINT64_C(1) << 46)

static bool has_failed(const struct builder *builder) {
  return builder->too_large || builder->out_of_memory;
}

/* Makes room for one more item. If it cannot, the builder fails and `items` comes back as it was.
 */
static void *grow(struct builder *builder, void *items, uint64_t count, size_t item_bytes) {
  void *grown = has_failed(builder) ? items : array_grow(items, count, item_bytes);
  if (!grown)
    builder->out_of_memory = true;
  return grown ? grown : items;
}

int builder_activation(struct builder *builder, enum activation_kind kind, uint64_t width) {
  struct model_layer *layer = builder->layer;
  INVARIANT(layer->activation_count < LAYER_MAX_ACTIVATIONS);
  layer->activations[layer->activation_count] = (struct activation){.kind = kind, .width = width};
  return layer->activation_count++;
}

int builder_next_residual(struct builder *builder) {
  builder->residual = builder_activation(builder, ACTIVATION_RESIDUAL, builder->shape->hidden);
  return builder->residual;
}

void builder_op(struct builder *builder, enum op_kind kind, int input, int second_input, int output,
                unsigned saves) {
  struct model_layer *layer = builder->layer;
  layer->ops = grow(builder, layer->ops, layer->op_count, sizeof(struct op));
  if (has_failed(builder))
    return;
  layer->ops[layer->op_count++] = (struct op){.kind = kind,
                                              .input = input,
                                              .second_input = second_input,
                                              .output = output,
                                              .saves = saves,
                                              .first_tensor = (uint32_t)builder->tensor_count};
}

void builder_tensor(struct builder *builder, const char *module, struct tensor tensor) {
  if (builder->tensor_count >= MAX_TENSORS || tensor.rows > MAX_PARAMETERS / tensor.columns ||
      builder->parameters > MAX_PARAMETERS)
    builder->too_large = true;
  builder->tensors = grow(builder, builder->tensors, builder->tensor_count, sizeof tensor);
  if (has_failed(builder))
    return;
  bool is_bias = tensor.form == FORM_BIAS || tensor.form == FORM_SHIFT;
  text_format(tensor.name, sizeof tensor.name, "%s%s.%s", builder->prefix, module,
              is_bias ? "bias" : "weight");
  tensor.layer = builder->layer_index;
  tensor.expert = builder->expert;
  tensor.alignment = GRANULE_BYTES << builder->shape->bf16;
  tensor.bytes = tensor_padded(&tensor, tensor_elements(&tensor));
  tensor.start = builder->bytes;
  builder->tensors[builder->tensor_count++] = tensor;
  builder->layer->tensor_count++;
  builder->layer->ops[builder->layer->op_count - 1].tensor_count++;
  if (!tensor.alias) {
    builder->parameters += tensor_elements(&tensor);
    builder->bytes += tensor.bytes;
  }
}

static void add_vector(struct builder *builder, const char *module, enum tensor_form form,
                       uint64_t width) {
  builder_tensor(builder, module, (struct tensor){.form = form, .rows = 1, .columns = width});
}

void builder_matrix(struct builder *builder, const char *module, uint64_t inputs, uint64_t outputs,
                    bool bias) {
  struct tensor matrix = {.form = FORM_MATRIX, .transposed = builder->transposed};
  matrix.rows = matrix.transposed ? inputs : outputs;
  matrix.columns = matrix.transposed ? outputs : inputs;
  builder_tensor(builder, module, matrix);
  if (bias)
    add_vector(builder, module, FORM_BIAS, outputs);
}

void builder_projection(struct builder *builder, const char *module, int input, int output,
                        uint64_t inputs, uint64_t outputs, bool bias) {
  builder_op(builder, OP_LINEAR, input, NO_ACTIVATION, output, 0);
  builder_matrix(builder, module, inputs, outputs, bias);
}

void builder_linear(struct builder *builder, const char *module, int input, int output, bool bias) {
  const struct activation *activations = builder->layer->activations;
  builder_projection(builder, module, input, output, activations[input].width,
                     activations[output].width, bias);
}

void builder_norm_to(struct builder *builder, const char *module, int input, int output,
                     uint64_t width) {
  builder_op(builder, OP_NORM, input, NO_ACTIVATION, output, SAVES_INPUTS);
  add_vector(builder, module, FORM_GAIN, width);
  if (builder->names->layer_norm)
    add_vector(builder, module, FORM_SHIFT, width);
}

int builder_norm(struct builder *builder, const char *module) {
  int normed = builder_activation(builder, ACTIVATION_NORMED, builder->shape->hidden);
  builder_norm_to(builder, module, builder->residual, normed, builder->shape->hidden);
  return normed;
}
