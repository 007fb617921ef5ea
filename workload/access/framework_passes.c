#include "workload/access/framework_passes.h"

#include "workload/access/autograd.h"
#include "workload/access/state_accesses.h"

/* One forward pass through a layer's operations. */
struct forward {
  struct autograd *autograd;
  const struct access_builder *builder;
  const struct access_options *options;
  struct value residual;
  struct value activations[LAYER_MAX_ACTIVATIONS];
  bool unread[LAYER_MAX_ACTIVATIONS];          /* a further projection to it adds columns */
  struct value entered[LAYER_MAX_ACTIVATIONS]; /* as the split side of the tensor axis has them */
  struct value dispatched;                     /* the experts' input */
  int dispatched_activation;
};

static uint64_t width_of(const struct forward *forward, int activation) {
  return forward->builder->layer->activations[activation].width;
}

static struct value read_activation(struct forward *forward, int activation) {
  if (activation == NO_ACTIVATION)
    return (struct value){0};
  forward->unread[activation] = false;
  return forward->activations[activation];
}

static struct value sum_of(struct forward *forward, struct value first, struct value second) {
  if (first.count == 0)
    return second;
  return autograd_apply(forward->autograd,
                        &(struct application){.recipe = RECIPE_RESIDUAL_ADD,
                                              .input = first,
                                              .second_input = second,
                                              .output_size = value_size(&first)});
}

static void write_output(struct forward *forward, const struct op *op, struct value output) {
  bool in_place = op->input == op->output;
  if (op->output == NO_ACTIVATION)
    return;
  if (forward->builder->layer->activations[op->output].kind == ACTIVATION_RESIDUAL)
    output = forward->residual = in_place ? output : sum_of(forward, forward->residual, output);
  else if (forward->unread[op->output] && !in_place)
    output = value_joined(forward->activations[op->output], &output);
  forward->activations[op->output] = output;
  forward->unread[op->output] = !in_place;
}

/* The first expert's operation stands for that of every expert. */
static struct tensor_set tensors_of(const struct forward *forward, const struct op *op) {
  const struct model_layer *layer = forward->builder->layer;
  struct tensor_set set = {op->first_tensor, op->tensor_count, 1, 0};
  if (op->expert) {
    set.repeats = experts_held(&forward->options->model->shape.experts);
    for (const struct op *other = layer->ops; other < layer->ops + layer->op_count; other++)
      set.stride += other->expert == 1 ? other->tensor_count : 0;
  }
  return set;
}

static struct movement movement_on_input(const struct forward *forward, const struct op *op) {
  return (struct movement){.forward = op_exchanges(forward->builder, op, ON_INPUT),
                           .backward = op_exchanges(forward->builder, op, ON_INPUT_GRADIENT),
                           .again = op_exchanges(forward->builder, op, ON_INPUT_AGAIN)};
}

static struct value move_output(struct forward *forward, const struct op *op, struct value output) {
  struct movement movement = {.forward = op_exchanges(forward->builder, op, ON_OUTPUT),
                              .backward = op_exchanges(forward->builder, op, ON_OUTPUT_GRADIENT),
                              .is_saved = true};
  if (op_combines(forward->builder->layer, op))
    movement.size_after = residual_rows_of(forward->options) * width_of(forward, op->output);
  return autograd_move(forward->autograd, &output, &movement);
}

static void run_lookup(struct forward *forward, const struct op *op) {
  struct value sum = {0};
  for (uint64_t i = op->first_tensor; i < op->first_tensor + op->tensor_count; i++) {
    uint64_t size = forward->options->tokens * forward->options->model->tensors[i].columns;
    struct application lookup = {
        .recipe = RECIPE_LOOKUP, .tensors = {i, 1, 1, 0}, .output_size = size};
    sum = sum_of(forward, sum, autograd_apply(forward->autograd, &lookup));
  }
  write_output(forward, op, move_output(forward, op, sum));
}

