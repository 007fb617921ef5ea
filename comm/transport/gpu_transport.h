/* Chooses and connects the transport for messages that are on GPUs. That is NCCL, unless ranks
 * share a GPU, which NCCL refuses; then it is MPI through pinned memory. Each is a `struct
 * transport` that has only sends and receives. Everything else stays with MPI. */
#pragma once

#include "comm/comm.h"

/* Collective: every rank must call it, and again after each regrouping. A failure is kept in
 * `comm`. `arena` holds every message that is on the GPU. `peers` says of each rank whether it may
 * exchange any with this rank, and must be symmetric. */
bool gpu_transport_connect(struct comm *comm, struct gpu *gpu, const struct arena *arena,
                           const bool *peers);

/* "nccl", "mpi-pinned", or NULL if there is no connection, as for a lone rank. */
const char *gpu_transport_name(const struct comm *comm);

/* Abandons all that is in flight. It needs no other rank. */
void gpu_transport_disconnect(struct comm *comm);

/* The two transports to choose from. Opening one puts it in `comm`, as it does any failure. */
extern const struct transport transport_staged;
void transport_staged_open(struct comm *comm, const struct arena *arena);
void transport_nccl_open(struct comm *comm, const bool *peers); /* collective */
