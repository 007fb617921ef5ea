/* A rank's part in the trace. Without `trace`, the first replica still records a run's first steps,
 * for the report's timeline. */
#ifndef RUN_RANK_TRACER_H
#define RUN_RANK_TRACER_H

#include "report/export/trace.h"

struct rank;

struct tracer {
  struct trace_log log;
  uint64_t origin_ns; /* when, by this rank's clock, the run's began by rank 0's */
  uint64_t step, step_began_ns;
  bool recording;
};

/* All ranks together: whenever the run's clock is set or a rank is new, and now and then against
 * drift. */
void tracer_align(struct rank *rank);

void tracer_begin_step(struct rank *rank, uint64_t step);
void tracer_end_step(struct rank *rank);

/* Something that began then, and has just ended. */
void tracer_span(struct rank *rank, const char *name, uint64_t start_ns);

/* The pipeline's last operation, which took this long. */
void tracer_operation(struct rank *rank, uint64_t busy_ns);

/* A failure to write is kept. */
void tracer_flush(struct rank *rank);

#endif