/* Applies a recipe to the operation's columns of `input`, and returns all its columns. */
static struct value apply_to_columns(struct forward *forward, const struct op *op,
                                     struct application application, struct value input) {
  uint64_t rows = max_u64(1, value_size(&input) / width_of(forward, op->input));
  bool is_whole = op->columns == width_of(forward, op->input);
  uint64_t first = rows * op->first_column;
  application.input = value_part(&input, first, is_whole ? UINT64_MAX : rows * op->columns);
  application.output_size = value_size(&application.input);
  struct value output = autograd_apply(forward->autograd, &application);
  struct value after = value_part(&input, first + application.output_size, UINT64_MAX);
  return value_joined(value_joined(value_part(&input, 0, first), &output), &after);
}

static void run_norm(struct forward *forward, const struct op *op) {
  enum activation_kind kind = forward->builder->layer->activations[op->input].kind;
  bool within_attention = op->input == op->output && kind != ACTIVATION_RESIDUAL;
  struct application norm = {.recipe = within_attention ? RECIPE_HEAD_NORM : RECIPE_RMS_NORM,
                             .tensors = tensors_of(forward, op)};
  if (op->tensor_count > 1)
    norm.recipe = RECIPE_LAYER_NORM;
  write_output(forward, op,
               apply_to_columns(forward, op, norm, read_activation(forward, op->input)));
}

static struct value linear_input(struct forward *forward, const struct op *op) {
  const struct access_options *options = forward->options;
  struct value input = read_activation(forward, op->input);
  struct movement movement = movement_on_input(forward, op);
  if (op_dispatches(op)) {
    movement.size_before = value_size(&input) * options->model->shape.experts.per_token;
    movement.is_saved = options->framework->saves_dispatched_tokens;
    forward->dispatched = autograd_move(forward->autograd, &input, &movement);
    forward->dispatched_activation = op->input;
  } else if (op_enters_split(forward->builder->layer, op)) {
    forward->entered[op->input] = autograd_move(forward->autograd, &input, &movement);
  }
  if (op->expert)
    return op->input == forward->dispatched_activation ? forward->dispatched : input;
  return op->split == SPLIT_OUTPUTS ? forward->entered[op->input] : input;
}

static uint64_t linear_rows(const struct access_options *options, const struct op *op) {
  if (op->expert)
    return options->tokens * options->model->shape.experts.per_token;
  return op->split == SPLIT_NONE ? residual_rows_of(options) : options->tokens;
}

/* Each matrix, with the bias after it, is a product of its own unless the framework fuses them. */
static void run_linear(struct forward *forward, const struct op *op) {
  const struct framework *framework = forward->options->framework;
  const struct tensor *tensors = forward->options->model->tensors;
  struct application product = {.recipe = RECIPE_LINEAR, .input = linear_input(forward, op)};
  struct value output = {0};
  for (uint64_t i = op->first_tensor, end = i + op->tensor_count; i < end;) {
    product.tensors = tensors_of(forward, op);
    product.tensors.first = i;
    product.output_size = 0;
    product.fp32_output = tensors[i].is_head && framework->fp32_logits;
    do {
      if (tensors[i].form == FORM_MATRIX)
        product.output_size += linear_rows(forward->options, op) * matrix_outputs(&tensors[i]);
      i++;
    } while (i < end && (framework->fuses_matrices || tensors[i].form != FORM_MATRIX));
    product.tensors.count = i - product.tensors.first;
    struct value columns = autograd_apply(forward->autograd, &product);
    output = value_joined(output, &columns);
  }
  write_output(forward, op, move_output(forward, op, output));
}

