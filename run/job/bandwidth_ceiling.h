/* The bandwidth that a run could reach at best: its own mix of reads, updates and copies, done by
 * plain kernels on all ranks at once. */
#ifndef RUN_JOB_BANDWIDTH_CEILING_H
#define RUN_JOB_BANDWIDTH_CEILING_H

#include "run/job/job.h"

/* All ranks call it together, before their state is allocated: its buffer is no larger than that
 * state, and is given back. `gbps` is of this rank's whole host. Spares only look on. `gpu` is NULL
 * unless the state will be there. */
bool ceiling_measure(const struct job *job, struct gpu *gpu, struct comm *comm, double *gbps,
                     struct error *error);

#endif
