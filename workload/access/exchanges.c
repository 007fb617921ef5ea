#include "workload/access/exchanges.h"

#include "base/heap.h"

bool op_dispatches(const struct op *op) {
  return op->expert && op[-1].expert != op->expert;
}

bool op_combines(const struct model_layer *layer, const struct op *op) {
  return op->expert && (op + 1 == layer->ops + layer->op_count || op[1].expert != op->expert);
}

bool op_enters_split(const struct model_layer *layer, const struct op *op) {
  if (op->kind != OP_LINEAR || op->split != SPLIT_OUTPUTS || op->expert)
    return false;
  for (const struct op *earlier = layer->ops; earlier < op; earlier++)
    if (earlier->split == SPLIT_OUTPUTS && earlier->input == op->input && !earlier->expert)
      return false;
  return true;
}

uint64_t residual_rows_of(const struct access_options *options) {
  return options->tokens /
         (options->sequence_parallel ? (uint64_t)options->shards->mesh.tensor : 1);
}

/* A list as it is made. An exchange along an axis of one rank is left out. */
struct exchange_list {
  const struct access_options *options;
  struct exchanges exchanges;
};

static void append(struct exchange_list *listing, struct exchange exchange) {
  if (mesh_axis_size(&listing->options->shards->mesh, exchange.axis) > 1)
    listing->exchanges.list[listing->exchanges.count++] = exchange;
}

static void append_plain(struct exchange_list *listing, enum collective_kind kind,
                         enum mesh_axis axis, uint64_t values) {
  append(listing, (struct exchange){.kind = kind, .axis = axis, .values = values});
}

/* Gives each rank of the tensor axis all the tokens, which it lacks only if they are split. */
static void spread_tokens(struct exchange_list *listing, uint64_t columns) {
  if (listing->options->sequence_parallel)
    append_plain(listing, COLLECTIVE_ALL_GATHER, AXIS_TENSOR, listing->options->tokens * columns);
}

static void sum_partial_results(struct exchange_list *listing, uint64_t columns) {
  bool scatters = listing->options->sequence_parallel;
  append_plain(listing, scatters ? COLLECTIVE_REDUCE_SCATTER : COLLECTIVE_ALL_REDUCE, AXIS_TENSOR,
               listing->options->tokens * columns);
}

/* Routing is taken to be even, so each rank gets as many tokens as it gives. */
static void list_for_experts(struct exchange_list *listing, bool towards_experts,
                             uint64_t columns) {
  const struct access_options *options = listing->options;
  columns *= options->model->shape.experts.per_token;
  if (!towards_experts)
    sum_partial_results(listing, columns);
  append_plain(listing, COLLECTIVE_ALL_TO_ALL, AXIS_EXPERT, residual_rows_of(options) * columns);
  if (towards_experts)
    spread_tokens(listing, columns);
}

static void list_for_projection(struct exchange_list *listing, const struct model_layer *layer,
                                const struct op *op, enum exchange_point point) {
  const struct tensor *tensor = &listing->options->model->tensors[op->first_tensor];
  uint64_t inputs = matrix_inputs(tensor);
  uint64_t outputs = op->kind == OP_LOOKUP ? tensor->columns : matrix_outputs(tensor);
  bool on_output = exchange_is_on_output(point);
  bool inwards = point != ON_OUTPUT && point != ON_INPUT_GRADIENT;
  if (op->expert) {
    if (point != ON_INPUT_AGAIN && (on_output ? op_combines(layer, op) : op_dispatches(op)))
      list_for_experts(listing, inwards, on_output ? outputs : inputs);
  } else if (on_output ? op->split == SPLIT_INPUTS : op_enters_split(layer, op)) {
    if (inwards)
      spread_tokens(listing, on_output ? outputs : inputs);
    else
      sum_partial_results(listing, on_output ? outputs : inputs);
  }
}

/* Queries stay where they are, and all keys and values come to them. That sends the same bytes as
 * ring attention. Linear attention is a recurrence over the whole sequence, so its ranks trade
 * tokens for heads, and back. */