static void run_attention(struct forward *forward, const struct op *op) {
  const struct access_options *options = forward->options;
  const struct mesh *mesh = &options->shards->mesh;
  struct movement movement = movement_on_input(forward, op);
  struct application attention = {.recipe = RECIPE_ATTENTION,
                                  .input = read_activation(forward, op->input),
                                  .tensors = tensors_of(forward, op),
                                  .output_size = options->tokens * width_of(forward, op->output)};
  if (op->columns > 0)
    attention.input = apply_to_columns(forward, op, (struct application){.recipe = RECIPE_ROTARY},
                                       attention.input);
  if (op->key_value_columns > 0 && options->framework->recipes[RECIPE_REPEAT_KEYS]) {
    uint64_t size =
        divide_up(3 * options->tokens * options->model->shape.hidden, (uint64_t)mesh->tensor);
    attention.input =
        autograd_apply(forward->autograd, &(struct application){.recipe = RECIPE_REPEAT_KEYS,
                                                                .input = attention.input,
                                                                .output_size = size});
  }
  if (op->key_value_columns == 0) {
    movement.is_saved = true;
    attention.input = autograd_move(forward->autograd, &attention.input, &movement);
  } else if (mesh->context > 1) {
    uint64_t size = value_size(&attention.input);
    uint64_t own = min_u64(size, options->tokens * op->key_value_columns);
    struct value keys_values = value_part(&attention.input, size - own, own);
    attention.second_input = autograd_move(forward->autograd, &keys_values, &movement);
  }
  if (op->key_value_columns > 0 && options->recompute == RECOMPUTE_NONE)
    attention.scores_size =
        options->tokens * options->model->shape.heads * options->seq_len * (uint64_t)mesh->context;
  write_output(forward, op,
               move_output(forward, op, autograd_apply(forward->autograd, &attention)));
}

/* An input that is twice as wide as the output has the gate in its first half. */
static void run_nonlinearity(struct forward *forward, const struct op *op) {
  struct application application = {.input = read_activation(forward, op->input),
                                    .second_input = read_activation(forward, op->second_input),
                                    .tensors = tensors_of(forward, op)};
  if (op->second_input == NO_ACTIVATION &&
      width_of(forward, op->input) == 2 * width_of(forward, op->output)) {
    uint64_t half = value_size(&application.input) / 2;
    application.second_input = value_part(&application.input, 0, half);
    application.input = value_part(&application.input, half, half);
  }
  application.output_size = value_size(&application.input);
  application.second_input = value_part(&application.second_input, 0, application.output_size);
  application.recipe =
      forward->options->model->shape.unfused_gelu ? RECIPE_UNFUSED_GELU : RECIPE_ACTIVATION;
  if (application.second_input.count > 0)
    application.recipe = RECIPE_GATED_ACTIVATION;
  write_output(forward, op, autograd_apply(forward->autograd, &application));
}

/* Routing and the loss end in results that are too small to count. */
static void run_without_output(struct forward *forward, const struct op *op,
                               enum recipe_id recipe) {
  struct application application = {.recipe = recipe,
                                    .input = read_activation(forward, op->input),
                                    .tensors = tensors_of(forward, op)};
  struct exchanges exchanges = op_exchanges(forward->builder, op, ON_INPUT);
  application.output_size = value_size(&application.input);
  exchanges_add_alone(forward->autograd->builder, exchanges);
  forward->autograd->continues |= exchanges.count > 0;
  autograd_apply(forward->autograd, &application);
}

/* Returns the layer's output. The tape then holds this pass alone. */
static struct value run_forward(struct autograd *autograd, struct value input) {
  struct access_builder *builder = autograd->builder;
  const struct model_layer *layer = builder->layer;
  struct forward forward = {.autograd = autograd,
                            .builder = builder,
                            .options = builder->options,
                            .residual = input,
                            .activations = {input},
                            .dispatched_activation = NO_ACTIVATION};
  builder->next_id = FIRST_FORWARD_ID;
  autograd->tape_length = 0;
  autograd->continues = false;
  for (const struct op *op = layer->ops; op < layer->ops + layer->op_count; op++) {
    if (op->expert > 1)
      continue;
    if (op->kind == OP_LOOKUP)
      run_lookup(&forward, op);
    else if (op->kind == OP_NORM)
      run_norm(&forward, op);
    else if (op->kind == OP_LINEAR)
      run_linear(&forward, op);
    else if (op->kind == OP_ATTENTION)
      run_attention(&forward, op);
    else if (op->kind == OP_NONLINEARITY)
      run_nonlinearity(&forward, op);
    else
      run_without_output(&forward, op, op->kind == OP_LOSS ? RECIPE_LOSS : RECIPE_ROUTE);
  }
  return forward.residual;
}

