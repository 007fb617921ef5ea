/* The `real` back end: the forward and backward passes of GPT-2 and of Llama-shaped models. */
#include "workload/compute/real.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/numbers.h"

/* What a layer saves, in the order in which it lies. model_saved_floats() is the sum. */
struct layer {
  struct rows input, qkv, attended, middle, gate, up;
};

static uint64_t query_width(const struct shape *shape) {
  return shape->heads * shape->head_dim;
}

static uint64_t qkv_width(const struct shape *shape) {
  return (shape->heads + 2 * shape->kv_heads) * shape->head_dim;
}

static void *allocate(const struct compute *compute, struct arena *arena) {
  const struct partition *partition = compute->partition;
  const struct shape *shape = &partition->model->shape;
  const struct model *model = partition->model;
  uint64_t length = partition->batch.seq_len;
  uint64_t saved_bytes = 0;
  uint64_t panel_bytes = 0;
  uint64_t deferred_bytes = 0;
  for (const struct tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
       tensor++) {
    if (partition->unit_legs[tensor->unit] % partition->schedule.stages != compute->stage)
      continue;
    saved_bytes = max_u64(saved_bytes, compute_saved(compute, tensor->unit).bytes);
    deferred_bytes = max_u64(deferred_bytes, compute_deferred(compute, tensor->unit).bytes);
    panel_bytes = max_u64(panel_bytes, real_panel_bytes(tensor, batch_tokens(&partition->batch)));
  }

  struct real real = {.shape = shape, .tokens = batch_tokens(&partition->batch)};
  uint64_t column_bytes = real.tokens * sizeof(float);
  real.saved = arena_take(arena, saved_bytes, 1);
  real.deferred =
      arena_take(arena, partition->schedule.kind == SCHEDULE_ZB_H1 ? deferred_bytes : 0, 1);
  real.normed = arena_take(arena, shape->hidden, column_bytes);
  real.normed_gradient = arena_take(arena, shape->hidden, column_bytes);
  real.wide = arena_take(arena, max_u64(shape->intermediate, qkv_width(shape)), column_bytes);
  real.attended_gradient = arena_take(arena, query_width(shape), column_bytes);
  real.scores = arena_take(arena, length * length, sizeof(float));
  real.score_gradients = arena_take(arena, length * length, sizeof(float));
  real.rotations =
      shape->positions ? NULL : arena_take(arena, length * shape->head_dim, sizeof(float));
  real.panel = arena_take(arena, panel_bytes, 1);
  real.gain = arena_take(arena, tensor_padded(model->tensors, shape->hidden), 1);
  real.shift = arena_take(arena, tensor_padded(model->tensors, shape->hidden), 1);
  struct real *kept = arena_take(arena, 1, sizeof real);
  if (!kept)
    return NULL;
  if (real.rotations)
    rope_prepare(shape, length, real.rotations);
  real.blas = real_blas_open();
  *kept = real;
  return kept;
}

static struct rows next_rows(const struct real *real, struct rows previous, uint64_t width) {
  return (struct rows){previous.data + real->tokens * previous.stride, width};
}

static struct layer layer_of(const struct real *real) {
  const struct shape *shape = real->shape;
  struct layer layer = {.input = {real->saved, shape->hidden}};
  layer.qkv = next_rows(real, layer.input, qkv_width(shape));
  layer.attended = next_rows(real, layer.qkv, query_width(shape));
  layer.middle = next_rows(real, layer.attended, shape->hidden);
  layer.gate = next_rows(real, layer.middle, shape_is_gated(shape) ? shape->intermediate : 0);
  layer.up = next_rows(real, layer.gate, shape->intermediate);
  return layer;
}

static struct rows hidden_rows(const struct real *real, float *data) {
  return (struct rows){data, real->shape->hidden};
}

static uint64_t boundary_bytes(const struct real *real) {
  return real->tokens * real->shape->hidden * sizeof(float);
}

/* GPT-2 has one projection for all three, which goes by the name of the first. */
static enum part last_projection(const struct real *real) {
  return shape_is_gated(real->shape) ? PART_V : PART_Q;
}

static struct rows projection_rows(const struct real *real, struct rows qkv, enum part part) {
  const struct shape *shape = real->shape;
  uint64_t heads_before =
      part == PART_Q ? 0 : shape->heads + (part == PART_V ? shape->kv_heads : 0);
  return (struct rows){qkv.data + heads_before * shape->head_dim, qkv.stride};
}

static struct rows activate(struct real *real, const struct layer *layer) {
  const struct kernels *kernels = real->compute->kernels;
  uint64_t count = real->tokens * real->shape->intermediate;
  if (shape_is_gated(real->shape))
    kernels->swiglu(real->wide, layer->gate.data, layer->up.data, count);
  else
    kernels->gelu(real->wide, layer->up.data, count);
  return (struct rows){real->wide, real->shape->intermediate};
}

