/* The NCCL transport: it carries comm/transport/nccl_order.h's words over MPI, and holds its
 * meetings. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/text.h"
#include "comm/transport/gpu_transport.h"
#include "comm/transport/nccl_order.h"

/* NCCL may be the first to notice that a peer has died. MPI gets this long to notice too, since
 * only it can say who, and call a spare. */
#define GRACE_NS (2 * NS_PER_S)
#define LEAST_SET_UP_NS (120 * NS_PER_S)

struct spoken {
  struct word word;
  struct request request;
  STAILQ_ENTRY(spoken) link;
};

struct meetings {
  struct comm *comm;
  struct nccl *nccl;
  struct nccl_order nccl_order;
  STAILQ_HEAD(, spoken) spoken;
  struct spoken heard;
  int speaker; /* whose word is being received, or -1 */
  struct meeting *held;
  uint64_t held_ns, failed_ns;
  char error[256];
};

static struct meetings *meetings_of(const struct channel *channel) {
  return (struct meetings *)channel;
}

static bool succeeded(struct meetings *meetings, const char *problem) {
  if (problem && !meetings->failed_ns) {
    text_format(meetings->error, sizeof meetings->error, "NCCL: %s", problem);
    meetings->failed_ns = clock_now_ns();
  }
  return !meetings->failed_ns;
}

static void say(void *context, int peer, const struct word *word) {
  struct meetings *meetings = context;
  struct spoken *spoken = calloc(1, sizeof *spoken);
  if (!spoken) {
    succeeded(meetings, "out of memory");
    return;
  }
  spoken->word = *word;
  STAILQ_INSERT_TAIL(&meetings->spoken, spoken, link);
  comm_send_bytes(meetings->comm, &spoken->request, &spoken->word, sizeof *word, peer,
                  TAG_MEETINGS);
}

static void forget_first_word(struct meetings *meetings) {
  struct spoken *first = STAILQ_FIRST(&meetings->spoken);
  STAILQ_REMOVE_HEAD(&meetings->spoken, link);
  free(first);
}

static void exchange_words(struct meetings *meetings) {
  struct comm *comm = meetings->comm;
  struct spoken *heard = &meetings->heard;
  for (uint64_t bytes = 0;; meetings->speaker = -1) {
    if (meetings->speaker < 0 && comm_probe(comm, TAG_MEETINGS, &meetings->speaker, &bytes))
      comm_receive_bytes(comm, &heard->request, &heard->word, sizeof heard->word, meetings->speaker,
                         TAG_MEETINGS);
    if (meetings->speaker < 0 || !comm_test(comm, &heard->request))
      break;
    nccl_order_hear(&meetings->nccl_order, meetings->speaker, &heard->word);
  }
  nccl_order_propose(&meetings->nccl_order);
  while (!STAILQ_EMPTY(&meetings->spoken) &&
         comm_test(comm, &STAILQ_FIRST(&meetings->spoken)->request))
    forget_first_word(meetings);
}

/* A silent rank is for the heartbeats to name, so this deadline is the later. */
static void tend_meeting(struct meetings *meetings) {
  char late[96];
  bool done = false;
  if (succeeded(meetings, nccl_driver->poll(meetings->nccl, &done)) && done) {
    nccl_order_end(&meetings->nccl_order, meetings->held);
    meetings->held = NULL;
  } else if (clock_now_ns() - meetings->held_ns > 2 * comm_whole(meetings->comm)->timeout_ns) {
    text_format(late, sizeof late,
                "a transfer with rank %d has not ended in twice recovery.timeout",
                meetings->held->peer);
    succeeded(meetings, late);
  }
}

static void hold_next(struct meetings *meetings) {
  struct nccl_move moves[NCCL_ORDER_MOST_MOVES];
  struct meeting *meeting = meetings->held = nccl_order_next(&meetings->nccl_order);
  if (!meeting)
    return;
  for (int i = 0; i < meeting->count; i++)
    moves[i] = meeting->parcels[i]->move;
  meetings->held_ns = clock_now_ns();
  succeeded(meetings, nccl_driver->start(meetings->nccl, moves, (size_t)meeting->count));
}

static bool advance(struct channel *channel) {
  struct meetings *meetings = meetings_of(channel);
  if (!succeeded(meetings, meetings->nccl_order.problem))
    return clock_now_ns() - meetings->failed_ns < GRACE_NS;
  if (meetings->held)
    tend_meeting(meetings);
  exchange_words(meetings);
  if (!meetings->held && !meetings->failed_ns)
    hold_next(meetings);
  return true;
}

static bool post(struct channel *channel, struct request *request, struct nccl_move move, int tag) {
  struct meetings *meetings = meetings_of(channel);
  struct parcel *parcel = nccl_order_post(&meetings->nccl_order, move, tag);
  memcpy(request->handle, &parcel, sizeof request->handle);
  request->active = parcel != NULL;
  return parcel || succeeded(meetings, meetings->nccl_order.problem);
}

