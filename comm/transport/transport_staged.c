/* Messages on a GPU, by MPI. The arena that they are in has a twin in pinned memory, and each goes
 * through its own place in that. */
#include <stdlib.h>

#include "comm/transport/gpu_transport.h"

struct staging {
  struct comm *comm;
  const uint8_t *base;
  struct arena twin;
};

static struct staging *staging_of(const struct channel *channel) {
  return (struct staging *)channel;
}

struct channel *staging_open(struct comm *comm, const struct wire_options *options) {
  struct staging *staging = calloc(1, sizeof *staging);
  struct error *error = &comm_whole(comm)->error;
  if (staging)
    *staging =
        (struct staging){comm, options->arena->base, {.used_bytes = options->arena->mapped_bytes}};
  if ((staging || fail_memory(error)) && gpu_map(&staging->twin, true, error))
    return (struct channel *)staging;
  free(staging);
  return NULL;
}

static void close_staging(struct channel *channel) {
  gpu_unmap(&staging_of(channel)->twin, true);
  free(channel);
}

static const char *last_error(const struct channel *channel) {
  const struct comm *comm = staging_of(channel)->comm;
  return comm->transport->last_error(comm->channel);
}

static uint8_t *twin_of(const struct staging *staging, const void *data) {
  return staging->twin.base + ((const uint8_t *)data - staging->base);
}

/* A message that goes to several ranks is copied again while it is being sent, with the same bytes.
 */
static bool send_bytes(struct channel *channel, struct request *request, const void *data,
                       size_t bytes, int peer, int tag) {
  const struct staging *staging = staging_of(channel);
  struct comm *comm = staging->comm;
  gpu_copy(comm->gpu, twin_of(staging, data), data, bytes);
  request->landing = NULL;
  return !comm_ok(comm) ||
         comm->transport->send(comm->channel, request, twin_of(staging, data), bytes, peer, tag);
}

static bool receive_bytes(struct channel *channel, struct request *request, void *data,
                          size_t capacity, int peer, int tag) {
  const struct staging *staging = staging_of(channel);
  request->landing = data;
  request->landing_bytes = capacity;
  return staging->comm->transport->receive(staging->comm->channel, request, twin_of(staging, data),
                                           capacity, peer, tag);
}

static bool test(struct channel *channel, struct request *request) {
  const struct staging *staging = staging_of(channel);
  struct comm *comm = staging->comm;
  bool ok = comm->transport->test(comm->channel, request);
  if (ok && !request->active && request->landing)
    gpu_copy(comm->gpu, request->landing, twin_of(staging, request->landing),
             request->landing_bytes);
  return ok;
}

const struct transport transport_staged = {.close = close_staging,
                                           .last_error = last_error,
                                           .send = send_bytes,
                                           .receive = receive_bytes,
                                           .test = test};
