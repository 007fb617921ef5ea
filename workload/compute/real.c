/* The `real` back end: runs each operation of a layer with its true arithmetic, which gives
 * PyTorch's losses for GPT-2 and for Llama-shaped models. */
#include <cblas.h>
#include <dlfcn.h>
#include <string.h>

#include "base/invariant.h"
#include "base/numbers.h"
#include "memory/bf16.h"
#include "workload/access/exchanges.h"
#include "workload/compute/real_ops.h"

const char *real_blas_kernel(void) {
  return openblas_get_corename();
}

/* The largest of each thing that the layers of a stage need scratch memory for. */
struct scratch_sizes {
  uint64_t saved_bytes, deferred_bytes, panel_bytes;
  uint64_t widths[ACTIVATION_KIND_COUNT];
};

static struct scratch_sizes measure_stage(const struct partition *partition, int stage) {
  const struct model *model = partition->model;
  struct scratch_sizes most = {0};
  for (uint64_t index = 0; index < model->layer_count; index++) {
    const struct model_layer *layer = &model->layers[index];
    if (partition_layer_stage(partition, index) != stage)
      continue;
    most.saved_bytes = max_u64(most.saved_bytes,
                               padded_bytes(batch_tokens(&partition->batch) * layer->saved_floats));
    if (partition->schedule.kind == SCHEDULE_ZB_H1)
      most.deferred_bytes =
          max_u64(most.deferred_bytes, partition->accesses[index].area_bytes[AREA_SLOT]);
    for (uint64_t i = layer->first_tensor; i < layer->first_tensor + layer->tensor_count; i++)
      most.panel_bytes = max_u64(
          most.panel_bytes, real_panel_bytes(&model->tensors[i], batch_tokens(&partition->batch)));
    for (int i = 0; i < layer->activation_count; i++) {
      uint64_t *width = &most.widths[layer->activations[i].kind];
      *width = max_u64(*width, layer->activations[i].width);
    }
  }
  return most;
}

static void *allocate(const struct compute *compute, struct arena *arena) {
  const struct model *model = compute->partition->model;
  const struct shape *shape = &model->shape;
  struct scratch_sizes sizes = measure_stage(compute->partition, compute->stage);
  const struct batch *batch = &compute->partition->batch;
  struct real real = {.shape = shape, .tokens = batch_tokens(batch), .seq_len = batch->seq_len};
  uint64_t column_bytes = real.tokens * sizeof(float);
  real.saved = arena_alloc(arena, sizes.saved_bytes, 1);
  real.deferred = arena_alloc(arena, sizes.deferred_bytes, 1);
  if (compute->partition->access_options.recompute == RECOMPUTE_FULL)
    real.set_aside = arena_alloc(arena, shape->hidden, column_bytes);
  if (model->is_tensor_slice)
    real.token_sums = arena_alloc(arena, 4, column_bytes);
  real.normed = arena_alloc(arena, sizes.widths[ACTIVATION_NORMED], column_bytes);
  real.gradients[ACTIVATION_NORMED] =
      arena_alloc(arena, sizes.widths[ACTIVATION_NORMED], column_bytes);
  real.wide = arena_alloc(
      arena, max_u64(sizes.widths[ACTIVATION_MLP], sizes.widths[ACTIVATION_QKV]), column_bytes);
  real.gradients[ACTIVATION_QKV] = real.wide;
  real.gradients[ACTIVATION_RESIDUAL] = compute->boundary;
  real.gradients[ACTIVATION_ATTENDED] =
      arena_alloc(arena, sizes.widths[ACTIVATION_ATTENDED], column_bytes);
  real.scores = arena_alloc(arena, real.seq_len * real.seq_len, sizeof(float));
  real.score_gradients = arena_alloc(arena, real.seq_len * real.seq_len, sizeof(float));
  if (!shape->positions)
    real.rotations = arena_alloc(arena, real.seq_len * shape->head_dim, sizeof(float));
  real.panel = arena_alloc(arena, sizes.panel_bytes, 1);
  real.gain = arena_alloc(arena, tensor_padded(model->tensors, shape->hidden), 1);
  real.shift = arena_alloc(arena, tensor_padded(model->tensors, shape->hidden), 1);
  real.scaled = arena_alloc(arena, shape->hidden, sizeof(float));
  struct real *kept = arena_alloc(arena, 1, sizeof real);
  if (!kept)
    return NULL;
  if (real.rotations)
    real_rope_prepare(shape, real.seq_len, real.rotations);

  /* OpenBLAS cuts a product differently for each number of threads, which changes its bits, so a
   * rank uses one thread. The build of OpenBLAS is chosen when the program is loaded, and only the
   * OpenMP build brings an OpenMP runtime with it. So that runtime is looked up, not linked. */
  openblas_set_num_threads(1);
  real.omp_set_num_threads = (void (*)(int))dlsym(RTLD_DEFAULT, "omp_set_num_threads");
  *kept = real;
  return kept;
}

