/* Requests that wait their turn at a home or an agent. Those for one line keep their order. They
 * are hashed by line, so a line with no request takes no memory. */
#ifndef COMM_COHERENCE_PROTOCOL_QUEUE_H
#define COMM_COHERENCE_PROTOCOL_QUEUE_H

#include "comm/coherence/protocol.h"

enum stage {
  STAGE_WAITING,
  STAGE_PROBING,  /* caches have been asked about the line */
  STAGE_FETCHING, /* an agent has asked one of them for it */
  STAGE_ASKING,   /* an agent has asked the home */
};

struct turn {
  struct turn *next;
  uint64_t line;
  enum note_type type; /* of the request */
  enum stage stage;
  int requester;
  int awaited; /* answers */
  int holder;  /* a cache that said that it has the line */
};

/* Whoever adds must know that there will never be more than `capacity`. */
void queue_allocate(struct queue *queue, uint64_t capacity, struct arena *arena);
void queue_clear(struct queue *queue);
void queue_add(struct queue *queue, enum note_type type, int requester, uint64_t line);
struct turn *queue_first(const struct queue *queue, uint64_t line); /* or NULL */
void queue_remove(struct queue *queue, struct turn *turn);

#endif
