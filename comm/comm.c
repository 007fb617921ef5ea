#include "comm/comm.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/units.h"
#include "memory/host/bandwidth_kernels.h"

enum { BEATS_PER_TIMEOUT = 16, REGROUP_LEAST_S = 20, SPIN_OUT_NS = 10000 };
enum { LARGE_PART_BYTES = 32 * 1024 }; /* MPI copies smaller messages on the sender's side */
#define KEEPALIVE_NS (25 * NS_PER_MS)

const char *const tag_names[] = {"weights", "gradients", "forward", "backward", "redundancy",
                                 "repair",  "sums",      "records", "receipt",  "heartbeat",
                                 "post",    "meetings",  NULL};

bool comm_launched(void) {
  return transport_mpi.launched();
}

void comm_describe(char *out, size_t size) {
  transport_mpi.describe(out, size);
}

struct comm *comm_whole(struct comm *comm) {
  return comm->whole ? comm->whole : comm;
}

bool comm_ok(const struct comm *comm) {
  return (comm->whole ? comm->whole : comm)->error.code == CODE_OK;
}

void comm_set_defect(struct comm *comm, const char *file, int line, const char *format, ...) {
  struct comm *whole = comm_whole(comm);
  const char *slash = strrchr(file, '/');
  char text[512];
  va_list args;
  if (!comm_ok(whole))
    return;
  va_start(args, format);
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  whole->defect = true;
  error_set(&whole->error, CODE_SYSTEM,
            "internal error at %s:%d: %s. This is a defect in trainmem; please report it, with the "
            "command",
            slash ? slash + 1 : file, line, text);
}

struct route {
  const struct transport *transport;
  struct channel *channel;
};

static struct route route_of(const struct comm *comm, bool wired) {
  return wired ? (struct route){comm->wire_transport, comm->wire_channel}
               : (struct route){comm->transport, comm->channel};
}

static bool check_route(struct comm *comm, struct route route, bool ok) {
  struct comm *whole = comm_whole(comm);
  if (whole->defect)
    return false;
  whole->failed_ns = ok ? whole->failed_ns : clock_now_ns();
  return ok || fail_system(&whole->error, "communication failed on rank %d: %s", whole->rank,
                           route.transport->last_error(route.channel));
}

static bool check(struct comm *comm, bool ok) {
  return check_route(comm, route_of(comm, false), ok);
}

static void check_started(struct comm *comm, struct request *request, bool ok) {
  request->era = comm->era;
  check_route(comm, route_of(comm, request->wired), ok);
}

static void start_send(struct comm *comm, struct request *request) {
  struct route route = route_of(comm, request->wired);
  check_started(comm, request,
                route.transport->send(route.channel, request, request->held.data,
                                      request->held.bytes, request->held.peer, request->held.tag));
}

/* After a failure the list is not read, since its requests may have been on the stack. */
static void let_go(struct comm *comm) {
  while (comm_ok(comm) && comm->first_held && comm->first_held->held.due_ns <= clock_now_ns()) {
    struct request *request = comm->first_held;
    comm->first_held = request->held.next;
    request->held.due_ns = 0;
    start_send(comm, request);
  }
}

bool comm_test(struct comm *comm, struct request *request) {
  request->active &= request->era == comm->era;
  if (request->active && request->held.due_ns) {
    let_go(comm);
    return false;
  }
  struct route route = route_of(comm, request->wired);
  return comm_ok(comm) &&
         (!request->active ||
          check_route(comm, route, route.transport->test(route.channel, request))) &&
         !request->active;
}

static int previous_rank(const struct comm *comm) {
  return (comm->rank + comm->ranks - 1) % comm->ranks;
}

static void listen_for_beat(struct comm *comm) {
  struct heartbeat *beat = &comm->heartbeat;
  check_started(comm, &beat->receiving,
                comm->transport->receive(comm->channel, &beat->receiving, &beat->received, 1,
                                         previous_rank(comm), TAG_HEARTBEAT));
}

