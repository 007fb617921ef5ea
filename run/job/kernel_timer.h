/* Times plain kernels on many ranks at once, for a run's ceiling and for the probes. A host's ranks
 * share a clock, so its time is from their earliest start to their latest finish, which is right
 * even if they take turns. All ranks make each call together. */
#ifndef RUN_JOB_KERNEL_TIMER_H
#define RUN_JOB_KERNEL_TIMER_H

#include "memory/host/bandwidth_kernels.h"
#include "run/job/site.h"

/* How much a rank moves between looks at the clock, and between polls. */
enum { KERNEL_TIMER_SLICE_BYTES = 4 << 20 };

struct lap {
  uint64_t start_ns, end_ns, bytes;
};

struct kernel_timer {
  const struct site *site;
  struct comm *comm;
  struct lap *ranks, *hosts; /* in the last trial */
};

/* Close them either way. */
bool kernel_timer_open(struct kernel_timer *laps, const struct site *site, struct comm *comm,
                       struct error *error);
void kernel_timer_close(struct kernel_timer *laps);

/* One trial, of at least one pass and `least_ns`. A rank with a NULL flow only looks on. */
void kernel_timer_run(struct kernel_timer *laps, struct plain_flow *flow, uint64_t least_ns);

/* Ends a trial that the ranks timed for themselves. A lap of no bytes is left out. */
void kernel_timer_share(struct kernel_timer *laps, struct lap mine);

double lap_gbps(struct lap lap); /* NaN for one of no bytes */

/* As if `next` had followed at once on `total`, which begins zeroed. */
void lap_append(struct lap *total, struct lap next);

#endif
