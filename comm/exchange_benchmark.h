/* A benchmark of the patterns in which a run's ranks exchange data, without regions or protocols.
 *
 * The size is that of the whole array of floats, as in nccl-tests. The array is divided among its
 * owners, and each part is one message. The owners are all the ranks, or else the servers, which
 * come last. The data is small whole numbers, so that every sum is known exactly. */
#pragma once

#include "comm/comm.h"

enum exchange_pattern {
  EXCHANGE_P2P,           /* from rank 0 to the peer, and back */
  EXCHANGE_PUSH,          /* each worker sends each owner its part, and the owner adds them up */
  EXCHANGE_PULL,          /* each owner sends its part to each worker */
  EXCHANGE_ALLREDUCE,     /* a push, and a pull of the sums */
  EXCHANGE_MPI_ALLREDUCE, /* the transport's own */
  EXCHANGE_PATTERNS,
};
extern const char *const exchange_pattern_names[EXCHANGE_PATTERNS + 1];

enum { EXCHANGE_MAX_RANKS = 1 << 15 }; /* with more, the sums would be rounded */

struct exchange_layout {
  int rank, ranks, servers;
};

struct exchange {
  struct exchange_layout layout;
  struct comm *comm;
  const int *members; /* the rank in `comm` of each of the layout's, or NULL if they are the same */
  void (*add)(float *sum, const float *term, size_t count);
  bool spins; /* every rank has a core, so that a wait need not give it up */
  int peer;

  enum exchange_pattern pattern;
  uint64_t floats;
  float *mine, *result, *inbox;
  struct request *sends, *receives; /* by rank */
};

/* Sets the layout and the buffers. The caller sets `comm`, `members`, `add`, `spins` and `peer`. */
void exchange_allocate(struct exchange *exchange, struct exchange_layout layout,
                       uint64_t most_bytes, struct arena *arena);

/* False if some owner would have no part, or if the transport's all-reduce would have to follow a
 * modelled link or leave the servers out. */
bool exchange_is_possible(const struct exchange *exchange, enum exchange_pattern pattern,
                          uint64_t bytes);

/* Makes the data, and fills with NaNs whatever a round is to overwrite. */
void exchange_prepare(struct exchange *exchange, enum exchange_pattern pattern, uint64_t bytes);

/* Collective: every rank must call it. When it returns, this rank's sends and receives are done. */
void exchange_round(struct exchange *exchange);

/* Fails unless this rank holds what a round must leave it. */
bool exchange_verify(const struct exchange *exchange, struct error *error);

/* busbw over algbw, as in nccl-tests: the bytes that the busiest rank moves in one direction,
 * summed over the phases, as a multiple of the array's size. */
double exchange_bus_factor(enum exchange_pattern pattern, int ranks, int servers);