static void send_beat(struct comm *comm, bool last) {
  struct heartbeat *beat = &comm->heartbeat;
  beat->sent = last;
  beat->sent_ns = clock_now_ns();
  check_started(comm, &beat->sending,
                comm->transport->send(comm->channel, &beat->sending, &beat->sent, 1,
                                      (comm->rank + 1) % comm->ranks, TAG_HEARTBEAT));
}

/* Returns false once the previous rank has sent its last beat. */
static bool hear_beats(struct comm *comm, uint64_t now) {
  struct heartbeat *beat = &comm->heartbeat;
  while (comm_test(comm, &beat->receiving)) {
    if (beat->received)
      return false;
    beat->heard_ns = now;
    listen_for_beat(comm);
  }
  return true;
}

static void keep_beat(struct comm *comm, uint64_t now) {
  struct heartbeat *beat = &comm->heartbeat;
  /* If we were away ourselves, the whole job may have been suspended: start counting afresh. */
  if (now - beat->polled_ns > comm->timeout_ns / 2)
    beat->heard_ns = now;
  beat->polled_ns = now;
  bool due = now - beat->sent_ns > comm->timeout_ns / BEATS_PER_TIMEOUT;
  if (due && !beat->sent && comm_test(comm, &beat->sending))
    send_beat(comm, false);
  if (hear_beats(comm, now) && comm_ok(comm) && now - beat->heard_ns > comm->timeout_ns) {
    comm->lost_rank = previous_rank(comm);
    comm->silent_ns = now - beat->heard_ns;
    error_set(&comm->error, CODE_SYSTEM, "has been silent for %s (recovery.timeout)",
              show_seconds(clock_seconds(comm->timeout_ns)).text);
  }
}

static void advance_wire(struct comm *comm) {
  struct route route = route_of(comm, true);
  if (route.transport && route.transport->advance && comm_ok(comm))
    check_route(comm, route, route.transport->advance(route.channel));
}

void comm_beat(struct comm *comm) {
  comm = comm_whole(comm);
  let_go(comm->team ? comm->team : comm);
  advance_wire(comm->team ? comm->team : comm);
  uint64_t now = comm->heartbeat.running || comm->on_keepalive ? clock_now_ns() : 0;
  if (comm->on_keepalive && now - comm->keepalive_ns > KEEPALIVE_NS) {
    comm->keepalive_ns = now;
    comm->on_keepalive(comm->keepalive_context);
  }
  if (comm->heartbeat.running && now - comm->heartbeat.polled_ns >= NS_PER_MS)
    keep_beat(comm, now);
}

static void beat_once(void *comm) {
  comm_beat(comm);
}

struct keepalive comm_beating(struct comm *comm) {
  return (struct keepalive){beat_once, comm};
}

static bool serve(struct comm *comm) {
  const struct comm *whole = comm_whole(comm);
  comm_beat(comm);
  return whole->on_poll && comm_ok(comm) && whole->on_poll(whole->poll_context);
}

void comm_poll(struct comm *comm) {
  serve(comm);
}

static void poll_on_beat(void *comm) {
  serve(comm);
}

struct keepalive comm_keepalive(struct comm *comm) {
  return (struct keepalive){poll_on_beat, comm};
}

/* A sleep would overshoot a modelled latency of microseconds, so there is none just before one
 * ends. */
void comm_idle(struct comm *comm, bool worked, uint64_t *since_ns) {
  worked |= serve(comm);
  uint64_t now = clock_now_ns();
  bool soon =
      comm_ok(comm) && comm->first_held && comm->first_held->held.due_ns < now + NS_PER_MS / 4;
  *since_ns = worked || !*since_ns ? now : *since_ns;
  clock_back_off(min_u64(now - *since_ns, soon ? NS_PER_MS : UINT64_MAX));
}

