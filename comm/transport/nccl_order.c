#include "comm/transport/nccl_order.h"

#include <stdlib.h>

#include "base/heap.h"
#include "base/numbers.h"

void nccl_order_open(struct nccl_order *order) {
  TAILQ_INIT(&order->ours);
  TAILQ_INIT(&order->theirs);
  TAILQ_INIT(&order->batches);
}

static void free_transfers(struct nccl_transfers *transfers) {
  for (struct nccl_transfer *transfer = TAILQ_FIRST(transfers), *next = NULL; transfer;
       transfer = next) {
    next = TAILQ_NEXT(transfer, link);
    free(transfer);
  }
}

void nccl_order_close(struct nccl_order *order) {
  free_transfers(&order->ours);
  free_transfers(&order->theirs);
  for (struct nccl_batch *batch = TAILQ_FIRST(&order->batches), *next = NULL; batch; batch = next) {
    next = TAILQ_NEXT(batch, link);
    free(batch);
  }
  nccl_order_open(order);
}

static struct nccl_transfer *add_transfer(struct nccl_order *order, struct nccl_transfers *list,
                                          struct nccl_move move, int tag, uint64_t serial) {
  struct nccl_transfer *transfer = heap_malloc(sizeof *transfer);
  *transfer = (struct nccl_transfer){.move = move, .tag = tag, .serial = serial};
  TAILQ_INSERT_TAIL(list, transfer, link);
  order->changed = true;
  return transfer;
}

struct nccl_transfer *nccl_order_post(struct nccl_order *order, struct nccl_move move, int tag) {
  struct nccl_transfer *transfer =
      add_transfer(order, &order->ours, move, tag, ++order->last_serial);
  if (move.peer > order->rank)
    order->send_control(order->context, move.peer,
                        &(struct nccl_control){.kind = CONTROL_POSTED,
                                               .tag = tag,
                                               .sends = move.sends,
                                               .moves = {{transfer->serial, move.bytes}}});
  return transfer;
}

void nccl_order_forget(struct nccl_order *order, struct nccl_transfer *transfer) {
  TAILQ_REMOVE(&order->ours, transfer, link);
  free(transfer);
}

static struct nccl_batch *batch_with(const struct nccl_order *order, int peer) {
  struct nccl_batch *batch = TAILQ_FIRST(&order->batches);
  while (batch && batch->peer != peer)
    batch = TAILQ_NEXT(batch, link);
  return batch;
}

static struct nccl_batch *add_batch(struct nccl_order *order, int peer, uint64_t least_timestamp) {
  struct nccl_batch *batch = heap_calloc(1, sizeof *batch);
  batch->peer = peer;
  order->clock = max_u64(order->clock + 1, least_timestamp);
  batch->timestamp = order->clock;
  TAILQ_INSERT_TAIL(&order->batches, batch, link);
  return batch;
}

/* The lower rank's answer to a proposal. */
static void commit(struct nccl_order *order, int peer, const struct nccl_control *proposal) {
  struct nccl_batch *batch = add_batch(order, peer, proposal->timestamp);
  for (int i = 0; i < proposal->count; i++) {
    struct nccl_transfer *transfer = TAILQ_FIRST(&order->ours);
    while (transfer && transfer->serial != proposal->moves[i].serial)
      transfer = TAILQ_NEXT(transfer, link);
    if (!transfer) {
      order->problem = "a peer named a message that was never posted";
      return;
    }
    transfer->move.bytes = proposal->moves[i].bytes;
    batch->transfers[batch->count++] = transfer;
  }
  batch->committed = true;
  struct nccl_control answer = {.kind = CONTROL_COMMITTED, .timestamp = batch->timestamp};
  order->send_control(order->context, peer, &answer);
}

