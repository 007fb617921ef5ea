/* Matrices go through OpenBLAS a panel of rows at a time. A panel is verified into the cache and
 * multiplied from there, so protection costs no second trip to DRAM. Its size depends only on the
 * tensor and the batch, because the same product cut differently gives other bits. */
#include <cblas.h>
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "workload/compute/real.h"

enum { LEAST_PANEL_BYTES = 32 * 1024, MOST_PANEL_BYTES = 2 * 1024 * 1024, ROWS_PER_TOKEN = 2 };

/* A small panel stays in a nearer cache. But OpenBLAS packs the tokens again for each, so the more
 * there are, the more rows it takes to pay for that. Each panel starts on a grain. */
static uint64_t panel_rows(const struct tensor *tensor, uint64_t tokens) {
  uint64_t row_bytes = tensor->columns * sizeof(float);
  uint64_t unit = 32;
  while (unit * row_bytes % tensor->grain)
    unit *= 2;
  uint64_t wanted = min_u64(MOST_PANEL_BYTES / row_bytes,
                            max_u64(LEAST_PANEL_BYTES / row_bytes, ROWS_PER_TOKEN * tokens));
  return min_u64(tensor->rows, max_u64(1, wanted / unit) * unit);
}

uint64_t real_panel_bytes(const struct tensor *tensor, uint64_t tokens) {
  return tensor->form == FORM_TABLE
             ? table_window(tensor, 0).bytes
             : tensor_padded(tensor, panel_rows(tensor, tokens) * tensor->columns);
}

static enum activity switch_to(struct real *real, enum activity activity) {
  return stopwatch_switch(real->compute->server->at.watch, activity);
}

void real_load(struct real *real, enum region_id region, uint64_t offset, uint64_t bytes,
               void *out) {
  enum activity before = switch_to(real, ACTIVITY_MEMORY);
  compute_load(real->compute, region, offset, bytes, out);
  switch_to(real, before);
}

void real_store(struct real *real, enum region_id region, uint64_t offset, uint64_t bytes,
                const void *in) {
  enum activity before = switch_to(real, ACTIVITY_MEMORY);
  compute_store(real->compute, region, offset, bytes, in);
  switch_to(real, before);
}

static void load_weights(struct real *real, uint64_t into, uint64_t bytes, float *out) {
  enum activity before = switch_to(real, ACTIVITY_MEMORY);
  compute_load_weights(real->compute, into, bytes, out);
  switch_to(real, before);
}

/* Adds the panel's first `floats` to a tensor's accumulator, from a row on. */
static void accumulate(struct real *real, const struct tensor *tensor, uint64_t row,
                       uint64_t floats) {
  struct compute *compute = real->compute;
  uint64_t offset = partition_gradients_offset(compute->partition, tensor) +
                    row * tensor->columns * sizeof(float);
  uint64_t total = tensor_padded(tensor, floats);
  enum activity before = switch_to(real, ACTIVITY_MEMORY);
  memset(real->panel + floats, 0, total - floats * sizeof(float));
  if (compute->microbatch > 0)
    compute_accumulate(compute, offset, total, real->panel);
  for (uint64_t at = 0; compute->microbatch == 0 && at < total; at += PIECE_BYTES)
    compute_store(compute, REGION_GRADIENTS, offset + at, min_u64(PIECE_BYTES, total - at),
                  real->panel + at / sizeof(float));
  switch_to(real, before);
}

static const struct tensor *find(const struct real *real, enum part part, enum form form) {
  return model_part(real->compute->partition->model, real->unit, part, form);
}

static void load_vector(struct real *real, const struct tensor *tensor, float *out) {
  compute_acquire(real->compute, tensor);
  load_weights(real, 0, tensor->bytes, out);
  compute_release(real->compute);
}

static void accumulate_vector(struct real *real, const struct tensor *tensor) {
  accumulate(real, tensor, 0, tensor->columns);
}

static void accumulate_column_sums(struct real *real, const struct tensor *tensor,
                                   struct rows rows) {
  memset(real->panel, 0, tensor->columns * sizeof(float));
  for (uint64_t t = 0; t < real->tokens; t++)
    real->compute->kernels->add(real->panel, rows.data + t * rows.stride, tensor->columns);
  accumulate_vector(real, tensor);
}

static bool stored_transposed(const struct real *real, enum part part) {
  return real->shape->family == FAMILY_GPT2 && part != PART_HEAD;
}

/* out = in x matrix, or in x its transpose. */
static void multiply(struct real *real, enum part part, bool transpose, struct rows in,
                     struct rows out, bool add) {
  const struct tensor *matrix = find(real, part, FORM_MATRIX);
  compute_acquire(real->compute, matrix);
  int tokens = (int)real->tokens;
  int columns = (int)matrix->columns;
  uint64_t most_rows = panel_rows(matrix, real->tokens);
  for (uint64_t row = 0; row < matrix->rows && !real->compute->halted; row += most_rows) {
    uint64_t rows = min_u64(most_rows, matrix->rows - row);
    load_weights(real, row * matrix->columns * sizeof(float),
                 tensor_padded(matrix, rows * matrix->columns), real->panel);
    if (transpose)
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, tokens, (int)rows, columns, 1, in.data,
                  (int)in.stride, real->panel, columns, add ? 1 : 0, out.data + row,
                  (int)out.stride);
    else
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, tokens, columns, (int)rows, 1,
                  in.data + row, (int)in.stride, real->panel, columns, add || row > 0 ? 1 : 0,
                  out.data, (int)out.stride);
    comm_poll(real->compute->server->at.comm);
  }
  compute_release(real->compute);
}

