/* The layers of a decoder-only transformer: its input embedding, the layer that it repeats, and its
 * output head. */
#include "workload/model/layers/layer_kinds.h"

static uint64_t table_width(const struct shape *shape) {
  return shape->embedding_width ? shape->embedding_width : shape->hidden;
}

static void normalize_residual(struct builder *builder, const char *module) {
  builder_norm_to(builder, module, builder->residual, builder->residual, builder->shape->hidden);
}

/* Looks tokens up in a table of another width than the residual stream, and projects them. */
static void add_projected_tokens(struct builder *builder, struct tensor table) {
  int rows = builder_activation(builder, ACTIVATION_PROJECTED, table.columns);
  builder_op(builder, OP_LOOKUP, NO_ACTIVATION, NO_ACTIVATION, rows, SAVES_OUTPUT);
  builder_tensor(builder, builder->names->tokens, table);
  builder_linear(builder, builder->names->project_in, rows, builder->residual, false);
}

/* A table of tokens, and in some architectures a table of positions or a norm. */
void layer_add_embedding(struct builder *builder) {
  const struct shape *shape = builder->shape;
  const struct module_names *names = builder->names;
  struct tensor tokens = {
      .form = FORM_TABLE, .rows = shape->vocabulary, .columns = table_width(shape)};
  bool projected = shape->embedding_width > 0;
  if (projected)
    add_projected_tokens(builder, tokens);
  if (!projected || shape->positions)
    builder_op(builder, shape_is_embedding(shape) ? OP_SPARSE_ADD : OP_LOOKUP, NO_ACTIVATION,
               NO_ACTIVATION, builder->residual, 0);
  if (!projected)
    builder_tensor(builder, names->tokens, tokens);
  if (shape->positions)
    builder_tensor(builder, names->positions,
                   (struct tensor){.form = FORM_TABLE,
                                   .rows = shape->positions,
                                   .columns = shape->hidden,
                                   .by_position = true});
  if (names->embedding_norm)
    normalize_residual(builder, names->embedding_norm);
}

static void add_any_attention(struct builder *builder, int input) {
  if (shape_has_linear_attention(builder->shape, builder->layer_index - 1))
    layer_add_linear_attention(builder, input);
  else if (builder->shape->latent.kv_rank)
    layer_add_latent_attention(builder, input);
  else
    layer_add_attention(builder, input);
}

static void add_feed_forward(struct builder *builder, int input) {
  if (shape_has_experts(builder->shape, builder->layer_index - 1))
    layer_add_experts(builder, input);
  else
    layer_add_mlp(builder, input);
}

/* One block of a sequential layer, with its norm if it has one. */
static void add_block(struct builder *builder, const char *norm,
                      void (*add)(struct builder *builder, int input)) {
  bool norm_after_add = builder->shape->norm_after_add;
  add(builder, norm && !norm_after_add ? builder_norm(builder, norm) : builder->residual);
  if (norm && norm_after_add)
    normalize_residual(builder, norm);
}

static void add_parallel_blocks(struct builder *builder) {
  const struct module_names *names = builder->names;
  bool two_norms = builder->shape->parallel_norms == 2;
  int attention_input =
      builder_norm(builder, two_norms ? names->parallel_attention_norm : names->attention_norm);
  int mlp_input = two_norms ? builder_norm(builder, names->parallel_mlp_norm) : attention_input;
  add_any_attention(builder, attention_input);
  add_feed_forward(builder, mlp_input);
}

void layer_add_decoder(struct builder *builder) {
  if (builder->shape->parallel_norms) {
    add_parallel_blocks(builder);
  } else {
    add_block(builder, builder->names->attention_norm, add_any_attention);
    add_block(builder, builder->names->mlp_norm, add_feed_forward);
  }
}

/* The final norm, the projection to logits, and the loss. */
void layer_add_output_head(struct builder *builder) {
  const struct shape *shape = builder->shape;
  const struct module_names *names = builder->names;
  int input = shape->final_norm ? builder_norm(builder, names->final_norm) : builder->residual;
  if (shape->embedding_width) {
    int projected = builder_activation(builder, ACTIVATION_PROJECTED, shape->embedding_width);
    builder_linear(builder, names->project_out, input, projected, false);
    input = projected;
  }
  int logits = builder_activation(builder, ACTIVATION_PROJECTED, shape->vocabulary);
  builder_op(builder, OP_LINEAR, input, NO_ACTIVATION, logits,
             shape->embedding_width ? SAVES_INPUTS : 0);
  builder_tensor(builder, names->head,
                 (struct tensor){.form = FORM_MATRIX,
                                 .rows = shape->vocabulary,
                                 .columns = table_width(shape),
                                 .is_head = true,
                                 .alias = shape->tied});
  if (shape->architecture->bias.head)
    builder_tensor(builder, names->head,
                   (struct tensor){.form = FORM_BIAS, .rows = 1, .columns = shape->vocabulary});
  builder_op(builder, OP_LOSS, logits, NO_ACTIVATION, logits, SAVES_OUTPUT);
}
