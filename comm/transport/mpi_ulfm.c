#include "comm/transport/mpi_channel.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/clock.h"

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

/* Without ULFM no reserve is ever made, so nothing below calls these. */
#ifndef OMPI_HAVE_MPIX_COMM_GET_FAILED
#define MPIX_Comm_is_revoked(comm, flag) ((void)(flag))
#define MPIX_Comm_get_failed(comm, group) ((void)(group))
#define MPIX_Comm_revoke(comm) ((void)(comm))
#define MPIX_Comm_shrink(comm, survivors) (*(survivors) = (comm), MPI_ERR_UNKNOWN)
#define MPIX_Comm_agree(comm, flag) ((void)(comm), (void)(flag), MPI_ERR_UNKNOWN)
#endif

#define QUENCH_NS (5 * NS_PER_S)

struct reserve {
  MPI_Comm all; /* the ranks and the spares */
  int ranks;
  int rank;   /* -1 for a spare */
  int *seats; /* the rank of each process of `all` */
  int processes;
  MPI_Request dismissal; /* that a spare waits for */
  MPI_Request *active;
  size_t active_count;
  bool untracked; /* there was no memory to note a request */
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
  struct reserve *reserve = channel->reserve;
  if (!reserve)
    return;
  MPI_Request *grown = array_grow(reserve->active, reserve->active_count, sizeof(MPI_Request));
  reserve->untracked |= !grown;
  if (grown) {
    reserve->active = grown;
    grown[reserve->active_count++] = request;
  }
}

void ulfm_untrack(struct channel *channel, MPI_Request request) {
  struct reserve *reserve = channel->reserve;
  for (size_t i = reserve ? reserve->active_count : 0; i-- > 0;) {
    if (reserve->active[i] == request) {
      reserve->active[i] = reserve->active[--reserve->active_count];
      return;
    }
  }
}

/* Revoking fails every request, here and elsewhere. Ours must have ended before we return, since
 * their buffers may be on the stack. */
static bool quench(struct channel *channel) {
  struct reserve *reserve = channel->reserve;
  uint64_t start_ns = clock_now_ns();
  if (channel->ranks != MPI_COMM_NULL)
    MPIX_Comm_revoke(channel->ranks);
  MPIX_Comm_revoke(reserve->all);
  while (reserve->active_count > 0 && clock_now_ns() - start_ns < QUENCH_NS) {
    int done = 0;
    if (MPI_Test(&reserve->active[reserve->active_count - 1], &done, MPI_STATUS_IGNORE) !=
            MPI_SUCCESS ||
        done)
      reserve->active_count--;
    else
      clock_back_off(clock_now_ns() - start_ns);
  }
  return reserve->active_count == 0 && !reserve->untracked;
}

/* A collective that meets a death may fail with any code, so the communicator is asked. */
void ulfm_examine(struct channel *channel) {
  MPI_Group dead = MPI_GROUP_EMPTY;
  int revoked = 0;
  int deaths = 0;
  if (!channel->reserve)
    return;
  MPIX_Comm_is_revoked(channel->ranks, &revoked);
  MPIX_Comm_get_failed(channel->ranks, &dead);
  MPI_Group_size(dead, &deaths);
  if (deaths > 0)
    MPI_Group_free(&dead);
  channel->reserve->met_death = (revoked || deaths > 0) && quench(channel);
}

bool ulfm_met_death(const struct channel *channel) {
  return channel->reserve && channel->reserve->met_death;
}

static int holder_of(const struct reserve *reserve, int rank) {
  for (int process = 0; process < reserve->processes; process++)
    if (reserve->seats[process] == rank)
      return process;
  return -1;
}

static int take_seat(const struct reserve *reserve, int rank, MPI_Comm *ranks) {
  return MPI_Comm_split(reserve->all, rank < 0 ? MPI_UNDEFINED : 0, rank, ranks);
}

