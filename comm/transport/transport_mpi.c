/* The MPI transport. It is two-sided and used from the main thread only, because one-sided calls
 * hang or report false success when a rank dies. With Open MPI 5's User-Level Failure Mitigation
 * (ULFM) it also notices a death, and gives the dead process's rank to a spare. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/heap.h"
#include "base/text.h"
#include "comm/launcher_env.h"
#include "comm/transport/transport.h"

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

/* Without ULFM there are never any spares, so nothing below calls these. */
#ifndef OMPI_HAVE_MPIX_COMM_GET_FAILED
#define MPIX_Comm_is_revoked(comm, flag) ((void)(flag))
#define MPIX_Comm_get_failed(comm, group) ((void)(group))
#define MPIX_Comm_revoke(comm) ((void)(comm))
#define MPIX_Comm_shrink(comm, survivors) (*(survivors) = (comm), MPI_ERR_UNKNOWN)
#define MPIX_Comm_agree(comm, flag) ((void)(comm), (void)(flag), MPI_ERR_UNKNOWN)
#endif

#define CANCEL_DEADLINE_NS (5 * NS_PER_S)

struct channel {
  MPI_Comm ranks; /* in logical order; not MPI_COMM_WORLD, so that it can be replaced */
  bool is_subgroup;
  char error[MPI_MAX_ERROR_STRING];

  /* The rest is used only if there are spares. */
  int *rank_of; /* the rank of each process of `all`; NULL without spares */
  MPI_Comm all; /* the ranks and the spares */
  int processes, rank_count;
  int rank;              /* -1 for a spare */
  MPI_Request dismissal; /* a spare's receive of the message that the job is over */
  MPI_Request *active;
  size_t active_count;
  bool saw_death;
};

/* ---- Spares ---- */

static bool ulfm_available(const struct channel *channel) {
#ifdef OMPI_HAVE_MPIX_COMM_GET_FAILED
  int *enabled = NULL;
  int found = 0;
  return !channel || (MPI_Comm_get_attr(MPI_COMM_WORLD, MPIX_FT, &enabled, &found) == MPI_SUCCESS &&
                      found && *enabled);
#else
  (void)channel;
  return false;
#endif
}

/* Active requests are tracked so that a death can end them. */
static void ulfm_track(struct channel *channel, MPI_Request request) {
  /* NOLINTNEXTLINE(bugprone-sizeof-expression): in Open MPI a request is a pointer. */
  ARRAY_APPEND(channel->active, channel->active_count, request);
}

static void ulfm_untrack(struct channel *channel, MPI_Request request) {
  for (size_t i = channel->active_count; i-- > 0;) {
    if (channel->active[i] == request) {
      channel->active[i] = channel->active[--channel->active_count];
      return;
    }
  }
}

/* Revoking fails every request, on every rank. This rank's requests must have ended before the
 * function returns, since their buffers may be on the stack. Returns whether they have. */
static bool cancel_all(struct channel *channel) {
  uint64_t start_ns = clock_now_ns();
  if (channel->ranks != MPI_COMM_NULL)
    MPIX_Comm_revoke(channel->ranks);
  MPIX_Comm_revoke(channel->all);
  while (channel->active_count > 0 && clock_now_ns() - start_ns < CANCEL_DEADLINE_NS) {
    int done = 0;
    int status = MPI_Test(&channel->active[channel->active_count - 1], &done, MPI_STATUS_IGNORE);
    if (status != MPI_SUCCESS || done)
      channel->active_count--;
    else
      clock_back_off(clock_now_ns() - start_ns);
  }
  return channel->active_count == 0;
}

/* Looks for a death after any failure. A collective that meets a death may fail with any code, so
 * this asks the communicator. */
static void ulfm_examine(struct channel *channel) {
  MPI_Group dead = MPI_GROUP_EMPTY;
  int revoked = 0;
  int deaths = 0;
  MPIX_Comm_is_revoked(channel->ranks, &revoked);
  MPIX_Comm_get_failed(channel->ranks, &dead);
  MPI_Group_size(dead, &deaths);
  if (deaths > 0)
    MPI_Group_free(&dead);
  channel->saw_death = (revoked || deaths > 0) && cancel_all(channel);
}

static bool ulfm_saw_death(const struct channel *channel) {
  return channel->saw_death;
}

static int process_of(const struct channel *channel, int rank) {
  for (int process = 0; process < channel->processes; process++)
    if (channel->rank_of[process] == rank)
      return process;
  return -1;
}

/* Collective over all processes: makes the communicator of those that have a rank. */
static int split_by_rank(const struct channel *channel, int rank, MPI_Comm *ranks) {
  return MPI_Comm_split(channel->all, rank < 0 ? MPI_UNDEFINED : 0, rank, ranks);
}

static bool ulfm_reserve(struct channel *channel, int ranks) {
  int process = 0;
  MPI_Comm_size(channel->ranks, &channel->processes);
  MPI_Comm_rank(channel->ranks, &process);
  channel->rank_of = heap_calloc((size_t)channel->processes, sizeof *channel->rank_of);
  for (int other = 0; other < channel->processes; other++)
    channel->rank_of[other] = other < ranks ? other : -1;
  channel->all = channel->ranks;
  channel->rank_count = ranks;
  channel->rank = channel->rank_of[process];
  channel->dismissal = MPI_REQUEST_NULL;
  return split_by_rank(channel, channel->rank, &channel->ranks) == MPI_SUCCESS;
}

