#include "comm/transport/gpu_transport.h"

#include <stdlib.h>

struct uuid {
  uint8_t bytes[sizeof((struct gpu_facts *)NULL)->uuid];
};

static bool find_sharing(struct comm *comm, const struct gpu *gpu, uint64_t *shared) {
  struct uuid *all = calloc((size_t)comm->ranks, sizeof *all);
  bool ok = (all || fail_memory(&comm_whole(comm)->error)) &&
            comm_allgather(comm, gpu->options.facts.uuid, all, sizeof *all);
  for (int other = 0; ok && other < comm->ranks; other++)
    *shared |=
        other != comm->rank && memcmp(&all[other], gpu->options.facts.uuid, sizeof *all) == 0;
  free(all);
  return ok && comm_allreduce(comm, shared, 1, REDUCE_MAX);
}

bool wire_connect(struct comm *comm, const struct wire_options *options) {
  uint64_t shared = 0;
  wire_disconnect(comm);
  comm->gpu = options->gpu;
  if (comm->ranks > 1 && find_sharing(comm, options->gpu, &shared))
    comm->wire_channel = (shared ? staging_open : meetings_open)(comm, options);
  if (comm->wire_channel)
    comm->wire_transport = shared ? &transport_staged : &transport_nccl;
  return comm_ok(comm);
}

const char *wire_name(const struct comm *comm) {
  return !comm->wire_transport                     ? NULL
         : comm->wire_transport == &transport_nccl ? "nccl"
                                                   : "mpi-pinned";
}

void wire_disconnect(struct comm *comm) {
  if (comm->wire_transport)
    comm->wire_transport->close(comm->wire_channel);
  comm->wire_transport = NULL;
  comm->wire_channel = NULL;
}
