/* The calls with which a layer is described: each appends a tensor, an activation or an operation.
 * Activations are passed by their index in the layer. A failure is recorded in the builder,
 * which then appends no more tensors or operations, so a description needs no error checks. */
#pragma once

#include "workload/model/model.h"

struct builder {
  const struct shape *shape;
  const struct module_names *names;
  struct model *model;
  struct model_layer *layer; /* the one being described */
  uint32_t layer_index;
  int residual;    /* the activation that holds the residual stream at this point */
  char prefix[72]; /* goes before the name of each new tensor */
  uint32_t expert; /* the `expert` of each new tensor */
  bool ok;         /* false after a failure, which `error` describes */
  struct error *error;
};

struct module_path {
  char text[56];
};

/* "PARENT.CHILD", or "CHILD" if `parent` is NULL. */
struct module_path module_join(const char *parent, const char *child);

int builder_activation(struct builder *builder, enum activation_kind kind, uint64_t width);

/* Starts the next point of the residual stream, for a projection to add its output into. */
int builder_next_residual(struct builder *builder);

/* Appends an operation, which owns the tensors that are appended until the next operation. */
void builder_op(struct builder *builder, enum op_kind kind, int input, int second_input, int output,
                unsigned saves);

/* Appends attention. Rotary positions apply to the first `rotated_columns` of `qkv`, and its last
 * `key_value_columns` are the keys and values. */
void builder_attention(struct builder *builder, int qkv, int attended, uint64_t rotated_columns,
                       uint64_t key_value_columns);

/* Appends `tensor`, whose form, rows, columns and flags are set, as "PREFIXMODULE.weight". */
void builder_tensor(struct builder *builder, const char *module, struct tensor tensor);

/* Appends a tensor of FORM_OTHER, whose name gets no ".weight". */
void builder_parameter(struct builder *builder, const char *name, uint64_t rows, uint64_t columns);

/* Appends a matrix, and its bias if it has one. */
void builder_matrix(struct builder *builder, const char *module, uint64_t inputs, uint64_t outputs,
                    bool bias);

/* These append a linear operation with one matrix. builder_linear() takes the matrix's size from
 * the widths of the two activations. */
void builder_projection(struct builder *builder, const char *module, int input, int output,
                        uint64_t inputs, uint64_t outputs, bool bias);
void builder_linear(struct builder *builder, const char *module, int input, int output, bool bias);

/* Appends a norm of the residual stream, and returns its output. */
int builder_norm(struct builder *builder, const char *module);

/* Appends a norm of any activation, `width` floats at a time. `output` may be `input`. */
void builder_norm_to(struct builder *builder, const char *module, int input, int output,
                     uint64_t width);

/* Appends a norm, in place, of some of an activation's columns. With no `module` it has no
 * parameters. */
void builder_norm_part(struct builder *builder, const char *module, int activation,
                       uint64_t first_column, uint64_t columns, uint64_t width);

/* The activation that a block's last projection writes. It is the next point of the residual
 * stream, unless the block has a post-norm, which builder_end_block() then adds into the stream. */
int builder_block_output(struct builder *builder, const char *post_norm);
void builder_end_block(struct builder *builder, const char *post_norm, int output);
