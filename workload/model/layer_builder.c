#include "workload/model/layer_builder.h"

#include "base/heap.h"
#include "base/invariant.h"
#include "base/text.h"

enum { MAX_TENSORS = 1 << 20 };
#define MAX_PARAMETERS (UINT64_C(1) << 46)

struct module_path module_join(const char *parent, const char *child) {
  struct module_path path;
  text_format(path.text, sizeof path.text, "%s%s%s", parent ? parent : "", parent ? "." : "",
              child);
  return path;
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

static void append_op(struct builder *builder, struct op op) {
  op.first_tensor = (uint32_t)builder->model->tensor_count;
  op.expert = builder->expert;
  /* A projection's input is usually recomputed from a norm's, but the residual stream cannot be. */
  if (op.kind == OP_LINEAR && builder->layer->activations[op.input].kind == ACTIVATION_RESIDUAL)
    op.saves |= SAVES_INPUTS;
  builder->layer->op_kinds |= 1U << op.kind;
  if (builder->ok)
    ARRAY_APPEND(builder->layer->ops, builder->layer->op_count, op);
}

void builder_op(struct builder *builder, enum op_kind kind, int input, int second_input, int output,
                unsigned saves) {
  append_op(builder, (struct op){.kind = kind,
                                 .input = input,
                                 .second_input = second_input,
                                 .output = output,
                                 .saves = saves});
}

void builder_attention(struct builder *builder, int qkv, int attended, uint64_t rotated_columns,
                       uint64_t key_value_columns) {
  append_op(builder, (struct op){.kind = OP_ATTENTION,
                                 .input = qkv,
                                 .second_input = NO_ACTIVATION,
                                 .output = attended,
                                 .saves = SAVES_INPUTS | SAVES_OUTPUT,
                                 .columns = rotated_columns,
                                 .key_value_columns = key_value_columns});
}

static const char *name_suffix(enum tensor_form form) {
  if (form == FORM_OTHER)
    return "";
  return form == FORM_BIAS || form == FORM_SHIFT ? ".bias" : ".weight";
}

void builder_tensor(struct builder *builder, const char *module, struct tensor tensor) {
  struct model *model = builder->model;
  if (model->tensor_count >= MAX_TENSORS || tensor.rows > MAX_PARAMETERS / tensor.columns ||
      model->parameters > MAX_PARAMETERS)
    builder->ok = fail_input(
        builder->error, "the model is too large: the limits are 2^20 tensors and 2^46 parameters");
  if (!builder->ok)
    return;
  text_format(tensor.name, sizeof tensor.name, "%s%s%s", builder->prefix, module,
              name_suffix(tensor.form));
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

void builder_parameter(struct builder *builder, const char *name, uint64_t rows, uint64_t columns) {
  builder_tensor(builder, name,
                 (struct tensor){.form = FORM_OTHER, .rows = rows, .columns = columns});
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

static void add_norm(struct builder *builder, const char *module, struct op op, uint64_t width) {
  op.kind = OP_NORM;
  op.second_input = NO_ACTIVATION;
  op.saves = SAVES_INPUTS;
  append_op(builder, op);
  if (!module || builder->shape->unweighted_norms)
    return;
  add_vector(builder, module, FORM_GAIN, width);
  if (builder->names->layer_norm)
    add_vector(builder, module, FORM_SHIFT, width);
}

void builder_norm_to(struct builder *builder, const char *module, int input, int output,
                     uint64_t width) {
  uint64_t columns = builder->layer->activations[input].width;
  add_norm(builder, module, (struct op){.input = input, .output = output, .columns = columns},
           width);
}

void builder_norm_part(struct builder *builder, const char *module, int activation,
                       uint64_t first_column, uint64_t columns, uint64_t width) {
  add_norm(builder, module,
           (struct op){.input = activation,
                       .output = activation,
                       .first_column = first_column,
                       .columns = columns},
           width);
}

int builder_norm(struct builder *builder, const char *module) {
  int normed = builder_activation(builder, ACTIVATION_NORMED, builder->shape->hidden);
  builder_norm_to(builder, module, builder->residual, normed, builder->shape->hidden);
  return normed;
}

int builder_block_output(struct builder *builder, const char *post_norm) {
  if (post_norm)
    return builder_activation(builder, ACTIVATION_PROJECTED, builder->shape->hidden);
  return builder_next_residual(builder);
}

void builder_end_block(struct builder *builder, const char *post_norm, int output) {
  if (post_norm)
    builder_norm_to(builder, post_norm, output, builder_next_residual(builder),
                    builder->shape->hidden);
}
