/* The description of one layer of a model: its parameter tensors, and its operations in order, each
 * with the activations that it reads, writes and saves for the backward pass.
 *
 * Nothing else knows what a layer does. The `real` back end runs the operations, and
 * workload/access/ derives from them the memory accesses of each pass. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "base/numbers.h"
#include "memory/ecc/code.h"

/* A backward pass computes two gradients. The ZB-H1 schedule makes a separate pass of each. */
enum pass_kind {
  PASS_FORWARD = 1,
  PASS_INPUT_GRADIENT = 2,
  PASS_WEIGHT_GRADIENT = 4,
  PASS_BACKWARD = PASS_INPUT_GRADIENT | PASS_WEIGHT_GRADIENT,
};

enum tensor_form {
  FORM_TABLE,  /* an embedding table, whose rows are looked up */
  FORM_MATRIX, /* the weight of a linear projection */
  FORM_BIAS,   /* the bias of the matrix just before it */
  FORM_GAIN,   /* the weight of a norm */
  FORM_SHIFT,  /* the bias of a LayerNorm */
  FORM_OTHER,  /* a parameter of attention itself, such as its sinks or a convolution */
};

/* A parameter tensor, under its Hugging Face name. */
struct tensor {
  char name[72];
  uint64_t rows, columns; /* a vector is one row */
  enum tensor_form form;
  bool transposed;  /* a matrix stored inputs by outputs, as GPT-2's are */
  bool by_position; /* a table indexed by position in the sequence, not by token */
  bool is_head;     /* the matrix of the output head */
  bool alias;       /* a tied head: it is tensor 0 again, and has no storage of its own */
  uint32_t layer;
  uint32_t expert;    /* 1 + the routed expert that it belongs to, or 0 */
  uint32_t alignment; /* the fp32 bytes that make one whole granule of stored weights */
  uint64_t bytes;     /* in fp32, padded to `alignment` */
  uint64_t start;     /* the padded bytes of all the tensors stored before it */

  /* Of a slice's tensor: see workload/model/model_slice.h. */
  uint32_t whole_index;  /* in the whole model, for the first rank of the expert axis */
  uint32_t whole_stride; /* from there to the next rank's */
  bool three_parts;      /* it has queries, keys and values, and each of them is cut */
};

enum activation_kind {
  ACTIVATION_RESIDUAL,  /* the residual stream at one point; projections add into it */
  ACTIVATION_NORMED,    /* a norm of the residual stream */
  ACTIVATION_QKV,       /* queries, keys and values, side by side */
  ACTIVATION_ATTENDED,  /* the output of attention */
  ACTIVATION_PROJECTED, /* any other output of a projection */
  ACTIVATION_MLP,       /* the output of an MLP's nonlinearity */
  ACTIVATION_KIND_COUNT,
};

/* A (tokens, width) array that passes between operations. Offsets count floats for each token. */
struct activation {
  enum activation_kind kind;
  uint64_t width;
  bool saved;    /* the forward pass keeps it; if not, the backward pass recomputes it */
  bool deferred; /* a separate weight-gradient pass needs it, or needs its gradient */
  uint64_t saved_at, deferred_at;
};

enum { NO_ACTIVATION = -1, LAYER_MAX_ACTIVATIONS = 16 };

enum op_kind {
  OP_LOOKUP,       /* sums a row of each of its tables */
  OP_SPARSE_ADD,   /* reads rows of its table, and later adds to them in place */
  OP_NORM,         /* a LayerNorm if it has a shift, and otherwise an RMSNorm */
  OP_LINEAR,       /* the outputs of its matrices lie side by side */
  OP_ATTENTION,    /* causal self-attention, whose scores are never saved */
  OP_NONLINEARITY, /* element-wise; a second input is its gate */
  OP_ROUTE,        /* chooses each token's experts from the router's scores */
  OP_LOSS,         /* cross-entropy, which overwrites the logits with their gradient */
};

enum { SAVES_INPUTS = 1, SAVES_OUTPUT = 2 };

/* How the tensor axis cuts an operation. One that is cut by its inputs gives partial sums. */
enum op_split { SPLIT_NONE, SPLIT_OUTPUTS, SPLIT_INPUTS };

struct op {
  enum op_kind kind;
  int input, second_input, output;     /* indices of the layer's activations, or NO_ACTIVATION */
  unsigned saves;                      /* SAVES_* flags: what its backward pass cannot recompute */
  uint32_t first_tensor, tensor_count; /* its parameters, among the model's tensors */
  uint32_t expert;                     /* 1 + the routed expert that it belongs to, or 0 */
  enum op_split split;

  /* A norm covers these columns of its input, and attention rotates them. */
  uint64_t first_column, columns;
  /* Of attention: the columns of keys and values, which come last in its input. It is 0 for linear
   * attention, which has no scores. */
  uint64_t key_value_columns;
};

struct model_layer {
  uint64_t first_tensor, tensor_count;
  struct op *ops;
  uint64_t op_count;
  unsigned op_kinds; /* bit k is set if it has an operation of kind k */
  struct activation activations[LAYER_MAX_ACTIVATIONS];
  int activation_count;

  /* Derived from the operations. Deferred floats overwrite saved ones, and are never fewer. */
  uint64_t saved_floats, deferred_floats; /* for each token */
};

static inline uint64_t tensor_elements(const struct tensor *tensor) {
  return tensor->rows * tensor->columns;
}

static inline uint64_t matrix_inputs(const struct tensor *matrix) {
  return matrix->transposed ? matrix->rows : matrix->columns;
}

static inline uint64_t matrix_outputs(const struct tensor *matrix) {
  return matrix->transposed ? matrix->columns : matrix->rows;
}

/* The fp32 bytes that `floats` of the tensor's values take, padded to its alignment. */
static inline uint64_t tensor_padded(const struct tensor *tensor, uint64_t floats) {
  return round_up(floats * sizeof(float), tensor->alignment);
}

/* The name without "model." or "transformer.", which checkpoints of the bare model leave off. */
static inline const char *tensor_short_name(const struct tensor *tensor) {
  return tensor->is_head ? tensor->name : strchr(tensor->name, '.') + 1;
}

/* The bytes of `floats` values, padded to whole granules. */
static inline uint64_t padded_bytes(uint64_t floats) {
  return round_up(floats * sizeof(float), GRANULE_BYTES);
}
