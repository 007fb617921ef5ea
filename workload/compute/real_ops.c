/* Matrices go through OpenBLAS a panel of rows at a time. A panel is verified into the CPU cache
 * and multiplied from there, so protection costs no second trip to DRAM. Its size depends only on
 * the tensor and the batch, because the same product cut differently gives other bits.
 *
 * Most outputs are cleared here and then added to, because OpenBLAS's own clearing, for a beta of
 * 0, is several times slower than memset(). */
#include "workload/compute/real_ops.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "workload/model/model_slice.h"

enum { MIN_PANEL_BYTES = 32 * 1024, MAX_PANEL_BYTES = 2 * 1024 * 1024, ROWS_PER_TOKEN = 2 };

/* A small panel stays in a nearer cache. But OpenBLAS packs the tokens again for each panel, so
 * more tokens need larger panels to pay for that. Each panel starts on a granule. */
uint64_t real_panel_rows(const struct tensor *tensor, uint64_t tokens) {
  uint64_t row_bytes = tensor->columns * sizeof(float);
  uint64_t multiple = 32;
  while (multiple * row_bytes % tensor->alignment)
    multiple *= 2;
  uint64_t wanted = min_u64(MAX_PANEL_BYTES / row_bytes,
                            max_u64(MIN_PANEL_BYTES / row_bytes, ROWS_PER_TOKEN * tokens));
  return min_u64(tensor->rows, max_u64(1, wanted / multiple) * multiple);
}

uint64_t real_panel_bytes(const struct tensor *tensor, uint64_t tokens) {
  return tensor->form == FORM_TABLE
             ? table_window(tensor, 0).bytes
             : tensor_padded(tensor, real_panel_rows(tensor, tokens) * tensor->columns);
}

static enum activity switch_to(struct real *real, enum activity activity) {
  return stopwatch_switch(real->compute->server->ctx.watch, activity);
}

static void load_weights(struct real *real, uint64_t into, uint64_t bytes, float *out) {
  enum activity before = switch_to(real, ACTIVITY_MEMORY);
  compute_load_weights(real->compute, into, bytes, out);
  switch_to(real, before);
}

/* Adds the panel's first `floats` to a tensor's gradient, from `row` on. A gradient that is not
 * begun is overwritten instead. */
static void accumulate(struct real *real, const struct tensor *tensor, uint64_t row,
                       uint64_t floats) {
  struct compute *compute = real->compute;
  uint64_t offset =
      compute_gradient_offset(compute, tensor) + row * tensor->columns * sizeof(float);
  uint64_t total = tensor_padded(tensor, floats);
  enum activity before = switch_to(real, ACTIVITY_MEMORY);
  memset(real->panel + floats, 0, total - floats * sizeof(float));
  bool adds = compute_adds_gradient(compute, tensor);
  if (adds)
    compute_accumulate(compute, (struct span){REGION_GRADIENTS, offset, total}, real->panel);
  for (uint64_t at = 0; !adds && at < total; at += PIECE_BYTES) {
    struct span piece = {REGION_GRADIENTS, offset + at, min_u64(PIECE_BYTES, total - at)};
    compute_store(compute, piece, real->panel + at / sizeof(float));
  }
  switch_to(real, before);
}

/* The bias of a matrix or the shift of a norm, which is the next tensor; or NULL if it has none. */
static const struct tensor *bias_of(const struct real *real, const struct tensor *tensor) {
  const struct model *model = real->compute->partition->model;
  const struct tensor *next = tensor + 1;
  bool is_last = next == model->tensors + model->tensor_count;
  return !is_last && (next->form == FORM_BIAS || next->form == FORM_SHIFT) ? next : NULL;
}

static void load_vector(struct real *real, const struct tensor *tensor, float *out) {
  compute_acquire(real->compute, tensor);
  load_weights(real, 0, tensor->bytes, out);
  compute_poll(real->compute);
}

