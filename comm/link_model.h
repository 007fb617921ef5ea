/* A modelled network link. A rank's messages leave one after another at the link's bandwidth, and
 * are then delayed by its latency. The real transport's own time comes on top of that. */
#ifndef COMM_LINK_MODEL_H
#define COMM_LINK_MODEL_H

#include "comm/transport/transport.h"

/* All zero for the native link, which delays nothing. */
struct link {
  uint64_t latency_ns;
  uint64_t bytes_per_s; /* 0 for no limit */
  const char *preset;   /* the name of a preset in memory/tier/tier.h, if it equals one */
};

/* The sends that a link is delaying, oldest first. */
struct link_queue {
  struct request *first, *last;
  uint64_t free_ns; /* when the link will have transmitted all of them */
};

bool link_is_native(const struct link *link);

/* When a message that is handed over at `now_ns` may go to the transport. It moves `free_ns` on. */
uint64_t link_due_ns(const struct link *link, uint64_t *free_ns, uint64_t now_ns, uint64_t bytes);

/* Queues the send that `request->send` describes, and marks the request as active. */
void link_delay(const struct link *link, struct link_queue *queue, struct request *request);

/* Removes and returns the oldest send if its delay has ended, or else returns NULL. */
struct request *link_take_due(struct link_queue *queue);

#endif