void nccl_order_deliver(struct nccl_order *order, int peer, const struct nccl_control *control) {
  struct nccl_batch *proposed = batch_with(order, peer);
  if (control->kind == CONTROL_POSTED) {
    struct nccl_move move = {
        .bytes = control->moves[0].bytes, .peer = peer, .sends = control->sends};
    add_transfer(order, &order->theirs, move, control->tag, control->moves[0].serial);
  } else if (control->kind == CONTROL_PROPOSED) {
    commit(order, peer, control);
  } else if (proposed) {
    proposed->timestamp = control->timestamp;
    proposed->committed = true;
    order->clock = max_u64(order->clock, control->timestamp);
  }
}

/* The oldest announced transfer that matches one of this rank's, or NULL. */
static struct nccl_transfer *counterpart_of(const struct nccl_order *order,
                                            const struct nccl_transfer *ours) {
  struct nccl_transfer *theirs = ours->matched ? NULL : TAILQ_FIRST(&order->theirs);
  /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see TAILQ_REMOVE update the list. */
  while (theirs && (theirs->move.peer != ours->move.peer || theirs->tag != ours->tag ||
                    theirs->move.sends == ours->move.sends))
    theirs = TAILQ_NEXT(theirs, link);
  return theirs;
}

/* Proposes a batch of `first` and the later transfers that the same peer has matched. */
static void propose(struct nccl_order *order, struct nccl_transfer *first) {
  struct nccl_batch *batch = add_batch(order, first->move.peer, 0);
  struct nccl_control control = {.kind = CONTROL_PROPOSED, .timestamp = order->clock};
  for (struct nccl_transfer *ours = first; ours && control.count < NCCL_MAX_BATCH;
       ours = TAILQ_NEXT(ours, link)) {
    struct nccl_transfer *theirs =
        ours->move.peer == batch->peer ? counterpart_of(order, ours) : NULL;
    if (!theirs)
      continue;
    uint64_t sent = (ours->move.sends ? ours : theirs)->move.bytes;
    if (sent > min_u64(ours->move.bytes, theirs->move.bytes))
      order->problem = "a message is larger than its receiver expects";
    ours->matched = true;
    ours->move.bytes = sent;
    batch->transfers[batch->count++] = ours;
    control.moves[control.count].serial = theirs->serial;
    control.moves[control.count].bytes = sent;
    control.count++;
    TAILQ_REMOVE(&order->theirs, theirs, link);
    free(theirs);
  }
  if (!order->problem)
    order->send_control(order->context, first->move.peer, &control);
}

/* Each peer has one batch at a time, so transfers that are posted meanwhile go together in the
 * next. */
void nccl_order_propose(struct nccl_order *order) {
  if (!order->changed)
    return;
  for (struct nccl_transfer *ours = TAILQ_FIRST(&order->ours); ours; ours = TAILQ_NEXT(ours, link))
    if (counterpart_of(order, ours) && !batch_with(order, ours->move.peer))
      propose(order, ours);
  order->changed = false;
}

/* Both ranks must break a tie alike. The job orders pairs by their higher rank and then by their
 * lower rank. Among the pairs that one rank is in, that is simply the order of its peers. */
static bool is_before(const struct nccl_batch *a, const struct nccl_batch *b) {
  return a->timestamp != b->timestamp ? a->timestamp < b->timestamp : a->peer < b->peer;
}

struct nccl_batch *nccl_order_next(const struct nccl_order *order) {
  struct nccl_batch *first = TAILQ_FIRST(&order->batches);
  for (struct nccl_batch *batch = first; batch; batch = TAILQ_NEXT(batch, link))
    if (is_before(batch, first))
      first = batch;
  return first && first->committed && !order->problem ? first : NULL;
}

void nccl_order_end(struct nccl_order *order, struct nccl_batch *batch) {
  for (int i = 0; i < batch->count; i++)
    batch->transfers[i]->done = true;
  TAILQ_REMOVE(&order->batches, batch, link);
  free(batch);
  order->changed = true;
}