void linear_forward(struct real *real, enum part part, struct rows in, struct rows out, bool add) {
  const struct tensor *bias = find(real, part, FORM_BIAS);
  multiply(real, part, !stored_transposed(real, part), in, out, add);
  if (!bias)
    return;
  load_vector(real, bias, real->panel);
  for (uint64_t t = 0; t < real->tokens; t++)
    real->compute->kernels->add(out.data + t * out.stride, real->panel, bias->columns);
}

void linear_input_gradient(struct real *real, enum part part, struct rows out_gradient,
                           struct rows in_gradient, bool add) {
  multiply(real, part, stored_transposed(real, part), out_gradient, in_gradient, add);
}

void linear_weight_gradient(struct real *real, enum part part, struct rows in,
                            struct rows out_gradient) {
  const struct compute *compute = real->compute;
  const struct tensor *matrix = find(real, part, FORM_MATRIX);
  const struct tensor *bias = find(real, part, FORM_BIAS);

  struct rows left = stored_transposed(real, part) ? in : out_gradient;
  struct rows right = stored_transposed(real, part) ? out_gradient : in;
  int columns = (int)matrix->columns;
  uint64_t most_rows = panel_rows(matrix, real->tokens);
  for (uint64_t row = 0; row < matrix->rows && !compute->halted; row += most_rows) {
    uint64_t rows = min_u64(most_rows, matrix->rows - row);
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, (int)rows, columns, (int)real->tokens, 1,
                left.data + row, (int)left.stride, right.data, (int)right.stride, 0, real->panel,
                columns);
    accumulate(real, matrix, row, rows * matrix->columns);
    comm_poll(compute->server->at.comm);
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
static float standardise(const struct real *real, const float *restrict in, float *restrict out) {
  uint64_t width = real->shape->hidden;
  bool is_layer_norm = !shape_is_gated(real->shape);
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

void norm_forward(struct real *real, enum part part, const float *in) {
  const struct tensor *shift = find(real, part, FORM_SHIFT);
  uint64_t width = real->shape->hidden;
  load_vector(real, find(real, part, FORM_GAIN), real->gain);
  if (shift) /* otherwise real->shift stays zero */
    load_vector(real, shift, real->shift);
  for (uint64_t t = 0; t < real->tokens; t++) {
    float *restrict out = real->normed + t * width;
    standardise(real, in + t * width, out);
    for (uint64_t i = 0; i < width; i++)
      out[i] = out[i] * real->gain[i] + real->shift[i];
  }
}

/* Whether PyTorch's gradient of a norm overflows on this row. It works from the input, where ours
 * works from the standardised row, which is never large. It sums the input's products with the
 * gradient, and it doubles the input to differentiate the square. */
static bool gradient_overflows(const struct real *real, const float *in, const float *gradient,
                               float factor) {
  uint64_t width = real->shape->hidden;
  bool overflows = !isfinite(real->compute->kernels->dot(gradient, in, width));
  bool squares_overflowed = factor == 0;
  for (uint64_t i = 0; squares_overflowed && i < width; i++)
    overflows |= isinf(2 * in[i]) != 0;
  return overflows;
}

void norm_backward(struct real *real, enum part part, const float *in, float *in_gradient) {
  const struct tensor *shift = find(real, part, FORM_SHIFT);
  uint64_t width = real->shape->hidden;
  if (shift)
    accumulate_column_sums(real, shift, (struct rows){real->normed_gradient, width});
  float *restrict gain_gradient = memset(real->panel, 0, width * sizeof(float));
  for (uint64_t t = 0; t < real->tokens; t++) {
    float *restrict unit = real->normed + t * width;
    float *restrict gradient = real->normed_gradient + t * width;
    float factor = standardise(real, in + t * width, unit);
    for (uint64_t i = 0; i < width; i++) {
      gain_gradient[i] += gradient[i] * unit[i];
      gradient[i] *= real->gain[i];
    }
    float mean = shift ? mean_of(gradient, width) : 0;
    float along = real->compute->kernels->dot(gradient, unit, width) / (float)width;
    if (gradient_overflows(real, in + t * width, gradient, factor))
      along = NAN;
    for (uint64_t i = 0; i < width; i++)
      in_gradient[t * width + i] += factor * (gradient[i] - mean - unit[i] * along);
  }
  accumulate_vector(real, find(real, part, FORM_GAIN));
}

void table_forward(struct real *real, const struct tensor *table) {
  struct compute *compute = real->compute;
  compute_acquire(compute, table);
  enum activity before = switch_to(real, ACTIVITY_MEMORY);
  for (uint64_t t = 0; t < real->tokens; t++) {
    struct window window = table_window(table, compute_row(compute, table, t));
    compute_load_weights(compute, window.offset, window.bytes, real->panel);
    compute->kernels->add(compute->boundary + t * table->columns, real->panel + window.row_at,
                          table->columns);
  }
  switch_to(real, before);
  compute_release(compute);
}

void table_backward(struct real *real, const struct tensor *table, const float *out_gradient) {
  struct compute *compute = real->compute;
  uint64_t start = partition_gradients_offset(compute->partition, table);
  enum activity before = switch_to(real, ACTIVITY_MEMORY);
  if (compute->microbatch == 0 && !compute->halted)
    region_store_zeros(&compute->server->at.memory->regions[REGION_GRADIENTS], start, table->bytes);
  for (uint64_t t = 0; t < real->tokens; t++) {
    uint64_t row = compute_row(compute, table, t);
    struct window window = table_window(table, row);
    compute_load(compute, REGION_GRADIENTS, start + window.offset, window.bytes, real->panel);
    if ((int64_t)row != real->shape->pad_token)
      compute->kernels->add(real->panel + window.row_at, out_gradient + t * table->columns,
                            table->columns);
    compute_store(compute, REGION_GRADIENTS, start + window.offset, window.bytes, real->panel);
  }
  switch_to(real, before);
}