static void accumulate_column_sums(struct real *real, const struct tensor *tensor,
                                   struct rows rows) {
  memset(real->panel, 0, tensor->columns * sizeof(float));
  for (uint64_t t = 0; t < real->tokens; t++)
    real->compute->kernels->add(real->panel, rows.data + t * rows.stride, tensor->columns);
  accumulate(real, tensor, 0, tensor->columns);
}

/* `count` columns of all the tokens' rows, from column `first` on. */
static struct matrix token_columns(const struct real *real, struct rows rows, uint64_t first,
                                   uint64_t count) {
  return (struct matrix){rows.data + first, real->tokens, count, rows.stride};
}

static struct operation product_for(const struct tensor *matrix) {
  return (struct operation){.site = SITE_MATMUL, .tensor = matrix, .is_product = true, .scale = 1};
}

void real_multiply(struct real *real, const struct tensor *matrix, bool transpose, struct rows in,
                   struct rows out, bool add) {
  compute_acquire(real->compute, matrix);
  uint64_t most_rows = real_panel_rows(matrix, real->tokens);
  for (uint64_t t = 0; transpose && !add && t < real->tokens; t++)
    memset(out.data + t * out.stride, 0, matrix->rows * sizeof(float));
  for (uint64_t row = 0; row < matrix->rows && !real->compute->halted; row += most_rows) {
    uint64_t rows = min_u64(most_rows, matrix->rows - row);
    load_weights(real, row * matrix->columns * sizeof(float),
                 tensor_padded(matrix, rows * matrix->columns), real->panel);
    struct operation product = product_for(matrix);
    product.inputs[1] = matrix_dense(real->panel, rows, matrix->columns);
    product.transposes[1] = transpose;
    if (transpose) {
      product.inputs[0] = token_columns(real, in, 0, matrix->columns);
      product.output = token_columns(real, out, row, rows);
      product.output_use = add ? OUTPUT_READ : OUTPUT_CLEARED;
    } else {
      product.inputs[0] = token_columns(real, in, row, rows);
      product.output = token_columns(real, out, 0, matrix->columns);
      product.output_use = add || row > 0 ? OUTPUT_READ : OUTPUT_OVERWRITTEN;
    }
    compute_run(real->compute, product);
    compute_poll(real->compute);
  }
}

/* The values need not fill their last granule, so that one goes through the piece buffer. */
void real_all_reduce(struct real *real, float *values, uint64_t count) {
  struct compute *compute = real->compute;
  while (real->next_access->kind != MEM_COLLECTIVE)
    real->next_access++;
  const struct mem_access *access = real->next_access++;
  const struct layer_collective *listed =
      &compute->partition->accesses[compute->layer].collectives[access->detail];
  INVARIANT(listed->kind == COLLECTIVE_ALL_REDUCE && listed->input.bytes == padded_bytes(count));
  uint64_t rest = count % GRANULE_FLOATS;
  uint64_t whole_bytes = (count - rest) * sizeof(float);
  uint64_t input = compute_view(compute, listed->input).offset;
  uint64_t output = compute_view(compute, listed->output).offset;
  uint64_t last_bytes = padded_bytes(rest);

  enum activity before = switch_to(real, ACTIVITY_MEMORY);
  memset(compute->piece, 0, GRANULE_BYTES);
  memcpy(compute->piece, values + count - rest, rest * sizeof(float));
  compute_store(compute, (struct span){REGION_ACTIVATIONS, input, whole_bytes}, values);
  compute_store(compute, (struct span){REGION_ACTIVATIONS, input + whole_bytes, last_bytes},
                compute->piece);
  compute_communicate(compute, access);
  compute_load(compute, (struct span){REGION_ACTIVATIONS, output, whole_bytes}, values);
  compute_load(compute, (struct span){REGION_ACTIVATIONS, output + whole_bytes, last_bytes},
               compute->piece);
  memcpy(values + count - rest, compute->piece, rest * sizeof(float));
  switch_to(real, before);
}

