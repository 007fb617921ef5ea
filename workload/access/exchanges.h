/* The collectives on activations that tensor, sequence, context and expert parallelism put around
 * an operation, in Megatron's order and sizes. docs/reference/parallelism.md lists them. */
#pragma once

#include "workload/access/access_builder.h"

enum exchange_point {
  ON_INPUT,
  ON_OUTPUT,
  ON_OUTPUT_GRADIENT,
  ON_INPUT_AGAIN, /* in the backward pass, since a gathered input is not saved */
  ON_INPUT_GRADIENT,
};

static inline bool exchange_is_on_output(enum exchange_point point) {
  return point == ON_OUTPUT || point == ON_OUTPUT_GRADIENT;
}

struct exchange {
  enum collective_kind kind;
  enum mesh_axis axis;
  uint64_t values; /* of the larger of its input and its output */
  bool fp32;       /* it is sent as fp32 even under bf16 */
  bool takes_max;
};

struct exchanges {
  struct exchange list[3];
  int count;
};

/* The routed experts of a layer work as one: the tokens are dispatched before the first operation
 * of an expert, and combined after its last. A caller does that once for all experts. */
bool op_dispatches(const struct op *op);
bool op_combines(const struct model_layer *layer, const struct op *op);

/* Whether the operation is the first to read its input on the tensor axis's split side. */
bool op_enters_split(const struct model_layer *layer, const struct op *op);

/* The rows of the residual stream that one rank has. */
uint64_t residual_rows_of(const struct access_options *options);

struct exchanges op_exchanges(const struct access_builder *builder, const struct op *op,
                              enum exchange_point point);

/* The bytes that an exchange's input takes in memory. */
uint64_t exchange_input_bytes(const struct access_builder *builder,
                              const struct exchange *exchange);

/* Appends the collective, from `input` to a new buffer, which it returns. */
struct view exchange_add(struct access_builder *builder, const struct exchange *exchange,
                         struct view input);

/* Appends exchanges whose buffers nothing else uses: each is written, exchanged and read. */
void exchanges_add_alone(struct access_builder *builder, struct exchanges exchanges);
