#include "run/step/profiler.h"

#include <string.h>

void profiler_open(struct profiler *profiler) {
  perf_counters_open(&profiler->perf);
  profiler->part = STEP_OTHER;
}

void profiler_close(struct profiler *profiler) {
  perf_counters_close(&profiler->perf);
  trace_close(&profiler->tracer.log);
}

void profiler_begin_step(struct profiler *profiler, uint64_t step) {
  struct bus_monitor *bus = &profiler->memory->bus;
  tracer_begin_step(&profiler->tracer, step);
  bus->modelling = profiler->model_all_steps || profiler->model_first_step;
  if (step == profiler->address_trace_step && bus->recorded < bus->capacity)
    bus->recording = true;
}

void profiler_end_step(struct profiler *profiler) {
  memory_flush(profiler->memory);
  profiler->memory->bus.modelling = false;
  profiler->model_first_step = false;
  tracer_end_step(&profiler->tracer);
}

void profiler_enter(struct profiler *profiler, enum step_part part) {
  if (part != profiler->part)
    perf_counters_take(&profiler->perf, profiler->counters->hardware.misses[profiler->part]);
  profiler->part = part;
}

void profiler_read(struct profiler *profiler) {
  struct memory *memory = profiler->memory;
  struct counters *counters = profiler->counters;
  memory_flush(memory); /* or a tier's latest bytes would be counted without their time */
  memcpy(counters->hardware.rows, memory->bus.outcomes, sizeof counters->hardware.rows);
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    counters->hardware.tiers[region] = memory->regions[region].throttled.counts;
  for (int event = 0; event < PERF_COUNTER_COUNT; event++) {
    if (profiler->perf.counters[event].counting)
      counters->hardware.counting[event] = 1;
    else
      counters->hardware.blind[event] = 1;
  }
}
