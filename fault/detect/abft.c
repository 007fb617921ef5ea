#include "fault/detect/abft.h"

#include <cblas.h>
#include <float.h>
#include <math.h>

/* The most that one rounding changes a float, as a share of it. */
#define UNIT_ROUNDOFF (FLT_EPSILON / 2.0)

/* The tolerance, as a multiple of the rounding error that a row's sum typically has at most. */
#define SAFETY_FACTOR 8.0

/* Products that underflow lose an amount that does not depend on their size. */
#define UNDERFLOW_ERROR (16.0 * FLT_MIN)

void abft_allocate(struct abft *abft, const struct kernels *kernels, uint64_t longest_side,
                   struct arena *arena) {
  abft->kernels = kernels;
  abft->ones = arena_alloc(arena, longest_side, sizeof(float));
  abft->right_sums = arena_alloc(arena, longest_side, sizeof(float));
  abft->right_magnitudes = arena_alloc(arena, longest_side, sizeof(double));
  abft->expected = arena_alloc(arena, longest_side, sizeof(float));
  abft->sums = arena_alloc(arena, longest_side, sizeof(float));
  abft->magnitudes = arena_alloc(arena, longest_side, sizeof(float));
  abft->earlier_magnitudes = arena_alloc(arena, longest_side, sizeof(float));
  for (uint64_t i = 0; abft->ones && i < longest_side; i++)
    abft->ones[i] = 1;
}

/* Adds `scale` times the product of an input and a vector to `out`. */
static void add_input_times(const struct operation *product, int input, float scale,
                            const float *vector, float *out) {
  const struct matrix *matrix = &product->inputs[input];
  cblas_sgemv(CblasRowMajor, product->transposes[input] ? CblasTrans : CblasNoTrans,
              (int)matrix->rows, (int)matrix->columns, scale, matrix->data, (int)matrix->stride,
              vector, 1, 1, out, 1);
}

static void sum_output_rows(const struct abft *abft, const struct operation *product, float *sums,
                            float *magnitudes) {
  const struct matrix *output = &product->output;
  abft->kernels->sum_rows(output->data, output->rows, output->columns, output->stride, sums,
                          magnitudes);
}

void abft_prepare(struct abft *abft, const struct operation *product) {
  if (product->output_use == OUTPUT_READ) {
    sum_output_rows(abft, product, abft->expected, abft->earlier_magnitudes);
  } else {
    memset(abft->expected, 0, product->output.rows * sizeof(float));
    memset(abft->earlier_magnitudes, 0, product->output.rows * sizeof(float));
  }
  memset(abft->right_sums, 0, operation_depth(product) * sizeof(float));
  add_input_times(product, 1, 1, abft->ones, abft->right_sums);
  add_input_times(product, 0, product->scale, abft->right_sums, abft->expected);
}

static void sum_right_magnitudes(struct abft *abft, const struct operation *product) {
  const struct matrix *right = &product->inputs[1];
  memset(abft->right_magnitudes, 0, operation_depth(product) * sizeof(double));
  for (uint64_t row = 0; row < right->rows; row++) {
    const float *values = right->data + row * right->stride;
    if (product->transposes[1]) {
      for (uint64_t column = 0; column < right->columns; column++)
        abft->right_magnitudes[column] += fabsf(values[column]);
    } else {
      float sum = 0;
      float magnitude = 0;
      abft->kernels->sum_rows(values, 1, right->columns, 0, &sum, &magnitude);
      abft->right_magnitudes[row] = magnitude;
    }
  }
}

/* The sum of the magnitudes of all the terms in a row's sum, by which its rounding error scales. */
static double magnitude_of_terms(const struct abft *abft, const struct operation *product,
                                 uint64_t row) {
  const struct matrix *left = &product->inputs[0];
  const float *values = left->data + (product->transposes[0] ? row : row * left->stride);
  uint64_t step = product->transposes[0] ? left->stride : 1;
  uint64_t depth = operation_depth(product);
  double sum = 0;
  for (uint64_t k = 0; k < depth; k++)
    sum += fabsf(values[k * step]) * abft->right_magnitudes[k];
  return fabsf(product->scale) * sum + abft->earlier_magnitudes[row];
}

/* A row's own magnitude is at most that of its terms, and is at hand. Nearly all rows pass by it
 * alone, so the terms' is seldom worked out. */
enum abft_finding abft_verify(struct abft *abft, const struct operation *product) {
  double depth = (double)operation_depth(product);
  double width = (double)product->output.columns;
  double tolerance = SAFETY_FACTOR * UNIT_ROUNDOFF * sqrt(depth / width + 1);
  double worst_case = 2 * UNIT_ROUNDOFF * (depth + width + 2);
  enum abft_finding finding = ABFT_AGREES;
  bool has_right_magnitudes = false;
  sum_output_rows(abft, product, abft->sums, abft->magnitudes);
  for (uint64_t row = 0; row < product->output.rows; row++) {
    double difference = fabs((double)abft->sums[row] - abft->expected[row]) - UNDERFLOW_ERROR;
    if (isfinite(abft->magnitudes[row]) && difference <= tolerance * abft->magnitudes[row])
      continue;
    if (!has_right_magnitudes)
      sum_right_magnitudes(abft, product);
    has_right_magnitudes = true;
    double terms = magnitude_of_terms(abft, product, row);
    bool can_judge = terms < FLT_MAX / 16 && isfinite(abft->expected[row]);
    if (!can_judge || difference <= tolerance * terms)
      continue;
    if (!(difference <= worst_case * terms))
      return ABFT_BEYOND_ROUNDING;
    finding = ABFT_DIFFERS;
  }
  return finding;
}
