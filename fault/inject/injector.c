#include "fault/inject/injector.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"

enum { CLOCK_EVERY_BYTES = 64 * 1024 }; /* reading the clock at every span would slow the run */

struct source {
  struct targets targets;
  struct arrivals arrivals;
  uint64_t key;
};

/* An aimed fault. It waits for a load that touches `watched`, or, if that is empty, for the load
 * that brings the region's total for the step past `after_bytes`. */
struct shot {
  struct fault fault;
  const struct fault_spec *spec;
  struct random random;
  struct span watched;
  uint64_t after_bytes;
};

static struct region *region_of(const struct injector *injector, enum region_id id) {
  return &injector->options.memory->regions[id];
}

/* Starts fault number `serial` of a source. Returns whether it falls to this rank. */
static bool draw_fault(const struct injector *injector, const struct source *source,
                       uint64_t serial, struct fault *fault, struct random *random) {
  *fault = (struct fault){.id = random_at(source->key, serial), .kind = source->targets.spec->kind};
  *random = (struct random){fault->id, 0};
  return targets_draw_rank(&source->targets, random, &fault->region) ==
         injector->options.ledger->rank;
}

/* Fixes the fault's bits, given the first. A second is drawn from the codeword's first `among`. */
static void place(const struct injector *injector, struct fault *fault, uint64_t word_offset,
                  uint64_t first_bit, uint64_t among, struct random *random) {
  const struct region *region = region_of(injector, fault->region);
  bool in_data = first_bit < 8ULL * region->code->word_bytes;
  uint64_t byte = word_offset + (in_data ? first_bit / 8 : 0);
  const struct extent *extent = extents_find(&injector->extents[fault->region], byte);
  uint64_t element = (byte - extent->offset) / region->element_bytes;
  bool in_values = element < extent->elements;
  fault->offset = word_offset;
  fault->bit_count = fault->kind == FAULT_DOUBLE ? 2 : 1;
  fault->bits[0] = (int)first_bit;
  fault->bits[1] = (int)((first_bit + 1 + random_below(random, among - 1)) % among);
  fault->tensor = in_values && extent->tensor ? extent->tensor->name : NULL;
  fault->index = in_values && in_data ? (int64_t)(extent->first_index + element) : -1;
}

static void place_in_value(const struct injector *injector, struct fault *fault,
                           const struct fault_spec *spec, uint64_t offset, struct random *random) {
  const struct region *region = region_of(injector, fault->region);
  uint64_t word_bytes = region->code->word_bytes;
  uint64_t bit =
      spec->bit >= 0 ? (uint64_t)spec->bit : random_below(random, 8ULL * region->element_bytes);
  place(injector, fault, offset - offset % word_bytes, 8 * (offset % word_bytes) + bit,
        8 * word_bytes, random);
}

static void strike(struct injector *injector, struct fault *fault) {
  struct region *region = region_of(injector, fault->region);
  const struct code *code = region->code;
  fault->step = injector->step;
  if (!ledger_strike(injector->options.ledger, fault, region))
    return;
  for (int i = 0; i < fault->bit_count; i++) {
    uint64_t byte = (uint64_t)fault->bits[i] / 8;
    uint8_t *cell =
        byte < code->word_bytes
            ? region->data + fault->offset + byte
            : region->check + code_check_bytes(code, fault->offset) + byte - code->word_bytes;
    *cell ^= (uint8_t)(1 << fault->bits[i] % 8);
  }
}

static void arrive(struct injector *injector, const struct source *source) {
  const struct fault_spec *spec = source->targets.spec;
  struct fault fault;
  struct random random;
  if (!draw_fault(injector, source, source->arrivals.serial, &fault, &random))
    return;
  if (targets_are_values(&source->targets) || spec->bit >= 0) {
    uint64_t offset =
        targets_draw_value(&source->targets, &injector->extents[fault.region], &random);
    place_in_value(injector, &fault, spec, offset, &random);
  } else {
    const struct region *region = region_of(injector, fault.region);
    uint64_t word_bytes = region->code->word_bytes;
    uint64_t bits = 8 * (word_bytes + region->code->check_bytes);
    uint64_t word = random_below(&random, region->bytes / word_bytes);
    place(injector, &fault, word * word_bytes, random_below(&random, bits), bits, &random);
  }
  ledger_plan(injector->options.ledger, &fault, false);
  strike(injector, &fault);
}