/* Where an activation's value lies. One that is not saved has a buffer for its kind. */
static struct rows value_rows(const struct real *real, int index) {
  const struct activation *activation = &real->layer->activations[index];
  if (activation->saved)
    return (struct rows){real->saved + real->tokens * activation->saved_at, activation->width};
  INVARIANT(activation->kind == ACTIVATION_NORMED || activation->kind == ACTIVATION_MLP);
  return (struct rows){activation->kind == ACTIVATION_NORMED ? real->normed : real->wide,
                       activation->width};
}

static struct rows gradient_rows(const struct real *real, int index) {
  const struct activation *activation = &real->layer->activations[index];
  float *buffer = real->gradients[activation->kind];
  return buffer ? (struct rows){buffer, activation->width} : value_rows(real, index);
}

static struct rows deferred_rows(const struct real *real, int index) {
  const struct activation *activation = &real->layer->activations[index];
  return (struct rows){real->deferred + real->tokens * activation->deferred_at, activation->width};
}

/* The residual stream, or in a backward pass its gradient. */
static struct rows residual_rows(const struct real *real) {
  return (struct rows){real->compute->boundary, real->shape->hidden};
}

static bool is_residual(const struct real *real, int index) {
  return real->layer->activations[index].kind == ACTIVATION_RESIDUAL;
}

static void copy_rows(const struct real *real, struct rows to, struct rows from) {
  memcpy(to.data, from.data, real->tokens * from.stride * sizeof(float));
}

static void clear_rows(const struct real *real, struct rows rows) {
  memset(rows.data, 0, real->tokens * rows.stride * sizeof(float));
}

static const struct tensor *op_tensor(const struct real *real, const struct op *op, uint32_t i) {
  return &real->compute->partition->model->tensors[op->first_tensor + i];
}

/* The columns of a linear operation's output that belong to its tensor `i`. */
static struct rows output_columns(const struct real *real, const struct op *op, uint32_t i,
                                  struct rows output) {
  for (const struct tensor *earlier = op_tensor(real, op, 0); i-- > 0; earlier++)
    if (earlier->form == FORM_MATRIX)
      output.data += matrix_outputs(earlier);
  return output;
}

static void linear_forward(struct real *real, const struct op *op) {
  bool adds = is_residual(real, op->output);
  bool only_product = op->split == SPLIT_INPUTS && real->compute->server->ctx.place.tensor > 0;
  struct rows output = adds ? residual_rows(real) : value_rows(real, op->output);
  for (uint32_t i = 0; i < op->tensor_count; i++)
    if (op_tensor(real, op, i)->form == FORM_MATRIX)
      real_linear_forward(real, op_tensor(real, op, i), value_rows(real, op->input),
                          output_columns(real, op, i, output), adds, only_product);
}

static void op_forward(struct real *real, const struct op *op) {
  const struct kernels *kernels = real->compute->kernels;
  switch (op->kind) {
  case OP_LOOKUP:
    clear_rows(real, residual_rows(real));
    for (uint32_t i = 0; i < op->tensor_count; i++)
      real_table_forward(real, op_tensor(real, op, i));
    break;
  case OP_NORM: /* The forward pass saves its input, and the backward pass has loaded that. */
    if (real->is_forward && is_residual(real, op->input))
      copy_rows(real, value_rows(real, op->input), residual_rows(real));
    real_norm_forward(real, op_tensor(real, op, 0), value_rows(real, op->input).data);
    break;
  case OP_LINEAR:
    linear_forward(real, op);
    break;
  case OP_ATTENTION:
    real_attention_forward(real, value_rows(real, op->input), value_rows(real, op->output));
    break;
  case OP_NONLINEARITY: {
    struct rows up = value_rows(real, op->input);
    float *output = value_rows(real, op->output).data;
    if (op->second_input == NO_ACTIVATION)
      kernels->gelu(output, up.data, real->tokens * up.stride);
    else
      kernels->swiglu(output, value_rows(real, op->second_input).data, up.data,
                      real->tokens * up.stride);
    break;
  }
  case OP_LOSS:
    real_loss(real, value_rows(real, op->input));
    break;
  default:
    INVARIANT_FAIL("the real back end has no arithmetic for operation %d", op->kind);
  }
}

