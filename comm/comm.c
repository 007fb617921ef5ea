#include "comm/comm.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/units.h"

enum { BEATS_PER_TIMEOUT = 16 };

const char *const tag_names[] = {"weights", "gradients", "forward",   "backward", "redundancy",
                                 "repair",  "records",   "heartbeat", NULL};

bool comm_launched(void) {
  return transport_mpi.launched();
}

void comm_describe(char *out, size_t size) {
  transport_mpi.describe(out, size);
}

bool comm_ok(const struct comm *comm) {
  return comm->error.code == CODE_OK;
}

static bool check(struct comm *comm, bool ok) {
  return ok || fail_system(&comm->error, "communication failed on rank %d: %s", comm->rank,
                           comm->transport->last_error(comm->channel));
}

static bool is_done(struct comm *comm, struct request *request) {
  return comm_ok(comm) &&
         (!request->active || check(comm, comm->transport->test(comm->channel, request))) &&
         !request->active;
}

static int previous_rank(const struct comm *comm) {
  return (comm->rank + comm->ranks - 1) % comm->ranks;
}

static void listen_for_beat(struct comm *comm) {
  struct heartbeat *beat = &comm->heartbeat;
  check(comm, comm->transport->receive(comm->channel, &beat->receiving, &beat->received, 1,
                                       previous_rank(comm), TAG_HEARTBEAT));
}

static void send_beat(struct comm *comm, bool last) {
  struct heartbeat *beat = &comm->heartbeat;
  beat->sent = last;
  beat->sent_ns = clock_now_ns();
  check(comm, comm->transport->send(comm->channel, &beat->sending, &beat->sent, 1,
                                    (comm->rank + 1) % comm->ranks, TAG_HEARTBEAT));
}

/* Returns false once the previous rank has sent its last beat. */
static bool hear_beats(struct comm *comm, uint64_t now) {
  struct heartbeat *beat = &comm->heartbeat;
  while (is_done(comm, &beat->receiving)) {
    if (beat->received)
      return false;
    beat->heard_ns = now;
    listen_for_beat(comm);
  }
  return true;
}

void comm_poll(struct comm *comm) {
  struct heartbeat *beat = &comm->heartbeat;
  uint64_t now = beat->running ? clock_now_ns() : 0;
  if (!beat->running || now - beat->polled_ns < NS_PER_MS)
    return;
  /* If we were away ourselves, the whole job may have been suspended: start counting afresh. */
  if (now - beat->polled_ns > comm->timeout_ns / 2)
    beat->heard_ns = now;
  beat->polled_ns = now;
  bool due = now - beat->sent_ns > comm->timeout_ns / BEATS_PER_TIMEOUT;
  if (due && !beat->sent && is_done(comm, &beat->sending))
    send_beat(comm, false);
  if (hear_beats(comm, now) && comm_ok(comm) && now - beat->heard_ns > comm->timeout_ns) {
    comm->silent_rank = previous_rank(comm);
    error_set(&comm->error, CODE_SYSTEM, "rank %d has been silent for %s (recovery.timeout)",
              comm->silent_rank, show_seconds(clock_seconds(comm->timeout_ns)).text);
  }
}

bool comm_wait(struct comm *comm, struct request *request) {
  uint64_t start_ns = 0;
  while (!is_done(comm, request) && comm_ok(comm)) {
    uint64_t now = clock_now_ns();
    start_ns = start_ns ? start_ns : now;
    comm_poll(comm);
    clock_back_off(now - start_ns);
  }
  return comm_ok(comm);
}

bool comm_open(struct comm *comm, uint64_t timeout_ns, struct error *error) {
  *comm = (struct comm){.ranks = 1, .silent_rank = -1};
  if (comm_launched()) {
    comm->channel = transport_mpi.open(&comm->rank, &comm->ranks);
    if (!comm->channel)
      return fail_system(error, "MPI did not start");
    comm->transport = &transport_mpi;
  }
  comm_set_timeout(comm, timeout_ns);
  comm->heartbeat.running = comm->ranks > 1;
  if (comm->heartbeat.running)
    listen_for_beat(comm);
  return true;
}

void comm_set_timeout(struct comm *comm, uint64_t timeout_ns) {
  comm->timeout_ns = timeout_ns;
  comm->heartbeat.heard_ns = clock_now_ns();
}

