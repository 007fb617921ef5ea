#include "memory/dram/bus_monitor.h"

#include "base/numbers.h"

void bus_monitor_allocate(struct bus_monitor *bus, const struct bus_options *options,
                          uint64_t bytes, struct arena *arena) {
  *bus = (struct bus_monitor){.skip = options->skip, .capacity = options->capacity};
  bus->window = arena_alloc(arena, options->capacity, sizeof *bus->window);
  if (options->dram)
    row_buffer_allocate(&bus->rows, options->dram, bytes, options->refresh_every, arena);
}

void bus_monitor_access(struct bus_monitor *bus, enum region_id region, uint64_t address,
                        uint64_t bytes, bool store) {
  if (bus->modelling)
    row_buffer_access(&bus->rows, address, bytes, bus->outcomes[region]);
  if (!bus->recording)
    return;
  uint64_t skipped = min_u64(bus->skip, bytes / BURST_BYTES);
  bus->skip -= skipped;
  for (uint64_t at = skipped * BURST_BYTES; at < bytes && bus->recorded < bus->capacity;
       at += BURST_BYTES)
    bus->window[bus->recorded++] = address + at + (store ? BUS_STORE : 0);
  bus->recording = bus->recorded < bus->capacity;
}