/* Runs again the operation that wrote the input of `op`, unless that input is saved or still there.
 */
static void recompute_input(struct real *real, const struct op *op) {
  if (real->layer->activations[op->input].saved || real->recomputed == op->input)
    return;
  const struct op *producer = op - 1;
  while (producer->output != op->input)
    producer--;
  op_forward(real, producer);
  real->recomputed = op->input;
}

/* The weight gradient comes first, because the input's gradient may overwrite the input. */
static void linear_backward(struct real *real, const struct op *op) {
  bool defers = real->compute->pass.kind == PASS_INPUT_GRADIENT;
  struct rows input = value_rows(real, op->input);
  struct rows output_gradient = gradient_rows(real, op->output);
  recompute_input(real, op);
  if (defers) {
    copy_rows(real, deferred_rows(real, op->input), input);
    copy_rows(real, deferred_rows(real, op->output), output_gradient);
  }
  for (uint32_t i = 0; i < op->tensor_count; i++) {
    const struct tensor *matrix = op_tensor(real, op, i);
    if (matrix->form != FORM_MATRIX)
      continue;
    struct rows gradient = output_columns(real, op, i, output_gradient);
    if (!defers)
      real_linear_weight_gradient(real, matrix, input, gradient);
    real_multiply(real, matrix, matrix->transposed, gradient, gradient_rows(real, op->input),
                  real->has_gradient >> op->input & 1);
    real->has_gradient |= 1U << op->input;
  }
  if (op_enters_split(real->layer, op))
    real_all_reduce(real, gradient_rows(real, op->input).data, real->tokens * input.stride);
}

static void op_backward(struct real *real, const struct op *op) {
  const struct kernels *kernels = real->compute->kernels;
  switch (op->kind) {
  case OP_LOOKUP:
    if (real->compute->pass.kind == PASS_INPUT_GRADIENT)
      copy_rows(real, deferred_rows(real, op->output), residual_rows(real));
    else
      for (uint32_t i = 0; i < op->tensor_count; i++)
        real_table_backward(real, op_tensor(real, op, i), real->compute->boundary);
    break;
  case OP_NORM:
    real_norm_backward(real, op_tensor(real, op, 0), value_rows(real, op->input).data,
                       gradient_rows(real, op->input).data);
    break;
  case OP_LINEAR:
    linear_backward(real, op);
    break;
  case OP_ATTENTION:
    real_attention_backward(real, value_rows(real, op->input), gradient_rows(real, op->output),
                            gradient_rows(real, op->input));
    break;
  case OP_NONLINEARITY: {
    struct rows up = value_rows(real, op->input);
    const float *gradient = gradient_rows(real, op->output).data;
    if (op->second_input == NO_ACTIVATION)
      kernels->gelu_backward(up.data, gradient, real->tokens * up.stride);
    else
      kernels->swiglu_backward(value_rows(real, op->second_input).data, up.data, gradient,
                               real->tokens * up.stride);
    break;
  }
  case OP_LOSS: /* The forward pass left the gradient of the logits. The stream has none yet. */
    clear_rows(real, residual_rows(real));
    break;
  default:
    INVARIANT_FAIL("the real back end has no gradient for operation %d", op->kind);
  }
}

static void op_deferred_gradients(struct real *real, const struct op *op) {
  for (uint32_t i = op->tensor_count; i-- > 0;) {
    const struct tensor *tensor = op_tensor(real, op, i);
    if (tensor->form == FORM_TABLE)
      real_table_backward(real, tensor, deferred_rows(real, op->output).data);
    else if (tensor->form == FORM_MATRIX)
      real_linear_weight_gradient(real, tensor, deferred_rows(real, op->input),
                                  output_columns(real, op, i, deferred_rows(real, op->output)));
  }
}

static void run_forward(struct real *real) {
  const struct model_layer *layer = real->layer;
  real->is_forward = true;
  for (const struct op *op = layer->ops; op < layer->ops + layer->op_count; op++) {
    op_forward(real, op);
    if (op->split == SPLIT_INPUTS)
      real_all_reduce(real, real->compute->boundary, real->tokens * real->shape->hidden);
  }
  real->is_forward = false;
}

