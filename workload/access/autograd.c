#include "workload/access/autograd.h"

#include <stdlib.h>

#include "base/heap.h"

enum { MAX_GRADIENT_PARTS = 6, NO_ENTRY = -1 };

struct variable {
  struct view view;
  uint64_t size, element_bytes;
  int moved_by; /* the tape entry of the movement that gave it, if the result is not saved */
  int part_count;
  struct gradient_part {
    struct range covered;
    struct value value;
  } parts[MAX_GRADIENT_PARTS];
};

/* An application, or if there is no recipe a movement of its input. */
struct tape_entry {
  const struct recipe *recipe;
  struct application application;
  struct value operands[OPERAND_COUNT];
  struct movement movement;
  uint64_t exchanged_size; /* of the movement's result, before `size_after` */
  struct value moved_again;
};

uint64_t value_size(const struct value *value) {
  uint64_t size = 0;
  for (int i = 0; i < value->count; i++)
    size += value->slices[i].count;
  return size;
}

struct value value_part(const struct value *value, uint64_t first, uint64_t count) {
  struct value part = {0};
  for (int i = 0; i < value->count && count > 0; i++) {
    struct slice slice = value->slices[i];
    uint64_t skipped = min_u64(first, slice.count);
    uint64_t taken = min_u64(count, slice.count - skipped);
    if (taken > 0)
      part.slices[part.count++] = (struct slice){slice.variable, slice.first + skipped, taken};
    first -= skipped;
    count -= taken;
  }
  return part;
}

struct value value_joined(struct value first, const struct value *second) {
  INVARIANT(first.count + second->count <= MAX_SLICES);
  for (int i = 0; i < second->count; i++)
    first.slices[first.count++] = second->slices[i];
  return first;
}

void autograd_free(struct autograd *autograd) {
  weight_gradients_free(&autograd->weight_gradients);
  free(autograd->variables);
  free(autograd->tape);
}

/* Variables */

static uint64_t precision_bytes(const struct autograd *autograd) {
  return shards_narrow(autograd->builder->options->shards, sizeof(float));
}

static struct value variable_in(struct autograd *autograd, struct view view, uint64_t size,
                                uint64_t element_bytes) {
  struct variable variable = {
      .view = view, .size = size, .element_bytes = element_bytes, .moved_by = NO_ENTRY};
  ARRAY_APPEND(autograd->variables, autograd->variable_count, variable);
  return (struct value){1, {{autograd->variable_count - 1, 0, size}}};
}

static struct view view_of(const struct autograd *autograd, struct slice slice) {
  const struct variable *variable = &autograd->variables[slice.variable];
  uint64_t first = slice.first * variable->element_bytes / GRANULE_BYTES * GRANULE_BYTES;
  uint64_t end = round_up((slice.first + slice.count) * variable->element_bytes, GRANULE_BYTES);
  return (struct view){variable->view.buffer, variable->view.offset + first, end - first};
}

static void access_value(struct autograd *autograd, enum mem_access_kind kind,
                         const struct value *value) {
  for (int i = 0; i < value->count; i++)
    access_add_view(autograd->builder, kind, view_of(autograd, value->slices[i]));
}

static struct value write_new(struct autograd *autograd, enum mem_access_kind kind, uint64_t size,
                              uint64_t element_bytes) {
  struct view view = access_new_buffer(autograd->builder, USE_TEMPORARIES, size * element_bytes);
  access_add_view(autograd->builder, kind, view);
  return variable_in(autograd, view, size, element_bytes);
}

/* Kernels */

static void begin_kernel(struct autograd *autograd) {
  struct access_builder *builder = autograd->builder;
  access_advance_time(builder);
  if (!autograd->continues)
    access_add_detail(builder, MEM_BEGIN_KERNEL, 0, builder->next_id++);
  autograd->continues = false;
}

/* A kernel that reads one value and writes another of `size`. */
static struct value copy_to_size(struct autograd *autograd, const struct value *value,
                                 uint64_t size) {
  begin_kernel(autograd);
  access_value(autograd, MEM_READ, value);
  return write_new(autograd, MEM_WRITE, size, precision_bytes(autograd));
}