static void layer_forward(struct real *real) {
  struct layer layer = layer_of(real);
  struct rows residual = hidden_rows(real, real->compute->boundary);
  struct rows normed = hidden_rows(real, real->normed);
  memcpy(layer.input.data, residual.data, boundary_bytes(real));
  norm_forward(real, PART_NORM1, residual.data);
  for (enum part part = PART_Q; part <= last_projection(real); part++)
    linear_forward(real, part, normed, projection_rows(real, layer.qkv, part), false);
  attention_forward(real, layer.qkv, layer.attended);
  linear_forward(real, PART_OUT, layer.attended, residual, true);

  memcpy(layer.middle.data, residual.data, boundary_bytes(real));
  norm_forward(real, PART_NORM2, residual.data);
  if (shape_is_gated(real->shape))
    linear_forward(real, PART_GATE, normed, layer.gate, false);
  linear_forward(real, PART_UP, normed, layer.up, false);
  linear_forward(real, PART_DOWN, activate(real, &layer), residual, true);
}

/* Where a matrix's input and its output's gradient wait, when its weight gradient is deferred.
 * Matrices with one input share it. model_deferred_floats() is the sum. */
struct operands {
  struct rows in, out_gradient;
};

static struct operands deferred_operands(const struct real *real, enum part part) {
  const struct shape *shape = real->shape;
  struct rows normed = hidden_rows(real, real->deferred);
  if (part == PART_HEAD)
    return (struct operands){normed, next_rows(real, normed, shape->vocabulary)};
  struct rows qkv = next_rows(real, normed, qkv_width(shape));
  if (part <= PART_V)
    return (struct operands){normed, projection_rows(real, qkv, part)};
  struct rows attended = next_rows(real, qkv, query_width(shape));
  struct rows middle = next_rows(real, attended, shape->hidden);
  if (part == PART_OUT)
    return (struct operands){attended, middle};
  normed = next_rows(real, middle, shape->hidden);
  struct rows gate = next_rows(real, normed, shape_is_gated(shape) ? shape->intermediate : 0);
  struct rows up = next_rows(real, gate, shape->intermediate);
  if (part != PART_DOWN)
    return (struct operands){normed, part == PART_GATE ? gate : up};
  struct rows activated = next_rows(real, up, shape->intermediate);
  return (struct operands){activated, next_rows(real, activated, shape->hidden)};
}

/* The gradients of q, k and v lie side by side, and go together with the first. */
static void defer_operands(struct real *real, enum part part, struct rows in,
                           struct rows out_gradient) {
  struct operands kept = deferred_operands(real, part);
  if (part == PART_K || part == PART_V)
    return;
  memcpy(kept.in.data, in.data, real->tokens * in.stride * sizeof(float));
  memcpy(kept.out_gradient.data, out_gradient.data,
         real->tokens * out_gradient.stride * sizeof(float));
}

/* The weight gradient comes first, so `in_gradient` may take the place of `in`. */
static void linear_backward(struct real *real, enum part part, struct rows in,
                            struct rows out_gradient, struct rows in_gradient, bool add) {
  (compute_defers(real->compute) ? defer_operands : linear_weight_gradient)(real, part, in,
                                                                            out_gradient);
  linear_input_gradient(real, part, out_gradient, in_gradient, add);
}

static void mlp_backward(struct real *real, const struct layer *layer) {
  const struct kernels *kernels = real->compute->kernels;
  struct rows residual = hidden_rows(real, real->compute->boundary);
  struct rows normed = hidden_rows(real, real->normed);
  struct rows normed_gradient = hidden_rows(real, real->normed_gradient);
  struct rows activated = activate(real, layer);
  bool gated = shape_is_gated(real->shape);
  linear_backward(real, PART_DOWN, activated, residual, activated, false);
  if (gated)
    kernels->swiglu_backward(layer->gate.data, layer->up.data, activated.data,
                             real->tokens * activated.stride);
  else
    kernels->gelu_backward(layer->up.data, activated.data, real->tokens * activated.stride);
  norm_forward(real, PART_NORM2, layer->middle.data);
  linear_backward(real, PART_UP, normed, layer->up, normed_gradient, false);
  if (gated)
    linear_backward(real, PART_GATE, normed, layer->gate, normed_gradient, true);
  norm_backward(real, PART_NORM2, layer->middle.data, residual.data);
}

static void layer_backward(struct real *real) {
  struct layer layer = layer_of(real);
  struct rows residual = hidden_rows(real, real->compute->boundary);
  struct rows attended_gradient = {real->attended_gradient, layer.attended.stride};
  struct rows qkv_gradient = {real->wide, layer.qkv.stride};
  mlp_backward(real, &layer);
  linear_backward(real, PART_OUT, layer.attended, residual, attended_gradient, false);
  attention_backward(real, layer.qkv, attended_gradient, qkv_gradient);
  norm_forward(real, PART_NORM1, layer.input.data);
  for (enum part part = PART_Q; part <= last_projection(real); part++)
    linear_backward(real, part, hidden_rows(real, real->normed),
                    projection_rows(real, qkv_gradient, part),
                    hidden_rows(real, real->normed_gradient), part != PART_Q);
  norm_backward(real, PART_NORM1, layer.input.data, residual.data);
}

