/* AdamW as PyTorch defines it: its settings, and its loops for each instruction set. All the loops
 * give the same bits. */
#pragma once

#include "memory/device/gpu_op.h"
#include "memory/fused_access.h"

struct adamw {
  double lr, beta1, beta2, eps, weight_decay;
};

/* Steps count from 1. The struct is in gpu_op.h, because the GPU's kernel takes it too. */
struct adamw_step adamw_for_step(const struct adamw *adamw, uint64_t step);

/* The parameters of a fused update. */
struct adamw_update {
  struct adamw_step step;
  /* Unless the first is NULL, these receive old XOR new of the weights and the two moments. They
   * are aligned to 64 bytes. */
  uint8_t *deltas[OWNED_REGIONS];
};

/* The spans of a fused update, in order. */
enum { ADAMW_WEIGHTS, ADAMW_MOMENT1, ADAMW_MOMENT2, ADAMW_GRADIENTS, ADAMW_ARRAYS };

/* The arrays do not overlap. */
struct adamw_kernels {
  void (*update)(const struct adamw_step *step, float *weights, float *moment1, float *moment2,
                 const float *gradients, size_t count);

  /* The two halves of update(). */
  void (*update_moments)(const struct adamw_step *step, float *moment1, float *moment2,
                         const float *gradients, size_t count);
  void (*update_weights)(const struct adamw_step *step, float *weights, const float *moment1,
                         const float *moment2, size_t count);

  /* update() fused with each code's verifying and encoding, by code_index(). The parameters are a
   * struct adamw_update. */
  fused_kernel *fused[CODE_COUNT];
};

ISA_DECLARE(struct adamw_kernels, adamw_kernels);

const struct adamw_kernels *adamw_kernels_for(enum isa isa);
