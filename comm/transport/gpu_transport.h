/* The way between ranks for messages that are on their GPUs: NCCL, or where ranks share a GPU,
 * which NCCL refuses, MPI through pinned memory. Each is a `struct transport` that has only sends
 * and receives. All else stays with MPI. */
#ifndef COMM_TRANSPORT_GPU_TRANSPORT_H
#define COMM_TRANSPORT_GPU_TRANSPORT_H

#include "comm/comm.h"

struct wire_options {
  struct gpu *gpu;
  const struct arena *arena; /* that all such messages are in */
  const bool *peers; /* by rank: those that this one may exchange any with, and they with it */
};

/* All ranks together, and again after each regrouping. A failure is kept in `comm`. */
bool wire_connect(struct comm *comm, const struct wire_options *options);

/* "nccl", "mpi-pinned", or NULL for a lone rank. */
const char *wire_name(const struct comm *comm);

/* Gives up all that is in flight. It needs no other rank. */
void wire_disconnect(struct comm *comm);

/* For wire.c. Each gives NULL only with a failure in `comm`. */
extern const struct transport transport_nccl, transport_staged;
struct channel *meetings_open(struct comm *comm, const struct wire_options *options);
struct channel *staging_open(struct comm *comm, const struct wire_options *options);

#endif