void real_linear_forward(struct real *real, const struct tensor *matrix, struct rows in,
                         struct rows out, bool add, bool only_product) {
  const struct tensor *bias = bias_of(real, matrix);
  real_multiply(real, matrix, !matrix->transposed, in, out, add && !only_product);
  if (!bias)
    return;
  load_vector(real, bias, real->panel);
  for (uint64_t t = 0; !only_product && t < real->tokens; t++)
    real->compute->kernels->add(out.data + t * out.stride, real->panel, bias->columns);
}

void real_linear_weight_gradient(struct real *real, const struct tensor *matrix, struct rows in,
                                 struct rows out_gradient) {
  struct compute *compute = real->compute;
  const struct tensor *bias = bias_of(real, matrix);
  struct rows left = matrix->transposed ? in : out_gradient;
  struct rows right = matrix->transposed ? out_gradient : in;
  uint64_t most_rows = real_panel_rows(matrix, real->tokens);
  for (uint64_t row = 0; row < matrix->rows && !compute->halted; row += most_rows) {
    uint64_t rows = min_u64(most_rows, matrix->rows - row);
    memset(real->panel, 0, rows * matrix->columns * sizeof(float));
    struct operation product = product_for(matrix);
    product.inputs[0] = token_columns(real, left, row, rows);
    product.inputs[1] = token_columns(real, right, 0, matrix->columns);
    product.transposes[0] = true;
    product.output = matrix_dense(real->panel, rows, matrix->columns);
    product.output_use = OUTPUT_CLEARED;
    compute_run(compute, product);
    accumulate(real, matrix, row, rows * matrix->columns);
    compute_poll(compute);
  }
  if (bias)
    accumulate_column_sums(real, bias, out_gradient);
}

static float mean_of(const float *values, uint64_t count) {
  float sum = 0;
  for (uint64_t i = 0; i < count; i++)
    sum += values[i];
  return sum / (float)count;
}

/* Scales a row to unit mean square, after centring it for a LayerNorm. Returns the factor.
 *
 * If the squares overflow, the factor is 0 and the row is wiped without a trace. PyTorch's RMSNorm
 * does just that, but the running variance in its LayerNorm turns into NaN. */
static float standardise(const struct real *real, bool is_layer_norm, const float *restrict in,
                         float *restrict out) {
  uint64_t width = real->shape->hidden;
  float mean = is_layer_norm ? mean_of(in, width) : 0;
  for (uint64_t i = 0; i < width; i++)
    out[i] = in[i] - mean;
  float square = real->compute->kernels->dot(out, out, width) / (float)width;
  float factor = 1 / sqrtf(square + (float)real->shape->norm_eps);
  if (is_layer_norm && isinf(square))
    factor = NAN;
  for (uint64_t i = 0; i < width; i++)
    out[i] *= factor;
  return factor;
}

/* The inputs of a norm. The third is its shift, or in the backward pass its output's gradient. */
enum { NORM_INPUT, NORM_GAIN, NORM_SHIFT, NORM_GRADIENT = NORM_SHIFT };

static struct operation norm_of(const struct real *real, const struct tensor *gain,
                                const float *in) {
  uint64_t width = real->shape->hidden;
  return (struct operation){.site = SITE_NORM,
                            .tensor = gain,
                            .inputs = {[NORM_INPUT] = matrix_dense(in, real->tokens, width),
                                       [NORM_GAIN] = matrix_dense(real->gain, 1, width)},
                            .context = real};
}

static void normalise(const struct operation *norm, struct matrix output) {
  const struct real *real = norm->context;
  bool is_layer_norm = bias_of(real, norm->tensor) != NULL;
  uint64_t width = output.columns;
  for (uint64_t t = 0; t < output.rows; t++) {
    float *restrict out = output.data + t * output.stride;
    standardise(real, is_layer_norm, norm->inputs[NORM_INPUT].data + t * width, out);
    for (uint64_t i = 0; i < width; i++)
      out[i] = out[i] * real->gain[i] + real->shift[i];
  }
}

