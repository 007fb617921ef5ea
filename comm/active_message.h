/* Active messages: messages for which no receive is waiting. Each is passed to the handler for its
 * kind whenever the receiving rank polls or waits. Between two ranks they keep their order, and a
 * rank may send to itself.
 *
 * Sending never blocks. Buffers are reused, and more are allocated when all are in flight. So a
 * sender that is not merely answering should wait while am_is_congested() is true. */
#pragma once

#include <sys/queue.h>

#include "comm/coherence/coherence_types.h"
#include "comm/comm.h"

enum am_kind {
  AM_COHERENCE,    /* carries a message of a coherence protocol */
  AM_WRITE,        /* a write that an owner had to defer, and now sends to itself */
  AM_PUSH,         /* a gradient, in asynchronous training */
  AM_DELTA,        /* a change, for a rank that keeps redundancy */
  AM_PROGRESS,     /* how many steps an owner has applied */
  AM_CREDIT,       /* an owner has room for more pushes */
  AM_SYNC_REQUEST, /* asks all ranks to stop and synchronise */
  AM_NCCL_CONTROL, /* carries a control message of comm/transport/nccl_order.h */
  AM_KINDS
};

struct am_message {
  enum am_kind kind;
  int from;
  bool poisoned;                   /* the payload failed to verify, and was left out */
  bool modified;                   /* the payload is newer than its home's copy */
  uint64_t bytes;                  /* of the payload */
  uint64_t subject, offset, clock; /* each kind gives these its own meaning */
  struct coherence_msg coherence;
  _Alignas(64) uint8_t payload[];
};

enum { AM_CONGESTION_LIMIT = 8 }; /* messages with a payload in flight */

struct am_handler {
  void (*handle)(void *context, const struct am_message *message);
  void *context;
};

STAILQ_HEAD(am_buffers, am_buffer);

struct am_endpoint {
  struct comm *comm;
  enum tag tag;
  uint64_t capacity; /* of a payload */
  struct am_handler handlers[AM_KINDS];
  struct am_buffers idle[2]; /* without room for a payload, and with */
  struct am_buffers in_flight, to_self, deferred;
  struct am_buffer *arriving;
  uint64_t sent, handled;
  uint64_t payloads_in_flight, deltas_in_flight;
  bool paused; /* no message is handled for now, as while a handler runs */
};

/* The endpoint must not move. Call am_serve() from the comm's `on_poll`, or in your own waits. */
void am_open(struct am_endpoint *am, struct comm *comm, enum tag tag, uint64_t capacity);

/* Drops every message and frees the buffers. No message may be in flight, unless communication has
 * failed. The endpoint can be used again afterwards. */
void am_close(struct am_endpoint *am);

/* Returns a zeroed message with room for a payload of `bytes`, to be sent or discarded. */
struct am_message *am_create(struct am_endpoint *am, enum am_kind kind, uint64_t bytes);
void am_send(struct am_endpoint *am, struct am_message *message, int peer);
void am_discard(struct am_endpoint *am, struct am_message *message);
bool am_is_congested(const struct am_endpoint *am);

/* Keeps a copy of a message, which this rank handles again after am_retry_deferred(). */
void am_defer(struct am_endpoint *am, const struct am_message *message, const uint8_t *payload);
void am_retry_deferred(struct am_endpoint *am);

/* Recycles the buffers of completed sends. Returns whether any of them had a payload. */
bool am_reclaim(struct am_endpoint *am);

/* Handles the messages that have arrived, and returns whether it made any progress. */
bool am_serve(struct am_endpoint *am);

/* Collective: every rank must call it. Serves until all ranks have called it and no message is left
 * anywhere. */
bool am_quiesce(struct am_endpoint *am);
