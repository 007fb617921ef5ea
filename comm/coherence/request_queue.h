/* Coherence requests that wait to be served at a home or an agent. Those for one line keep their
 * order. They are hashed by line, so a line with no request takes no memory. */
#ifndef COMM_COHERENCE_REQUEST_QUEUE_H
#define COMM_COHERENCE_REQUEST_QUEUE_H

#include <sys/queue.h>

#include "comm/coherence/coherence_types.h"

enum { NOBODY = -1 }; /* in place of a node */

enum request_phase {
  REQUEST_WAITING,
  REQUEST_PROBING,  /* caches have been asked about the line */
  REQUEST_FETCHING, /* an agent has asked one of those caches for the line */
  REQUEST_ASKING,   /* an agent has asked the home */
};

struct queued_request {
  STAILQ_ENTRY(queued_request) link;
  uint64_t line;
  enum coherence_msg_type type; /* of the request */
  enum request_phase phase;
  int requester;
  int awaited; /* how many answers are still due */
  int holder;  /* a cache that said that it has the line */
};

/* The caller must know that there will never be more than `capacity` requests. */
void request_queue_allocate(struct request_queue *queue, uint64_t capacity, struct arena *arena);
void request_queue_clear(struct request_queue *queue);
void request_queue_add(struct request_queue *queue, enum coherence_msg_type type, int requester,
                       uint64_t line);

/* The oldest request for a line, or NULL. */
struct queued_request *request_queue_first(const struct request_queue *queue, uint64_t line);
void request_queue_remove(struct request_queue *queue, struct queued_request *request);

#endif
