#include "workload/model/layer_builder.h"

#include "base/heap.h"
#include "base/invariant.h"
#include "base/text.h"

enum { MAX_TENSORS = 1 << 20 };
#define MAX_PARAMETERS (UINT64_C(1) << 46)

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
  struct op op = {kind,   input, second_input,
                  output, saves, .first_tensor = (uint32_t)builder->model->tensor_count};
  builder->layer->op_kinds |= 1U << kind;
  if (builder->ok)
    ARRAY_APPEND(builder->layer->ops, builder->layer->op_count, op);
}

void builder_tensor(struct builder *builder, const char *module, struct tensor tensor) {
  struct model *model = builder->model;
  if (model->tensor_count >= MAX_TENSORS || tensor.rows > MAX_PARAMETERS / tensor.columns ||
      model->parameters > MAX_PARAMETERS)
    builder->ok = fail_input(
        builder->error, "the model is too large: the limits are 2^20 tensors and 2^46 parameters");
  if (!builder->ok)
    return;
  bool is_bias = tensor.form == FORM_BIAS || tensor.form == FORM_SHIFT;
  text_format(tensor.name, sizeof tensor.name, "%s%s.%s", builder->prefix, module,
              is_bias ? "bias" : "weight");
  tensor.layer = builder->layer_index;
  tensor.expert = builder->expert;
  tensor.alignment = GRANULE_BYTES << builder->shape->bf16;
  tensor.bytes = tensor_padded(&tensor, tensor_elements(&tensor));
  tensor.start = model->bytes;
  ARRAY_APPEND(model->tensors, model->tensor_count, tensor);
  builder->layer->tensor_count++;
  builder->layer->ops[builder->layer->op_count - 1].tensor_count++;
  if (!tensor.alias) {
    model->parameters += tensor_elements(&tensor);
    model->bytes += tensor.bytes;
  }
}

static void add_vector(struct builder *builder, const char *module, enum tensor_form form,
                       uint64_t width) {
  builder_tensor(builder, module, (struct tensor){.form = form, .rows = 1, .columns = width});
}

void builder_matrix(struct builder *builder, const char *module, uint64_t inputs, uint64_t outputs,
                    bool bias) {
  struct tensor matrix = {.form = FORM_MATRIX, .transposed = builder->names->transposed};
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
