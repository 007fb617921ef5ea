/* Spare processes for the MPI transport: it notices a death, and gives the rank to a spare. */
#include "comm/transport/mpi_channel.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/clock.h"

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

/* Without ULFM no pool of spares is ever made, so nothing below calls these. */
#ifndef OMPI_HAVE_MPIX_COMM_GET_FAILED
#define MPIX_Comm_is_revoked(comm, flag) ((void)(flag))
#define MPIX_Comm_get_failed(comm, group) ((void)(group))
#define MPIX_Comm_revoke(comm) ((void)(comm))
#define MPIX_Comm_shrink(comm, survivors) (*(survivors) = (comm), MPI_ERR_UNKNOWN)
#define MPIX_Comm_agree(comm, flag) ((void)(comm), (void)(flag), MPI_ERR_UNKNOWN)
#endif

#define CANCEL_DEADLINE_NS (5 * NS_PER_S)

struct spare_pool {
  MPI_Comm all; /* the ranks and the spares */
  int ranks;
  int rank;     /* -1 for a spare */
  int *rank_of; /* the rank of each process of `all` */
  int processes;
  MPI_Request dismissal; /* a spare's receive of the message that the job is over */
  MPI_Request *active;
  size_t active_count;
  bool untracked; /* there was no memory to track a request */
  bool met_death;
};

