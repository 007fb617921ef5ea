/* Keeps the mirror or parity shares of comm/ps/redundancy_layout.h up to date.
 *
 * An owner sends old XOR new for exactly the bytes that it updated, and each keeper applies that in
 * the same round. So at every vote the shares match the shards byte for byte, even if an update
 * stopped half way through a block.
 *
 * Where master changes at any moment, through a cache, deltas go as letters, and the shares match
 * whenever the post is settled.
 *
 * A death can come between two votes. So where there are spares, keepers send receipts, and an
 * owner holds its deltas until it has them: its last two are all that a keeper can lack. */
#ifndef FAULT_RECOVER_REDUNDANCY_H
#define FAULT_RECOVER_REDUNDANCY_H

#include "comm/ps/cache.h"
#include "comm/ps/redundancy_layout.h"
#include "workload/compute/kernels.h"

/* How much of a segment's update in `step` a share has taken in. */
struct intake {
  uint64_t step, bytes;
  bool ragged; /* they are not the segment's first bytes, since an update met damage */
};

struct held_deltas {
  uint8_t *buffers[OWNED_REGIONS];
  struct span updated;
  uint64_t step;
  bool ragged;
};

struct redundancy {
  const struct stripes *stripes;
  struct server *server;
  const struct kernels *kernels;
  uint8_t *deltas[OWNED_REGIONS]; /* for the optimizer to fill; NULL without redundancy */
  struct message *outgoing;       /* one for each segment that a block touches, end to end */
  struct request requests[MAX_STRIPE_DATA][MAX_STRIPE_SHARES];
  struct message *incoming;
  uint8_t *piece;
  struct parts parts; /* of the exchange in hand */
  bool receipts;
  struct mailbox receipt_boxes[MAX_STRIPE_DATA][MAX_STRIPE_SHARES];
  struct held_deltas held[2]; /* the older first; `deltas` are its buffers */
  struct intake intakes[MAX_STRIPE_DATA][MAX_STRIPE_SHARES];
};

void redundancy_allocate(struct redundancy *redundancy, const struct stripes *stripes,
                         struct server *server, const struct kernels *kernels, bool receipts,
                         struct arena *arena);

/* Sends the deltas for `updated`, and applies the others' for this round. */
void redundancy_exchange(struct redundancy *redundancy, uint64_t round, struct span updated,
                         struct parts parts);

/* Computes the shares from the shards. All ranks call it together, with the region zeroed. If a
 * shard turns out damaged, they are incomplete. */
void redundancy_fill(struct redundancy *redundancy);

void redundancy_flush(struct redundancy *redundancy);

/* After a death: an owner sends again what a share lacks of one of its segments, past its first
 * `taken` bytes. The owner and that share's keeper call it together. */
void redundancy_resend(struct redundancy *redundancy, int stripe, int segment, int share,
                       uint64_t taken);

#endif