bool comm_wait(struct comm *comm, struct request *request) {
  for (uint64_t since_ns = 0; !comm_test(comm, request) && comm_ok(comm);)
    comm_idle(comm, false, &since_ns);
  return comm_ok(comm);
}

static void start_beating(struct comm *comm) {
  comm->heartbeat =
      (struct heartbeat){.running = comm->ranks > 1 && comm->rank >= 0, .heard_ns = clock_now_ns()};
  if (comm->heartbeat.running)
    listen_for_beat(comm);
}

const struct transport *comm_launcher_transport(void) {
  return comm_launched() ? &transport_mpi : NULL;
}

bool comm_open(struct comm *comm, const struct transport *transport, uint64_t timeout_ns,
               struct error *error) {
  *comm = (struct comm){.ranks = 1, .lost_rank = -1, .speaks = true, .timeout_ns = timeout_ns};
  if (transport) {
    comm->channel = transport->open(&comm->rank, &comm->ranks);
    if (!comm->channel)
      return fail_system(error, "MPI did not start");
    comm->transport = transport;
  }
  start_beating(comm);
  return true;
}

void comm_set_timeout(struct comm *comm, uint64_t timeout_ns) {
  comm->timeout_ns = timeout_ns;
  comm->keepalive_ns = 0;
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
  if (comm->transport && !comm_ok(comm) && !comm->whole && !comm->disbanded)
    comm->transport->abort(comm->channel, code);
  else if (comm->transport)
    comm->transport->close(comm->channel);
  comm->transport = NULL;
}

bool comm_split(struct comm *whole, int ranks, struct comm *team) {
  *team = (struct comm){.whole = whole, .rank = whole->rank % ranks, .ranks = ranks};
  if (whole->transport && comm_ok(whole))
    team->channel = whole->transport->split(whole->channel, ranks);
  whole->team = team;
  team->transport = team->channel ? whole->transport : NULL;
  return comm_ok(whole) && (!whole->transport || check(whole, team->channel));
}

bool comm_can_survive(const struct comm *comm) {
  if (!comm)
    return transport_mpi.can_survive(NULL);
  return comm->transport && comm->transport->can_survive(comm->channel);
}

bool comm_reserve(struct comm *comm, int spares) {
  comm_leave(comm);
  if (!comm_ok(comm) || !check(comm, comm->transport->reserve(comm->channel, comm->ranks - spares)))
    return false;
  comm->spares = spares;
  comm->ranks -= spares;
  comm->rank = comm->rank < comm->ranks ? comm->rank : -1;
  start_beating(comm);
  return true;
}

bool comm_regroup(struct comm *comm) {
  if (comm->defect || !comm->transport || !comm->transport->met_death(comm->channel))
    return false;
  /* It blocks, and would for ever on a rank that is frozen. SIGALRM ends this process. */
  alarm((unsigned)max_u64(REGROUP_LEAST_S, comm->timeout_ns / NS_PER_S + 1));
  struct seat seat = comm->transport->regroup(comm->channel);
  alarm(0);
  comm->era++;
  comm->first_held = NULL;
  comm->heartbeat.running = false;
  if (seat.spares < 0) {
    comm->lost_rank = seat.vacated;
    comm->disbanded = true;
    comm->speaks = seat.first;
    return fail_system(&comm->error, "died, and no spare was left (recovery.spares)");
  }
  comm->rank = seat.rank;
  comm->spares = seat.spares;
  comm->error.code = CODE_OK;
  start_beating(comm);
  return true;
}

bool comm_stand_by(struct comm *comm) {
  while (comm->rank < 0) {
    enum summons summons = comm->transport->stand_by(comm->channel);
    comm->failed_ns = clock_now_ns();
    if (summons == SUMMONS_NONE)
      nanosleep(&(struct timespec){.tv_nsec = 2 * NS_PER_MS}, NULL);
    else if (summons == SUMMONS_DISMISSED || !comm_regroup(comm))
      return false;
  }
  return true;
}