bool ulfm_reserve(struct channel *channel, int ranks) {
  struct reserve *reserve = channel->reserve = calloc(1, sizeof *reserve);
  int process = 0;
  if (!reserve)
    return false;
  *reserve = (struct reserve){.all = channel->ranks, .ranks = ranks, .dismissal = MPI_REQUEST_NULL};
  MPI_Comm_size(reserve->all, &reserve->processes);
  MPI_Comm_rank(reserve->all, &process);
  reserve->rank = process < ranks ? process : -1;
  reserve->seats = calloc((size_t)reserve->processes, sizeof *reserve->seats);
  for (int other = 0; reserve->seats && other < reserve->processes; other++)
    reserve->seats[other] = other < ranks ? other : -1;
  return reserve->seats && take_seat(reserve, reserve->rank, &channel->ranks) == MPI_SUCCESS;
}

/* A spare listens only to rank 0, so that the death of another spare disturbs nobody. */
enum summons ulfm_stand_by(struct channel *channel) {
  struct reserve *reserve = channel->reserve;
  int done = 0;
  int status = MPI_SUCCESS;
  if (reserve->dismissal == MPI_REQUEST_NULL)
    status =
        MPI_Irecv(NULL, 0, MPI_BYTE, holder_of(reserve, 0), 0, reserve->all, &reserve->dismissal);
  if (status == MPI_SUCCESS)
    status = MPI_Test(&reserve->dismissal, &done, MPI_STATUS_IGNORE);
  if (status == MPI_SUCCESS)
    return done ? SUMMONS_DISMISSED : SUMMONS_NONE;
  reserve->dismissal = MPI_REQUEST_NULL;
  reserve->met_death = quench(channel);
  return SUMMONS_NEEDED;
}

/* Gives each rank that nobody holds to the first spare. */
static struct seat fill_seats(struct reserve *reserve, int process) {
  struct seat seat = {
      .spares = reserve->processes - reserve->ranks, .vacated = -1, .first = process == 0};
  for (int rank = 0; rank < reserve->ranks; rank++) {
    if (holder_of(reserve, rank) >= 0)
      continue;
    seat.vacated = seat.vacated < 0 ? rank : seat.vacated;
    if (seat.spares >= 0)
      reserve->seats[holder_of(reserve, -1)] = rank;
  }
  seat.rank = reserve->seats[process];
  return seat;
}

/* Another may die at any point of this, so it is done again until all agree that none did. */
struct seat ulfm_regroup(struct channel *channel) {
  struct reserve *reserve = channel->reserve;
  struct seat seat = {.spares = -1, .vacated = -1, .first = true};
  reserve->met_death = false;
  for (MPI_Comm survivors; MPIX_Comm_shrink(reserve->all, &survivors) == MPI_SUCCESS;) {
    MPI_Comm ranks = MPI_COMM_NULL;
    int process = 0;
    MPI_Comm_free(&reserve->all);
    reserve->all = survivors;
    MPI_Comm_set_errhandler(survivors, MPI_ERRORS_RETURN);
    MPI_Comm_size(survivors, &reserve->processes);
    MPI_Comm_rank(survivors, &process);
    int ok = MPI_Allgather(&reserve->rank, 1, MPI_INT, reserve->seats, 1, MPI_INT, survivors) ==
             MPI_SUCCESS;
    if (ok)
      seat = fill_seats(reserve, process);
    ok = ok && (seat.spares < 0 || take_seat(reserve, seat.rank, &ranks) == MPI_SUCCESS);
    if (!ok)
      MPIX_Comm_revoke(survivors);
    if (MPIX_Comm_agree(survivors, &ok) != MPI_SUCCESS || !ok)
      continue;
    if (channel->ranks != MPI_COMM_NULL)
      MPI_Comm_free(&channel->ranks);
    channel->ranks = ranks;
    reserve->rank = seat.spares < 0 ? -1 : seat.rank;
    return seat;
  }
  return (struct seat){.spares = -1, .vacated = seat.vacated, .first = seat.first};
}

void ulfm_close(struct channel *channel) {
  struct reserve *reserve = channel->reserve;
  if (!reserve)
    return;
  for (int process = 0; reserve->rank == 0 && process < reserve->processes; process++)
    if (reserve->seats[process] < 0)
      MPI_Send(NULL, 0, MPI_BYTE, process, 0, reserve->all);
  MPI_Comm_free(&reserve->all);
  free(reserve->active);
  free(reserve->seats);
  free(reserve);
}