static void list_for_attention(struct exchange_list *listing, const struct model_layer *layer,
                               const struct op *op, enum exchange_point point) {
  const struct access_options *options = listing->options;
  bool on_output = exchange_is_on_output(point);
  uint64_t keys_values =
      (uint64_t)options->shards->mesh.context * options->tokens * op->key_value_columns;
  if (op->key_value_columns == 0 && point != ON_INPUT_AGAIN)
    append_plain(listing, COLLECTIVE_ALL_TO_ALL, AXIS_CONTEXT,
                 options->tokens * layer->activations[on_output ? op->output : op->input].width);
  else if (op->key_value_columns > 0 && !on_output)
    append_plain(listing,
                 point == ON_INPUT_GRADIENT ? COLLECTIVE_REDUCE_SCATTER : COLLECTIVE_ALL_GATHER,
                 AXIS_CONTEXT, keys_values);
}

/* For each token: the largest logit, the target's logit, and the sum of the exponentials. */
static void list_for_loss(struct exchange_list *listing) {
  for (int i = 0; i < 3; i++)
    append(listing, (struct exchange){COLLECTIVE_ALL_REDUCE, AXIS_TENSOR, listing->options->tokens,
                                      .fp32 = true, .takes_max = i == 0});
}

struct exchanges op_exchanges(const struct access_builder *builder, const struct op *op,
                              enum exchange_point point) {
  struct exchange_list listing = {.options = builder->options};
  if (op->kind == OP_LINEAR || op->kind == OP_LOOKUP)
    list_for_projection(&listing, builder->layer, op, point);
  else if (op->kind == OP_ATTENTION)
    list_for_attention(&listing, builder->layer, op, point);
  else if (op->kind == OP_LOSS && point == ON_INPUT)
    list_for_loss(&listing);
  return listing.exchanges;
}

static bool is_sent_as_bf16(const struct access_builder *builder, const struct exchange *exchange) {
  return builder->options->shards->bf16 && !exchange->fp32;
}

/* Native activations are fp32 in memory, whatever the precision. */
static bool is_widened(const struct access_builder *builder, const struct exchange *exchange) {
  return is_sent_as_bf16(builder, exchange) && !builder->options->framework;
}

static uint64_t members_of(const struct access_builder *builder, const struct exchange *exchange) {
  return (uint64_t)mesh_axis_size(&builder->options->shards->mesh, exchange->axis);
}

/* Except in an all-reduce, all parts must be equal, so each is padded to granules. */
static uint64_t whole_bytes(const struct access_builder *builder, const struct exchange *exchange) {
  bool stored_as_bf16 = is_sent_as_bf16(builder, exchange) && !is_widened(builder, exchange);
  uint64_t bytes = exchange->values * sizeof(float) >> stored_as_bf16;
  uint64_t parts = exchange->kind == COLLECTIVE_ALL_REDUCE ? 1 : members_of(builder, exchange);
  return round_up(bytes, parts * GRANULE_BYTES);
}

uint64_t exchange_input_bytes(const struct access_builder *builder,
                              const struct exchange *exchange) {
  bool is_part = exchange->kind == COLLECTIVE_ALL_GATHER;
  return whole_bytes(builder, exchange) / (is_part ? members_of(builder, exchange) : 1);
}

struct view exchange_add(struct access_builder *builder, const struct exchange *exchange,
                         struct view input) {
  struct layer_accesses *out = builder->out;
  bool is_part = exchange->kind == COLLECTIVE_REDUCE_SCATTER;
  uint64_t output_bytes =
      whole_bytes(builder, exchange) / (is_part ? members_of(builder, exchange) : 1);
  access_advance_time(builder);
  access_touch(builder, input);
  struct layer_collective collective = {
      .kind = exchange->kind,
      .axis = exchange->axis,
      .id = builder->next_id++,
      .widened = is_widened(builder, exchange),
      .takes_max = exchange->takes_max,
      .input = input,
      .output = access_new_buffer(builder, USE_TEMPORARIES, output_bytes)};
  access_add_detail(builder, MEM_COLLECTIVE, 0, out->collective_count);
  ARRAY_APPEND(out->collectives, out->collective_count, collective);
  return collective.output;
}

void exchanges_add_alone(struct access_builder *builder, struct exchanges exchanges) {
  for (const struct exchange *each = exchanges.list; each < exchanges.list + exchanges.count;
       each++) {
    access_advance_time(builder);
    struct view input =
        access_new_buffer(builder, USE_TEMPORARIES, exchange_input_bytes(builder, each));
    access_add_view(builder, MEM_WRITE, input);
    access_add_view(builder, MEM_READ, exchange_add(builder, each, input));
  }
}