/* An empty view stands for no buffer. */
static void keep_until_now(struct access_builder *builder, struct view view) {
  if (view.bytes > 0)
    access_touch(builder, view);
}

/* FSDP2 frees a unit's weights just before it reduces their gradients. The root unit's head thus
 * stays until the embedding's backward pass is done. */
static void keep_weights(struct access_builder *builder, struct view weights, enum pass_kind pass) {
  const struct model *model = builder->options->model;
  keep_until_now(builder, weights);
  if (pass == PASS_FORWARD || !weight_gradients_has_root(builder->options))
    return;
  if (access_layer_is_last(builder))
    access_buffer(builder, weights)->outlives = true;
  if (access_layer_is_first(builder)) {
    uint64_t bytes = state_gathered_bytes(builder->options, model->layer_count - 1);
    struct buffer *head = access_buffer(builder, state_note_buffer(builder, USE_WEIGHTS, bytes));
    head->inherited = head->one_for_all = true;
  }
}

/* FSDP2 overlaps its collectives with the backward pass. So during a layer's, it still holds the
 * buffer of the reduce-scatter before, and under ZeRO-3 already that of the all-gather after. The
 * emulation runs one at a time in the same buffers, but the peak must count them. */
struct overlapped {
  struct view reducing, prefetched;
};

static struct overlapped note_overlapped(struct access_builder *builder) {
  const struct access_options *options = builder->options;
  uint64_t index = builder->layer_index;
  struct overlapped overlapped = {0};
  if (!framework_is_fsdp2(options->framework) || !state_is_gathered(options->state))
    return overlapped;
  if (index < options->model->shape.layers)
    overlapped.reducing =
        state_note_buffer(builder, USE_GRADIENTS,
                          shards_widen(options->shards, state_gathered_bytes(options, index + 1)));
  access_advance_time(builder);
  if (index > 1 && options->state == STATE_WEIGHT_SHARD)
    overlapped.prefetched =
        state_note_buffer(builder, USE_WEIGHTS, state_gathered_bytes(options, index - 1));
  return overlapped;
}

void framework_list_passes(struct access_builder *builder) {
  struct autograd autograd = {.builder = builder};
  uint64_t size = residual_rows_of(builder->options) * builder->options->model->shape.hidden;
  struct value input = {0};
  struct value gradient = {0};

  access_begin_pass(builder, PASS_FORWARD);
  struct view weights = state_gather_weights(builder, PASS_FORWARD);
  if (!access_layer_is_first(builder))
    input = autograd_take_input(&autograd, size);
  struct value output = run_forward(&autograd, input);
  if (!access_layer_is_last(builder))
    autograd_give_output(&autograd, &output);
  keep_weights(builder, weights, PASS_FORWARD);

  access_begin_pass(builder, PASS_BACKWARD);
  weight_gradients_begin(&autograd.weight_gradients, builder);
  struct view gathered_again = state_gather_weights(builder, PASS_BACKWARD);
  struct overlapped overlapped = note_overlapped(builder);
  if (!access_layer_is_last(builder))
    gradient = autograd_take_input(&autograd, size);
  if (access_layer_is_recomputed(builder))
    output = run_forward(&autograd, input);
  builder->next_id = FIRST_BACKWARD_ID;
  autograd_add_gradient(&autograd, &output, &gradient);
  autograd_backward(&autograd);
  gradient = autograd_gradient(&autograd, &input);
  if (!access_layer_is_first(builder))
    autograd_give_output(&autograd, &gradient);
  keep_weights(builder, gathered_again.bytes > 0 ? gathered_again : weights, PASS_BACKWARD);
  keep_until_now(builder, overlapped.reducing);
  weight_gradients_finish(&autograd.weight_gradients);
  keep_until_now(builder, overlapped.prefetched);
  if (access_layer_is_first(builder))
    state_release_scattered(builder);
  autograd_free(&autograd);
}
