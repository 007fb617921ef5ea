/* What a way of moving bytes between ranks must offer. Transfers do not block: each call starts
 * one, and test() says when it is done. Waiting, deadlines and failure belong to comm.c. */
#ifndef COMM_TRANSPORT_TRANSPORT_H
#define COMM_TRANSPORT_TRANSPORT_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum { TRANSPORT_MAX_BYTES = INT32_MAX };

/* The caller owns it. Zeroed, it counts as done. */
struct request {
  _Alignas(8) unsigned char handle[8];
  bool active;
  bool wired;   /* its bytes are on a GPU */
  uint32_t era; /* comm.c's: requests from before a regrouping count as done */

  /* comm/transport/transport_staged.c's: where on the GPU a receive is to end up. */
  void *landing;
  uint64_t landing_bytes;

  /* comm.c's too: a send that the modelled link has yet to let go. */
  struct {
    struct request *next;
    const void *data;
    uint64_t bytes, due_ns;
    int peer, tag;
  } held;
};

enum reduction { REDUCE_SUM, REDUCE_MAX, REDUCE_OR };

enum summons { SUMMONS_NONE, SUMMONS_NEEDED, SUMMONS_DISMISSED };

/* A process's place after some have died. */
struct seat {
  int rank;   /* -1 for a spare */
  int spares; /* that are left; negative if there were too few, and then nothing else has changed */
  int vacated; /* the lowest rank whose process died, or -1 */
  bool first;  /* among the survivors */
};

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
  /* Work that is for no one request. May be NULL. */
  bool (*advance)(struct channel *channel);
  /* Gives the sender and size of a message that no receive has asked for; or `peer` is -1. */
  bool (*probe)(struct channel *channel, int tag, int *peer, uint64_t *bytes);

  /* `bytes` from each rank, to rank 0 or to all. */
  bool (*gather)(struct channel *channel, struct request *request, const void *mine, void *all,
                 size_t bytes, bool to_all);
  bool (*broadcast)(struct channel *channel, struct request *request, void *data, size_t bytes,
                    int root);
  bool (*reduce)(struct channel *channel, struct request *request, uint64_t *values, size_t count,
                 enum reduction reduction);
  bool (*sum_floats)(struct channel *channel, struct request *request, const float *mine,
                     float *sums, size_t count);
  bool (*test)(struct channel *channel, struct request *request); /* clears `active` when done */

  /* A channel for each run of `ranks` neighbours. Free it with close(), before its parent. */
  struct channel *(*split)(struct channel *channel, int ranks);

  /* Outliving a process. After reserve(), all but the first `ranks` processes are spares. A call
   * that fails because one has died ends every request, on every rank, and then regroup() can
   * follow. */
  bool (*can_survive)(const struct channel *channel); /* NULL asks about the build */
  bool (*reserve)(struct channel *channel, int ranks);
  enum summons (*stand_by)(struct channel *channel);
  bool (*met_death)(const struct channel *channel);
  struct seat (*regroup)(struct channel *channel);
};

extern const struct transport transport_mpi;

#endif