/* A spare listens only to rank 0, so that the death of another spare disturbs nobody. */
static enum standby_result ulfm_stand_by(struct channel *channel) {
  int done = 0;
  int status = MPI_SUCCESS;
  if (channel->dismissal == MPI_REQUEST_NULL)
    status =
        MPI_Irecv(NULL, 0, MPI_BYTE, process_of(channel, 0), 0, channel->all, &channel->dismissal);
  if (status == MPI_SUCCESS)
    status = MPI_Test(&channel->dismissal, &done, MPI_STATUS_IGNORE);
  if (status == MPI_SUCCESS)
    return done ? STANDBY_DISMISSED : STANDBY_WAITING;
  channel->dismissal = MPI_REQUEST_NULL;
  channel->saw_death = cancel_all(channel);
  return STANDBY_NEEDED;
}

/* Gives each rank that has no process to the first spare. */
static struct regroup_result assign_ranks(struct channel *channel, int process) {
  struct regroup_result result = {
      .spares = channel->processes - channel->rank_count, .dead_rank = -1, .first = process == 0};
  for (int rank = 0; rank < channel->rank_count; rank++) {
    if (process_of(channel, rank) >= 0)
      continue;
    if (result.dead_rank < 0)
      result.dead_rank = rank;
    if (result.spares >= 0)
      channel->rank_of[process_of(channel, -1)] = rank;
  }
  result.rank = channel->rank_of[process];
  return result;
}

/* Another process may die at any point of this, so it is repeated until all agree that none did. */
static struct regroup_result ulfm_regroup(struct channel *channel) {
  struct regroup_result result = {.spares = -1, .dead_rank = -1, .first = true};
  channel->saw_death = false;
  for (MPI_Comm survivors; MPIX_Comm_shrink(channel->all, &survivors) == MPI_SUCCESS;) {
    MPI_Comm ranks = MPI_COMM_NULL;
    int process = 0;
    MPI_Comm_free(&channel->all);
    channel->all = survivors;
    MPI_Comm_set_errhandler(survivors, MPI_ERRORS_RETURN);
    MPI_Comm_size(survivors, &channel->processes);
    MPI_Comm_rank(survivors, &process);
    int ok = MPI_Allgather(&channel->rank, 1, MPI_INT, channel->rank_of, 1, MPI_INT, survivors) ==
             MPI_SUCCESS;
    if (ok)
      result = assign_ranks(channel, process);
    if (ok && result.spares >= 0)
      ok = split_by_rank(channel, result.rank, &ranks) == MPI_SUCCESS;
    if (!ok)
      MPIX_Comm_revoke(survivors);
    int status = MPIX_Comm_agree(survivors, &ok);
    if (status != MPI_SUCCESS || !ok)
      continue;
    if (channel->ranks != MPI_COMM_NULL)
      MPI_Comm_free(&channel->ranks);
    channel->ranks = ranks;
    channel->rank = result.spares < 0 ? -1 : result.rank;
    return result;
  }
  return (struct regroup_result){
      .spares = -1, .dead_rank = result.dead_rank, .first = result.first};
}

/* ---- Transfers ---- */

_Static_assert(sizeof(MPI_Request) <= sizeof(((struct request *)0)->handle), "handle too small");

static MPI_Request *handle(struct request *request) {
  return (MPI_Request *)request->handle;
}

static bool succeeded(struct channel *channel, int status) {
  int length = 0;
  if (status == MPI_SUCCESS)
    return true;
  MPI_Error_string(status, channel->error, &length);
  if (channel->rank_of)
    ulfm_examine(channel);
  return false;
}

static bool started(struct channel *channel, struct request *request, int status) {
  request->active = succeeded(channel, status);
  if (request->active && channel->rank_of)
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
  struct channel *channel = heap_calloc(1, sizeof *channel);
  int status = MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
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
  struct channel *part = heap_calloc(1, sizeof *part);
  MPI_Comm_rank(channel->ranks, &rank);
  if (succeeded(channel, MPI_Comm_split(channel->ranks, rank / ranks, rank, &part->ranks))) {
    part->is_subgroup = true;
    return part;
  }
  free(part);
  return NULL;
}

static void close_channel(struct channel *channel) {
  for (int process = 0; channel->rank == 0 && process < channel->processes; process++)
    if (channel->rank_of[process] < 0) /* dismiss the spare */
      MPI_Send(NULL, 0, MPI_BYTE, process, 0, channel->all);
  if (channel->rank_of)
    MPI_Comm_free(&channel->all);
  if (channel->ranks != MPI_COMM_NULL)
    MPI_Comm_free(&channel->ranks);
  if (!channel->is_subgroup)
    MPI_Finalize();
  free(channel->active);
  free(channel->rank_of);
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
    .saw_death = ulfm_saw_death,
    .regroup = ulfm_regroup,
};