static void run_backward(struct real *real) {
  real->recomputed = NO_ACTIVATION;
  real->has_gradient = 0;
  for (uint64_t i = real->layer->op_count; i-- > 0;) {
    if (real->compute->pass.kind == PASS_WEIGHT_GRADIENT)
      op_deferred_gradients(real, &real->layer->ops[i]);
    else
      op_backward(real, &real->layer->ops[i]);
  }
}

/* Makes the pass's access of one kind to what the layer keeps, if it has one. */
static void move_kept(struct real *real, enum mem_access_kind kind, float *values) {
  struct compute *compute = real->compute;
  const struct layer_accesses *layer = &compute->partition->accesses[compute->layer];
  const struct mem_accesses *accesses = compute_accesses(compute);
  bool stores = kind == MEM_WRITE || kind == MEM_SAVE_INPUT || kind == MEM_STORE_DEFERRED;
  enum activity before = stopwatch_switch(compute->server->ctx.watch, ACTIVITY_MEMORY);
  for (const struct mem_access *access = accesses->list; access < accesses->list + accesses->count;
       access++) {
    if (access->kind != kind ||
        layer->buffers[layer->views[access->detail].buffer].use != USE_ACTIVATIONS)
      continue;
    struct span span = compute_view(compute, layer->views[access->detail]);
    if (span.bytes > 0 && stores)
      compute_store(compute, span, values);
    else if (span.bytes > 0)
      compute_load(compute, span, values);
  }
  stopwatch_switch(compute->server->ctx.watch, before);
}

/* Collective: makes the pass's gathers of weights, or its reduce-scatters of gradients. */
static void move_sharded_state(struct compute *compute, enum mem_access_kind kind) {
  const struct mem_accesses *accesses = compute_accesses(compute);
  for (const struct mem_access *access = accesses->list; access < accesses->list + accesses->count;
       access++)
    if (access->kind == kind && compute_makes(compute, access))
      compute_communicate(compute, access);
}

/* The forward operations work on the residual stream, which now holds a gradient. */
static void recompute_layer(struct real *real) {
  struct rows set_aside = {real->set_aside, real->shape->hidden};
  copy_rows(real, set_aside, residual_rows(real));
  move_kept(real, MEM_LOAD_INPUT, real->compute->boundary);
  run_forward(real);
  move_kept(real, MEM_WRITE, real->saved);
  copy_rows(real, residual_rows(real), set_aside);
}

static void run_layer(struct compute *compute) {
  struct real *real = compute->scratch;
  enum pass_kind pass = compute->pass.kind;
  const struct mem_accesses *accesses = compute_accesses(compute);
  real->compute = compute;
  real->layer = &compute->partition->model->layers[compute->layer];
  real->next_access = accesses->list;

  /* Before each product, the OpenMP build of OpenBLAS takes its number of threads from the OpenMP
   * runtime, which keeps that number for each thread. */
  if (real->omp_set_num_threads)
    real->omp_set_num_threads(1);

  move_sharded_state(compute, MEM_GATHER_WEIGHTS);
  if (accesses_include(accesses, MEM_READ_TOKENS))
    compute_load_tokens(compute);
  if (pass == PASS_FORWARD) {
    move_kept(real, MEM_SAVE_INPUT, compute->boundary);
    run_forward(real);
    move_kept(real, MEM_WRITE, real->saved);
  } else {
    if (accesses_include(accesses, MEM_LOAD_INPUT))
      recompute_layer(real);
    move_kept(real, MEM_READ, real->saved);
    move_kept(real, MEM_LOAD_DEFERRED, real->deferred);
    run_backward(real);
    move_kept(real, MEM_STORE_DEFERRED, real->deferred);
  }
  move_sharded_state(compute, MEM_SCATTER_GRADIENTS);

  /* Every layer's output is rounded, so that results do not depend on where the pipeline is cut. */
  if (real->shape->bf16 && pass != PASS_WEIGHT_GRADIENT)
    bf16_round(compute->boundary, real->tokens * real->shape->hidden);
}

const struct compute_backend backend_real = {.name = "real",
                                             .has_loss = true,
                                             .activity = ACTIVITY_COMPUTE,
                                             .allocate = allocate,
                                             .run_layer = run_layer};