/* The size of what a kernel writes to an operand, or 0 if the operation does not have it. */
static uint64_t written_size(const struct tape_entry *entry, int operand) {
  const struct application *application = &entry->application;
  switch (operand) {
  case INPUT:
  case INPUT_GRADIENT:
    return value_size(&application->input);
  case SECOND_INPUT_GRADIENT:
    return value_size(&application->second_input);
  case SCORES:
    return application->scores_size;
  default:
    return divide_up(application->output_size, operand >= HALF_SIZE(0) ? 2 : 1);
  }
}

static bool is_gradient_of_weights(int operand) {
  return operand == WEIGHT_GRADIENTS || operand == BIAS_GRADIENTS;
}

static bool has_operand(const struct autograd *autograd, const struct tape_entry *entry,
                        int operand) {
  if (!is_gradient_of_weights(operand))
    return written_size(entry, operand) > 0;
  return tensor_set_has(autograd->builder->options->model, entry->application.tensors,
                        operand == BIAS_GRADIENTS);
}

static void read_operand(struct autograd *autograd, const struct tape_entry *entry, int code,
                         bool is_backward) {
  int operand = code & ~READS_HALF;
  struct value value = entry->operands[operand];
  if (code & READS_HALF)
    value = value_part(&value, 0, divide_up(value_size(&value), 2));
  if (operand == TOKENS)
    access_add(autograd->builder, MEM_READ_TOKENS, 0);
  else if (operand == WEIGHTS)
    tensor_set_read(autograd->builder, entry->application.tensors, !is_backward);
  else
    access_value(autograd, operand == SCORES ? MEM_LOAD_SCORES : MEM_READ, &value);
}

static void write_operand(struct autograd *autograd, struct tape_entry *entry, int operand) {
  uint64_t size = written_size(entry, operand);
  uint64_t element_bytes = precision_bytes(autograd);
  if (operand == DROPOUT_MASK)
    element_bytes = 1;
  if ((operand >= FP32(0) && operand < HALF_SIZE(0)) ||
      (operand == OUTPUT && entry->application.fp32_output))
    element_bytes = sizeof(float);

  if (is_gradient_of_weights(operand))
    weight_gradients_write(&autograd->weight_gradients, entry->application.tensors,
                           operand == BIAS_GRADIENTS);
  else if (operand == INPUT)
    access_value(autograd, MEM_WRITE, &entry->operands[INPUT]);
  else if (operand == SCORES) /* with a granule more for the checksum */
    entry->operands[operand] =
        write_new(autograd, MEM_SAVE_SCORES, size + GRANULE_BYTES / element_bytes, element_bytes);
  else
    entry->operands[operand] = write_new(autograd, MEM_WRITE, size, element_bytes);
}

static void run_kernel(struct autograd *autograd, struct tape_entry *entry,
                       const struct kernel *kernel, bool is_backward) {
  if (kernel->is_cast && precision_bytes(autograd) == sizeof(float)) {
    entry->operands[kernel->writes[0]] = entry->operands[kernel->reads[0]];
    return;
  }
  bool writes = false;
  for (const uint8_t *operand = kernel->writes; *operand; operand++)
    writes |= has_operand(autograd, entry, *operand);
  if (kernel->writes[0] && !writes)
    return;
  begin_kernel(autograd);
  for (const uint8_t *operand = kernel->reads; *operand; operand++)
    read_operand(autograd, entry, *operand, is_backward);
  for (const uint8_t *operand = kernel->writes; *operand; operand++)
    if (has_operand(autograd, entry, *operand))
      write_operand(autograd, entry, *operand);
  autograd->continues = !writes;
}

static struct tape_entry *record(struct autograd *autograd) {
  ARRAY_APPEND(autograd->tape, autograd->tape_length, (struct tape_entry){0});
  return &autograd->tape[autograd->tape_length - 1];
}

