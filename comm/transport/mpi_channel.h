/* What the two halves of the MPI transport share. transport_mpi.c moves bytes. mpi_ulfm.c survives
 * dead processes, through Open MPI 5's User-Level Failure Mitigation (ULFM). With any other MPI it
 * only reports that it cannot. */
#ifndef COMM_TRANSPORT_MPI_CHANNEL_H
#define COMM_TRANSPORT_MPI_CHANNEL_H

#include <mpi.h>

#include "comm/transport/transport.h"

struct channel {
  MPI_Comm ranks; /* in logical order; not MPI_COMM_WORLD, so that it can be replaced */
  bool is_subgroup;
  struct spare_pool *pool; /* NULL without spares */
  char error[MPI_MAX_ERROR_STRING];
};

/* These four do nothing without spares. Active requests are tracked so that a death can end them.
 */
void ulfm_track(struct channel *channel, MPI_Request request);
void ulfm_untrack(struct channel *channel, MPI_Request request);
void ulfm_examine(struct channel *channel); /* call it after any failure, to look for a death */
void ulfm_close(struct channel *channel);

/* These are the callbacks of `struct transport` that deal with spares. */
bool ulfm_available(const struct channel *channel);
bool ulfm_reserve(struct channel *channel, int ranks);
enum summons ulfm_stand_by(struct channel *channel);
bool ulfm_saw_death(const struct channel *channel);
struct seat ulfm_regroup(struct channel *channel);

#endif
