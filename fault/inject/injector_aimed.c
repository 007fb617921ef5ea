/* Aimed faults, which name a step. Each strikes a value just before that step loads it. */
#include "base/array.h"
#include "base/numbers.h"
#include "fault/inject/injector_internal.h"

/* The fault waits for a load that touches `watched`. If that span is empty, it waits for the load
 * that takes the bytes loaded from its region in this step past `after_bytes`. */
struct aimed_fault {
  struct fault fault;
  const struct fault_spec *spec;
  struct random random;
  struct span watched;
  uint64_t after_bytes;
};

/* Returns the offset to strike if this is the load that the fault waits for, or else UINT64_MAX. */
static uint64_t trigger_offset(const struct injector *injector, struct aimed_fault *aimed,
                               struct span load) {
  uint64_t before = injector->loaded_bytes[load.region];
  if (aimed->fault.region != load.region)
    return UINT64_MAX;
  if (aimed->watched.bytes == 0)
    return aimed->after_bytes < before + load.bytes ? load.offset + aimed->after_bytes - before
                                                    : UINT64_MAX;
  uint64_t first = max_u64(load.offset, aimed->watched.offset);
  uint64_t end = min_u64(load.offset + load.bytes, aimed->watched.offset + aimed->watched.bytes);
  return first < end ? first + random_below(&aimed->random, end - first) : UINT64_MAX;
}

/* Returns the offset of the value that contains `offset`. If `offset` is in padding, a value is
 * drawn from those before it in the same load. */
static uint64_t value_near(const struct injector *injector, struct span load, uint64_t offset,
                           struct random *random) {
  const struct extents *extents = &injector->options.extents[load.region];
  const struct extent *extent = extents_find(extents, offset);
  uint64_t first = max_u64(load.offset, extent->offset);
  uint64_t end = extent->offset + extent->elements * extents->element_bytes;
  if (offset >= end)
    offset = first < end ? first + random_below(random, end - first) : end - 1;
  return offset - offset % extents->element_bytes;
}

void injector_strike_aimed(struct injector *injector, struct span load) {
  for (size_t i = injector->first_armed; i < injector->end_armed; i++) {
    uint64_t offset = trigger_offset(injector, &injector->aimed[i], load);
    if (offset == UINT64_MAX)
      continue;
    struct aimed_fault aimed = injector->aimed[i];
    injector->aimed[i] = injector->aimed[injector->first_armed++];
    offset = value_near(injector, load, offset, &aimed.random);
    struct placement placement = injector_placement(injector, load.region);
    if (!fault_is_of_process(aimed.fault.kind))
      placement_in_value(&placement, &aimed.fault, offset, aimed.spec->bit, &aimed.random);
    injector_strike(injector, &aimed.fault);
  }
  injector->loaded_bytes[load.region] += load.bytes;
}

/* Whether a step reads only some rows of this tensor, so that a drawn row might never be loaded. */
static bool is_read_sparsely(const struct injector *injector, enum region_id region,
                             const struct tensor *tensor) {
  const struct partition *partition = injector->options.partition;
  const struct mesh *mesh = &partition->shards.mesh;
  bool has_head = mesh_place(mesh, injector->options.comm->rank).stage == mesh->stages - 1;
  bool is_head = has_head && tensor == partition->model->tensors && partition->model->shape.tied;
  return region == REGION_WEIGHTS && tensor && tensor->form == FORM_TABLE && !is_head;
}

/* A lower bound on the bytes that a step loads from a region. Half of an embedding table's loads
 * are for updates, which may be made on another rank. An asynchronous owner applies pushes as they
 * come, and may get through only some of them during this step. */
static uint64_t least_loaded_bytes(const struct injector *injector, enum region_id region) {
  const struct partition *partition = injector->options.partition;
  uint64_t planned = injector->planned.loaded[region];
  if (model_is_embedding(partition->model) && region == REGION_WEIGHTS)
    return planned / 2;
  bool pushed = partition->delivery.asynchronous && region_is_owned(region);
  return planned / (pushed ? 2 * (uint64_t)partition->shards.mesh.replicas : 1);
}

static void choose_trigger(const struct injector *injector, const struct targets *targets,
                           struct aimed_fault *aimed) {
  enum region_id region = aimed->fault.region;
  const struct extents *extents = &injector->options.extents[region];
  if (!targets_are_values(targets)) {
    aimed->after_bytes = random_below(&aimed->random, least_loaded_bytes(injector, region));
    if (least_loaded_bytes(injector, region) == 0)
      aimed->watched = (struct span){region, 0, injector_region(injector, region)->bytes};
    return;
  }
  uint64_t offset = targets_draw_value(targets, extents, &aimed->random);
  const struct extent *extent = extents_find(extents, offset);
  text_format(aimed->fault.tensor, sizeof aimed->fault.tensor, "%s",
              extent->tensor ? extent->tensor->name : "");
  if (aimed->spec->index < 0 && is_read_sparsely(injector, region, extent->tensor))
    aimed->watched =
        (struct span){region, extent->offset, extent->elements * extents->element_bytes};
  else
    aimed->watched = (struct span){region, offset, extents->element_bytes};
}

static int by_step(const void *left, const void *right) {
  const struct fault *a = &((const struct aimed_fault *)left)->fault;
  const struct fault *b = &((const struct aimed_fault *)right)->fault;
  return a->step != b->step ? COMPARE(a->step, b->step) : COMPARE(a->id, b->id);
}

static bool plan_source(struct injector *injector, const struct source_cursor *cursor,
                        struct error *error) {
  const struct fault_spec *spec = cursor->source->spec;
  if (spec->step <= (int64_t)injector->options.already_injected.step)
    return true;
  uint64_t count = spec->count < 0 || injector->options.single ? 1 : (uint64_t)spec->count;
  for (uint64_t serial = 0; serial < count; serial++) {
    struct aimed_fault aimed = {.spec = spec};
    aimed.fault = fault_source_draw(cursor->source, random_at(cursor->key, serial), &aimed.random);
    if (!injector_owns(injector, &aimed.fault))
      continue;
    aimed.fault.aimed = true;
    aimed.fault.step = (uint64_t)spec->step;
    choose_trigger(injector, &cursor->source->targets, &aimed);
    if (!ARRAY_APPEND(injector->aimed, injector->aimed_count, aimed))
      return fail_memory(error);
    ledger_plan(injector->options.ledger, &aimed.fault, true);
  }
  return true;
}

bool injector_plan_aimed(struct injector *injector, struct error *error) {
  for (size_t i = 0; i < injector->options.source_count; i++)
    if (!plan_source(injector, &injector->cursors[i], error))
      return false;
  if (injector->aimed)
    qsort(injector->aimed, injector->aimed_count, sizeof *injector->aimed, by_step);
  return true;
}

void injector_arm_aimed(struct injector *injector) {
  while (injector->end_armed < injector->aimed_count &&
         injector->aimed[injector->end_armed].fault.step == injector->step)
    injector->end_armed++;
}

void injector_strike_unconditional(struct injector *injector) {
  for (size_t i = injector->first_armed; i < injector->end_armed; i++) {
    struct aimed_fault aimed = injector->aimed[i];
    if (fault_is_of_process(aimed.fault.kind) && aimed.spec->region < 0) {
      injector->aimed[i] = injector->aimed[injector->first_armed++];
      injector_strike(injector, &aimed.fault);
    }
  }
}

void injector_miss_aimed(struct injector *injector, size_t end, bool final) {
  for (; injector->first_armed < end; injector->first_armed++)
    ledger_not_injected(injector->options.ledger, &injector->aimed[injector->first_armed].fault,
                        final);
}
