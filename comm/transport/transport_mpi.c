/* The MPI transport. It is two-sided and used from the main thread only, because one-sided calls
 * hang or report false success when a rank dies. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "comm/launcher_env.h"
#include "comm/transport/mpi_channel.h"

_Static_assert(sizeof(MPI_Request) <= sizeof(((struct request *)0)->handle), "handle too small");

static MPI_Request *handle(struct request *request) {
  return (MPI_Request *)request->handle;
}

static bool succeeded(struct channel *channel, int status) {
  int length = 0;
  if (status != MPI_SUCCESS) {
    MPI_Error_string(status, channel->error, &length);
    ulfm_examine(channel);
  }
  return status == MPI_SUCCESS;
}

static bool started(struct channel *channel, struct request *request, int status) {
  request->active = succeeded(channel, status);
  if (request->active)
    ulfm_track(channel, *handle(request));
  return request->active;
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
  int status = MPI_ERR_NO_MEM;
  if (channel)
    status = MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
  if (status == MPI_SUCCESS)
    status = MPI_Comm_dup(MPI_COMM_WORLD, &channel->ranks);
  if (status != MPI_SUCCESS) {
    free(channel);
    return NULL;
  }
  MPI_Comm_set_errhandler(channel->ranks, MPI_ERRORS_RETURN);
  MPI_Comm_rank(channel->ranks, rank);
  MPI_Comm_size(channel->ranks, ranks);
  return channel;
}

static struct channel *split(struct channel *channel, int ranks) {
  int rank = 0;
  struct channel *part = calloc(1, sizeof *part);
  if (!part)
    return NULL;
  MPI_Comm_rank(channel->ranks, &rank);
  if (succeeded(channel, MPI_Comm_split(channel->ranks, rank / ranks, rank, &part->ranks))) {
    part->is_subgroup = true;
    return part;
  }
  free(part);
  return NULL;
}

static void close_channel(struct channel *channel) {
  ulfm_close(channel);
  if (channel->ranks != MPI_COMM_NULL)
    MPI_Comm_free(&channel->ranks);
  if (!channel->is_subgroup)
    MPI_Finalize();
  free(channel);
}

static void abort_all(struct channel *channel, int code) {
  (void)channel;
  MPI_Abort(MPI_COMM_WORLD, code);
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

static bool probe(struct channel *channel, int tag, int *peer, uint64_t *bytes) {
  MPI_Status status;
  int found = 0;
  int count = 0;
  bool ok = succeeded(channel, MPI_Iprobe(MPI_ANY_SOURCE, tag, channel->ranks, &found, &status));
  if (ok && found)
    MPI_Get_count(&status, MPI_BYTE, &count);
  *peer = ok && found ? status.MPI_SOURCE : -1;
  *bytes = (uint64_t)count;
  return ok;
}

static bool gather(struct channel *channel, struct request *request, const void *mine, void *all,
                   size_t bytes, bool to_all) {
  int count = (int)bytes;
  if (to_all)
    return started(channel, request,
                   MPI_Iallgather(mine, count, MPI_BYTE, all, count, MPI_BYTE, channel->ranks,
                                  handle(request)));
  return started(
      channel, request,
      MPI_Igather(mine, count, MPI_BYTE, all, count, MPI_BYTE, 0, channel->ranks, handle(request)));
}

static bool broadcast(struct channel *channel, struct request *request, void *data, size_t bytes,
                      int root) {
  return started(channel, request,
                 MPI_Ibcast(data, (int)bytes, MPI_BYTE, root, channel->ranks, handle(request)));
}

static bool reduce(struct channel *channel, struct request *request, uint64_t *values, size_t count,
                   enum reduction reduction) {
  const MPI_Op ops[] = {[REDUCE_SUM] = MPI_SUM, [REDUCE_MAX] = MPI_MAX, [REDUCE_OR] = MPI_BOR};
  return started(channel, request,
                 MPI_Iallreduce(MPI_IN_PLACE, values, (int)count, MPI_UINT64_T, ops[reduction],
                                channel->ranks, handle(request)));
}

static bool sum_floats(struct channel *channel, struct request *request, const float *mine,
                       float *sums, size_t count) {
  return started(
      channel, request,
      MPI_Iallreduce(mine, sums, (int)count, MPI_FLOAT, MPI_SUM, channel->ranks, handle(request)));
}

static bool test(struct channel *channel, struct request *request) {
  int done = 0;
  MPI_Request tested = *handle(request);
  int status = MPI_Test(handle(request), &done, MPI_STATUS_IGNORE);
  request->active = status == MPI_SUCCESS && !done;
  if (!request->active)
    ulfm_untrack(channel, tested);
  return succeeded(channel, status);
}

const struct transport transport_mpi = {
    .launched = launcher_started_rank,
    .describe = describe,
    .open = open_channel,
    .close = close_channel,
    .abort = abort_all,
    .last_error = last_error,
    .send = send_bytes,
    .receive = receive_bytes,
    .probe = probe,
    .gather = gather,
    .broadcast = broadcast,
    .reduce = reduce,
    .sum_floats = sum_floats,
    .test = test,
    .split = split,
    .can_survive = ulfm_available,
    .reserve = ulfm_reserve,
    .stand_by = ulfm_stand_by,
    .met_death = ulfm_saw_death,
    .regroup = ulfm_regroup,
};
