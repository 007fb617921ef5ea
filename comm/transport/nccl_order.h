/* Puts sends and receives, which ranks post in any order, into one that NCCL cannot deadlock in.
 *
 * NCCL has no tags, and a call holds up its stream until the peer makes the matching one. So they
 * are first matched by words over MPI. Of each pair of ranks, the lower tells the higher of all
 * that it posts. The higher gathers those that match its own, both ways, into a meeting: one NCCL
 * group, of which each has the mirror image.
 *
 * Meetings are ordered by Skeen's method. The higher rank proposes a stamp from its logical clock,
 * and the lower settles on one that is no earlier than that or its own. A rank holds its meetings
 * in the order of their stamps, and none while an earlier one is only proposed. So the earliest in
 * the whole job is first for both of its ranks, and can always be held.
 *
 * It is a pure state machine. Words between two ranks must arrive in order. */
#ifndef COMM_TRANSPORT_NCCL_ORDER_H
#define COMM_TRANSPORT_NCCL_ORDER_H

#include <sys/queue.h>

#include "comm/transport/nccl_driver.h"

enum { NCCL_ORDER_MOST_MOVES = 16 }; /* in a meeting */

/* Plain bytes, so that it can be sent as it is. */
struct word {
  enum { WORD_POSTED, WORD_PROPOSED, WORD_SETTLED } kind;
  int tag, count;
  bool sends;
  uint64_t stamp;
  struct {
    uint64_t serial, bytes; /* of the lower rank's parcels */
  } moves[NCCL_ORDER_MOST_MOVES];
};

/* A send or a receive. Until it is matched, a receive's `bytes` are its capacity. */
struct parcel {
  struct nccl_move move;
  int tag;
  uint64_t serial;
  bool matched, done;
  TAILQ_ENTRY(parcel) link;
};

struct meeting {
  int peer, count;
  uint64_t stamp;
  bool settled;
  struct parcel *parcels[NCCL_ORDER_MOST_MOVES];
  TAILQ_ENTRY(meeting) link;
};

struct nccl_order {
  int rank;
  void (*say)(void *context, int peer, const struct word *word);
  void *context;
  const char *problem; /* NULL until something goes wrong */
  uint64_t clock, serials;
  bool changed;
  TAILQ_HEAD(parcels, parcel) ours, theirs;
  TAILQ_HEAD(, meeting) meetings;
};

/* Once the first three members are set. It must not move. */
void nccl_order_open(struct nccl_order *nccl_order);
void nccl_order_close(struct nccl_order *nccl_order);

/* NULL without memory. Between two ranks, those with one tag keep their order. */
struct parcel *nccl_order_post(struct nccl_order *nccl_order, struct nccl_move move, int tag);
void nccl_order_forget(struct nccl_order *nccl_order, struct parcel *parcel); /* one that is done */

void nccl_order_hear(struct nccl_order *nccl_order, int peer, const struct word *word);

/* Proposes the meetings that it can. */
void nccl_order_propose(struct nccl_order *nccl_order);

/* The one to hold now, or NULL. It stays so until it is ended. */
struct meeting *nccl_order_next(const struct nccl_order *nccl_order);
void nccl_order_end(struct nccl_order *nccl_order, struct meeting *meeting);

#endif
