#include "comm/active_message.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/heap.h"
#include "base/numbers.h"

/* The most messages that one call handles, so that a flood cannot keep a rank from its own work. */
enum { SERVING_LIMIT = 64 };

/* The message follows this header in memory. */
struct am_buffer {
  _Alignas(64) STAILQ_ENTRY(am_buffer) link;
  struct request request;
  bool has_payload;
};

static struct am_message *message_in(struct am_buffer *buffer) {
  return (struct am_message *)(buffer + 1);
}

void am_open(struct am_endpoint *am, struct comm *comm, enum tag tag, uint64_t capacity) {
  *am = (struct am_endpoint){.comm = comm, .tag = tag, .capacity = capacity};
  STAILQ_INIT(&am->idle[0]);
  STAILQ_INIT(&am->idle[1]);
  STAILQ_INIT(&am->in_flight);
  STAILQ_INIT(&am->to_self);
  STAILQ_INIT(&am->deferred);
}

static struct am_buffer *take_first(struct am_buffers *list) {
  struct am_buffer *first = STAILQ_FIRST(list);
  if (first)
    STAILQ_REMOVE_HEAD(list, link);
  return first;
}

void am_close(struct am_endpoint *am) {
  struct am_buffers *lists[] = {&am->idle[0], &am->idle[1], &am->in_flight, &am->to_self,
                                &am->deferred};
  for (size_t i = 0; i < COUNT_OF(lists); i++)
    while (!STAILQ_EMPTY(lists[i]))
      free(take_first(lists[i]));
  free(am->arriving);
  am->arriving = NULL;
  am->sent = am->handled = am->payloads_in_flight = am->deltas_in_flight = 0;
}

static struct am_buffer *take_buffer(struct am_endpoint *am, bool has_payload) {
  struct am_buffer *buffer = take_first(&am->idle[has_payload]);
  uint64_t bytes = sizeof *buffer + sizeof(struct am_message) + (has_payload ? am->capacity : 0);
  if (!buffer)
    buffer = heap_check(aligned_alloc(64, round_up(bytes, 64)));
  *buffer = (struct am_buffer){.has_payload = has_payload};
  return buffer;
}

struct am_message *am_create(struct am_endpoint *am, enum am_kind kind, uint64_t bytes) {
  struct am_buffer *buffer = take_buffer(am, bytes > 0);
  struct am_message *message = memset(message_in(buffer), 0, sizeof *message);
  message->kind = kind;
  message->from = am->comm->rank;
  message->bytes = bytes;
  return message;
}

void am_send(struct am_endpoint *am, struct am_message *message, int peer) {
  struct am_buffer *buffer = (struct am_buffer *)message - 1;
  am->sent++;
  am->payloads_in_flight += buffer->has_payload;
  if (peer == am->comm->rank) {
    STAILQ_INSERT_TAIL(&am->to_self, buffer, link);
    return;
  }
  am->deltas_in_flight += message->kind == AM_DELTA;
  uint64_t bytes = sizeof *message + (message->poisoned ? 0 : message->bytes);
  comm_send_bytes(am->comm, &buffer->request, message, bytes, peer, am->tag);
  STAILQ_INSERT_TAIL(&am->in_flight, buffer, link);
}

void am_discard(struct am_endpoint *am, struct am_message *message) {
  struct am_buffer *buffer = (struct am_buffer *)message - 1;
  STAILQ_INSERT_HEAD(&am->idle[buffer->has_payload], buffer, link);
}

void am_defer(struct am_endpoint *am, const struct am_message *message, const uint8_t *payload) {
  struct am_buffer *buffer = take_buffer(am, message->bytes > 0);
  *message_in(buffer) = *message;
  if (message->bytes > 0)
    memcpy(message_in(buffer)->payload, payload, message->bytes);
  STAILQ_INSERT_TAIL(&am->deferred, buffer, link);
}

void am_retry_deferred(struct am_endpoint *am) {
  while (!STAILQ_EMPTY(&am->deferred))
    am_send(am, message_in(take_first(&am->deferred)), am->comm->rank);
}

bool am_is_congested(const struct am_endpoint *am) {
  return am->payloads_in_flight >= AM_CONGESTION_LIMIT;
}

bool am_reclaim(struct am_endpoint *am) {
  struct am_buffers left = STAILQ_HEAD_INITIALIZER(left);
  uint64_t before = am->payloads_in_flight;
  for (struct am_buffer *buffer; (buffer = take_first(&am->in_flight));) {
    if (comm_test(am->comm, &buffer->request)) {
      am->payloads_in_flight -= buffer->has_payload;
      am->deltas_in_flight -= message_in(buffer)->kind == AM_DELTA;
      am_discard(am, message_in(buffer));
    } else {
      STAILQ_INSERT_TAIL(&left, buffer, link);
    }
  }
  STAILQ_CONCAT(&am->in_flight, &left);
  return am->payloads_in_flight < before;
}

/* The next message that has arrived in full, or NULL. */
static struct am_message *next_message(struct am_endpoint *am) {
  struct am_buffer *buffer = take_first(&am->to_self);
  uint64_t bytes = 0;
  int peer = 0;
  if (buffer) {
    am->payloads_in_flight -= buffer->has_payload;
    return message_in(buffer);
  }
  if (!am->arriving && comm_probe(am->comm, am->tag, &peer, &bytes)) {
    am->arriving = take_buffer(am, bytes > sizeof(struct am_message));
    comm_receive_bytes(am->comm, &am->arriving->request, message_in(am->arriving), bytes, peer,
                       am->tag);
  }
  buffer = am->arriving;
  if (!buffer || !comm_test(am->comm, &buffer->request))
    return NULL;
  am->arriving = NULL;
  return message_in(buffer);
}

bool am_serve(struct am_endpoint *am) {
  if (am->paused || !comm_ok(am->comm))
    return false;
  int count = 0;
  am->paused = true;
  for (struct am_message *message; count < SERVING_LIMIT && (message = next_message(am)); count++) {
    const struct am_handler *handler = &am->handlers[message->kind];
    handler->handle(handler->context, message);
    am->handled++;
    am_discard(am, message);
  }
  am->paused = false;
  return am_reclaim(am) || count > 0;
}

bool am_quiesce(struct am_endpoint *am) {
  struct comm *comm = am->comm;
  struct request barrier = {0};
  uint64_t unhandled = 0;
  uint64_t since_ns = clock_now_ns();
  comm_start_allreduce(comm, &barrier, &unhandled, 1, REDUCE_MAX);
  for (uint64_t idle_ns = since_ns; !comm_test(comm, &barrier) && comm_ok(comm);)
    comm_idle(comm, am_serve(am), &idle_ns);
  /* No rank handles or sends a message between giving its count and learning the total, so a total
   * of zero held at a single moment. */
  for (unhandled = 1; unhandled != 0 && comm_ok(comm);) {
    comm_idle(comm, am_serve(am), &since_ns);
    unhandled = am->sent - am->handled;
    am->paused = true;
    comm_allreduce(comm, &unhandled, 1, REDUCE_SUM);
    am->paused = false;
  }
  /* Every message was received, so this wait is brief. It must not serve, because a rank that has
   * already returned may be sending again. */
  while (!STAILQ_EMPTY(&am->in_flight) && comm_ok(comm)) {
    am_reclaim(am);
    comm_heartbeat(comm);
  }
  return comm_ok(comm);
}
