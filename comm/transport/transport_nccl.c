/* The NCCL transport. It carries the control messages of comm/transport/nccl_order.h over MPI, and
 * runs the batches that result as NCCL groups. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/text.h"
#include "comm/transport/gpu_transport.h"
#include "comm/transport/nccl_order.h"

/* NCCL may be the first to notice that a peer has died. MPI gets this long to notice too, since
 * only MPI can say which rank died, and bring in a spare. */
#define GRACE_NS (2 * NS_PER_S)
#define MIN_SET_UP_DEADLINE_NS (120 * NS_PER_S)

struct control_buffer {
  struct nccl_control control;
  struct request request;
  STAILQ_ENTRY(control_buffer) link;
};

struct nccl_channel {
  struct comm *comm;
  struct nccl *nccl;
  struct nccl_order order;
  STAILQ_HEAD(, control_buffer) sending;
  struct control_buffer incoming;
  int incoming_peer; /* whose control message is being received, or -1 */
  struct nccl_batch *running;
  uint64_t started_ns; /* of the running batch */
  uint64_t failed_ns;  /* when NCCL first failed, or 0 */
  char error[256];
};

static struct nccl_channel *self_of(const struct channel *channel) {
  return (struct nccl_channel *)channel;
}

/* Records the first problem, if there is one. Returns whether there has been none so far. */
static bool succeeded(struct nccl_channel *self, const char *problem) {
  if (problem && !self->failed_ns) {
    text_format(self->error, sizeof self->error, "NCCL: %s", problem);
    self->failed_ns = clock_now_ns();
  }
  return !self->failed_ns;
}

static void send_control(void *context, int peer, const struct nccl_control *control) {
  struct nccl_channel *self = context;
  struct control_buffer *buffer = calloc(1, sizeof *buffer);
  if (!buffer) {
    succeeded(self, "out of memory");
    return;
  }
  buffer->control = *control;
  STAILQ_INSERT_TAIL(&self->sending, buffer, link);
  comm_send_bytes(self->comm, &buffer->request, &buffer->control, sizeof *control, peer,
                  TAG_NCCL_ORDER);
}

static void free_oldest_send(struct nccl_channel *self) {
  struct control_buffer *first = STAILQ_FIRST(&self->sending);
  STAILQ_REMOVE_HEAD(&self->sending, link);
  free(first);
}

static void exchange_controls(struct nccl_channel *self) {
  struct comm *comm = self->comm;
  struct control_buffer *incoming = &self->incoming;
  for (uint64_t bytes = 0;; self->incoming_peer = -1) {
    if (self->incoming_peer < 0 && comm_probe(comm, TAG_NCCL_ORDER, &self->incoming_peer, &bytes))
      comm_receive_bytes(comm, &incoming->request, &incoming->control, sizeof incoming->control,
                         self->incoming_peer, TAG_NCCL_ORDER);
    if (self->incoming_peer < 0 || !comm_test(comm, &incoming->request))
      break;
    nccl_order_deliver(&self->order, self->incoming_peer, &incoming->control);
  }
  nccl_order_propose(&self->order);
  while (!STAILQ_EMPTY(&self->sending) && comm_test(comm, &STAILQ_FIRST(&self->sending)->request))
    free_oldest_send(self);
}

/* The deadline is longer than the heartbeats', so that they get to name a rank that is silent. */
static void poll_running_batch(struct nccl_channel *self) {
  char late[96];
  bool done = false;
  if (succeeded(self, nccl_driver->poll(self->nccl, &done)) && done) {
    nccl_order_end(&self->order, self->running);
    self->running = NULL;
  } else if (clock_now_ns() - self->started_ns > 2 * comm_world(self->comm)->timeout_ns) {
    text_format(late, sizeof late,
                "a transfer with rank %d has not ended in twice recovery.timeout",
                self->running->peer);
    succeeded(self, late);
  }
}

static void start_next_batch(struct nccl_channel *self) {
  struct nccl_move moves[NCCL_MAX_BATCH];
  struct nccl_batch *batch = nccl_order_next(&self->order);
  self->running = batch;
  if (!batch)
    return;
  for (int i = 0; i < batch->count; i++)
    moves[i] = batch->transfers[i]->move;
  self->started_ns = clock_now_ns();
  succeeded(self, nccl_driver->start(self->nccl, moves, (size_t)batch->count));
}

static bool advance(struct channel *channel) {
  struct nccl_channel *self = self_of(channel);
  if (!succeeded(self, self->order.problem))
    return clock_now_ns() - self->failed_ns < GRACE_NS;
  if (self->running)
    poll_running_batch(self);
  exchange_controls(self);
  if (!self->running && !self->failed_ns)
    start_next_batch(self);
  return true;
}

static bool post_transfer(struct channel *channel, struct request *request, struct nccl_move move,
                          int tag) {
  struct nccl_channel *self = self_of(channel);
  struct nccl_transfer *transfer = nccl_order_post(&self->order, move, tag);
  memcpy(request->handle, &transfer, sizeof request->handle);
  request->active = transfer != NULL;
  return transfer || succeeded(self, self->order.problem);
}

