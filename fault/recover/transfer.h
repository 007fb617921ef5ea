/* Copies verified bytes over a damaged span, from this rank or another.
 *
 * It works granule by granule: damage at the source matters only where the target is damaged too.
 * Whatever it could not mend is back in the target's damage list when it returns. */
#ifndef FAULT_RECOVER_TRANSFER_H
#define FAULT_RECOVER_TRANSFER_H

#include "comm/comm.h"
#include "memory/region.h"

struct transfer {
  int source_rank, target_rank;
  struct span source, target; /* of equal size */
  uint64_t stale_bytes;       /* the source's first bytes that are of the wrong step; known there */
};

struct courier {
  struct comm *comm;
  struct memory *memory;
  struct message *message;
  uint64_t verify_ns; /* running total */
};

void courier_carve(struct courier *courier, struct comm *comm, struct memory *memory,
                   struct arena *arena);

/* Both ranks call it, in the same order of transfers. On any other it does nothing. */
void transfer_run(struct courier *courier, const struct transfer *transfer);

#endif
