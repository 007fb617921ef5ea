/* A training framework, as data: for each kind of operation, the kernels that its forward and its
 * backward pass launch, and the tensors that each kernel reads and writes. Nothing says what is
 * saved. A tensor is saved if the forward pass writes it and the backward pass reads it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The tensors of an operation. A kernel skips any that its operation does not have. */
enum kernel_operand {
  NO_OPERAND,
  INPUT,
  SECOND_INPUT, /* a gate, an addend, or other ranks' keys and values */
  OUTPUT,
  INPUT_GRADIENT,
  SECOND_INPUT_GRADIENT,
  OUTPUT_GRADIENT,
  TOKENS,
  WEIGHTS,
  WEIGHT_GRADIENTS, /* of all but biases */
  BIAS_GRADIENTS,
  SCORES,       /* attention's, which exist only if nothing is recomputed */
  DROPOUT_MASK, /* a byte for each value of the output */
  FIRST_TEMPORARY,
};

/* Further tensors of an operation's own, numbered from 0 for each type. They have as many values as
 * the output, or half as many. Those that are not fp32 are of the precision's type. */
enum { TEMPORARIES_OF_A_TYPE = 16, OPERAND_COUNT = FIRST_TEMPORARY + 3 * TEMPORARIES_OF_A_TYPE };
#define LIKE_OUTPUT(number) (FIRST_TEMPORARY + (number))
#define FP32(number) (FIRST_TEMPORARY + TEMPORARIES_OF_A_TYPE + (number))
#define HALF_SIZE(number) (FIRST_TEMPORARY + 2 * TEMPORARIES_OF_A_TYPE + (number))

/* Marks a read of only half of a tensor. */
enum { READS_HALF = 128 };
#define HALF_OF(operand) ((operand) | READS_HALF)

struct kernel {
  const char *name;
  uint8_t reads[7], writes[4]; /* each ends at NO_OPERAND */
  bool is_cast;                /* between fp32 and the precision's type, so under fp32 it is free */
};

/* Each list of kernels ends at one with no name. If the backward pass writes no gradient for an
 * input, that input's gradient is the output's. */
struct recipe {
  const struct kernel *forward, *backward;
  bool gradient_replaces_input; /* the input's buffer ends up holding its gradient */
};
#define KERNELS(...) ((const struct kernel[]){__VA_ARGS__, {0}})

enum recipe_id {
  RECIPE_LOOKUP,
  RECIPE_RMS_NORM,
  RECIPE_LAYER_NORM,
  RECIPE_HEAD_NORM, /* an RMSNorm within attention, as of queries and keys */
  RECIPE_LINEAR,
  RECIPE_ROTARY,
  RECIPE_REPEAT_KEYS, /* makes queries, keys and values as wide as the residual stream; optional */
  RECIPE_ATTENTION,
  RECIPE_ACTIVATION,
  RECIPE_UNFUSED_GELU,
  RECIPE_GATED_ACTIVATION,
  RECIPE_RESIDUAL_ADD,
  RECIPE_ROUTE,
  RECIPE_LOSS,
  RECIPE_COUNT,
};

struct framework {
  const struct recipe *recipes[RECIPE_COUNT];
  uint64_t vocabulary_multiple; /* each rank's vocabulary is padded to a multiple of this */
  bool fuses_matrices;          /* queries, keys and values come from one product */
  bool fp32_logits;             /* the head writes them so */
  bool saves_dispatched_tokens; /* the experts keep their own copy of their input */

  /* A weight's gradient is a new dense tensor, which is then added to the sum. Otherwise the kernel
   * adds to the sum itself. The sums are freed after each update. */
  bool makes_gradient_tensors;
  bool shards_as_fsdp2; /* it gathers for every microbatch, and stages collectives in buffers */
};

/* The native framework is NULL. */
static inline bool framework_is_fsdp2(const struct framework *framework) {
  return framework && framework->shards_as_fsdp2;
}

extern const struct framework framework_pytorch, framework_megatron;
