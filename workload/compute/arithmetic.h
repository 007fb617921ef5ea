/* The one path by which a rank runs its heavy arithmetic: matrix products, norms and AdamW.
 *
 * An operation is a function of its inputs alone, so it can be run again into another buffer. The
 * detectors wrap each operation, and the fault injector sees each result as it is made. Neither
 * knows of the other. */
#pragma once

#include "workload/model/layer_ops.h"

/* Products with a weight matrix or for its gradient; the products within attention; norms, forward
 * and backward; and AdamW's update. */
enum site { SITE_MATMUL, SITE_ATTENTION, SITE_NORM, SITE_OPTIMIZER, SITE_COUNT };
extern const char *const site_names[SITE_COUNT + 1];

/* Row-major, with rows that lie `stride` floats apart. */
struct matrix {
  float *data;
  uint64_t rows, columns, stride;
};

static inline struct matrix matrix_dense(const float *data, uint64_t rows, uint64_t columns) {
  return (struct matrix){(float *)data, rows, columns, columns};
}

/* What an operation does with the values that its output held. */
enum output_use {
  OUTPUT_OVERWRITTEN,
  OUTPUT_CLEARED, /* it adds to them, but they are zeros */
  OUTPUT_READ,
};

enum { OPERATION_MAX_INPUTS = 3 };

struct operation {
  enum site site;
  const struct tensor *tensor; /* the matrix or gain that it is for, or NULL */
  enum pass_kind pass;         /* 0 in the optimizer */
  uint64_t number;             /* the same whenever the step is run again */
  uint64_t round;              /* in the optimizer, of the block that is being updated */
  struct matrix inputs[OPERATION_MAX_INPUTS]; /* as they are stored; unused ones are empty */
  struct matrix output;
  enum output_use output_use;
  bool is_causal; /* the output above its diagonal is never used */

  /* A product gives `scale` times inputs[0] times inputs[1], each perhaps transposed. */
  bool is_product, transposes[2];
  float scale;

  /* Any other operation is computed by this, into `output` or a buffer of the same shape. */
  void (*compute)(const struct operation *operation, struct matrix output);
  const void *context;
};

/* The multiplications that go into one value of the output: a product's inner dimension, or 1. */
uint64_t operation_depth(const struct operation *operation);

/* The hooks through which the fault injector follows the arithmetic. */
struct result_observer {
  /* Comes after each computation. `is_repeat` says that a detector asked for it. */
  void (*on_result)(void *context, const struct operation *operation, struct matrix output,
                    bool is_repeat);
  /* Comes last. `kept` is false if a detector has rejected the result on the spot. */
  void (*on_end)(void *context, bool kept);
  bool (*watches_optimizer)(const void *context);
};

struct arithmetic;

/* The hooks of the detectors. */
struct operation_checker {
  /* Runs the operation with arithmetic_compute(). Returns false if its result must not be stored,
   * which only happens in the optimizer. */
  bool (*run)(void *context, const struct arithmetic *arithmetic,
              const struct operation *operation);
  bool (*checks_block)(const void *context, uint64_t round);
};

struct arithmetic {
  const struct result_observer *observer; /* or NULL */
  void *observer_context;
  const struct operation_checker *checker; /* or NULL */
  void *checker_context;
};

/* Returns false if a detector has rejected the result. */
bool arithmetic_run(const struct arithmetic *arithmetic, const struct operation *operation);

/* Computes an operation, with no check. */
void arithmetic_compute(const struct arithmetic *arithmetic, const struct operation *operation,
                        struct matrix output, bool is_repeat);

/* Whether the update of a round's block must go through arithmetic_run(). If not, it may use the
 * fused kernels, whose results never leave the registers. */
bool arithmetic_watches_block(const struct arithmetic *arithmetic, uint64_t round);
