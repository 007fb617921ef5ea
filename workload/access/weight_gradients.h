/* Lists a framework's reads of weights, and its writes of their gradients: straight into the step's
 * accumulated gradient, or by way of a temporary that is added to it or reduce-scattered. */
#pragma once

#include "workload/access/access_builder.h"

/* The tensors of one kernel. A kernel works on all routed experts at once, so the `count` tensors
 * from `first` come again `repeats` times in all, `stride` tensors apart. */
struct tensor_set {
  uint64_t first, count;
  uint64_t repeats, stride;
};

/* Whether the set has a bias, or with `biases` false whether it has anything else. */
bool tensor_set_has(const struct model *model, struct tensor_set set, bool biases);
void tensor_set_read(struct access_builder *builder, struct tensor_set set, bool with_biases);

/* Under FSDP2, the gradients that wait for their unit's reduce-scatter. */
struct weight_gradients {
  struct access_builder *builder;
  struct unreduced_gradient *unreduced;
  uint32_t count;
};

/* Call it at the start of a backward pass. */
void weight_gradients_begin(struct weight_gradients *gradients, struct access_builder *builder);
void weight_gradients_free(struct weight_gradients *gradients);

/* Has the current kernel write the gradients of a set's biases, or of its other tensors. */
void weight_gradients_write(struct weight_gradients *gradients, struct tensor_set set, bool biases);

/* Ends the pass: reduce-scatters whatever is due, if gradients are sharded. */
void weight_gradients_finish(struct weight_gradients *gradients);

/* Whether the embedding and the head are one FSDP2 unit, which is gathered and reduced as one. */
bool weight_gradients_has_root(const struct access_options *options);
