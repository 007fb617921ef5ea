/* The workload's inner loops. They have one source, compiled for each instruction set, and use only
 * integer and element-wise IEEE operations, with sums in a fixed order. So every set gives the same
 * bits. Arrays do not overlap unless they are the same argument. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "memory/element_math.h"
#include "memory/isa.h"

struct kernels {
  void (*add)(float *sum, const float *term, size_t count);
  void (*xor_into)(void *target, const void *source, size_t bytes);

  /* For the `stream` back end. Noise is the sequence of noise_of(), starting at `key`. */
  uint64_t (*fold)(const void *data, size_t bytes); /* the wrapping sum of 64-bit words */
  void (*noise)(float *out, uint32_t key, size_t count);
  void (*add_noise)(float *sum, uint32_t key, size_t count);

  /* For the `real` back end. The backward functions replace pre-activations with their gradients.
   */
  float (*dot)(const float *a, const float *b, size_t count);
  float (*softmax)(float *values, size_t count); /* returns the log of the sum of exponentials */
  /* Gives the sum of each row's values, and of their magnitudes. */
  void (*sum_rows)(const float *values, size_t rows, size_t columns, size_t stride, float *sums,
                   float *magnitudes);
  /* Gives the sum of the squares of each 64 values. */
  void (*sum_squares)(const float *values, size_t groups, float *sums);
  void (*gelu)(float *out, const float *up, size_t count);
  void (*gelu_backward)(float *up, const float *out_gradient, size_t count);
  void (*swiglu)(float *out, const float *gate, const float *up, size_t count);
  void (*swiglu_backward)(float *gate, float *up, const float *out_gradient, size_t count);
};

ISA_DECLARE(struct kernels, kernels);

static inline const struct kernels *kernels_for(enum isa isa) {
  static const struct kernels *const by_isa[ISA_COUNT] = {ISA_EACH(kernels)};
  return by_isa[isa];
}
