#include "run/rank/memory_counters.h"

#include <string.h>

#include "report/export/address_trace.h"

void gauges_open(struct rank *rank) {
  perf_counters_close(&rank->misses);
  perf_counters_open(&rank->misses);
  rank->part = STEP_OTHER;
}

void gauges_enter(struct rank *rank, enum step_part part) {
  if (part != rank->part)
    perf_counters_take(&rank->misses, rank->counters.misses[rank->part]);
  rank->part = part;
}

/* Dense steps are all alike, so by default the model costs only the first any time. */
void gauges_begin_step(struct rank *rank, uint64_t step) {
  const struct scenario *scenario = &rank->scenario;
  struct bus *bus = &rank->engine.memory.bus;
  tracer_begin_step(rank, step);
  bus->modelling = scenario->row_model == ROW_MODEL_ALL ||
                   (scenario->row_model == ROW_MODEL_FIRST && !rank->engine.has_stepped);
  bus->recording |= step == scenario->window.step && bus->recorded < bus->capacity;
}

void gauges_end_step(struct rank *rank) {
  memory_flush(&rank->engine.memory);
  rank->engine.memory.bus.modelling = false;
  rank->engine.has_stepped = true;
  tracer_end_step(rank);
}

void gauges_write_window(struct rank *rank, bool last) {
  struct bus *bus = &rank->engine.memory.bus;
  struct error error;
  if (bus->recorded == 0 || (bus->recording && !last))
    return;
  enum activity before = stopwatch_switch(&rank->engine.watch, ACTIVITY_RECOVERY);
  if (!addresses_write(rank->folder.text, rank->world.rank, bus, &rank->world, &error))
    rank_keep_failure(rank, &error);
  stopwatch_switch(&rank->engine.watch, before);
  rank->counters.traced_bursts += bus->recorded;
  bus->recording = false;
  bus->recorded = bus->capacity = 0;
}

void gauges_read(struct rank *rank) {
  struct memory *memory = &rank->engine.memory;
  struct counters *counters = &rank->counters;
  memory_flush(memory); /* or a tier's latest bytes would be counted without their time */
  counters->gpu = rank->mappings.gpu.counts;
  memcpy(counters->rows, memory->bus.outcomes, sizeof counters->rows);
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    counters->tiers[region] = memory->regions[region].lane.counts;
  for (int event = 0; event < MISS_EVENTS; event++)
    (rank->misses.counters[event].counting ? counters->counting : counters->blind)[event] = 1;
}