struct message *message_take(struct arena *arena, uint64_t capacity) {
  return arena_take(arena, 1, sizeof(struct message) + capacity);
}

struct message *message_take_on(struct arena *arena, struct arena *wire, uint64_t capacity) {
  struct message *message = message_take(arena, wire ? 0 : capacity);
  uint8_t *on_gpu = wire ? (uint8_t *)message_take(wire, capacity) : NULL;
  if (message)
    message->wire = on_gpu;
  return message;
}

uint8_t *message_payload(struct message *message) {
  return message->wire ? message->wire + sizeof *message : message->payload;
}

void message_write(struct message *message, uint64_t at, const void *from, uint64_t bytes) {
  if (bytes < LARGE_PART_BYTES) {
    memcpy(message->payload + at, from, bytes);
    return;
  }
  plain_copy_past_cache(message->payload + at, from, bytes);
  atomic_thread_fence(memory_order_seq_cst);
}

void message_copy(struct message *to, const struct message *from) {
  *to = *from;
  message_write(to, 0, from->payload, from->intact ? from->bytes : 0);
}

static void send_from(struct comm *comm, struct request *request, const void *data, bool wired,
                      uint64_t bytes, int peer, enum tag tag) {
  *request =
      (struct request){.wired = wired,
                       .era = comm->era,
                       .held = {.data = data, .bytes = bytes, .peer = peer, .tag = (int)tag}};
  if (!comm_ok(comm))
    return;
  if (link_is_native(&comm->link) || tag == TAG_RECORDS || tag == TAG_MEETINGS) {
    start_send(comm, request);
    return;
  }
  request->active = true;
  request->held.due_ns = link_due_ns(&comm->link, &comm->link_free_ns, clock_now_ns(), bytes);
  *(comm->first_held ? &comm->last_held->held.next : &comm->first_held) = request;
  comm->last_held = request;
  /* The next poll may be further off than a short delay is long. */
  while (comm->first_held && comm_ok(comm) && request->held.due_ns < clock_now_ns() + SPIN_OUT_NS)
    let_go(comm);
}

void comm_send_bytes(struct comm *comm, struct request *request, const void *data, uint64_t bytes,
                     int peer, enum tag tag) {
  send_from(comm, request, data, false, bytes, peer, tag);
}

static void receive_into(struct comm *comm, struct request *request, void *data, bool wired,
                         uint64_t capacity, int peer, enum tag tag) {
  struct route route = route_of(comm, wired);
  request->held.due_ns = 0;
  request->wired = wired;
  if (comm_ok(comm))
    check_started(comm, request,
                  route.transport->receive(route.channel, request, data, capacity, peer, tag));
}

void comm_receive_bytes(struct comm *comm, struct request *request, void *data, uint64_t capacity,
                        int peer, enum tag tag) {
  receive_into(comm, request, data, false, capacity, peer, tag);
}

void comm_count(struct comm *comm, enum tag tag, uint64_t bytes) {
  comm->sent_messages[tag]++;
  comm->sent_bytes[tag] += bytes;
}

bool comm_probe(struct comm *comm, enum tag tag, int *peer, uint64_t *bytes) {
  return comm->ranks > 1 && comm_ok(comm) &&
         check(comm, comm->transport->probe(comm->channel, tag, peer, bytes)) && *peer >= 0;
}

void comm_send(struct comm *comm, struct request *request, struct message *message, int peer,
               enum tag tag) {
  uint64_t bytes = message->intact ? message->bytes : 0;
  message->step = comm->step;
  message->attempt = comm->attempt;
  comm_count(comm, tag, bytes);
  if (message->wire)
    gpu_copy(comm->gpu, message->wire, message, offsetof(struct message, wire));
  send_from(comm, request, message->wire ? message->wire : (uint8_t *)message, message->wire,
            sizeof *message + bytes, peer, tag);
}

