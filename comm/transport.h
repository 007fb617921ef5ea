/* What a way of moving bytes between ranks must offer. Nothing in it blocks: each call starts
 * something, and test() says when it is done. Waiting, deadlines and failure belong to comm.c. */
#ifndef COMM_TRANSPORT_H
#define COMM_TRANSPORT_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum { TRANSPORT_MAX_BYTES = INT32_MAX };

/* The caller owns it. Zeroed, it counts as done. */
struct request {
  _Alignas(8) unsigned char handle[8];
  bool active;
};

enum reduction { REDUCE_SUM, REDUCE_MAX, REDUCE_OR };

struct channel; /* the transport's own: its communicator, and the map from logical ranks to it */

struct transport {
  bool (*launched)(void); /* did its launcher start this process? */
  void (*describe)(char *out, size_t size);
  struct channel *(*open)(int *rank, int *ranks);
  void (*close)(struct channel *channel);
  void (*abort)(struct channel *channel, int code); /* ends every rank */
  const char *(*last_error)(const struct channel *channel);

  bool (*send)(struct channel *channel, struct request *request, const void *data, size_t bytes,
               int peer, int tag);
  bool (*receive)(struct channel *channel, struct request *request, void *data, size_t capacity,
                  int peer, int tag);
  /* `bytes` from each rank, to rank 0 or to all. */
  bool (*gather)(struct channel *channel, struct request *request, const void *mine, void *all,
                 size_t bytes, bool to_all);
  bool (*broadcast)(struct channel *channel, struct request *request, void *data, size_t bytes,
                    int root);
  bool (*reduce)(struct channel *channel, struct request *request, uint64_t *values, size_t count,
                 enum reduction reduction);
  bool (*test)(struct channel *channel, struct request *request); /* clears `active` when done */
};

extern const struct transport transport_mpi;

#endif