static struct rows logit_rows(const struct real *real) {
  return next_rows(real, hidden_rows(real, real->saved), real->shape->vocabulary);
}

/* Adds to the loss, and leaves in the logits' place their gradient for the whole step's mean. */
static void head_forward(struct real *real) {
  struct compute *compute = real->compute;
  const struct partition *partition = compute->partition;
  struct rows logits = logit_rows(real);
  float share = 1 / (float)(real->tokens * partition->batch.microbatches *
                            (uint64_t)partition->shards.mesh.replicas);
  compute_load_tokens(compute);
  memcpy(real->saved, compute->boundary, boundary_bytes(real));
  norm_forward(real, PART_NORM1, real->saved);
  linear_forward(real, PART_HEAD, hidden_rows(real, real->normed), logits, false);
  for (uint64_t t = 0; t < real->tokens; t++) {
    float *row = logits.data + t * logits.stride;
    uint32_t target = compute_target(compute, t);
    float logit = row[target];
    compute->loss_sum += compute->kernels->softmax(row, logits.stride) - logit;
    row[target] -= 1;
    for (uint64_t i = 0; i < logits.stride; i++)
      row[i] *= share;
    comm_poll(compute->server->at.comm);
  }
  /* The sum is a double only for precision. PyTorch's is a float, and would have overflowed. */
  if (compute->loss_sum > FLT_MAX)
    compute->loss_sum = INFINITY;
}

static void head_backward(struct real *real) {
  norm_forward(real, PART_NORM1, real->saved);
  linear_backward(real, PART_HEAD, hidden_rows(real, real->normed), logit_rows(real),
                  hidden_rows(real, real->normed_gradient), false);
  memset(real->compute->boundary, 0, boundary_bytes(real));
  norm_backward(real, PART_NORM1, real->saved, real->compute->boundary);
}

static void embedding_forward(struct real *real) {
  const struct model *model = real->compute->partition->model;
  memset(real->compute->boundary, 0, boundary_bytes(real));
  compute_load_tokens(real->compute);
  for (uint64_t i = 0; i < model->unit_starts[1]; i++)
    table_forward(real, &model->tensors[i]);
}

static void embedding_backward(struct real *real, const float *out_gradient) {
  const struct model *model = real->compute->partition->model;
  for (uint64_t i = 0; i < model->unit_starts[1]; i++)
    table_backward(real, &model->tensors[i], out_gradient);
}

static struct real *enter(struct compute *compute, uint64_t unit) {
  struct real *real = compute->scratch;
  real->compute = compute;
  real->unit = unit;
  real_blas_use_one_thread(&real->blas);
  return real;
}

static void forward(struct compute *compute, uint64_t unit) {
  struct real *real = enter(compute, unit);
  struct span saved = compute_saved(compute, unit);
  if (unit == 0) {
    embedding_forward(real);
    return;
  }
  (unit <= real->shape->layers ? layer_forward : head_forward)(real);
  real_store(real, saved.region, saved.offset, saved.bytes, real->saved);
}

/* The gradients of norms are too small to be worth deferring. */
static void backward(struct compute *compute, uint64_t unit) {
  struct real *real = enter(compute, unit);
  struct span saved = compute_saved(compute, unit);
  struct span deferred = compute_deferred(compute, unit);
  if (unit == 0)
    compute_load_tokens(compute);
  else
    real_load(real, saved.region, saved.offset, saved.bytes, real->saved);
  if (compute->halted)
    return;
  if (unit > 0)
    (unit <= real->shape->layers ? layer_backward : head_backward)(real);
  else if (compute_defers(compute))
    memcpy(real->deferred, compute->boundary, boundary_bytes(real));
  else
    embedding_backward(real, compute->boundary);
  if (compute_defers(compute))
    real_store(real, deferred.region, deferred.offset, deferred.bytes, real->deferred);
}

static void weight_gradient(struct compute *compute, uint64_t unit) {
  const struct model *model = compute->partition->model;
  struct real *real = enter(compute, unit);
  struct span deferred = compute_deferred(compute, unit);
  real_load(real, deferred.region, deferred.offset, deferred.bytes, real->deferred);
  if (unit == 0) {
    compute_load_tokens(compute);
    embedding_backward(real, real->deferred);
  }
  for (uint64_t i = model->unit_starts[unit + 1]; i-- > model->unit_starts[unit];) {
    if (model->tensors[i].form != FORM_MATRIX)
      continue;
    struct operands operands = deferred_operands(real, model->tensors[i].part);
    linear_weight_gradient(real, model->tensors[i].part, operands.in, operands.out_gradient);
  }
}

const struct backend backend_real = {"real",  true,     ACTIVITY_COMPUTE, allocate,
                                     forward, backward, weight_gradient};
