#include "run/step/profiler.h"

#include <string.h>

enum { SYNC_ROUNDS = 8 };

/* No rank leaves an all-reduce before all have entered it. So each round bounds, from both sides,
 * how far this rank's clock is ahead of rank 0's. If the bounds allow that the two are the same
 * clock, they are taken to be. */
uint64_t tracer_sync_clocks(struct tracer *tracer, struct comm *world,
                            const struct run_clock *clock) {
  enum { ENTERED, LEFT_LAST_ROUND, ORIGIN, VALUES };
  uint64_t root[VALUES] = {0}; /* rank 0's times */
  uint64_t entered_ns = 0;
  uint64_t left_ns = 0;
  int64_t least = INT64_MIN;
  int64_t most = INT64_MAX;
  for (int round = 0; round < SYNC_ROUNDS; round++) {
    uint64_t entered_last_round_ns = entered_ns;
    bool is_root = world->rank == 0;
    entered_ns = clock_now_ns();
    root[ENTERED] = is_root ? entered_ns : 0;
    root[LEFT_LAST_ROUND] = is_root ? left_ns : 0;
    root[ORIGIN] = is_root ? clock->origin_ns : 0;
    if (!comm_allreduce(world, root, VALUES, REDUCE_MAX))
      return 0;
    left_ns = clock_now_ns();
    int64_t upper = (int64_t)(left_ns - root[ENTERED]);
    int64_t lower = (int64_t)(entered_last_round_ns - root[LEFT_LAST_ROUND]);
    if (upper < most)
      most = upper;
    if (round > 0 && lower > least)
      least = lower;
  }
  int64_t ahead = least <= 0 && most >= 0 ? 0 : least + (most - least) / 2;
  tracer->origin_ns = root[ORIGIN] + (uint64_t)ahead;
  return (uint64_t)(most - ahead > ahead - least ? most - ahead : ahead - least);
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
