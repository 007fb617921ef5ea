#include "workload/compute/arithmetic.h"

#include <cblas.h>

const char *const site_names[] = {"matmul", "attention", "norm", "optimizer", NULL};

uint64_t operation_depth(const struct operation *operation) {
  if (!operation->is_product)
    return 1;
  return operation->transposes[0] ? operation->inputs[0].rows : operation->inputs[0].columns;
}

static void multiply(const struct operation *operation, struct matrix output) {
  const struct matrix *left = &operation->inputs[0];
  const struct matrix *right = &operation->inputs[1];
  cblas_sgemm(CblasRowMajor, operation->transposes[0] ? CblasTrans : CblasNoTrans,
              operation->transposes[1] ? CblasTrans : CblasNoTrans, (int)output.rows,
              (int)output.columns, (int)operation_depth(operation), operation->scale, left->data,
              (int)left->stride, right->data, (int)right->stride,
              operation->output_use == OUTPUT_OVERWRITTEN ? 0 : 1, output.data, (int)output.stride);
}

void arithmetic_compute(const struct arithmetic *arithmetic, const struct operation *operation,
                        struct matrix output, bool is_repeat) {
  if (operation->is_product)
    multiply(operation, output);
  else
    operation->compute(operation, output);
  if (arithmetic->observer)
    arithmetic->observer->on_result(arithmetic->observer_context, operation, output, is_repeat);
}

bool arithmetic_run(const struct arithmetic *arithmetic, const struct operation *operation) {
  bool kept = true;
  if (arithmetic->checker)
    kept = arithmetic->checker->run(arithmetic->checker_context, arithmetic, operation);
  else
    arithmetic_compute(arithmetic, operation, operation->output, false);
  if (arithmetic->observer)
    arithmetic->observer->on_end(arithmetic->observer_context, kept);
  return kept;
}

bool arithmetic_watches_block(const struct arithmetic *arithmetic, uint64_t round) {
  if (arithmetic->observer && arithmetic->observer->watches_optimizer(arithmetic->observer_context))
    return true;
  return arithmetic->checker &&
         arithmetic->checker->checks_block(arithmetic->checker_context, round);
}
