#include "memory/dram/bus_monitor.h"

#include "base/numbers.h"

enum { MAX_BANKS = 1 << 20 };

const char *const row_outcome_names[] = {"hit", "empty", "conflict", NULL};

void bus_monitor_allocate(struct bus_monitor *bus, const struct bus_options *options,
                          uint64_t bytes, struct arena *arena) {
  *bus = (struct bus_monitor){.skip = options->skip, .capacity = options->capacity};
  bus->window = arena_alloc(arena, options->capacity, sizeof *bus->window);
  if (!options->dram)
    return;
  uint64_t ranks = dram_devices(options->dram, max_u64(1, bytes)) / options->dram->chips;
  bus->dram = *options->dram;
  bus->refresh_every = options->refresh_every;
  bus->bank_count = min_u64(MAX_BANKS, ranks * bus->dram.shape.banks);
  bus->banks = arena_alloc(arena, bus->bank_count, sizeof *bus->banks);
}

/* Adds the bursts of a run of consecutive addresses to `counts`, by outcome. */
static void model_rows(struct bus_monitor *bus, uint64_t address, uint64_t bytes,
                       uint64_t *counts) {
  const struct dram_shape *shape = &bus->dram.shape;
  for (uint64_t at = address, end = address + bytes; at < end;) {
    if (bus->until_refresh == 0) {
      bus->until_refresh = bus->refresh_every ? bus->refresh_every : UINT64_MAX;
      bus->refreshes++;
    }
    struct dram_cell cell = dram_locate(&bus->dram, at);
    struct open_row *bank =
        &bus->banks[((cell.module * shape->ranks + cell.rank) * shape->banks + cell.bank) %
                    bus->bank_count];
    uint64_t in_row = min_u64(end, round_up(at + 1, bus->dram.row_bytes)) - at;
    uint64_t bursts = min_u64(bus->until_refresh, divide_up(in_row, BURST_BYTES));
    if (bank->since_refresh != bus->refreshes)
      counts[ROW_EMPTY]++;
    else
      counts[bank->row == cell.row ? ROW_HIT : ROW_CONFLICT]++;
    counts[ROW_HIT] += bursts - 1;
    *bank = (struct open_row){cell.row, bus->refreshes};
    bus->until_refresh -= bursts;
    at += bursts * BURST_BYTES;
  }
}

void bus_monitor_access(struct bus_monitor *bus, enum region_id region, uint64_t address,
                        uint64_t bytes, bool store) {
  if (bus->modelling)
    model_rows(bus, address, bytes, bus->outcomes[region]);
  if (!bus->recording)
    return;
  uint64_t skipped = min_u64(bus->skip, bytes / BURST_BYTES);
  bus->skip -= skipped;
  for (uint64_t at = skipped * BURST_BYTES; at < bytes && bus->recorded < bus->capacity;
       at += BURST_BYTES)
    bus->window[bus->recorded++] = address + at + (store ? BUS_STORE : 0);
  bus->recording = bus->recorded < bus->capacity;
}
