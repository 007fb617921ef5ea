/* Puts sends and receives, which ranks post in any order, into an order in which NCCL cannot
 * deadlock.
 *
 * NCCL has no tags, and a call holds up its stream until the peer makes the matching call. So
 * transfers are first matched by control messages over MPI. In each pair of ranks, the lower rank
 * announces all that it posts. The higher rank collects those that match its own, in both
 * directions, into a batch. A batch is one NCCL group, of which the peer has the mirror image.
 *
 * Batches are ordered by Skeen's algorithm. The higher rank proposes a timestamp from its logical
 * clock, and the lower rank commits to one that is no earlier than that or than its own clock. A
 * rank runs its batches in timestamp order, and runs none while an earlier one is only proposed. So
 * the earliest batch in the whole job is first on both of its ranks, and can always run.
 *
 * This is a pure state machine. Control messages between two ranks must arrive in order. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

enum { NCCL_MAX_BATCH = 16 }; /* transfers */

/* One ncclSend() or ncclRecv(). */
struct nccl_move {
  void *data;
  uint64_t bytes;
  int peer;
  bool sends;
};

/* A control message. It has no pointers, so that it can be sent as it is. */
struct nccl_control {
  enum { CONTROL_POSTED, CONTROL_PROPOSED, CONTROL_COMMITTED } kind;
  int tag, count;
  bool sends;
  uint64_t timestamp;
  struct {
    uint64_t serial, bytes; /* of the lower rank's transfers */
  } moves[NCCL_MAX_BATCH];
};

/* A send or a receive. Until a receive is matched, its `bytes` are its capacity. */
struct nccl_transfer {
  struct nccl_move move;
  int tag;
  uint64_t serial;
  bool matched, done;
  TAILQ_ENTRY(nccl_transfer) link;
};

struct nccl_batch {
  int peer, count;
  uint64_t timestamp;
  bool committed;
  struct nccl_transfer *transfers[NCCL_MAX_BATCH];
  TAILQ_ENTRY(nccl_batch) link;
};

struct nccl_order {
  int rank;
  void (*send_control)(void *context, int peer, const struct nccl_control *control);
  void *context;
  const char *problem; /* NULL until something goes wrong */
  uint64_t clock, last_serial;
  bool changed;                                           /* since the last proposals */
  TAILQ_HEAD(nccl_transfers, nccl_transfer) ours, theirs; /* `theirs` are announced and unmatched */
  TAILQ_HEAD(, nccl_batch) batches;
};

/* Set `rank`, `send_control` and `context` first. The struct must not move afterwards. */
void nccl_order_open(struct nccl_order *order);
void nccl_order_close(struct nccl_order *order);

/* Posts a transfer. Transfers with one tag between two ranks keep their order. Free the transfer
 * with nccl_order_forget() once it is done. */
struct nccl_transfer *nccl_order_post(struct nccl_order *order, struct nccl_move move, int tag);
void nccl_order_forget(struct nccl_order *order, struct nccl_transfer *transfer);

void nccl_order_deliver(struct nccl_order *order, int peer, const struct nccl_control *control);

/* Proposes every batch that can now be formed. */
void nccl_order_propose(struct nccl_order *order);

/* The batch to run now, or NULL. It remains the next until nccl_order_end() is called for it. */
struct nccl_batch *nccl_order_next(const struct nccl_order *order);
void nccl_order_end(struct nccl_order *order, struct nccl_batch *batch);
