#include "comm/active_message.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"

/* The most messages that one call handles, so that a flood cannot keep a rank from its own work. */
enum { SERVING_LIMIT = 64 };

/* The message follows this header in memory. */
struct am_buffer {
  _Alignas(64) STAILQ_ENTRY(am_buffer) link;
  struct request request;
  bool has_payload;
};

static struct letter *message_in(struct am_buffer *buffer) {
  return (struct letter *)(buffer + 1);
}

void am_open(struct post *post, struct comm *comm, uint64_t capacity) {
  *post = (struct post){.comm = comm, .capacity = capacity};
  STAILQ_INIT(&post->idle[0]);
  STAILQ_INIT(&post->idle[1]);
  STAILQ_INIT(&post->in_flight);
  STAILQ_INIT(&post->to_self);
}

static struct am_buffer *take_first(struct am_buffers *list) {
  struct am_buffer *first = STAILQ_FIRST(list);
  if (first)
    STAILQ_REMOVE_HEAD(list, link);
  return first;
}

void am_close(struct post *post) {
  struct am_buffers *lists[] = {&post->idle[0], &post->idle[1], &post->in_flight, &post->to_self};
  for (size_t i = 0; i < COUNT_OF(lists); i++)
    while (!STAILQ_EMPTY(lists[i]))
      free(take_first(lists[i]));
  free(post->arriving);
  post->arriving = NULL;
  post->sent = post->handled = post->payloads_in_flight = post->deltas_in_flight = 0;
}

static struct am_buffer *take_buffer(struct post *post, bool has_payload) {
  struct am_buffer *buffer = take_first(&post->idle[has_payload]);
  uint64_t bytes = sizeof *buffer + sizeof(struct letter) + (has_payload ? post->capacity : 0);
  if (!buffer)
    buffer = aligned_alloc(64, round_up(bytes, 64));
  if (buffer)
    *buffer = (struct am_buffer){.has_payload = has_payload};
  else
    error_set(&comm_whole(post->comm)->error, CODE_SYSTEM, "out of memory for messages");
  return buffer;
}

struct letter *post_draft(struct post *post, enum am_kind kind, uint64_t bytes) {
  struct am_buffer *buffer = take_buffer(post, bytes > 0);
  if (!buffer)
    return NULL;
  struct letter *message = memset(message_in(buffer), 0, sizeof *message);
  message->kind = kind;
  message->from = post->comm->rank;
  message->bytes = bytes;
  return message;
}

void post_send(struct post *post, struct letter *message, int peer) {
  struct am_buffer *buffer = (struct am_buffer *)message - 1;
  post->sent++;
  post->payloads_in_flight += buffer->has_payload;
  if (peer == post->comm->rank) {
    STAILQ_INSERT_TAIL(&post->to_self, buffer, link);
    return;
  }
  post->deltas_in_flight += message->kind == LETTER_DELTA;
  uint64_t bytes = sizeof *message + (message->poisoned ? 0 : message->bytes);
  comm_send_bytes(post->comm, &buffer->request, message, bytes, peer, TAG_POST);
  STAILQ_INSERT_TAIL(&post->in_flight, buffer, link);
}

void am_discard(struct post *post, struct letter *message) {
  struct am_buffer *buffer = (struct am_buffer *)message - 1;
  STAILQ_INSERT_HEAD(&post->idle[buffer->has_payload], buffer, link);
}

bool post_is_crowded(const struct post *post) {
  return post->payloads_in_flight >= AM_CONGESTION_LIMIT;
}

/* Recycles the buffers of completed sends. Returns whether any of them had a payload. */
static bool reclaim(struct post *post) {
  struct am_buffers left = STAILQ_HEAD_INITIALIZER(left);
  uint64_t before = post->payloads_in_flight;
  for (struct am_buffer *buffer; (buffer = take_first(&post->in_flight));) {
    if (comm_test(post->comm, &buffer->request)) {
      post->payloads_in_flight -= buffer->has_payload;
      post->deltas_in_flight -= message_in(buffer)->kind == LETTER_DELTA;
      am_discard(post, message_in(buffer));
    } else {
      STAILQ_INSERT_TAIL(&left, buffer, link);
    }
  }
  STAILQ_CONCAT(&post->in_flight, &left);
  return post->payloads_in_flight < before;
}

/* The next message that has arrived in full, or NULL. */
static struct letter *next_message(struct post *post) {
  struct am_buffer *buffer = take_first(&post->to_self);
  uint64_t bytes = 0;
  int peer = 0;
  if (buffer) {
    post->payloads_in_flight -= buffer->has_payload;
    return message_in(buffer);
  }
  if (!post->arriving && comm_probe(post->comm, TAG_POST, &peer, &bytes)) {
    post->arriving = take_buffer(post, bytes > sizeof(struct letter));
    if (post->arriving)
      comm_receive_bytes(post->comm, &post->arriving->request, message_in(post->arriving), bytes,
                         peer, TAG_POST);
  }
  buffer = post->arriving;
  if (!buffer || !comm_test(post->comm, &buffer->request))
    return NULL;
  post->arriving = NULL;
  return message_in(buffer);
}

bool post_serve(struct post *post) {
  if (post->closed || !comm_ok(post->comm))
    return false;
  int count = 0;
  post->closed = true;
  for (struct letter *message; count < SERVING_LIMIT && (message = next_message(post)); count++) {
    const struct post_reader *handler = &post->readers[message->kind];
    handler->handle(handler->context, message);
    post->handled++;
    am_discard(post, message);
  }
  post->closed = false;
  return reclaim(post) || count > 0;
}

bool am_quiesce(struct post *post) {
  struct comm *comm = post->comm;
  struct request barrier = {0};
  uint64_t unhandled = 0;
  uint64_t since_ns = clock_now_ns();
  comm_start_allreduce(comm, &barrier, &unhandled, 1, REDUCE_MAX);
  for (uint64_t idle_ns = since_ns; !comm_test(comm, &barrier) && comm_ok(comm);)
    comm_idle(comm, post_serve(post), &idle_ns);
  /* No rank handles or sends a message between giving its count and learning the total, so a total
   * of zero held at a single moment. */
  for (unhandled = 1; unhandled != 0 && comm_ok(comm);) {
    comm_idle(comm, post_serve(post), &since_ns);
    unhandled = post->sent - post->handled;
    post->closed = true;
    comm_allreduce(comm, &unhandled, 1, REDUCE_SUM);
    post->closed = false;
  }
  /* Every message was received, so this wait is brief. It must not serve, because a rank that has
   * already returned may be sending again. */
  while (!STAILQ_EMPTY(&post->in_flight) && comm_ok(comm)) {
    reclaim(post);
    comm_beat(comm);
  }
  return comm_ok(comm);
}