void real_norm_forward(struct real *real, const struct tensor *gain, const float *in) {
  const struct tensor *shift = bias_of(real, gain);
  load_vector(real, gain, real->gain);
  if (shift) /* otherwise real->shift stays zero */
    load_vector(real, shift, real->shift);
  struct operation norm = norm_of(real, gain, in);
  norm.inputs[NORM_SHIFT] = matrix_dense(real->shift, 1, real->shape->hidden);
  norm.output = matrix_dense(real->normed, real->tokens, real->shape->hidden);
  norm.compute = normalise;
  compute_run(real->compute, norm);
}

/* Whether PyTorch's gradient of a norm overflows on this row. Ours cannot, since it works from the
 * standardised row. PyTorch works from the input: it sums the input's products with the gradient,
 * and doubles the input to differentiate the square. */
static bool gradient_overflows(const struct real *real, const float *in, const float *gradient,
                               float factor) {
  uint64_t width = real->shape->hidden;
  bool squares_overflowed = factor == 0;
  for (uint64_t i = 0; squares_overflowed && i < width; i++)
    if (isinf(2 * in[i]))
      return true;
  return !isfinite(real->compute->kernels->dot(gradient, in, width));
}

/* Adds the input's gradient to `output`, and leaves the gain's in the panel. */
static void differentiate_norm(const struct operation *norm, struct matrix output) {
  const struct real *real = norm->context;
  bool is_layer_norm = bias_of(real, norm->tensor) != NULL;
  uint64_t width = output.columns;
  float *restrict gain_gradient = memset(real->panel, 0, width * sizeof(float));
  float *restrict scaled = real->scaled;
  for (uint64_t t = 0; t < output.rows; t++) {
    const float *in = norm->inputs[NORM_INPUT].data + t * width;
    const float *restrict gradient = norm->inputs[NORM_GRADIENT].data + t * width;
    float *restrict standard = real->normed + t * width;
    float factor = standardise(real, is_layer_norm, in, standard);
    for (uint64_t i = 0; i < width; i++) {
      gain_gradient[i] += gradient[i] * standard[i];
      scaled[i] = gradient[i] * real->gain[i];
    }
    float mean = is_layer_norm ? mean_of(scaled, width) : 0;
    float along = real->compute->kernels->dot(scaled, standard, width) / (float)width;
    if (gradient_overflows(real, in, scaled, factor))
      along = NAN;
    for (uint64_t i = 0; i < width; i++)
      output.data[t * output.stride + i] += factor * (scaled[i] - mean - standard[i] * along);
  }
}

void real_norm_backward(struct real *real, const struct tensor *gain, const float *in,
                        float *in_gradient) {
  const struct tensor *shift = bias_of(real, gain);
  uint64_t width = real->shape->hidden;
  float *out_gradient = real->gradients[ACTIVATION_NORMED];
  if (shift)
    accumulate_column_sums(real, shift, (struct rows){out_gradient, width});
  struct operation norm = norm_of(real, gain, in);
  norm.inputs[NORM_GRADIENT] = matrix_dense(out_gradient, real->tokens, width);
  norm.output = matrix_dense(in_gradient, real->tokens, width);
  norm.output_use = OUTPUT_READ;
  norm.compute = differentiate_norm;
  compute_run(real->compute, norm);
  accumulate(real, gain, 0, width);
}

void real_table_forward(struct real *real, const struct tensor *table) {
  struct compute *compute = real->compute;
  compute_acquire(compute, table);
  enum activity before = switch_to(real, ACTIVITY_MEMORY);
  for (uint64_t t = 0; t < real->tokens; t++) {
    struct row_window window = table_window(table, compute_row(compute, table, t));
    compute_load_weights(compute, window.offset, window.bytes, real->panel);
    /* Every rank of the tensor axis has all positions, and the sum must have them once. */
    if (table->by_position ? compute->server->ctx.place.tensor == 0
                           : compute_has_row(compute, table, t))
      compute->kernels->add(compute->boundary + t * table->columns, real->panel + window.row_at,
                            table->columns);
  }
  switch_to(real, before);
  compute_poll(compute);
}

