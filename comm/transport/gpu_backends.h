/* The two transports between which comm/transport/gpu_transport.h chooses. An open function returns
 * NULL only with a failure in `comm`. */
#ifndef COMM_TRANSPORT_GPU_BACKENDS_H
#define COMM_TRANSPORT_GPU_BACKENDS_H

#include "comm/comm.h"

extern const struct transport transport_nccl, transport_staged;

/* Collective: every rank must call it. `peers` says, by rank, which ranks to connect at once. */
struct channel *transport_nccl_open(struct comm *comm, const bool *peers);

/* `arena` holds every message that is on the GPU. */
struct channel *transport_staged_open(struct comm *comm, const struct arena *arena);

#endif