/* Strikes all that have arrived by `progress` (0 to 1) through the step, and sets the next look. */
static void take_arrivals(struct injector *injector, double progress) {
  double step_start = (double)(injector->step - 1);
  double now_s = clock_seconds(clock_now_ns() - injector->options.ledger->origin_ns);
  injector->check_at_bytes = UINT64_MAX;
  for (size_t i = 0; i < injector->options.spec_count; i++) {
    struct arrivals *arrivals = &injector->sources[i].arrivals;
    for (; arrivals->next <= (arrivals->by_clock ? now_s : step_start + progress);
         arrivals_advance(arrivals))
      arrive(injector, &injector->sources[i]);
    uint64_t due_bytes = UINT64_MAX;
    if (arrivals->by_clock && isfinite(arrivals->next))
      due_bytes = injector->moved_bytes + CLOCK_EVERY_BYTES;
    else if (arrivals->next <= step_start + 1)
      due_bytes = (uint64_t)((arrivals->next - step_start) * (double)injector->planned_bytes);
    injector->check_at_bytes = min_u64(injector->check_at_bytes, due_bytes);
  }
}

/* The offset that a shot strikes if this load is the one it waits for, otherwise UINT64_MAX. */
static uint64_t sight(const struct injector *injector, struct shot *shot, struct span load) {
  uint64_t before = injector->loaded_bytes[load.region];
  if (shot->fault.region != load.region)
    return UINT64_MAX;
  if (shot->watched.bytes == 0)
    return shot->after_bytes < before + load.bytes ? load.offset + shot->after_bytes - before
                                                   : UINT64_MAX;
  uint64_t first = max_u64(load.offset, shot->watched.offset);
  uint64_t end = min_u64(load.offset + load.bytes, shot->watched.offset + shot->watched.bytes);
  return first < end ? first + random_below(&shot->random, end - first) : UINT64_MAX;
}

/* The value at `offset`. If that is padding, one drawn from those before it in the same load. */
static uint64_t value_near(const struct injector *injector, struct span load, uint64_t offset,
                           struct random *random) {
  const struct extent *extent = extents_find(&injector->extents[load.region], offset);
  uint64_t first = max_u64(load.offset, extent->offset);
  uint64_t end = extent->offset + extent->elements * sizeof(float);
  if (offset >= end)
    offset = first + random_below(random, end - first);
  return offset - offset % sizeof(float);
}

static void fire_shots(struct injector *injector, struct span load) {
  for (size_t i = injector->first_armed; i < injector->end_armed; i++) {
    uint64_t offset = sight(injector, &injector->shots[i], load);
    if (offset == UINT64_MAX)
      continue;
    struct shot shot = injector->shots[i];
    injector->shots[i] = injector->shots[injector->first_armed++];
    offset = value_near(injector, load, offset, &shot.random);
    place_in_value(injector, &shot.fault, shot.spec, offset, &shot.random);
    strike(injector, &shot.fault);
  }
  injector->loaded_bytes[load.region] += load.bytes;
}

static void observe(void *context, struct region *region, enum moment moment, uint64_t offset,
                    uint64_t bytes, const uint8_t *delivered) {
  struct injector *injector = context;
  if (moment == AFTER_LOAD || moment == AFTER_STORE) {
    ledger_observe(injector->options.ledger, region, moment, offset, bytes, delivered);
    injector->moved_bytes += bytes;
    return;
  }
  if (injector->moved_bytes >= injector->check_at_bytes)
    take_arrivals(injector,
                  fmin(1, (double)injector->moved_bytes / (double)injector->planned_bytes));
  if (moment == BEFORE_LOAD)
    fire_shots(injector, (struct span){region->id, offset, bytes});
}

/* Whether a step reads only some rows of this tensor, so that a drawn one might never be loaded. */
static bool is_looked_up(const struct injector *injector, enum region_id region,
                         const struct tensor *tensor) {
  const struct partition *partition = injector->options.partition;
  const struct grid *grid = &partition->shards.grid;
  bool has_head = grid_place(grid, injector->options.ledger->rank).stage == grid->stages - 1;
  bool is_head = has_head && tensor == partition->model->tensors && partition->model->shape.tied;
  return region == REGION_WEIGHTS && tensor && tensor->form == FORM_TABLE && !is_head;
}

static void aim(const struct injector *injector, const struct targets *targets, struct shot *shot) {
  enum region_id region = shot->fault.region;
  const struct extents *extents = &injector->extents[region];
  if (!targets_are_values(targets)) {
    shot->after_bytes = random_below(&shot->random, injector->planned.loaded[region]);
    return;
  }
  uint64_t offset = targets_draw_value(targets, extents, &shot->random);
  const struct extent *extent = extents_find(extents, offset);
  shot->fault.tensor = extent->tensor ? extent->tensor->name : NULL;
  shot->watched = shot->spec->index < 0 && is_looked_up(injector, region, extent->tensor)
                      ? (struct span){region, extent->offset, extent->elements * sizeof(float)}
                      : (struct span){region, offset, sizeof(float)};
}

