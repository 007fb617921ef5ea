#include "comm/transport/nccl_order.h"

#include <stdlib.h>

#include "base/numbers.h"

void nccl_order_open(struct nccl_order *nccl_order) {
  TAILQ_INIT(&nccl_order->ours);
  TAILQ_INIT(&nccl_order->theirs);
  TAILQ_INIT(&nccl_order->meetings);
}

static void free_parcels(struct parcels *parcels) {
  for (struct parcel *parcel = TAILQ_FIRST(parcels), *next = NULL; parcel; parcel = next) {
    next = TAILQ_NEXT(parcel, link);
    free(parcel);
  }
}

void nccl_order_close(struct nccl_order *nccl_order) {
  free_parcels(&nccl_order->ours);
  free_parcels(&nccl_order->theirs);
  for (struct meeting *meeting = TAILQ_FIRST(&nccl_order->meetings), *next = NULL; meeting;
       meeting = next) {
    next = TAILQ_NEXT(meeting, link);
    free(meeting);
  }
  nccl_order_open(nccl_order);
}

static void *allocate(struct nccl_order *nccl_order, size_t bytes) {
  void *memory = calloc(1, bytes);
  nccl_order->problem = memory ? nccl_order->problem : "out of memory";
  return memory;
}

static struct parcel *add_parcel(struct nccl_order *nccl_order, struct parcels *list,
                                 struct nccl_move move, int tag, uint64_t serial) {
  struct parcel *parcel = allocate(nccl_order, sizeof *parcel);
  if (!parcel)
    return NULL;
  *parcel = (struct parcel){.move = move, .tag = tag, .serial = serial};
  TAILQ_INSERT_TAIL(list, parcel, link);
  nccl_order->changed = true;
  return parcel;
}

struct parcel *nccl_order_post(struct nccl_order *nccl_order, struct nccl_move move, int tag) {
  struct parcel *parcel =
      add_parcel(nccl_order, &nccl_order->ours, move, tag, ++nccl_order->serials);
  if (parcel && move.peer > nccl_order->rank)
    nccl_order->say(nccl_order->context, move.peer,
                    &(struct word){.kind = WORD_POSTED,
                                   .tag = tag,
                                   .sends = move.sends,
                                   .moves = {{parcel->serial, move.bytes}}});
  return parcel;
}

void nccl_order_forget(struct nccl_order *nccl_order, struct parcel *parcel) {
  TAILQ_REMOVE(&nccl_order->ours, parcel, link);
  free(parcel);
}

static struct meeting *meeting_with(const struct nccl_order *nccl_order, int peer) {
  struct meeting *meeting = TAILQ_FIRST(&nccl_order->meetings);
  while (meeting && meeting->peer != peer)
    meeting = TAILQ_NEXT(meeting, link);
  return meeting;
}

static struct meeting *add_meeting(struct nccl_order *nccl_order, int peer, uint64_t least_stamp) {
  struct meeting *meeting = allocate(nccl_order, sizeof *meeting);
  if (!meeting)
    return NULL;
  meeting->peer = peer;
  meeting->stamp = nccl_order->clock = max_u64(nccl_order->clock + 1, least_stamp);
  TAILQ_INSERT_TAIL(&nccl_order->meetings, meeting, link);
  return meeting;
}

static void settle(struct nccl_order *nccl_order, int peer, const struct word *proposal) {
  struct meeting *meeting = add_meeting(nccl_order, peer, proposal->stamp);
  for (int i = 0; meeting && i < proposal->count; i++) {
    struct parcel *parcel = TAILQ_FIRST(&nccl_order->ours);
    while (parcel && parcel->serial != proposal->moves[i].serial)
      parcel = TAILQ_NEXT(parcel, link);
    if (!parcel) {
      nccl_order->problem = "a peer named a message that was never posted";
      return;
    }
    parcel->move.bytes = proposal->moves[i].bytes;
    meeting->parcels[meeting->count++] = parcel;
  }
  if (meeting) {
    meeting->settled = true;
    nccl_order->say(nccl_order->context, peer,
                    &(struct word){.kind = WORD_SETTLED, .stamp = meeting->stamp});
  }
}