bool ulfm_available(const struct channel *channel) {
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

void ulfm_track(struct channel *channel, MPI_Request request) {
  struct spare_pool *pool = channel->pool;
  if (!pool)
    return;
  MPI_Request *grown = array_grow(pool->active, pool->active_count, sizeof(MPI_Request));
  if (!grown) {
    pool->untracked = true;
    return;
  }
  pool->active = grown;
  grown[pool->active_count++] = request;
}

void ulfm_untrack(struct channel *channel, MPI_Request request) {
  struct spare_pool *pool = channel->pool;
  for (size_t i = pool ? pool->active_count : 0; i-- > 0;) {
    if (pool->active[i] == request) {
      pool->active[i] = pool->active[--pool->active_count];
      return;
    }
  }
}

/* Revoking fails every request, on every rank. This rank's requests must have ended before the
 * function returns, since their buffers may be on the stack. Returns whether they have. */
static bool cancel_all(struct channel *channel) {
  struct spare_pool *pool = channel->pool;
  uint64_t start_ns = clock_now_ns();
  if (channel->ranks != MPI_COMM_NULL)
    MPIX_Comm_revoke(channel->ranks);
  MPIX_Comm_revoke(pool->all);
  while (pool->active_count > 0 && clock_now_ns() - start_ns < CANCEL_DEADLINE_NS) {
    int done = 0;
    int status = MPI_Test(&pool->active[pool->active_count - 1], &done, MPI_STATUS_IGNORE);
    if (status != MPI_SUCCESS || done)
      pool->active_count--;
    else
      clock_back_off(clock_now_ns() - start_ns);
  }
  return pool->active_count == 0 && !pool->untracked;
}

/* A collective that meets a death may fail with any code, so the communicator is asked. */
void ulfm_examine(struct channel *channel) {
  MPI_Group dead = MPI_GROUP_EMPTY;
  int revoked = 0;
  int deaths = 0;
  if (!channel->pool)
    return;
  MPIX_Comm_is_revoked(channel->ranks, &revoked);
  MPIX_Comm_get_failed(channel->ranks, &dead);
  MPI_Group_size(dead, &deaths);
  if (deaths > 0)
    MPI_Group_free(&dead);
  channel->pool->met_death = (revoked || deaths > 0) && cancel_all(channel);
}

bool ulfm_saw_death(const struct channel *channel) {
  return channel->pool && channel->pool->met_death;
}

static int process_of(const struct spare_pool *pool, int rank) {
  for (int process = 0; process < pool->processes; process++)
    if (pool->rank_of[process] == rank)
      return process;
  return -1;
}

/* Collective over all processes: makes the communicator of those that have a rank. */
static int split_by_rank(const struct spare_pool *pool, int rank, MPI_Comm *ranks) {
  return MPI_Comm_split(pool->all, rank < 0 ? MPI_UNDEFINED : 0, rank, ranks);
}

bool ulfm_reserve(struct channel *channel, int ranks) {
  struct spare_pool *pool = calloc(1, sizeof *pool);
  int process = 0;
  if (!pool)
    return false;
  channel->pool = pool;
  *pool = (struct spare_pool){.all = channel->ranks, .ranks = ranks, .dismissal = MPI_REQUEST_NULL};
  MPI_Comm_size(pool->all, &pool->processes);
  MPI_Comm_rank(pool->all, &process);
  pool->rank = process < ranks ? process : -1;
  pool->rank_of = calloc((size_t)pool->processes, sizeof *pool->rank_of);
  if (!pool->rank_of)
    return false;
  for (int other = 0; other < pool->processes; other++)
    pool->rank_of[other] = other < ranks ? other : -1;
  return split_by_rank(pool, pool->rank, &channel->ranks) == MPI_SUCCESS;
}

/* A spare listens only to rank 0, so that the death of another spare disturbs nobody. */
enum summons ulfm_stand_by(struct channel *channel) {
  struct spare_pool *pool = channel->pool;
  int done = 0;
  int status = MPI_SUCCESS;
  if (pool->dismissal == MPI_REQUEST_NULL)
    status = MPI_Irecv(NULL, 0, MPI_BYTE, process_of(pool, 0), 0, pool->all, &pool->dismissal);
  if (status == MPI_SUCCESS)
    status = MPI_Test(&pool->dismissal, &done, MPI_STATUS_IGNORE);
  if (status == MPI_SUCCESS)
    return done ? SUMMONS_DISMISSED : SUMMONS_NONE;
  pool->dismissal = MPI_REQUEST_NULL;
  pool->met_death = cancel_all(channel);
  return SUMMONS_NEEDED;
}

/* Gives each rank that has no process to the first spare. */
static struct seat assign_ranks(struct spare_pool *pool, int process) {
  struct seat result = {
      .spares = pool->processes - pool->ranks, .vacated = -1, .first = process == 0};
  for (int rank = 0; rank < pool->ranks; rank++) {
    if (process_of(pool, rank) >= 0)
      continue;
    if (result.vacated < 0)
      result.vacated = rank;
    if (result.spares >= 0)
      pool->rank_of[process_of(pool, -1)] = rank;
  }
  result.rank = pool->rank_of[process];
  return result;
}

/* Another process may die at any point of this, so it is repeated until all agree that none did. */
struct seat ulfm_regroup(struct channel *channel) {
  struct spare_pool *pool = channel->pool;
  struct seat result = {.spares = -1, .vacated = -1, .first = true};
  pool->met_death = false;
  for (MPI_Comm survivors; MPIX_Comm_shrink(pool->all, &survivors) == MPI_SUCCESS;) {
    MPI_Comm ranks = MPI_COMM_NULL;
    int process = 0;
    MPI_Comm_free(&pool->all);
    pool->all = survivors;
    MPI_Comm_set_errhandler(survivors, MPI_ERRORS_RETURN);
    MPI_Comm_size(survivors, &pool->processes);
    MPI_Comm_rank(survivors, &process);
    int ok =
        MPI_Allgather(&pool->rank, 1, MPI_INT, pool->rank_of, 1, MPI_INT, survivors) == MPI_SUCCESS;
    if (ok)
      result = assign_ranks(pool, process);
    if (ok && result.spares >= 0)
      ok = split_by_rank(pool, result.rank, &ranks) == MPI_SUCCESS;
    if (!ok)
      MPIX_Comm_revoke(survivors);
    int status = MPIX_Comm_agree(survivors, &ok);
    if (status != MPI_SUCCESS || !ok)
      continue;
    if (channel->ranks != MPI_COMM_NULL)
      MPI_Comm_free(&channel->ranks);
    channel->ranks = ranks;
    pool->rank = result.spares < 0 ? -1 : result.rank;
    return result;
  }
  return (struct seat){.spares = -1, .vacated = result.vacated, .first = result.first};
}

void ulfm_close(struct channel *channel) {
  struct spare_pool *pool = channel->pool;
  if (!pool)
    return;
  for (int process = 0; pool->rank == 0 && process < pool->processes; process++)
    if (pool->rank_of[process] < 0)
      MPI_Send(NULL, 0, MPI_BYTE, process, 0, pool->all);
  MPI_Comm_free(&pool->all);
  free(pool->active);
  free(pool->rank_of);
  free(pool);
}
