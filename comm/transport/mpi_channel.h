/* What the two halves of the MPI transport share. transport_mpi.c moves bytes. mpi_ulfm.c outlives
 * dead processes, through Open MPI 5's User-Level Failure Mitigation; with any other MPI it only
 * says that it cannot. */
#ifndef COMM_TRANSPORT_MPI_CHANNEL_H
#define COMM_TRANSPORT_MPI_CHANNEL_H

#include <mpi.h>

#include "comm/transport/transport.h"

struct channel {
  MPI_Comm ranks; /* ours, not MPI_COMM_WORLD, and in logical order, so that it can be replaced */
  bool is_part;
  struct reserve *reserve; /* NULL without spares */
  char error[MPI_MAX_ERROR_STRING];
};

/* These four do nothing without spares. */
void ulfm_track(struct channel *channel, MPI_Request request);
void ulfm_untrack(struct channel *channel, MPI_Request request);
void ulfm_examine(struct channel *channel); /* after any failure */
void ulfm_close(struct channel *channel);

bool ulfm_available(const struct channel *channel);
bool ulfm_reserve(struct channel *channel, int ranks);
enum summons ulfm_stand_by(struct channel *channel);
bool ulfm_met_death(const struct channel *channel);
struct seat ulfm_regroup(struct channel *channel);

#endif