struct value autograd_apply(struct autograd *autograd, const struct application *application) {
  struct tape_entry *entry = record(autograd);
  entry->recipe = autograd->builder->options->framework->recipes[application->recipe];
  entry->application = *application;
  entry->operands[INPUT] = application->input;
  entry->operands[SECOND_INPUT] = application->second_input;
  for (const struct kernel *kernel = entry->recipe->forward; kernel->name; kernel++)
    run_kernel(autograd, entry, kernel, false);
  return entry->operands[OUTPUT];
}

/* Movements */

static struct value resize(struct autograd *autograd, struct value value, uint64_t size) {
  return size == 0 || size == value_size(&value) ? value : copy_to_size(autograd, &value, size);
}

/* A collective needs its input in one piece, so any other value is packed first. */
static struct value exchange_value(struct autograd *autograd, struct value value,
                                   const struct exchanges *exchanges) {
  const struct mesh *mesh = &autograd->builder->options->shards->mesh;
  uint64_t element_bytes = precision_bytes(autograd);
  for (int i = 0; i < exchanges->count; i++) {
    const struct exchange *exchange = &exchanges->list[i];
    uint64_t bytes = exchange_input_bytes(autograd->builder, exchange);
    if (value.count != 1 || view_of(autograd, value.slices[0]).bytes != bytes)
      value = copy_to_size(autograd, &value, bytes / element_bytes);
    struct view output =
        exchange_add(autograd->builder, exchange, view_of(autograd, value.slices[0]));
    bool is_part = exchange->kind == COLLECTIVE_REDUCE_SCATTER;
    uint64_t parts = is_part ? (uint64_t)mesh_axis_size(mesh, exchange->axis) : 1;
    value = variable_in(autograd, output, divide_up(exchange->values, parts), element_bytes);
  }
  return value;
}

struct value autograd_move(struct autograd *autograd, const struct value *value,
                           const struct movement *movement) {
  if (movement->forward.count + movement->backward.count == 0 && !movement->size_before &&
      !movement->size_after)
    return *value;
  struct value moved = resize(autograd, *value, movement->size_before);
  moved = exchange_value(autograd, moved, &movement->forward);
  uint64_t exchanged_size = value_size(&moved);
  moved = resize(autograd, moved, movement->size_after);
  if (moved.count != 1)
    moved = copy_to_size(autograd, &moved, max_u64(1, value_size(&moved)));

  /* The result is a variable of its own even if nothing moved, so that it has its own gradient. */
  struct slice slice = moved.slices[0];
  moved = variable_in(autograd, view_of(autograd, slice), slice.count,
                      autograd->variables[slice.variable].element_bytes);
  if (!movement->is_saved)
    autograd->variables[moved.slices[0].variable].moved_by = (int)autograd->tape_length;
  struct tape_entry *entry = record(autograd);
  entry->movement = *movement;
  entry->exchanged_size = exchanged_size;
  entry->operands[INPUT] = *value;
  entry->operands[OUTPUT] = moved;
  return moved;
}

/* Between layers */

struct value autograd_take_input(struct autograd *autograd, uint64_t size) {
  access_add(autograd->builder, MEM_BEGIN_KERNEL, 0);
  access_add(autograd->builder, MEM_TAKE_INPUT, 0);
  return write_new(autograd, MEM_WRITE, size, precision_bytes(autograd));
}

/* The next layer writes this value as its input. So if the last kernel has just written it, that
 * write is taken back. */
void autograd_give_output(struct autograd *autograd, const struct value *value) {
  struct access_builder *builder = autograd->builder;
  const struct mem_access *last = &builder->pass->list[builder->pass->count - 1];
  struct view written =
      last->kind == MEM_WRITE ? builder->out->views[last->detail] : (struct view){0};
  if (written.bytes > 0 && value->count == 1 &&
      written.buffer == view_of(autograd, value->slices[0]).buffer) {
    builder->pass->count--;
  } else {
    begin_kernel(autograd);
    access_value(autograd, MEM_READ, value);
  }
  access_add(builder, MEM_GIVE_OUTPUT, 0);
}

/* The backward pass */

