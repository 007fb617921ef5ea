/* Keeps the mirror or parity shares of comm/stripes.h up to date.
 *
 * An owner sends old XOR new for exactly the bytes that it updated, and each keeper applies that in
 * the same round. So at every vote the shares match the shards byte for byte, even if an update
 * stopped half way through a block. */
#ifndef FAULT_RECOVER_REDUNDANCY_H
#define FAULT_RECOVER_REDUNDANCY_H

#include "comm/server.h"
#include "comm/stripes.h"
#include "workload/kernels.h"

struct redundancy {
  const struct stripes *stripes;
  struct server *server;
  const struct kernels *kernels;
  uint8_t *deltas[OWNED_REGIONS]; /* for the optimizer to fill; NULL without redundancy */
  uint8_t *outgoing;              /* a message for each segment that a block touches */
  struct request requests[MAX_STRIPE_DATA][MAX_STRIPE_SHARES];
  struct message *incoming;
  uint8_t *piece;
};

void redundancy_carve(struct redundancy *redundancy, const struct stripes *stripes,
                      struct server *server, const struct kernels *kernels, struct arena *arena);

/* Sends the deltas for `updated`, and applies the others' for this round. */
void redundancy_exchange(struct redundancy *redundancy, uint64_t round, struct span updated);

/* Computes the shares from the shards. All ranks call it together, once. If it finds damage they
 * are incomplete, and the run must not start. */
void redundancy_fill(struct redundancy *redundancy);

void redundancy_flush(struct redundancy *redundancy);

#endif
