/* Keeps the mirror or parity shares of comm/ps/redundancy_layout.h up to date.
 *
 * An owner sends a delta, old XOR new, for exactly the bytes that it has updated. The holder of
 * each share applies that delta in the same round. So at every vote the shares match the shards
 * byte for byte, even if an update stopped half way through a block.
 *
 * Through a cache, master can change at any moment. Those deltas go as active messages, and the
 * shares match whenever no active message is in flight.
 *
 * A rank can die between two votes. So in a job with spares, holders acknowledge each delta, and an
 * owner retains its last two, which are all that a holder can lack. */
#pragma once

#include "comm/ps/cache.h"
#include "comm/ps/redundancy_layout.h"
#include "memory/device/device.h"

/* How much of a segment's update in `step` has been applied to a share. */
struct share_progress {
  uint64_t step, bytes;
  bool has_gaps; /* the bytes are not simply the segment's first, since the update met damage */
};

/* The deltas of one block. */
struct block_deltas {
  uint8_t *buffers[OWNED_REGIONS];
  struct span updated;
  uint64_t step;
  bool has_gaps;
};

struct redundancy {
  const struct stripes *stripes;
  struct server *server;
  struct comm *comm;
  const struct device *device;    /* whose memory holds the deltas */
  uint8_t *deltas[OWNED_REGIONS]; /* for the optimizer to fill; NULL without redundancy */
  struct region_range parts;      /* the owned regions that the current exchange covers */
  struct message *outgoing;       /* room for a message to each segment that a block touches */
  struct message *incoming;
  bool acknowledged;               /* the job has spares */
  struct block_deltas retained[2]; /* the older first; `deltas` are the older one's buffers */

  /* By segment and share. `applied` is of the shares that this rank holds. */
  struct request sends[MAX_STRIPE_DATA][MAX_STRIPE_SHARES];
  struct mailbox acks[MAX_STRIPE_DATA][MAX_STRIPE_SHARES];
  struct share_progress applied[MAX_STRIPE_DATA][MAX_STRIPE_SHARES];
};

void redundancy_allocate(struct redundancy *redundancy, const struct stripes *stripes,
                         struct server *server, bool has_spares, struct arena *arena);

/* Collective: every rank must call it for each round of an update. Sends the deltas for `updated`,
 * and applies those that other ranks send in this round. */
void redundancy_exchange(struct redundancy *redundancy, uint64_t round, struct span updated,
                         struct region_range parts);

/* Waits until this rank's deltas have been sent, and acknowledged if the job has spares. */
void redundancy_flush(struct redundancy *redundancy);

/* Collective: every rank must call it, with its `redundancy` region zeroed. Computes the shares
 * from the shards. If a shard turns out to be damaged, the shares are incomplete. */
void redundancy_fill(struct redundancy *redundancy);

/* After a death, sends a share what it lacks of a segment's update, past the first `applied` bytes.
 * The segment's owner and the share's holder must both call it. */
void redundancy_resend(struct redundancy *redundancy, int stripe, int segment, int share,
                       uint64_t applied);
