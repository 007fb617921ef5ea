/* Messages and collectives with deadlines.
 *
 * Each rank sends heartbeats to the next one whenever it polls, and gives up on the one before it
 * after `timeout_ns` of silence. So a rank may be as slow as it likes while it keeps polling.
 *
 * A failure is kept in `error`. After it every call returns at once, and those that return bool
 * return false. A lone rank needs no transport, and starts none. */
#ifndef COMM_COMM_H
#define COMM_COMM_H

#include "base/arena.h"
#include "base/json.h"
#include "base/keepalive.h"
#include "comm/link_model.h"
#include "comm/transport/transport.h"
#include "memory/device/gpu.h"

enum tag {
  TAG_WEIGHTS,
  TAG_GRADIENTS,
  TAG_FORWARD,
  TAG_BACKWARD,
  TAG_REDUNDANCY,
  TAG_REPAIR,
  TAG_SUMS,
  TAG_RECORDS,
  TAG_RECEIPT,
  TAG_HEARTBEAT,
  TAG_POST,
  TAG_MEETINGS,
  TAG_COUNT,
};
extern const char *const tag_names[TAG_COUNT + 1];

struct heartbeat {
  struct request sending, receiving;
  uint8_t sent, received; /* 1 for the last one */
  uint64_t sent_ns, heard_ns, polled_ns;
  bool running;
};

struct comm {
  const struct transport *transport; /* NULL for a rank that no launcher started */
  struct channel *channel;
  struct comm *whole; /* of a team: it keeps the heartbeat, the timeout and the error */
  struct comm *team;  /* of a whole that was split */
  int rank, ranks;    /* a spare's rank is -1 */
  int spares;
  uint32_t era; /* regroupings so far */
  uint64_t timeout_ns;
  uint64_t step;    /* stamped on each message, and checked when it arrives */
  uint64_t attempt; /* likewise: how often the step has been interrupted */
  uint64_t sent_messages[TAG_COUNT];
  uint64_t sent_bytes[TAG_COUNT]; /* payload only */
  struct heartbeat heartbeat;
  void (*on_keepalive)(
      void *context); /* called some forty times a second, for as long as we poll */
  void *keepalive_context;
  uint64_t keepalive_ns;
  bool (*on_poll)(void *context); /* does work for other ranks, and returns whether there was any */
  void *poll_context;

  /* For messages on a GPU: see comm/transport/gpu_transport.h. */
  struct gpu *gpu;
  const struct transport *wire_transport;
  struct channel *wire_channel;

  struct link link; /* imposed on sends, but not on heartbeats or collectives */
  uint64_t link_free_ns;
  struct request *first_held, *last_held;

  int lost_rank;  /* whose deadline passed, or who died with no spare left; otherwise -1 */
  bool disbanded; /* every survivor knows that, so nobody need be aborted */
  bool speaks;    /* of the ranks that know of a failure, this is one that should report it */
  bool defect;    /* the failure is a broken invariant of ours, which no retry may paper over */
  uint64_t failed_ns;
  uint64_t silent_ns; /* how long it had not been heard from, if that is how it was lost */
  struct error error;
};

/* A header, then the payload. The sender fills in `intact`, `bytes` and, if it likes, the rest. */
struct message {
  uint64_t step;
  uint64_t attempt;
  uint64_t intact; /* 0: the sender had nothing verified to send, and this only keeps order */
  uint64_t offset;
  uint64_t bytes;
  uint64_t checksum;
  uint64_t ragged; /* a delta leaves out some of the bytes that it spans */
  uint8_t *wire;   /* NULL, or where on the GPU the whole of it is sent from, payload and all */
  _Alignas(64) uint8_t payload[];
};

/* Writes part of a payload that another rank will read. A large part is written past the
 * cache: a neighbour on the host still holds the buffer's lines from the last message, and taking
 * them back is several times slower than DRAM. */
void message_write(struct message *message, uint64_t at, const void *from, uint64_t bytes);
void message_copy(struct message *to, const struct message *from); /* likewise, all of it */

bool comm_launched(void);
void comm_describe(char *out, size_t size);

/* MPI if a launcher started this process, and otherwise NULL, which opens a lone rank. */
const struct transport *comm_launcher_transport(void);
bool comm_open(struct comm *comm, const struct transport *transport, uint64_t timeout_ns,
               struct error *error);
void comm_set_timeout(struct comm *comm, uint64_t timeout_ns);

/* Ends the heartbeats. After it a rank may take its time, but may only close. */
void comm_leave(struct comm *comm);

