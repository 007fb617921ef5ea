#include "memory/memory.h"

#include "base/invariant.h"
#include "base/numbers.h"
#include "memory/device/gpu.h"

static void allocate_bits(struct region *region, struct arena *arena) {
  arena_align(arena, PAGE_BYTES);
  region->data = arena_alloc(arena, round_up(region->bytes, PAGE_BYTES), 1);
  region->check = arena_alloc(arena, code_check_bytes(region->code, region->bytes), 1);
  arena_align(arena, PAGE_BYTES);
  region->end = arena->base ? arena->base + arena->used_bytes : NULL;
}

void memory_allocate(struct memory *memory, const struct memory_options *options,
                     struct arena *arena) {
  *memory =
      (struct memory){.device = options->gpu ? device_gpu(options->gpu) : device_cpu(options->isa),
                      .isa = options->isa,
                      .retirement = options->retirement};
  memcpy(memory->throttles, options->throttles, sizeof memory->throttles);
  if (options->gpu)
    gpu_discard_staging(options->gpu);
  for (enum region_id id = 0; id < REGION_COUNT; id++) {
    const struct region_options *own = &options->regions[id];
    struct region *region = &memory->regions[id];
    INVARIANT(options->bytes[id] % GRANULE_BYTES == 0);
    *region = (struct region){
        .id = id,
        .sharing = own->sharing,
        .backing = own->backing,
        .device = memory->device,
        .bytes = options->bytes[id],
        .element_bytes = id == REGION_WEIGHTS && options->bf16 ? sizeof(uint16_t) : sizeof(float),
        .code = options->code,
        .kernels = code_kernels_for(options->code, options->isa),
        .first_frame = memory->frames,
        .throttled = {own->throttled ? &memory->throttles[own->throttle] : NULL,
                      options->bytes[id]},
        .memory = memory};
    memory->frames += divide_up(region->bytes, PAGE_BYTES);
    allocate_bits(region, own->arena && region->bytes > 0 ? own->arena : arena);
  }
  for (struct region *region = memory->regions; region < memory->regions + REGION_COUNT; region++)
    region->pages = arena_alloc(arena, divide_up(region->bytes, PAGE_BYTES), sizeof *region->pages);
  bus_monitor_allocate(&memory->bus, &options->bus, memory->frames * PAGE_BYTES, arena);
}

bool memory_zeroed_is_valid(const struct memory *memory) {
  static const uint8_t zeros[GRANULE_BYTES];
  uint8_t unused[GRANULE_BYTES];
  return !memory->device->gpu &&
         memory->regions[REGION_MASTER].kernels->load(unused, zeros, zeros, GRANULE_BYTES);
}

bool memory_needs_fixed_order(const struct memory *memory) {
  return memory->observer && memory->observer->needs_fixed_order(memory->observer_context);
}

void memory_set_throttled(struct memory *memory, bool throttled) {
  memory->unthrottled = !throttled;
}

void memory_flush(struct memory *memory) {
  for (enum region_id id = 0; id < REGION_COUNT; id++)
    throttle_flush(&memory->regions[id].throttled);
}

uint64_t memory_moved_bytes(const struct memory *memory) {
  uint64_t bytes = 0;
  for (enum region_id id = 0; id < REGION_COUNT; id++)
    if (id != REGION_REDUNDANCY)
      bytes += memory->regions[id].moved_bytes;
  return bytes - memory->cache_bytes - memory->collective_bytes - memory->reread_bytes;
}

struct traffic_mark memory_mark(const struct memory *memory) {
  return (struct traffic_mark){memory_moved_bytes(memory), memory->wasted_bytes};
}

void memory_count_wasted(struct memory *memory, struct traffic_mark mark) {
  memory->wasted_bytes = mark.wasted_bytes + memory_moved_bytes(memory) - mark.moved_bytes;
}
