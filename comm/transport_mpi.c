/* MPI, two-sided and from the main thread only: one-sided calls hang or lie when a rank dies. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "comm/transport.h"

struct channel {
  MPI_Comm ranks; /* ours, not MPI_COMM_WORLD, and in logical order, so that it can be replaced */
  char error[MPI_MAX_ERROR_STRING];
};

_Static_assert(sizeof(MPI_Request) <= sizeof(((struct request *)0)->handle), "handle too small");

static MPI_Request *handle(struct request *request) {
  return (MPI_Request *)request->handle;
}

static bool succeeded(struct channel *channel, int status) {
  int length = 0;
  if (status != MPI_SUCCESS)
    MPI_Error_string(status, channel->error, &length);
  return status == MPI_SUCCESS;
}

static bool started(struct channel *channel, struct request *request, int status) {
  request->active = succeeded(channel, status);
  return request->active;
}

static bool launched(void) {
  return getenv("OMPI_COMM_WORLD_SIZE") || getenv("PMIX_RANK") || getenv("PMI_RANK");
}

static void describe(char *out, size_t size) {
  char version[MPI_MAX_LIBRARY_VERSION_STRING];
  int length = 0;
  MPI_Get_library_version(version, &length);
  text_format(out, size, "%.*s", (int)strcspn(version, ",\n"), version);
}

static struct channel *open_channel(int *rank, int *ranks) {
  int level = 0;
  struct channel *channel = calloc(1, sizeof *channel);
  if (!channel || MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level) != MPI_SUCCESS ||
      MPI_Comm_dup(MPI_COMM_WORLD, &channel->ranks) != MPI_SUCCESS) {
    free(channel);
    return NULL;
  }
  MPI_Comm_set_errhandler(channel->ranks, MPI_ERRORS_RETURN);
  MPI_Comm_rank(channel->ranks, rank);
  MPI_Comm_size(channel->ranks, ranks);
  return channel;
}

static void close_channel(struct channel *channel) {
  MPI_Comm_free(&channel->ranks);
  MPI_Finalize();
  free(channel);
}

static void abort_all(struct channel *channel, int code) {
  MPI_Abort(channel->ranks, code);
}

static const char *last_error(const struct channel *channel) {
  return channel->error;
}

static bool send_bytes(struct channel *channel, struct request *request, const void *data,
                       size_t bytes, int peer, int tag) {
  return started(channel, request,
                 MPI_Isend(data, (int)bytes, MPI_BYTE, peer, tag, channel->ranks, handle(request)));
}

static bool receive_bytes(struct channel *channel, struct request *request, void *data,
                          size_t capacity, int peer, int tag) {
  return started(
      channel, request,
      MPI_Irecv(data, (int)capacity, MPI_BYTE, peer, tag, channel->ranks, handle(request)));
}

static bool gather(struct channel *channel, struct request *request, const void *mine, void *all,
                   size_t bytes, bool to_all) {
  int count = (int)bytes;
  int status = to_all ? MPI_Iallgather(mine, count, MPI_BYTE, all, count, MPI_BYTE, channel->ranks,
                                       handle(request))
                      : MPI_Igather(mine, count, MPI_BYTE, all, count, MPI_BYTE, 0, channel->ranks,
                                    handle(request));
  return started(channel, request, status);
}

static bool broadcast(struct channel *channel, struct request *request, void *data, size_t bytes,
                      int root) {
  return started(channel, request,
                 MPI_Ibcast(data, (int)bytes, MPI_BYTE, root, channel->ranks, handle(request)));
}

static bool reduce(struct channel *channel, struct request *request, uint64_t *values, size_t count,
                   enum reduction reduction) {
  MPI_Op op = reduction == REDUCE_SUM ? MPI_SUM : reduction == REDUCE_MAX ? MPI_MAX : MPI_BOR;
  return started(channel, request,
                 MPI_Iallreduce(MPI_IN_PLACE, values, (int)count, MPI_UINT64_T, op, channel->ranks,
                                handle(request)));
}

static bool test(struct channel *channel, struct request *request) {
  int done = 0;
  bool ok = succeeded(channel, MPI_Test(handle(request), &done, MPI_STATUS_IGNORE));
  request->active = ok && !done;
  return ok;
}

const struct transport transport_mpi = {
    .launched = launched,
    .describe = describe,
    .open = open_channel,
    .close = close_channel,
    .abort = abort_all,
    .last_error = last_error,
    .send = send_bytes,
    .receive = receive_bytes,
    .gather = gather,
    .broadcast = broadcast,
    .reduce = reduce,
    .test = test,
};