/* After a failure this ends every rank with `code`, and does not return. */
void comm_close(struct comm *comm, int code);

bool comm_ok(const struct comm *comm);

/* Ends communication because an invariant is broken, and yields false. The run then stops with exit
 * code 1. After an earlier failure it does nothing, since any state may then be inconsistent. */
#define comm_fail_defect(comm, ...) (comm_set_defect(comm, __FILE__, __LINE__, __VA_ARGS__), false)
void comm_set_defect(struct comm *comm, const char *file, int line, const char *format, ...)
    PRINTF_LIKE(4);

struct comm *comm_whole(struct comm *comm); /* itself, unless it is a team */

/* Makes a team of each run of `ranks` neighbours. Close it before the whole. */
bool comm_split(struct comm *whole, int ranks, struct comm *team);

/* Whether this build, or with `comm` this job, can outlive the death of a rank. */
bool comm_can_survive(const struct comm *comm);

/* Makes spares of the last ranks. They must call comm_stand_by(), which returns true once it has
 * given them a dead process's rank, and false when the job is over. */
bool comm_reserve(struct comm *comm, int spares);
bool comm_stand_by(struct comm *comm);

/* If the failure was a death and there are spares enough, fills the ranks and clears the failure.
 * All that was in flight is lost. */
bool comm_regroup(struct comm *comm);

/* Cheap. Call it between pieces of any long work. */
void comm_poll(struct comm *comm);

/* The same, for long work in the folders that cannot see this one. */
struct keepalive comm_keepalive(struct comm *comm);

/* A poll that does no work for other ranks, for a caller that is inside a load or store. */
void comm_beat(struct comm *comm);
struct keepalive comm_beating(struct comm *comm);

/* One turn of a wait that began, or last saw any work done, at `since_ns`. */
void comm_idle(struct comm *comm, bool worked, uint64_t *since_ns);
bool comm_test(struct comm *comm, struct request *request);
bool comm_wait(struct comm *comm, struct request *request);

/* Bare bytes, which are neither stamped nor counted. */
void comm_send_bytes(struct comm *comm, struct request *request, const void *data, uint64_t bytes,
                     int peer, enum tag tag);
void comm_receive_bytes(struct comm *comm, struct request *request, void *data, uint64_t capacity,
                        int peer, enum tag tag);
void comm_count(struct comm *comm, enum tag tag, uint64_t bytes); /* one that went as a letter */
bool comm_probe(struct comm *comm, enum tag tag, int *peer, uint64_t *bytes);

struct message *message_take(struct arena *arena, uint64_t capacity);

/* The same, but that with an arena on a GPU its payload is there. */
struct message *message_take_on(struct arena *arena, struct arena *wire, uint64_t capacity);
uint8_t *message_payload(struct message *message);
void comm_send(struct comm *comm, struct request *request, struct message *message, int peer,
               enum tag tag);
void comm_receive(struct comm *comm, struct request *request, struct message *message,
                  uint64_t capacity, int peer, enum tag tag);

/* Waits for a receive. Returns whether the message holds verified data of this step and attempt. */
bool comm_accept(struct comm *comm, struct request *request, struct message *message);

/* A send or receive and its wait in one. */
bool comm_send_now(struct comm *comm, struct message *message, int peer, enum tag tag);
bool comm_receive_now(struct comm *comm, struct message *message, uint64_t capacity, int peer,
                      enum tag tag);

bool comm_gather(struct comm *comm, const void *mine, void *at_rank_0, size_t bytes);
bool comm_allgather(struct comm *comm, const void *mine, void *all, size_t bytes);
bool comm_broadcast(struct comm *comm, void *data, size_t bytes, int root);
/* Every other rank gets a new reference to what `root` has, which may be NULL. */
bool comm_broadcast_json(struct comm *comm, json_t **value, int root);
void comm_start_allreduce(struct comm *comm, struct request *request, uint64_t *values,
                          size_t count, enum reduction reduction);
bool comm_allreduce(struct comm *comm, uint64_t *values, size_t count, enum reduction reduction);
bool comm_barrier(struct comm *comm);

/* The transport's own all-reduce. Its order of addition is unknown, so it is not for training. */
void comm_start_float_sum(struct comm *comm, struct request *request, const float *mine,
                          float *sums, size_t count);

/* True when every rank passed true. Otherwise all get the error of the lowest rank that did not. */
bool comm_agree(struct comm *comm, bool ok, struct error *error);

#endif