void nccl_order_hear(struct nccl_order *nccl_order, int peer, const struct word *word) {
  struct meeting *proposed = meeting_with(nccl_order, peer);
  if (word->kind == WORD_POSTED) {
    add_parcel(nccl_order, &nccl_order->theirs,
               (struct nccl_move){NULL, word->moves[0].bytes, peer, word->sends}, word->tag,
               word->moves[0].serial);
  } else if (word->kind == WORD_PROPOSED) {
    settle(nccl_order, peer, word);
  } else if (proposed) {
    proposed->stamp = word->stamp;
    proposed->settled = true;
    nccl_order->clock = max_u64(nccl_order->clock, word->stamp);
  }
}

static struct parcel *counterpart_of(const struct nccl_order *nccl_order,
                                     const struct parcel *ours) {
  struct parcel *theirs = ours->matched ? NULL : TAILQ_FIRST(&nccl_order->theirs);
  while (theirs && (theirs->matched || theirs->move.peer != ours->move.peer ||
                    theirs->tag != ours->tag || theirs->move.sends == ours->move.sends))
    theirs = TAILQ_NEXT(theirs, link);
  return theirs;
}

/* Of all that match with the peer of `first`, from that one on. */
static void propose(struct nccl_order *nccl_order, struct parcel *first) {
  struct meeting *meeting = add_meeting(nccl_order, first->move.peer, 0);
  struct word word = {.kind = WORD_PROPOSED, .stamp = nccl_order->clock};
  for (struct parcel *ours = first; meeting && ours && word.count < NCCL_ORDER_MOST_MOVES;
       ours = TAILQ_NEXT(ours, link)) {
    struct parcel *theirs =
        ours->move.peer == meeting->peer ? counterpart_of(nccl_order, ours) : NULL;
    if (!theirs)
      continue;
    uint64_t sent = (ours->move.sends ? ours : theirs)->move.bytes;
    if (sent > min_u64(ours->move.bytes, theirs->move.bytes))
      nccl_order->problem = "a message is larger than its receiver expects";
    ours->matched = true;
    word.moves[word.count].serial = theirs->serial;
    word.moves[word.count++].bytes = ours->move.bytes = sent;
    meeting->parcels[meeting->count++] = ours;
    theirs->matched = true;
  }
  if (!nccl_order->problem)
    nccl_order->say(nccl_order->context, first->move.peer, &word);
}

/* With one meeting at a time for each peer, what is posted meanwhile joins up in the next. */
void nccl_order_propose(struct nccl_order *nccl_order) {
  for (struct parcel *ours = nccl_order->changed ? TAILQ_FIRST(&nccl_order->ours) : NULL; ours;
       ours = TAILQ_NEXT(ours, link))
    if (counterpart_of(nccl_order, ours) && !meeting_with(nccl_order, ours->move.peer))
      propose(nccl_order, ours);
  for (struct parcel *theirs = nccl_order->changed ? TAILQ_FIRST(&nccl_order->theirs) : NULL,
                     *next = NULL;
       theirs; theirs = next) {
    next = TAILQ_NEXT(theirs, link);
    if (theirs->matched) {
      TAILQ_REMOVE(&nccl_order->theirs, theirs, link);
      free(theirs);
    }
  }
  nccl_order->changed = false;
}

/* Both ranks must break a tie alike. Ordering pairs by their higher rank and then their lower
 * comes, for the pairs that one rank is in, to the order of its peers. */
static bool is_before(const struct meeting *a, const struct meeting *b) {
  return a->stamp != b->stamp ? a->stamp < b->stamp : a->peer < b->peer;
}

struct meeting *nccl_order_next(const struct nccl_order *nccl_order) {
  struct meeting *first = TAILQ_FIRST(&nccl_order->meetings);
  for (struct meeting *meeting = first; meeting; meeting = TAILQ_NEXT(meeting, link))
    first = is_before(meeting, first) ? meeting : first;
  return first && first->settled && !nccl_order->problem ? first : NULL;
}

void nccl_order_end(struct nccl_order *nccl_order, struct meeting *meeting) {
  for (int i = 0; i < meeting->count; i++)
    meeting->parcels[i]->done = true;
  TAILQ_REMOVE(&nccl_order->meetings, meeting, link);
  free(meeting);
  nccl_order->changed = true;
}
