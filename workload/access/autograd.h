/* Lists the memory accesses that PyTorch's autograd would make. It computes nothing.
 *
 * A recipe is a framework's kernels for one operation: see workload/access/framework.h. A forward
 * pass applies one recipe after another and records each on a tape. The backward pass goes through
 * the tape in reverse, and adds up the gradients of whatever was used twice. */
#pragma once

#include "workload/access/exchanges.h"
#include "workload/access/framework.h"
#include "workload/access/weight_gradients.h"

/* Some of the values of one variable, which is a tensor that a kernel wrote. */
struct slice {
  uint32_t variable;
  uint64_t first, count;
};

/* Slices that count as one tensor, such as queries, keys and values. It may be empty. */
enum { MAX_SLICES = 12 };
struct value {
  int count;
  struct slice slices[MAX_SLICES];
};

uint64_t value_size(const struct value *value);
struct value value_part(const struct value *value, uint64_t first, uint64_t count);
struct value value_joined(struct value first, const struct value *second);

struct autograd {
  struct access_builder *builder;
  struct weight_gradients weight_gradients;
  struct variable *variables;
  struct tape_entry *tape;
  uint32_t variable_count, tape_length;
  bool continues; /* the last kernel's result was too small to store, and goes into the next */
};

void autograd_free(struct autograd *autograd);

/* One use of a recipe. */
struct application {
  enum recipe_id recipe;
  struct value input, second_input;
  struct tensor_set tensors;
  uint64_t output_size, scores_size;
  bool fp32_output;
};

/* Runs a recipe's forward kernels, and returns its output. */
struct value autograd_apply(struct autograd *autograd, const struct application *application);

/* Moves a value between ranks or among experts. A size that is not 0 makes a kernel copy the value
 * to that size, before or after the collectives. */
struct movement {
  struct exchanges forward, backward;
  uint64_t size_before, size_after;
  bool is_saved;          /* the backward pass may read the result */
  struct exchanges again; /* if it is not, what makes the result again from the original value */
};
struct value autograd_move(struct autograd *autograd, const struct value *value,
                           const struct movement *movement);

/* These take a tensor of `size` values from the layer before in the pass, and give one to the next.
 */
struct value autograd_take_input(struct autograd *autograd, uint64_t size);
void autograd_give_output(struct autograd *autograd, const struct value *value);

void autograd_add_gradient(struct autograd *autograd, const struct value *value,
                           const struct value *gradient);
struct value autograd_gradient(const struct autograd *autograd, const struct value *value);

/* Runs the backward kernels of all that is on the tape. */
void autograd_backward(struct autograd *autograd);
