/* What a rank measures during a step besides bytes and time: hardware counters of cache and TLB
 * misses, the DRAM row-buffer model, a trace of DRAM addresses, and the timeline trace. */
#pragma once

#include "report/export/chrome_trace.h"
#include "report/records/records.h"
#include "workload/parallel/schedule.h"

/* Without `trace`, the first replica still records this many steps, for the report's timeline. */
enum { TRACER_SAMPLED_STEPS = 3 };

/* What this rank does and when, for trace.json and for the timeline in the HTML report. */
struct tracer {
  bool enabled;        /* the scenario's `trace` */
  uint64_t first_step; /* of those that it asks for */
  struct trace_log log;
  uint64_t origin_ns; /* when, by this rank's clock, the run began by rank 0's */
  uint64_t step, step_began_ns;
  bool recording;
};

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

/* The row-buffer model and the address trace see only what happens within steps, and so no digest
 * or checkpoint. This is for training that goes on between a rank's own steps. */
void profiler_watch_memory(struct profiler *profiler, bool watch);

/* Misses count for this part of the step from now on. */
void profiler_enter(struct profiler *profiler, enum step_part part);

/* Brings the rank's counters up to date. */
void profiler_read(struct profiler *profiler);

/* Collective: measures how far this rank's clock is from rank 0's, so that all ranks' events share
 * one time axis. Returns the most that the answer can be out by. */
uint64_t tracer_sync_clocks(struct tracer *tracer, struct comm *world,
                            const struct run_clock *clock);

/* Records something that began at `start_ns` and has just ended. */
void tracer_span(struct tracer *tracer, const char *name, uint64_t start_ns);

/* Records one operation of the pipeline schedule. */
void tracer_pass(struct tracer *tracer, struct pass pass, uint64_t start_ns, uint64_t end_ns);
