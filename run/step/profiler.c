#include "run/step/profiler.h"

#include <string.h>

#include "comm/clock_offset.h"

uint64_t tracer_sync_clocks(struct tracer *tracer, struct comm *world,
                            const struct run_clock *clock) {
  struct clock_offset offset = clock_offset_measure(world);
  uint64_t root_origin_ns = clock->origin_ns;
  if (comm_broadcast(world, &root_origin_ns, sizeof root_origin_ns, 0))
    tracer->origin_ns = root_origin_ns + (uint64_t)offset.ahead_ns;
  return offset.error_ns;
}

static void tracer_begin_step(struct tracer *tracer, uint64_t step) {
  bool wanted = tracer->enabled ? step >= tracer->first_step : step <= TRACER_SAMPLED_STEPS;
  tracer->step = step;
  tracer->step_began_ns = clock_now_ns();
  tracer->recording = wanted && tracer->log.log.opened && !tracer->log.full;
}

static void add_span(struct tracer *tracer, struct trace_span span, uint64_t start_ns,
                     uint64_t end_ns) {
  span.start_ns = (int64_t)(start_ns - tracer->origin_ns);
  span.end_ns = (int64_t)(end_ns - tracer->origin_ns);
  span.step = tracer->step;
  if (tracer->recording)
    trace_add(&tracer->log, &span);
}

void tracer_span(struct tracer *tracer, const char *name, uint64_t start_ns) {
  if (tracer->enabled)
    add_span(tracer, (struct trace_span){.name = name, .category = "task"}, start_ns,
             clock_now_ns());
}

void tracer_pass(struct tracer *tracer, struct pass pass, uint64_t start_ns, uint64_t end_ns) {
  static const char *const names[] = {[PASS_FORWARD] = "forward",
                                      [PASS_INPUT_GRADIENT] = "input gradient",
                                      [PASS_WEIGHT_GRADIENT] = "weight gradient",
                                      [PASS_BACKWARD] = "backward"};
  struct trace_span span = {.name = names[pass.kind],
                            .category = "operation",
                            .of_microbatch = true,
                            .microbatch = pass.microbatch,
                            .chunk = pass.chunk};
  add_span(tracer, span, start_ns, end_ns);
}

void profiler_open(struct profiler *profiler) {
  perf_counters_open(&profiler->perf);
  profiler->part = STEP_OTHER;
}

void profiler_close(struct profiler *profiler) {
  perf_counters_close(&profiler->perf);
  trace_close(&profiler->tracer.log);
}

void profiler_watch_memory(struct profiler *profiler, bool watch) {
  profiler->memory->bus.paused = !watch;
}

void profiler_begin_step(struct profiler *profiler, uint64_t step) {
  struct bus_monitor *bus = &profiler->memory->bus;
  tracer_begin_step(&profiler->tracer, step);
  profiler_watch_memory(profiler, true);
  bus->modelling = profiler->model_all_steps || profiler->model_first_step;
  if (step == profiler->address_trace_step && bus->recorded < bus->capacity)
    bus->recording = true;
}

void profiler_end_step(struct profiler *profiler) {
  memory_flush(profiler->memory);
  profiler_watch_memory(profiler, false);
  profiler->memory->bus.modelling = profiler->model_all_steps;
  profiler->model_first_step = false;
  struct tracer *tracer = &profiler->tracer;
  add_span(tracer, (struct trace_span){.name = "step", .category = "step"}, tracer->step_began_ns,
           clock_now_ns());
  trace_flush(&tracer->log);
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
