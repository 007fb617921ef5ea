/* Mends the lost granules of a span from verified bytes on this rank or others.
 *
 * The target and its sources are each some combination, in GF(256), of the same few unknowns: one
 * for a plain copy, a stripe's segments for parity. A granule can be mended if as many sources as
 * there are unknowns are sound there. Whatever could not be is back in the target's damage list. */
#ifndef FAULT_RECOVER_RECONSTRUCT_H
#define FAULT_RECOVER_RECONSTRUCT_H

#include "comm/comm.h"
#include "comm/ps/redundancy_layout.h"
#include "memory/region.h"

struct transfer_end {
  int rank;
  struct span span;     /* a source's may be shorter than the target's, and then ends in zeros */
  uint64_t stale_bytes; /* its first bytes that are of the wrong step; known only on its rank */
  uint8_t row[MAX_STRIPE_DATA];
  bool narrowed; /* a source of floats for a target of bf16; its sizes are the target's */
};

struct transfer {
  int unknowns;
  int source_count;
  struct transfer_end target;
  struct transfer_end sources[MAX_STRIPE_MEMBERS];
};

struct courier {
  struct comm *comm;
  struct memory *memory;
  struct message *messages[MAX_STRIPE_MEMBERS];
  struct message *outgoing;
  struct request sending;
  uint64_t verify_ns; /* running total */
};

void courier_allocate(struct courier *courier, int most_sources, struct comm *comm,
                      struct memory *memory, struct arena *arena);

/* All the ranks involved call it, in the same order of transfers. On any other it does nothing. */
void reconstruct_run(struct courier *courier, const struct transfer *transfer);

/* Reads a repair back, which proves it and lists again whatever is still damaged. */
void courier_verify(struct courier *courier, struct span span);

#endif
