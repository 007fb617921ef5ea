/* The part of comm/comm.h that opens, splits and closes a comm, and replaces dead ranks. */
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "comm/comm.h"
#include "comm/comm_internal.h"

enum { MIN_REGROUP_DEADLINE_S = 20 };

bool comm_launched(void) {
  return transport_mpi.launched();
}

void comm_describe(char *out, size_t size) {
  transport_mpi.describe(out, size);
}

const struct transport *comm_launcher_transport(void) {
  return comm_launched() ? &transport_mpi : NULL;
}

bool comm_open(struct comm *comm, const struct transport *transport, uint64_t timeout_ns,
               struct error *error) {
  *comm = (struct comm){
      .ranks = 1, .timeout_ns = timeout_ns, .failure = {.lost_rank = -1, .should_report = true}};
  if (transport) {
    comm->channel = transport->open(&comm->rank, &comm->ranks);
    if (!comm->channel)
      return fail_system(error, "MPI did not start");
    comm->transport = transport;
  }
  comm_start_heartbeats(comm);
  return true;
}

void comm_close(struct comm *comm, int code) {
  comm_leave(comm);
  if (!comm->transport)
    return;
  if (comm_ok(comm) || comm->world || comm->failure.kind == COMM_OUT_OF_SPARES)
    comm->transport->close(comm->channel);
  else
    comm->transport->abort(comm->channel, code);
  comm->transport = NULL;
}

bool comm_split(struct comm *world, int ranks, struct comm *subgroup) {
  *subgroup = (struct comm){.world = world, .rank = world->rank % ranks, .ranks = ranks};
  world->subgroup = subgroup;
  if (!world->transport || !comm_ok(world))
    return comm_ok(world);
  subgroup->channel = world->transport->split(world->channel, ranks);
  subgroup->transport = subgroup->channel ? world->transport : NULL;
  return comm_check(world, false, subgroup->channel != NULL);
}

bool comm_can_survive(const struct comm *comm) {
  if (!comm)
    return transport_mpi.can_survive(NULL);
  return comm->transport && comm->transport->can_survive(comm->channel);
}

bool comm_reserve_spares(struct comm *comm, int spares) {
  comm_leave(comm);
  if (!comm_ok(comm))
    return false;
  bool reserved = comm->transport->reserve(comm->channel, comm->ranks - spares);
  if (!comm_check(comm, false, reserved))
    return false;
  comm->spares = spares;
  comm->ranks -= spares;
  if (comm->rank >= comm->ranks)
    comm->rank = -1;
  comm_start_heartbeats(comm);
  return true;
}

bool comm_regroup(struct comm *comm) {
  if (!comm->transport || !comm->transport->saw_death(comm->channel))
    return false;
  /* Regrouping blocks, and a frozen rank would block it for ever. SIGALRM then ends this
   * process. */
  alarm((unsigned)max_u64(MIN_REGROUP_DEADLINE_S, comm->timeout_ns / NS_PER_S + 1));
  struct regroup_result result = comm->transport->regroup(comm->channel);
  alarm(0);
  comm->epoch++;
  comm->delayed.first = NULL;
  comm->heartbeat.running = false;
  if (result.spares < 0) {
    comm->failure.kind = COMM_OUT_OF_SPARES;
    comm->failure.lost_rank = result.dead_rank;
    comm->failure.should_report = result.first;
    return fail_system(&comm->error, "died, and no spare was left (recovery.spares)");
  }
  comm->rank = result.rank;
  comm->spares = result.spares;
  comm->failure.kind = COMM_LOCAL_ERROR;
  comm->error.code = CODE_OK;
  comm_start_heartbeats(comm);
  return true;
}

bool comm_stand_by(struct comm *comm) {
  while (comm->rank < 0) {
    enum standby_result result = comm->transport->stand_by(comm->channel);
    comm->failure.at_ns = clock_now_ns();
    if (result == STANDBY_WAITING)
      nanosleep(&(struct timespec){.tv_nsec = 2 * NS_PER_MS}, NULL);
    else if (result == STANDBY_DISMISSED || !comm_regroup(comm))
      return false;
  }
  return true;
}