void real_table_backward(struct real *real, const struct tensor *table, const float *out_gradient) {
  struct compute *compute = real->compute;
  uint64_t start = compute_gradient_offset(compute, table);
  enum activity before = switch_to(real, ACTIVITY_MEMORY);
  if (!compute_adds_gradient(compute, table) && !compute->halted)
    region_store_zeros(&compute->server->ctx.memory->regions[REGION_GRADIENTS], start,
                       table->bytes);
  for (uint64_t t = 0; t < real->tokens; t++) {
    uint64_t row = compute_row(compute, table, t);
    struct row_window window = table_window(table, row);
    struct span span = {REGION_GRADIENTS, start + window.offset, window.bytes};
    compute_load(compute, span, real->panel);
    bool is_pad = !table->by_position &&
                  (int64_t)(compute_first_token(compute) + row) == real->shape->pad_token;
    if (compute_has_row(compute, table, t) && !is_pad)
      compute->kernels->add(real->panel + window.row_at, out_gradient + t * table->columns,
                            table->columns);
    compute_store(compute, span, real->panel);
  }
  switch_to(real, before);
}

static void loss_of_whole_vocabulary(struct real *real, struct rows logits, float share) {
  struct compute *compute = real->compute;
  for (uint64_t t = 0; t < real->tokens; t++) {
    float *row = logits.data + t * logits.stride;
    uint32_t target = compute_target(compute, t);
    float logit = row[target];
    compute->loss_sum += compute->kernels->softmax(row, logits.stride) - logit;
    row[target] -= 1;
    for (uint64_t i = 0; i < logits.stride; i++)
      row[i] *= share;
    compute_poll(compute);
  }
}

/* Each rank takes a softmax of its own logits. Three all-reduces then give the log of the whole sum
 * of exponentials, and the target's logit. Padding at the vocabulary's end takes no part. */
static void loss_of_split_vocabulary(struct real *real, struct rows logits, float share) {
  struct compute *compute = real->compute;
  uint64_t first = compute_first_token(compute);
  uint64_t vocabulary = model_whole(compute->partition->model)->shape.vocabulary;
  uint64_t count = min_u64(logits.stride, vocabulary - min_u64(vocabulary, first));
  float *largest = real->token_sums;
  float *target_logits = largest + real->tokens;
  float *totals = target_logits + real->tokens;
  float *own = totals + real->tokens;
  for (uint64_t t = 0; t < real->tokens; t++) {
    float *row = logits.data + t * logits.stride;
    uint64_t target = compute_target(compute, t) - first;
    target_logits[t] = target < count ? row[target] : 0;
    largest[t] = own[t] = count ? compute->kernels->softmax(row, count) : -INFINITY;
    memset(row + count, 0, (logits.stride - count) * sizeof *row);
    compute_poll(compute);
  }
  real_all_reduce(real, largest, real->tokens);
  real_all_reduce(real, target_logits, real->tokens);
  for (uint64_t t = 0; t < real->tokens; t++)
    totals[t] = own[t] = expf(own[t] - largest[t]);
  real_all_reduce(real, totals, real->tokens);
  for (uint64_t t = 0; t < real->tokens; t++) {
    float *row = logits.data + t * logits.stride;
    uint64_t target = compute_target(compute, t) - first;
    float scale = share * own[t] / totals[t];
    for (uint64_t i = 0; i < count; i++)
      row[i] *= scale;
    if (target < count)
      row[target] -= share;
    if (first == 0)
      compute->loss_sum += largest[t] + logf(totals[t]) - target_logits[t];
  }
}

void real_loss(struct real *real, struct rows logits) {
  struct compute *compute = real->compute;
  const struct partition *partition = compute->partition;
  float share = 1 / (float)partition_step_targets(partition);
  if (partition->model->is_tensor_slice)
    loss_of_split_vocabulary(real, logits, share);
  else
    loss_of_whole_vocabulary(real, logits, share);
  /* The sum is a double only for precision. PyTorch's is a float, and would have overflowed. */
  if (compute->loss_sum > FLT_MAX)
    compute->loss_sum = INFINITY;
}