static bool add_shots(struct injector *injector, const struct source *source, struct error *error) {
  const struct fault_spec *spec = source->targets.spec;
  uint64_t count = spec->count < 0 ? 1 : (uint64_t)spec->count;
  struct shot *shots = realloc(injector->shots, (injector->shot_count + count + 1) * sizeof *shots);
  if (!shots)
    return fail_memory(error);
  injector->shots = shots;
  for (uint64_t serial = 0; serial < count; serial++) {
    struct shot shot = {.spec = spec};
    if (!draw_fault(injector, source, serial, &shot.fault, &shot.random))
      continue;
    shot.fault.aimed = true;
    shot.fault.step = (uint64_t)spec->step;
    aim(injector, &source->targets, &shot);
    ledger_plan(injector->options.ledger, &shot.fault, true);
    shots[injector->shot_count++] = shot;
  }
  return true;
}

static int by_step(const void *left, const void *right) {
  const struct fault *a = &((const struct shot *)left)->fault;
  const struct fault *b = &((const struct shot *)right)->fault;
  return a->step != b->step ? (a->step > b->step) - (a->step < b->step)
                            : (a->id > b->id) - (a->id < b->id);
}

bool injector_open(struct injector *injector, const struct injector_options *options,
                   struct error *error) {
  int rank = options->ledger->rank;
  *injector = (struct injector){.options = *options};
  if (options->spec_count == 0)
    return true;
  injector->sources = calloc(options->spec_count, sizeof *injector->sources);
  bool ok = injector->sources || fail_memory(error);
  traffic_add_step(&injector->planned, options->partition, rank);
  for (enum region_id id = 0; ok && id < REGION_COUNT; id++) {
    injector->planned_bytes += injector->planned.loaded[id] + injector->planned.stored[id];
    ok = extents_list(&injector->extents[id], options->partition, rank, id, error);
  }
  for (size_t i = 0; ok && i < options->spec_count; i++) {
    const struct fault_spec *spec = &options->specs[i];
    struct source *source = &injector->sources[i];
    source->key = random_key(options->seed, PURPOSE_FAULTS, i);
    arrivals_start(&source->arrivals, spec, random_key(options->seed, PURPOSE_ARRIVALS, i),
                   options->steps);
    ok = targets_build(&source->targets, spec, options->partition, error) &&
         (spec->step < 0 || add_shots(injector, source, error));
  }
  if (injector->shots)
    qsort(injector->shots, injector->shot_count, sizeof *injector->shots, by_step);
  return ok;
}

static void attach(struct injector *injector, region_observer *observer) {
  for (enum region_id id = 0; id < REGION_COUNT; id++) {
    region_of(injector, id)->observer = observer;
    region_of(injector, id)->observer_context = injector;
  }
}

void injector_begin_step(struct injector *injector, uint64_t step) {
  injector->step = step;
  injector->moved_bytes = 0;
  for (enum region_id id = 0; id < REGION_COUNT; id++)
    injector->loaded_bytes[id] = 0;
  while (injector->end_armed < injector->shot_count &&
         injector->shots[injector->end_armed].fault.step == step)
    injector->end_armed++;
  take_arrivals(injector, 0);
  bool idle = injector->check_at_bytes == UINT64_MAX &&
              injector->first_armed == injector->end_armed &&
              injector->options.ledger->open_count == 0;
  attach(injector, idle ? NULL : observe);
}

static void miss_until(struct injector *injector, size_t end) {
  for (; injector->first_armed < end; injector->first_armed++)
    ledger_miss(injector->options.ledger, &injector->shots[injector->first_armed].fault);
}

void injector_end_step(struct injector *injector) {
  take_arrivals(injector, 1);
  injector->check_at_bytes = UINT64_MAX;
  miss_until(injector, injector->end_armed);
}

void injector_close(struct injector *injector) {
  if (!injector->options.memory)
    return;
  miss_until(injector, injector->shot_count);
  attach(injector, NULL);
  for (size_t i = 0; injector->sources && i < injector->options.spec_count; i++)
    targets_free(&injector->sources[i].targets);
  for (enum region_id id = 0; id < REGION_COUNT; id++)
    extents_free(&injector->extents[id]);
  free(injector->sources);
  free(injector->shots);
  *injector = (struct injector){0};
}
