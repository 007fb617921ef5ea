/* The gradient pushes of asynchronous training. A worker pushes each block of its gradient as soon
 * as it is final, and the owner at once makes one AdamW update from it.
 *
 * A worker begins step c when all its own earlier pushes have been applied, and all workers' pushes
 * through step c - staleness - 1. Each cached copy records the last step that it has in full, so a
 * copy that is older than that bound is fetched again, whatever the protocol. An owner asserts that
 * each worker's pushes for a block come in the order of their steps.
 *
 * With redundancy each push makes deltas, which could pile up at the owner. So a worker may have
 * only PUSH_CREDIT pushes outstanding, and an owner gives credit for more once its deltas have
 * left. */
#pragma once

#include "comm/ps/cache.h"
#include "workload/optimizer/optimizer.h"

#define ANY_STALENESS UINT64_MAX

enum { PUSH_CREDIT = 8 };

struct async_push {
  struct cache *cache;
  struct optimizer *optimizer;
  uint64_t staleness;
  uint64_t sent, applied; /* blocks, in total */
  uint64_t moved_bytes;   /* of regions, by sending and applying */

  /* As a worker. */
  uint64_t step;
  uint64_t ready_from;    /* the offset in weights from which accumulators are final */
  uint64_t unsent;        /* the offset before which accumulators have yet to be pushed */
  int user;               /* which accumulator of the block that ends at `unsent` goes next */
  uint64_t uncredited;    /* pushes for which no credit has come back */
  struct owner_progress { /* both are UINT64_MAX for an owner that this worker does not use */
    uint64_t everyone;    /* steps that the owner has applied in full for all workers */
    uint64_t ours;        /* and for this worker */
  } * owners;             /* by rank */

  /* As an owner. */
  uint64_t *last_steps; /* by round and contributor: the step of the last push applied */
  uint64_t *updates;    /* by round: how many have been begun */
  struct pusher {
    uint64_t each_step, applied, owed_credit; /* all count pushes */
  } * pushers;                                /* by worker */
  bool owes_credit;
  uint64_t floor; /* the last step that has been applied for all workers */
};

void async_push_allocate(struct async_push *pushes, struct cache *cache,
                         struct optimizer *optimizer, uint64_t staleness, struct arena *arena);

/* Starts afresh from a state in which every worker has finished `step`. */
void async_push_reset(struct async_push *pushes, uint64_t step);

/* The last step that all workers are known to have finished. */
uint64_t async_push_slowest(const struct async_push *pushes);

/* Whether the staleness bound lets this worker begin `step`. */
bool async_push_allows(const struct async_push *pushes, uint64_t step);

/* Begins an attempt at the current step. A later attempt sends only what the earlier ones did
 * not. */
void async_push_begin(struct async_push *pushes);

/* Gives credit and sends the pushes that are ready, if the cache is serving. Returns whether it
 * sent any. It does nothing with a zeroed struct. */
bool async_push_advance(struct async_push *pushes);

/* Sends the rest, unless the passes were halted. Returns whether all pushes of the step have
 * gone. */
bool async_push_finish(struct async_push *pushes, bool halted);