static bool send_bytes(struct channel *channel, struct request *request, const void *data,
                       size_t bytes, int peer, int tag) {
  return post_transfer(channel, request, (struct nccl_move){(void *)data, bytes, peer, true}, tag);
}

static bool receive_bytes(struct channel *channel, struct request *request, void *data,
                          size_t capacity, int peer, int tag) {
  return post_transfer(channel, request, (struct nccl_move){data, capacity, peer, false}, tag);
}

static bool test(struct channel *channel, struct request *request) {
  struct nccl_transfer *transfer = NULL;
  memcpy(&transfer, request->handle, sizeof request->handle);
  bool ok = transfer->done || advance(channel);
  request->active = !transfer->done;
  if (transfer->done)
    nccl_order_forget(&self_of(channel)->order, transfer);
  return ok;
}

static const char *last_error(const struct channel *channel) {
  return self_of(channel)->error;
}

static void close_channel(struct channel *channel) {
  struct nccl_channel *self = self_of(channel);
  if (self->nccl)
    nccl_driver->abort(self->nccl);
  nccl_order_close(&self->order);
  while (!STAILQ_EMPTY(&self->sending)) {
    comm_test(self->comm, &STAILQ_FIRST(&self->sending)->request);
    free_oldest_send(self);
  }
  free(self);
}

/* Waits for a call to the driver that has returned `problem`. A failure ends communication. */
static bool await_set_up(struct nccl_channel *self, const char *problem) {
  struct comm *comm = self->comm;
  uint64_t start_ns = clock_now_ns();
  bool done = false;
  succeeded(self, problem);
  while (comm_ok(comm) && !done) {
    comm_heartbeat(comm);
    if (clock_now_ns() - start_ns > max_u64(MIN_SET_UP_DEADLINE_NS, comm_world(comm)->timeout_ns))
      succeeded(self, "it did not start in time");
    if (!self->failed_ns)
      succeeded(self, nccl_driver->poll(self->nccl, &done));
    else if (comm_ok(comm) && clock_now_ns() - self->failed_ns > GRACE_NS)
      error_set(&comm_world(comm)->error, CODE_SYSTEM,
                "rank %d cannot set up %s; NCCL_DEBUG=WARN shows more", comm->rank, self->error);
    clock_back_off(clock_now_ns() - start_ns);
  }
  return comm_ok(comm);
}

/* NCCL connects two ranks at their first transfer. Make that now, outside any timed step. */
static bool connect_peers(struct nccl_channel *self, const bool *peers) {
  enum { PROBE_BYTES = 16 };
  struct comm *comm = self->comm;
  struct error *error = &comm_world(comm)->error;
  struct nccl_move *moves = calloc(2 * (size_t)comm->ranks, sizeof *moves);
  struct arena room = {.used_bytes = (uint64_t)comm->ranks * PROBE_BYTES};
  size_t count = 0;
  bool ok = (moves || fail_memory(error)) && gpu_map(&room, false, error);
  for (int peer = 0; ok && peer < comm->ranks; peer++)
    for (int sends = 0; peers[peer] && peer != comm->rank && sends < 2; sends++)
      moves[count++] = (struct nccl_move){room.base + (sends ? comm->rank : peer) * PROBE_BYTES,
                                          PROBE_BYTES, peer, sends};
  if (count > 0)
    ok = await_set_up(self, nccl_driver->start(self->nccl, moves, count));
  if (!ok) { /* otherwise freeing the GPU memory would wait for the transfers */
    nccl_driver->abort(self->nccl);
    self->nccl = NULL;
  }
  gpu_unmap(&room, false);
  free(moves);
  return ok;
}

struct channel *transport_nccl_open(struct comm *comm, const bool *peers) {
  struct nccl_channel *self = calloc(1, sizeof *self);
  struct nccl_id id = {{0}};
  if (!self) {
    comm_fail_memory(comm);
    return NULL;
  }
  *self = (struct nccl_channel){
      .comm = comm,
      .order = {.rank = comm->rank, .send_control = send_control, .context = self},
      .incoming_peer = -1};
  nccl_order_open(&self->order);
  STAILQ_INIT(&self->sending);
  const char *problem = comm->rank == 0 ? nccl_driver->make_id(&id) : NULL;
  if (!problem)
    comm_broadcast(comm, &id, sizeof id, 0);
  if (!problem && comm_ok(comm))
    problem = nccl_driver->open(&id, comm->rank, comm->ranks, &self->nccl);
  bool ok = await_set_up(self, problem);
  if (ok)
    ok = connect_peers(self, peers);
  if (ok)
    return (struct channel *)self;
  close_channel((struct channel *)self);
  return NULL;
}

const struct transport transport_nccl = {.close = close_channel,
                                         .last_error = last_error,
                                         .send = send_bytes,
                                         .receive = receive_bytes,
                                         .advance = advance,
                                         .test = test};