void comm_leave(struct comm *comm) {
  struct heartbeat *beat = &comm->heartbeat;
  if (!beat->running || !comm_wait(comm, &beat->sending))
    return;
  send_beat(comm, true);
  for (uint64_t start_ns = clock_now_ns(); hear_beats(comm, clock_now_ns()) && comm_ok(comm);) {
    comm_poll(comm);
    clock_back_off(clock_now_ns() - start_ns);
  }
  comm_wait(comm, &beat->sending);
  beat->running = false;
}

void comm_close(struct comm *comm, int code) {
  comm_leave(comm);
  if (comm->transport && !comm_ok(comm))
    comm->transport->abort(comm->channel, code);
  else if (comm->transport)
    comm->transport->close(comm->channel);
  comm->transport = NULL;
}

struct message *message_take(struct arena *arena, uint64_t capacity) {
  return arena_take(arena, 1, sizeof(struct message) + capacity);
}

void comm_send(struct comm *comm, struct request *request, struct message *message, int peer,
               enum tag tag) {
  uint64_t bytes = message->intact ? message->bytes : 0;
  message->step = comm->step;
  message->attempt = comm->attempt;
  comm->sent_messages[tag]++;
  comm->sent_bytes[tag] += bytes;
  if (comm_ok(comm))
    check(comm, comm->transport->send(comm->channel, request, message, sizeof *message + bytes,
                                      peer, tag));
}

void comm_receive(struct comm *comm, struct request *request, struct message *message,
                  uint64_t capacity, int peer, enum tag tag) {
  if (comm_ok(comm))
    check(comm, comm->transport->receive(comm->channel, request, message,
                                         sizeof *message + capacity, peer, tag));
}

bool comm_accept(struct comm *comm, struct request *request, const struct message *message) {
  if (!comm_wait(comm, request))
    return false;
  if (message->step != comm->step || message->attempt != comm->attempt)
    return fail_system(&comm->error,
                       "rank %d is in step %" PRIu64 ", attempt %" PRIu64
                       ", but got a message of step %" PRIu64 ", attempt %" PRIu64,
                       comm->rank, comm->step, comm->attempt, message->step, message->attempt);
  return message->intact;
}

bool comm_send_now(struct comm *comm, struct message *message, int peer, enum tag tag) {
  struct request request = {0};
  comm_send(comm, &request, message, peer, tag);
  return comm_wait(comm, &request);
}

bool comm_receive_now(struct comm *comm, struct message *message, uint64_t capacity, int peer,
                      enum tag tag) {
  struct request request = {0};
  comm_receive(comm, &request, message, capacity, peer, tag);
  return comm_accept(comm, &request, message);
}

static bool gather(struct comm *comm, const void *mine, void *all, size_t bytes, bool to_all) {
  struct request request = {0};
  if (comm->ranks == 1)
    memcpy(all, mine, bytes);
  else if (comm_ok(comm))
    check(comm, comm->transport->gather(comm->channel, &request, mine, all, bytes, to_all));
  return comm_wait(comm, &request);
}

bool comm_gather(struct comm *comm, const void *mine, void *at_rank_0, size_t bytes) {
  return gather(comm, mine, at_rank_0, bytes, false);
}

bool comm_gather_all(struct comm *comm, const void *mine, void *all, size_t bytes) {
  return gather(comm, mine, all, bytes, true);
}

bool comm_broadcast(struct comm *comm, void *data, size_t bytes, int root) {
  struct request request = {0};
  if (comm->ranks > 1 && comm_ok(comm))
    check(comm, comm->transport->broadcast(comm->channel, &request, data, bytes, root));
  return comm_wait(comm, &request);
}

bool comm_reduce(struct comm *comm, uint64_t *values, size_t count, enum reduction reduction) {
  struct request request = {0};
  if (comm->ranks > 1 && comm_ok(comm))
    check(comm, comm->transport->reduce(comm->channel, &request, values, count, reduction));
  return comm_wait(comm, &request);
}

bool comm_barrier(struct comm *comm) {
  uint64_t nothing = 0;
  return comm_reduce(comm, &nothing, 1, REDUCE_MAX);
}

bool comm_agree(struct comm *comm, bool ok, struct error *error) {
  uint64_t from_end = ok ? 0 : (uint64_t)(comm->ranks - comm->rank);
  if (comm_reduce(comm, &from_end, 1, REDUCE_MAX) && from_end > 0)
    comm_broadcast(comm, error, sizeof *error, comm->ranks - (int)from_end);
  if (!comm_ok(comm))
    *error = comm->error;
  return comm_ok(comm) && from_end == 0;
}
