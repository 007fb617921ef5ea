/* The pieces that synchronous and asynchronous steps have in common. */
#pragma once

#include "run/step/step_ctx.h"

/* Tell the injector and the profiler that a step, counted over all trials, begins or has ended. */
void step_begin(struct step_ctx *ctx, uint64_t step);
void step_end(struct step_ctx *ctx, bool finished);

/* Puts the samples of the current step into the `data` region. Returns false
 * if this rank has a failure. */
bool step_load_data(struct step_ctx *ctx);

/* Runs this worker's pipeline schedule once. `unreported_steps` are those that it has finished
 * since the last exchange of status, which the scrubber's pace must count. */
void step_run_schedule(struct step_ctx *ctx, uint64_t unreported_steps);

/* Scrubs as much as is due after that many steps beyond the reported ones. */
void step_scrub(struct step_ctx *ctx, double unreported_steps);

/* Counts a finished step under the age, in steps, of the oldest weights that it read. */
void step_count_staleness(struct step_ctx *ctx, uint64_t staleness);

/* The times and loss of the step that has just ended. */
struct step_timing step_timing(struct step_ctx *ctx);

/* The memory's running totals at one moment. */
struct step_traffic {
  struct traffic_mark work;
  uint64_t redundancy_bytes, cache_bytes, collective_bytes, reread_bytes;
};
struct step_traffic step_traffic_now(const struct step_ctx *ctx);

/* The bytes moved since `start`, less those that recovery has written off. */
uint64_t step_useful_bytes(const struct step_ctx *ctx, struct step_traffic start);

/* Counts the traffic since `start`, other than `useful_bytes`, as protection or replay. */
void step_count_overhead(struct step_ctx *ctx, struct step_traffic start, uint64_t useful_bytes);
