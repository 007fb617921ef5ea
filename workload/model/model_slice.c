#include "workload/model/model_slice.h"

#include "base/invariant.h"
#include "base/text.h"

static uint64_t sliced_vocabulary(const struct slicing *slicing, const struct shape *shape) {
  return round_up(divide_up(shape->vocabulary, (uint64_t)slicing->tensor),
                  slicing->vocabulary_multiple);
}

bool slicing_keeps_whole(const struct slicing *slicing, const struct shape *shape) {
  return slicing->tensor == 1 && slicing->expert == 1 &&
         sliced_vocabulary(slicing, shape) == shape->vocabulary;
}

/* Pairs a layer's tensors with those of the whole model, which has more experts among them. */
static void find_whole_tensors(struct model *slice, uint64_t index) {
  const struct model_layer *layer = &slice->layers[index];
  const struct model_layer *whole = &slice->whole->layers[index];
  struct tensor *tensors = slice->tensors + layer->first_tensor;
  uint64_t of_experts = 0;
  for (uint64_t i = 0; i < layer->tensor_count; i++)
    of_experts += tensors[i].expert > 0;
  uint64_t skipped = 0;
  for (uint64_t i = 0; i < layer->tensor_count; i++) {
    if (i > 0 && tensors[i - 1].expert && !tensors[i].expert)
      skipped = whole->tensor_count - layer->tensor_count;
    tensors[i].whole_index = (uint32_t)(whole->first_tensor + i + skipped);
    tensors[i].whole_stride = tensors[i].expert ? (uint32_t)of_experts : 0;
  }
}

static enum op_split split_of(const struct model *slice, const struct op *op) {
  if (op->kind == OP_LOOKUP)
    return slice->tensors[op->first_tensor].by_position ? SPLIT_NONE : SPLIT_INPUTS;
  if (op->kind == OP_LOSS)
    return SPLIT_OUTPUTS;
  if (op->kind != OP_LINEAR)
    return SPLIT_NONE;
  const struct tensor *matrix = &slice->tensors[op->first_tensor];
  const struct tensor *whole = &slice->whole->tensors[matrix->whole_index];
  if (matrix->is_head || matrix_outputs(matrix) != matrix_outputs(whole))
    return SPLIT_OUTPUTS;
  return matrix_inputs(matrix) != matrix_inputs(whole) ? SPLIT_INPUTS : SPLIT_NONE;
}

/* Whether one matrix gives queries, keys and values of equal widths, each of which is cut. */
static bool has_three_parts(const struct model *slice, const struct model_layer *layer,
                            const struct op *op) {
  const struct shape *shape = &slice->shape;
  return op->kind == OP_LINEAR && layer->activations[op->output].kind == ACTIVATION_QKV &&
         matrix_outputs(&slice->tensors[op->first_tensor]) == 3 * shape->heads * shape->head_dim;
}

static void mark_splits(struct model *slice, struct model_layer *layer) {
  for (struct op *op = layer->ops; op < layer->ops + layer->op_count; op++) {
    op->split = split_of(slice, op);
    for (uint32_t i = 0; i < op->tensor_count; i++)
      slice->tensors[op->first_tensor + i].three_parts = has_three_parts(slice, layer, op);
  }
}

bool model_slice(struct model *slice, const struct model *whole, const struct slicing *slicing,
                 struct error *error) {
  struct shape shape = whole->shape;
  struct split_dimension dimensions[SHAPE_MAX_SPLIT];
  for (size_t i = shape_split_dimensions(&shape, dimensions); i-- > 0;) {
    INVARIANT(*dimensions[i].size % (uint64_t)slicing->tensor == 0);
    *dimensions[i].size /= (uint64_t)slicing->tensor;
  }
  shape.vocabulary = sliced_vocabulary(slicing, &shape);
  shape.experts.elsewhere = shape.experts.count - shape.experts.count / (uint64_t)slicing->expert;
  if (!model_build(slice, &shape, error))
    return false;
  slice->whole = whole;
  slice->is_tensor_slice = slicing->tensor > 1;
  for (uint64_t layer = 0; layer < slice->layer_count; layer++) {
    find_whole_tensors(slice, layer);
    if (slice->is_tensor_slice)
      mark_splits(slice, &slice->layers[layer]);
  }
  return true;
}

const struct model *model_whole(const struct model *model) {
  return model->whole ? model->whole : model;
}

const struct tensor *slice_whole_tensor(const struct model *model, const struct tensor *tensor,
                                        struct slice_index index) {
  if (!model->whole)
    return tensor;
  return &model->whole
              ->tensors[tensor->whole_index + (uint32_t)index.expert * tensor->whole_stride];
}

struct stored_name slice_stored_name(const struct model *model, const struct tensor *tensor,
                                     struct slice_index index) {
  struct stored_name name;
  text_format(name.text, sizeof name.text, "%s", slice_whole_tensor(model, tensor, index)->name);
  if (model->is_tensor_slice)
    text_append(name.text, sizeof name.text, "@tp%d", index.tensor);
  return name;
}

/* Maps a row or a column of a slice, of which it has `size`, to the whole tensor's. The count is
 * that of the rows or columns until the next jump. */
static struct slice_run locate(uint64_t at, uint64_t size, uint64_t whole_size, uint64_t parts,
                               int tensor_index) {
  if (size == whole_size)
    return (struct slice_run){at, size - at, false};
  uint64_t part = size / parts;
  uint64_t first = at / part * (whole_size / parts) + (uint64_t)tensor_index * part + at % part;
  if (first >= whole_size)
    return (struct slice_run){0, size - at, true};
  return (struct slice_run){first, min_u64(part - at % part, whole_size - first), false};
}

struct slice_run slice_run_at(const struct model *model, const struct tensor *tensor,
                              struct slice_index index, uint64_t at) {
  const struct tensor *whole = slice_whole_tensor(model, tensor, index);
  uint64_t parts = tensor->three_parts ? 3 : 1;
  uint64_t column = at % tensor->columns;
  struct slice_run rows =
      locate(at / tensor->columns, tensor->rows, whole->rows, parts, index.tensor);
  struct slice_run columns = locate(column, tensor->columns, whole->columns, parts, index.tensor);
  bool whole_rows = tensor->columns == whole->columns;
  return (struct slice_run){rows.first * whole->columns + columns.first,
                            whole_rows ? rows.count * tensor->columns - column : columns.count,
                            rows.is_padding || columns.is_padding};
}
