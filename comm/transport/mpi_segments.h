/* Drops Open MPI's shared-memory segments from this process's resident set. Open MPI 5 never unmaps
 * the segment of a peer that has died, or that a rank has met only to regroup, so a rank would grow
 * with each failover.
 *
 * Nothing here is collective, and nothing can fail: what the system refuses is left undone. */
#pragma once

#include <stdbool.h>

/* It starts zeroed. */
struct mpi_segments {
  bool has_userfaultfd;
  int userfaultfd;
};

/* Call it once MPI is up, in a job with spares. In any other, no process outlives a peer. */
void mpi_segments_open(struct mpi_segments *segments);

/* The pages that are still in use come back when they are next touched. */
void mpi_segments_drop(struct mpi_segments *segments);

void mpi_segments_close(struct mpi_segments *segments);
