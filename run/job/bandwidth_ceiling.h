/* The bandwidth that a run could reach at best: its own mix of reads, updates and copies, done by
 * unprotected kernels on all ranks at once. */
#pragma once

#include "run/job/job.h"

/* Collective: every rank must call it, spares included, before any state is allocated. Its buffer
 * is no larger than that state, and is freed. `gbps` is for this rank's whole host. `gpu` is NULL
 * unless the state will be on a GPU. */
bool ceiling_measure(const struct job *job, struct gpu *gpu, struct comm *comm, double *gbps,
                     struct error *error);
