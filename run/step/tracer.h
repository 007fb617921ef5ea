/* Records what this rank does and when, for trace.json and for the timeline in the HTML report. */
#ifndef RUN_STEP_TRACER_H
#define RUN_STEP_TRACER_H

#include "comm/comm.h"
#include "report/export/chrome_trace.h"
#include "run/step/run_clock.h"
#include "workload/parallel/schedule.h"

/* Without `trace`, the first replica still records this many steps, for the report's timeline. */
enum { TRACER_SAMPLED_STEPS = 3 };

struct tracer {
  bool enabled;        /* the scenario's `trace` */
  uint64_t first_step; /* of those that it asks for */
  struct trace_log log;
  uint64_t origin_ns; /* when, by this rank's clock, the run began by rank 0's */
  uint64_t step, step_began_ns;
  bool recording;
};

/* Collective: measures how far this rank's clock is from rank 0's, so that all ranks' events share
 * one time axis. Returns the most that the answer can be out by. */
uint64_t tracer_sync_clocks(struct tracer *tracer, struct comm *world,
                            const struct run_clock *clock);

void tracer_begin_step(struct tracer *tracer, uint64_t step);
void tracer_end_step(struct tracer *tracer);

/* Records something that began at `start_ns` and has just ended. */
void tracer_span(struct tracer *tracer, const char *name, uint64_t start_ns);

/* Records one operation of the pipeline schedule. */
void tracer_pass(struct tracer *tracer, struct pass pass, uint64_t start_ns, uint64_t end_ns);

#endif
