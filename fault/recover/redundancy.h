/* Keeps the mirror or parity shares of comm/ps/redundancy_layout.h up to date.
 *
 * An owner sends a delta, old XOR new, for exactly the bytes that it has updated. The optimizer
 * writes it straight into a message, which travels while the next block is updated. The holder of
 * each share has applied it before the phase ends. So at every vote the shares match the shards
 * byte for byte, even if an update stopped half way through a block.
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
  struct message *message; /* whose payload holds the buffers, one after the other */
  uint8_t *buffers[OWNED_REGIONS];
  struct span updated;
  uint64_t step;
  bool has_gaps;
};

/* A round whose deltas are on their way. */
struct delta_round {
  bool open;
  uint64_t round;
  struct block_deltas deltas;
  int sent;                    /* segments whose turn has come */
  int messages;                /* that those segments needed */
  struct message *next_packed; /* in `outgoing`, for the next message that must be packed */
  bool receiving;              /* the first receive has been started */
};

struct redundancy {
  const struct stripes *stripes;
  struct server *server;
  struct comm *comm;
  const struct device *device;    /* whose memory holds the deltas */
  uint8_t *deltas[OWNED_REGIONS]; /* for the optimizer to fill; NULL without redundancy */
  struct region_range parts;      /* the owned regions that the current exchange covers */
  struct message *outgoing;       /* room for a message to each segment that a block touches */
  struct mailbox incoming;
  bool acknowledged;               /* the job has spares */
  struct block_deltas retained[2]; /* the older first; `deltas` are in the older one's message */
  struct delta_round in_flight;

  /* By segment and share. `applied` is of the shares that this rank holds. */
  struct zero_copy_send sends[MAX_STRIPE_DATA][MAX_STRIPE_SHARES];
  struct mailbox acks[MAX_STRIPE_DATA][MAX_STRIPE_SHARES];
  struct share_progress applied[MAX_STRIPE_DATA][MAX_STRIPE_SHARES];
};

void redundancy_allocate(struct redundancy *redundancy, const struct stripes *stripes,
                         struct server *server, bool has_spares, struct arena *arena);

/* Applies a segment's delta to the share that this rank holds. `span` names an owned region, and
 * counts from the start of the segment. */
void redundancy_apply(struct redundancy *redundancy, int segment, int share, struct span span,
                      const uint8_t *delta);

/* Lays out `deltas` for an update of some regions of a block of `bytes`. */
void redundancy_prepare(struct redundancy *redundancy, uint64_t bytes, struct region_range parts);

/* Collective: every rank must call it for each round of an update. Applies the deltas that other
 * ranks sent in the round before, and sends those for `updated`. */
void redundancy_exchange(struct redundancy *redundancy, uint64_t round, struct span updated);

/* Collective: ends an update. Applies the last round's deltas, and waits until this rank's have
 * been sent, and acknowledged if the job has spares. */
void redundancy_flush(struct redundancy *redundancy);

/* Collective: every rank must call it, with its `redundancy` region zeroed. Computes the shares
 * from the shards. If a shard turns out to be damaged, the shares are incomplete. */
void redundancy_fill(struct redundancy *redundancy);

/* After a death, sends a share what it lacks of a segment's update, past the first `applied` bytes.
 * The segment's owner and the share's holder must both call it. */
void redundancy_resend(struct redundancy *redundancy, int stripe, int segment, int share,
                       uint64_t applied);
