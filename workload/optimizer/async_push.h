/* Asynchronous training. A worker pushes each block of its gradient as soon as it is final, and the
 * owner makes one AdamW update of it at once.
 *
 * A worker begins step c when its own earlier pushes have all been applied, and everyone's through
 * step c - staleness - 1. Each copy of a block says which steps it has in full, so one that is
 * older than that is fetched again, whatever the protocol. An owner keeps the last step that it has
 * had from each worker for each block, and a push out of turn ends the run.
 *
 * With redundancy each push makes deltas, which could pile up at its owner. So a worker has only so
 * many pushes out, and an owner gives credit for more once its deltas have left. */
#ifndef WORKLOAD_OPTIMIZER_ASYNC_PUSH_H
#define WORKLOAD_OPTIMIZER_ASYNC_PUSH_H

#include "comm/ps/cache.h"
#include "workload/optimizer/optimizer.h"

#define ANY_STALENESS UINT64_MAX

enum { PUSH_CREDIT = 8 };

struct pushes {
  struct cache *cache;
  struct optimizer *optimizer;
  uint64_t staleness;
  uint64_t sent, applied; /* blocks, ever */
  uint64_t moved_bytes;   /* by both */

  /* As a worker. */
  uint64_t step;
  uint64_t ready_from; /* the offset in weights from which accumulators are final */
  uint64_t unsent;     /* and that before which they have yet to go */
  int user;            /* the next of the block that ends there */
  uint64_t uncredited;
  struct owner_news {
    uint64_t everyone,
        ours; /* steps applied in full; UINT64_MAX from an owner that we do not use */
  } * news;   /* by rank */

  /* As an owner. */
  uint64_t *last_steps; /* by round and contributor */
  uint64_t *updates;    /* by round: begun so far */
  struct pusher {
    uint64_t each_step, applied, owed_credit;
  } * pushers; /* by worker */
  bool owes_credit;
  uint64_t floor; /* the last step that has been applied for all of them */
};

void pushes_allocate(struct pushes *pushes, struct cache *cache, struct optimizer *optimizer,
                     uint64_t staleness, struct arena *arena);
void pushes_reset(struct pushes *pushes, uint64_t step); /* which every worker has finished */

uint64_t
pushes_slowest(const struct pushes *pushes); /* the last step that all are known to have finished */
bool pushes_allow(const struct pushes *pushes, uint64_t step);

/* An attempt at comm's step. A later one sends only what the earlier did not. */
void pushes_begin(struct pushes *pushes);
bool pushes_advance(struct pushes *pushes);               /* returns whether it sent any */
bool pushes_finish(struct pushes *pushes, bool withheld); /* returns whether all have gone */

#endif
