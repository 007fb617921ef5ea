/* Times a bandwidth kernel on many ranks at once, for a run's bandwidth ceiling and for the probes.
 * A host's ranks share a clock, so the host's time runs from their earliest start to their latest
 * finish. That is right even if the ranks take turns on a core. */
#pragma once

#include "memory/host/bandwidth_kernels.h"
#include "run/job/cluster.h"

/* The bytes that a rank moves between two readings of the clock, and between two polls. */
enum { KERNEL_TIMER_SLICE_BYTES = 4 << 20 };

/* The bytes moved in one timed interval. */
struct kernel_sample {
  uint64_t start_ns, end_ns, bytes;
};

struct kernel_timer {
  const struct cluster *cluster;
  struct comm *comm;
  struct kernel_sample *ranks, *hosts; /* the latest samples, by rank and by host */
  struct kernel_sample *totals; /* the sums of the hosts' samples, which the caller may zero */
};

void kernel_timer_open(struct kernel_timer *timer, const struct cluster *cluster,
                       struct comm *comm);
void kernel_timer_close(struct kernel_timer *timer);

/* Collective: every rank must call it. Runs the kernel for at least one pass and `least_ns`, and
 * returns the sample of this rank's host. A rank with a NULL flow does no work. */
struct kernel_sample kernel_timer_run(struct kernel_timer *timer, struct bandwidth_loop *flow,
                                      uint64_t least_ns);

/* Collective: every rank must call it. Combines samples that the ranks have timed themselves,
 * leaving out those of no bytes, and returns the sample of this rank's host. */
struct kernel_sample kernel_timer_gather(struct kernel_timer *timer, struct kernel_sample mine);

/* NaN for a sample of no bytes. */
double kernel_sample_gbps(struct kernel_sample sample);

/* Adds the bytes and the duration of `next` to `total`, which begins zeroed. */
void kernel_sample_append(struct kernel_sample *total, struct kernel_sample next);
