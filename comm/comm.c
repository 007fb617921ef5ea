/* The bottom of comm/comm.h: the failure state, and starting and testing requests. */
#include "comm/comm.h"

#include "base/clock.h"
#include "comm/comm_internal.h"
const char *const tag_names[] = {"weights", "gradients", "forward", "backward", "redundancy",
                                 "repair",  "sums",      "records", "receipt",  "heartbeat",
                                 "post",    "meetings",  NULL};

struct comm *comm_world(struct comm *comm) {
  return comm->world ? comm->world : comm;
}

bool comm_ok(const struct comm *comm) {
  return (comm->world ? comm->world : comm)->error.code == CODE_OK;
}

bool comm_fail_memory(struct comm *comm) {
  return fail_memory(&comm_world(comm)->error);
}

static const struct transport *transport_of(const struct comm *comm, bool on_gpu) {
  return on_gpu ? comm->gpu_transport : comm->transport;
}

static struct channel *channel_of(const struct comm *comm, bool on_gpu) {
  return on_gpu ? comm->gpu_channel : comm->channel;
}

bool comm_check(struct comm *comm, bool on_gpu, bool ok) {
  struct comm *world = comm_world(comm);
  if (ok)
    return true;
  world->failure.kind = COMM_TRANSPORT_ERROR;
  world->failure.at_ns = clock_now_ns();
  return fail_system(&world->error, "communication failed on rank %d: %s", world->rank,
                     transport_of(comm, on_gpu)->last_error(channel_of(comm, on_gpu)));
}

void comm_check_started(struct comm *comm, struct request *request, bool ok) {
  request->epoch = comm->epoch;
  comm_check(comm, request->on_gpu, ok);
}

void comm_start_send(struct comm *comm, struct request *request) {
  const struct transport *transport = transport_of(comm, request->on_gpu);
  bool ok = transport->send(channel_of(comm, request->on_gpu), request, request->send.data,
                            request->send.bytes, request->send.peer, request->send.tag);
  comm_check_started(comm, request, ok);
}

/* After a failure the queue is not read, since its requests may have been on the stack. */
void comm_start_due_sends(struct comm *comm) {
  for (struct request *due; comm_ok(comm) && (due = link_take_due(&comm->delayed));)
    comm_start_send(comm, due);
}

bool comm_test(struct comm *comm, struct request *request) {
  if (request->epoch != comm->epoch)
    request->active = false;
  if (request->active && request->send.due_ns) {
    comm_start_due_sends(comm);
    return false;
  }
  if (!comm_ok(comm))
    return false;
  if (!request->active)
    return true;
  bool ok = transport_of(comm, request->on_gpu)->test(channel_of(comm, request->on_gpu), request);
  return comm_check(comm, request->on_gpu, ok) && !request->active;
}
