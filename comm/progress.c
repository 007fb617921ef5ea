/* The progress engine: the polls and waits of comm/comm.h, and the ring of heartbeats that they
 * keep going. There is no thread. */
#include "base/clock.h"
#include "base/numbers.h"
#include "base/units.h"
#include "comm/comm.h"
#include "comm/comm_internal.h"

enum { HEARTBEATS_PER_TIMEOUT = 16 };
#define KEEPALIVE_NS (25 * NS_PER_MS)

static int previous_rank(const struct comm *comm) {
  return (comm->rank + comm->ranks - 1) % comm->ranks;
}

static void receive_heartbeat(struct comm *comm) {
  struct heartbeat *beat = &comm->heartbeat;
  comm_receive_bytes(comm, &beat->receiving, &beat->received, 1, previous_rank(comm),
                     TAG_HEARTBEAT);
}

static void send_heartbeat(struct comm *comm, bool last) {
  struct heartbeat *beat = &comm->heartbeat;
  beat->sent = last;
  beat->sent_ns = clock_now_ns();
  comm_send_bytes(comm, &beat->sending, &beat->sent, 1, (comm->rank + 1) % comm->ranks,
                  TAG_HEARTBEAT);
}

/* Takes in the heartbeats that have arrived. Returns false after the peer's final heartbeat. */
static bool drain_heartbeats(struct comm *comm, uint64_t now) {
  struct heartbeat *beat = &comm->heartbeat;
  while (comm_test(comm, &beat->receiving)) {
    if (beat->received)
      return false;
    beat->heard_ns = now;
    receive_heartbeat(comm);
  }
  return true;
}

static void exchange_heartbeats(struct comm *comm, uint64_t now) {
  struct heartbeat *beat = &comm->heartbeat;
  /* If this rank has been away too, the whole job may have been suspended, so count afresh. */
  if (now - beat->polled_ns > comm->timeout_ns / 2)
    beat->heard_ns = now;
  beat->polled_ns = now;
  bool due = now - beat->sent_ns > comm->timeout_ns / HEARTBEATS_PER_TIMEOUT;
  if (due && !beat->sent && comm_test(comm, &beat->sending))
    send_heartbeat(comm, false);
  bool expects_more = drain_heartbeats(comm, now);
  if (expects_more && comm_ok(comm) && now - beat->heard_ns > comm->timeout_ns) {
    comm->failure.kind = COMM_RANK_SILENT;
    comm->failure.lost_rank = previous_rank(comm);
    comm->failure.silent_ns = now - beat->heard_ns;
    error_set(&comm->error, CODE_SYSTEM, "has been silent for %s (recovery.timeout)",
              show_seconds(clock_seconds(comm->timeout_ns)).text);
  }
}

void comm_start_heartbeats(struct comm *comm) {
  comm->heartbeat =
      (struct heartbeat){.running = comm->ranks > 1 && comm->rank >= 0, .heard_ns = clock_now_ns()};
  if (comm->heartbeat.running)
    receive_heartbeat(comm);
}

void comm_set_timeout(struct comm *comm, uint64_t timeout_ns) {
  comm->timeout_ns = timeout_ns;
  comm->keepalive_ns = 0;
  comm->heartbeat.heard_ns = clock_now_ns();
}

void comm_heartbeat(struct comm *comm) {
  struct comm *world = comm_world(comm);
  struct comm *sender = world->subgroup ? world->subgroup : world;
  comm_start_due_sends(sender);
  if (sender->gpu_transport && sender->gpu_transport->advance && comm_ok(sender))
    comm_check(sender, true, sender->gpu_transport->advance(sender->gpu_channel));
  if (!world->heartbeat.running && !world->on_keepalive)
    return;
  uint64_t now = clock_now_ns();
  if (world->on_keepalive && now - world->keepalive_ns > KEEPALIVE_NS) {
    world->keepalive_ns = now;
    world->on_keepalive(world->keepalive_context);
  }
  if (world->heartbeat.running && now - world->heartbeat.polled_ns >= NS_PER_MS)
    exchange_heartbeats(world, now);
}

bool comm_poll(struct comm *comm) {
  const struct comm *world = comm_world(comm);
  comm_heartbeat(comm);
  return world->on_poll && comm_ok(comm) && world->on_poll(world->poll_context);
}

static void heartbeat_callback(void *comm) {
  comm_heartbeat(comm);
}

static void poll_callback(void *comm) {
  comm_poll(comm);
}

struct keepalive comm_heartbeat_keepalive(struct comm *comm) {
  return (struct keepalive){heartbeat_callback, comm};
}

struct keepalive comm_keepalive(struct comm *comm) {
  return (struct keepalive){poll_callback, comm};
}

void comm_idle(struct comm *comm, bool worked, uint64_t *since_ns) {
  bool served = comm_poll(comm);
  uint64_t now = clock_now_ns();
  if (worked || served || *since_ns == 0)
    *since_ns = now;
  uint64_t waited_ns = now - *since_ns;
  /* A sleep would overshoot a modelled latency of microseconds, so avoid one near its end. */
  const struct request *next = comm_ok(comm) ? comm->delayed.first : NULL;
  if (next && next->send.due_ns < now + NS_PER_MS / 4)
    waited_ns = min_u64(waited_ns, NS_PER_MS);
  clock_back_off(waited_ns);
}

bool comm_wait(struct comm *comm, struct request *request) {
  uint64_t since_ns = 0;
  while (!comm_test(comm, request) && comm_ok(comm))
    comm_idle(comm, false, &since_ns);
  return comm_ok(comm);
}

void comm_leave(struct comm *comm) {
  struct heartbeat *beat = &comm->heartbeat;
  if (!beat->running || !comm_wait(comm, &beat->sending))
    return;
  send_heartbeat(comm, true);
  for (uint64_t since_ns = 0; drain_heartbeats(comm, clock_now_ns()) && comm_ok(comm);)
    comm_idle(comm, false, &since_ns);
  comm_wait(comm, &beat->sending);
  beat->running = false;
}
