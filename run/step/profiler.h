/* What a rank measures during a step besides bytes and time: hardware counters of cache and TLB
 * misses, the DRAM row-buffer model, a trace of DRAM addresses, and the timeline trace. */
#ifndef RUN_STEP_PROFILER_H
#define RUN_STEP_PROFILER_H

#include "report/records/records.h"
#include "run/step/tracer.h"

struct profiler {
  /* The rank fills in these before profiler_open(). */
  struct memory *memory;
  struct counters *counters;
  bool model_first_step, model_all_steps; /* with the row-buffer model */
  uint64_t address_trace_step;

  struct perf_counters perf;
  enum step_part part; /* that misses are being counted for */
  struct tracer tracer;
};

void profiler_open(struct profiler *profiler);
void profiler_close(struct profiler *profiler);

/* `step` is counted over all trials. */
void profiler_begin_step(struct profiler *profiler, uint64_t step);
void profiler_end_step(struct profiler *profiler);

/* Misses count for this part of the step from now on. */
void profiler_enter(struct profiler *profiler, enum step_part part);

/* Brings the rank's counters up to date. */
void profiler_read(struct profiler *profiler);

#endif