void comm_receive(struct comm *comm, struct request *request, struct message *message,
                  uint64_t capacity, int peer, enum tag tag) {
  receive_into(comm, request, message->wire ? message->wire : (uint8_t *)message, message->wire,
               sizeof *message + capacity, peer, tag);
}

bool comm_accept(struct comm *comm, struct request *request, struct message *message) {
  if (comm_wait(comm, request) && message->wire)
    gpu_copy(comm->gpu, message, message->wire, offsetof(struct message, wire));
  if (!comm_ok(comm))
    return false;
  if (message->step != comm->step || message->attempt != comm->attempt)
    return comm_fail_defect(comm,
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
    check_started(comm, &request,
                  comm->transport->gather(comm->channel, &request, mine, all, bytes, to_all));
  return comm_wait(comm, &request);
}

bool comm_gather(struct comm *comm, const void *mine, void *at_rank_0, size_t bytes) {
  return gather(comm, mine, at_rank_0, bytes, false);
}

bool comm_allgather(struct comm *comm, const void *mine, void *all, size_t bytes) {
  return gather(comm, mine, all, bytes, true);
}

bool comm_broadcast(struct comm *comm, void *data, size_t bytes, int root) {
  struct request request = {0};
  if (comm->ranks > 1 && comm_ok(comm))
    check_started(comm, &request,
                  comm->transport->broadcast(comm->channel, &request, data, bytes, root));
  return comm_wait(comm, &request);
}

bool comm_broadcast_json(struct comm *comm, json_t **value, int root) {
  char *text = comm->rank == root && *value ? json_dumps(*value, JSON_COMPACT) : NULL;
  uint64_t bytes = text ? strlen(text) : 0;
  if (comm_broadcast(comm, &bytes, sizeof bytes, root) && comm->rank != root)
    text = malloc(bytes + 1);
  if (comm_ok(comm) && !text && (comm->rank != root || *value))
    error_set(&comm_whole(comm)->error, CODE_SYSTEM, "out of memory");
  bool ok = bytes ? comm_broadcast(comm, text, bytes, root) : comm_ok(comm);
  if (comm->rank != root)
    *value = ok && bytes ? json_loadb(text, bytes, 0, NULL) : NULL;
  free(text);
  return ok;
}

void comm_start_allreduce(struct comm *comm, struct request *request, uint64_t *values,
                          size_t count, enum reduction reduction) {
  if (comm->ranks > 1 && comm_ok(comm))
    check_started(comm, request,
                  comm->transport->reduce(comm->channel, request, values, count, reduction));
}

bool comm_allreduce(struct comm *comm, uint64_t *values, size_t count, enum reduction reduction) {
  struct request request = {0};
  comm_start_allreduce(comm, &request, values, count, reduction);
  return comm_wait(comm, &request);
}

bool comm_barrier(struct comm *comm) {
  uint64_t nothing = 0;
  return comm_allreduce(comm, &nothing, 1, REDUCE_MAX);
}

void comm_start_float_sum(struct comm *comm, struct request *request, const float *mine,
                          float *sums, size_t count) {
  if (comm->ranks == 1)
    memcpy(sums, mine, count * sizeof *sums);
  else if (comm_ok(comm))
    check_started(comm, request,
                  comm->transport->sum_floats(comm->channel, request, mine, sums, count));
}

bool comm_agree(struct comm *comm, bool ok, struct error *error) {
  uint64_t from_end = ok ? 0 : (uint64_t)(comm->ranks - comm->rank);
  if (comm_allreduce(comm, &from_end, 1, REDUCE_MAX) && from_end > 0)
    comm_broadcast(comm, error, sizeof *error, comm->ranks - (int)from_end);
  if (!comm_ok(comm))
    *error = comm_whole(comm)->error;
  return comm_ok(comm) && from_end == 0;
}