static bool send_bytes(struct channel *channel, struct request *request, const void *data,
                       size_t bytes, int peer, int tag) {
  return post(channel, request, (struct nccl_move){(void *)data, bytes, peer, true}, tag);
}

static bool receive_bytes(struct channel *channel, struct request *request, void *data,
                          size_t capacity, int peer, int tag) {
  return post(channel, request, (struct nccl_move){data, capacity, peer, false}, tag);
}

static bool test(struct channel *channel, struct request *request) {
  struct parcel *parcel = NULL;
  memcpy(&parcel, request->handle, sizeof request->handle);
  bool ok = parcel->done || advance(channel);
  request->active = !parcel->done;
  if (parcel->done)
    nccl_order_forget(&meetings_of(channel)->nccl_order, parcel);
  return ok;
}

static const char *last_error(const struct channel *channel) {
  return meetings_of(channel)->error;
}

static void close_meetings(struct channel *channel) {
  struct meetings *meetings = meetings_of(channel);
  if (meetings->nccl)
    nccl_driver->abort(meetings->nccl);
  nccl_order_close(&meetings->nccl_order);
  for (; !STAILQ_EMPTY(&meetings->spoken); forget_first_word(meetings))
    comm_test(meetings->comm, &STAILQ_FIRST(&meetings->spoken)->request);
  free(meetings);
}

static bool await_set_up(struct meetings *meetings, const char *problem) {
  struct comm *comm = meetings->comm;
  uint64_t start_ns = clock_now_ns();
  bool done = false;
  for (succeeded(meetings, problem); comm_ok(comm) && !done;
       clock_back_off(clock_now_ns() - start_ns)) {
    comm_beat(comm);
    if (clock_now_ns() - start_ns > max_u64(LEAST_SET_UP_NS, comm_whole(comm)->timeout_ns))
      succeeded(meetings, "it did not start in time");
    if (!meetings->failed_ns)
      succeeded(meetings, nccl_driver->poll(meetings->nccl, &done));
    else if (comm_ok(comm) && clock_now_ns() - meetings->failed_ns > GRACE_NS)
      error_set(&comm_whole(comm)->error, CODE_SYSTEM,
                "rank %d cannot set up %s; NCCL_DEBUG=WARN shows more", comm->rank,
                meetings->error);
  }
  return comm_ok(comm);
}

/* NCCL connects two ranks at their first transfer, which would otherwise fall inside a timed step.
 */
static bool greet_peers(struct meetings *meetings, const bool *peers) {
  enum { GREETING_BYTES = 16 };
  struct comm *comm = meetings->comm;
  struct error *error = &comm_whole(comm)->error;
  struct nccl_move *moves = calloc(2 * (size_t)comm->ranks, sizeof *moves);
  struct arena room = {.used_bytes = (uint64_t)comm->ranks * GREETING_BYTES};
  size_t count = 0;
  bool ok = (moves || fail_memory(error)) && gpu_map(&room, false, error);
  for (int peer = 0; ok && peer < comm->ranks; peer++)
    for (int sends = 0; peers[peer] && peer != comm->rank && sends < 2; sends++)
      moves[count++] = (struct nccl_move){room.base + (sends ? comm->rank : peer) * GREETING_BYTES,
                                          GREETING_BYTES, peer, sends};
  ok = ok &&
       (count == 0 || await_set_up(meetings, nccl_driver->start(meetings->nccl, moves, count)));
  if (!ok) { /* or freeing the room would wait for it */
    nccl_driver->abort(meetings->nccl);
    meetings->nccl = NULL;
  }
  gpu_unmap(&room, false);
  free(moves);
  return ok;
}

struct channel *meetings_open(struct comm *comm, const struct wire_options *options) {
  struct meetings *meetings = calloc(1, sizeof *meetings);
  struct nccl_id id = {{0}};
  if (!meetings) {
    error_set(&comm_whole(comm)->error, CODE_SYSTEM, "out of memory");
    return NULL;
  }
  *meetings =
      (struct meetings){.comm = comm, .nccl_order = {comm->rank, say, meetings}, .speaker = -1};
  nccl_order_open(&meetings->nccl_order);
  STAILQ_INIT(&meetings->spoken);
  const char *problem = comm->rank == 0 ? nccl_driver->make_id(&id) : NULL;
  if ((problem || comm_broadcast(comm, &id, sizeof id, 0)) &&
      await_set_up(meetings,
                   problem ? problem
                           : nccl_driver->open(&id, comm->rank, comm->ranks, &meetings->nccl)) &&
      greet_peers(meetings, options->peers))
    return (struct channel *)meetings;
  close_meetings((struct channel *)meetings);
  return NULL;
}

const struct transport transport_nccl = {.close = close_meetings,
                                         .last_error = last_error,
                                         .send = send_bytes,
                                         .receive = receive_bytes,
                                         .advance = advance,
                                         .test = test};
