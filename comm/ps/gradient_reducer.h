/* Sums gradients at their owners, while the backward pass is still going on.
 *
 * Rounds go from the last to the first, as the backward pass does, and each goes as soon as its
 * accumulators are final. Nothing blocks: the rank moves it on whenever it polls. An owner adds the
 * contributions in a fixed order, and leaves the sum in its `gradients`. When replicated, blocks
 * are dealt to the replicas for summing only, and each sum goes back to all: an all-reduce.
 *
 * What fails to verify is not sent, and an empty message takes its place.
 *
 * Overlap leaves the order of a rank's loads and stores to timing. So in a step in which its
 * regions have an observer, which may need that order to repeat, the rank sums only after its
 * passes. */
#ifndef COMM_PS_GRADIENT_REDUCER_H
#define COMM_PS_GRADIENT_REDUCER_H

#include "comm/ps/ps_context.h"

/* The rounds that one side of the work has left, and whether it has begun the next. */
struct lane {
  uint64_t left;
  bool begun;
};

struct reducer {
  struct station at;
  struct shard_map dealt; /* who sums what */
  void (*add)(float *sum, const float *term, size_t count);
  uint64_t ready_from; /* the offset in weights from which accumulators are final */
  bool withheld;       /* the passes were halted, so no more will be */
  bool in_order, finishing;
  struct lane offering, summing, gathering;
  struct mailbox *outbox; /* by user and holder */
  struct mailbox *inbox;  /* by contributor */
  struct mailbox *sums;   /* by holder; our own is the one that we send */
  struct message *loaded; /* on its way to the outbox, unless that is on a GPU */
  struct request *spreading;
  int outboxes, inboxes;
  float *total, *term;
};

void reducer_allocate(struct reducer *reducer, const struct station *at,
                      void (*add)(float *sum, const float *term, size_t count),
                      struct arena *arena);

/* Whether a block's one contribution is its sum as it stands. */
bool reducer_skips(const struct shard_map *map, bool shared);

void reducer_begin(struct reducer *reducer);
bool reducer_advance(struct reducer *reducer); /* returns whether it did anything */
void reducer_finish(struct reducer *reducer, bool withheld);

#endif