static void add_gradient_part(struct autograd *autograd, struct slice slice,
                              const struct value *gradient) {
  struct range covered = {slice.first, slice.first + slice.count};
  struct variable *variable = &autograd->variables[slice.variable];
  for (int i = 0; i < variable->part_count; i++) {
    struct gradient_part part = variable->parts[i];
    if (part.covered.first != covered.first || part.covered.end != covered.end)
      continue;
    struct value terms = value_joined(part.value, gradient);
    struct value sum = copy_to_size(autograd, &terms, slice.count);
    autograd->variables[slice.variable].parts[i].value = sum; /* the array may have moved */
    return;
  }
  INVARIANT(variable->part_count < MAX_GRADIENT_PARTS);
  variable->parts[variable->part_count++] = (struct gradient_part){covered, *gradient};
}

void autograd_add_gradient(struct autograd *autograd, const struct value *value,
                           const struct value *gradient) {
  uint64_t at = 0;
  for (int i = 0; i < value->count; i++) {
    struct value part = value_part(gradient, at, value->slices[i].count);
    if (part.count > 0)
      add_gradient_part(autograd, value->slices[i], &part);
    at += value->slices[i].count;
  }
}

struct value autograd_gradient(const struct autograd *autograd, const struct value *value) {
  struct value gradient = {0};
  for (int i = 0; i < value->count; i++) {
    const struct variable *variable = &autograd->variables[value->slices[i].variable];
    for (int part = 0; part < variable->part_count; part++)
      gradient = value_joined(gradient, &variable->parts[part].value);
  }
  return gradient;
}

/* What the backward pass reads in place of an input of the forward pass. */
static struct value saved_form(struct autograd *autograd, const struct value *value) {
  int moved_by =
      value->count == 1 ? autograd->variables[value->slices[0].variable].moved_by : NO_ENTRY;
  if (moved_by == NO_ENTRY)
    return *value;
  struct tape_entry *entry = &autograd->tape[moved_by];
  if (entry->moved_again.count == 0)
    entry->moved_again = exchange_value(autograd, entry->operands[INPUT], &entry->movement.again);
  return entry->moved_again;
}

static void reverse_application(struct autograd *autograd, struct tape_entry *entry) {
  const struct application *application = &entry->application;
  struct value *operands = entry->operands;
  operands[INPUT] = saved_form(autograd, &application->input);
  operands[SECOND_INPUT] = saved_form(autograd, &application->second_input);
  operands[INPUT_GRADIENT] = operands[SECOND_INPUT_GRADIENT] = operands[OUTPUT_GRADIENT];
  for (const struct kernel *kernel = entry->recipe->backward; kernel->name; kernel++)
    run_kernel(autograd, entry, kernel, true);
  if (entry->recipe->gradient_replaces_input)
    operands[INPUT_GRADIENT] = operands[INPUT];
  autograd_add_gradient(autograd, &application->input, &operands[INPUT_GRADIENT]);
  autograd_add_gradient(autograd, &application->second_input, &operands[SECOND_INPUT_GRADIENT]);
}

static void reverse_movement(struct autograd *autograd, const struct tape_entry *entry) {
  const struct movement *movement = &entry->movement;
  struct value gradient = entry->operands[OUTPUT_GRADIENT];
  if (movement->size_after)
    gradient = resize(autograd, gradient, entry->exchanged_size);
  gradient = exchange_value(autograd, gradient, &movement->backward);
  if (movement->size_before)
    gradient = resize(autograd, gradient, value_size(&entry->operands[INPUT]));
  autograd_add_gradient(autograd, &entry->operands[INPUT], &gradient);
}

void autograd_backward(struct autograd *autograd) {
  autograd->continues = false;
  for (uint32_t i = autograd->tape_length; i-- > 0;) {
    struct tape_entry *entry = &autograd->tape[i];
    entry->operands[OUTPUT_GRADIENT] = autograd_gradient(autograd, &entry->operands[OUTPUT]);
    if (entry->recipe)
      reverse_application(autograd, entry);
    else
      reverse_movement(autograd, entry);
  }
}
