/* What a coherence protocol provides, and the parts from which all protocols are made: messages,
 * copies, transactions, directory entries and request queues. Their users need only
 * comm/coherence/coherence.h. */
#pragma once

#include <sys/queue.h>

#include "comm/coherence/coherence_types.h"

enum { NOBODY = -1 }; /* in place of a node */

enum request_phase {
  REQUEST_WAITING,
  REQUEST_PROBING,  /* caches have been asked about the line */
  REQUEST_FETCHING, /* an agent has asked one of those caches for the line */
  REQUEST_ASKING,   /* an agent has asked the home */
};

struct queued_request {
  STAILQ_ENTRY(queued_request) link;
  uint64_t line;
  enum coherence_msg_type type; /* of the request */
  enum request_phase phase;
  int requester;
  int awaited; /* how many answers are still due */
  int holder;  /* a cache that said that it has the line */
};

struct protocol {
  const char *why_only_release; /* why it can give no stronger model, or NULL if it can */
  bool drops_after_read;
  bool publishes_by_clock; /* a publish ends only when the clock moves on */

  /* These are called only for a line that is not busy, and `evict` only if the line has a copy.
   * Without `evict`, a copy is dropped and nobody is told. */
  bool (*write)(struct coherence *node, uint64_t line, struct patch patch);
  bool (*evict)(struct coherence *node, uint64_t line);

  void (*deliver)(struct coherence *node, const struct coherence_msg *msg);

  /* The rest may be NULL. `allocate` sets `entry_bytes`, and takes any other memory it needs. */
  void (*allocate)(struct coherence *node, struct arena *arena);
  int (*agent)(const struct coherence *node, uint64_t line); /* whom to ask, if not the home */
  bool (*publish)(struct coherence *node, uint64_t line);
  void (*clock_moved)(struct coherence *node);

  /* For the home of an MSI protocol. `probe` asks caches about a request's line, and returns how
   * many answers are due. Once they are all in, `answer` replies to the requester. */
  int (*probe)(struct coherence *node, const struct queued_request *request);
  void (*answer)(struct coherence *node, const struct queued_request *request);
};

extern const struct protocol protocol_push, protocol_none, protocol_snoop, protocol_directory,
    protocol_hierarchical, protocol_lease_strong, protocol_lease_weak;

/* The state of a line in a cache. */
enum copy {
  COPY_NONE,
  COPY_AWAITED, /* the line has room, but its bytes have not come */
  COPY_SHARED,
  COPY_MODIFIED,
  COPY_LEAVING, /* modified and evicted, but another cache may still ask for it */
};

struct line_place protocol_locate(const struct coherence *node, uint64_t line);
int protocol_group_of(const struct coherence *node, int member);

/* Fills in `from`, `has_data` and `dirty`, and sends and counts the message. */
void protocol_send(struct coherence *node, struct coherence_msg msg, enum side data);

/* protocol_send() for a message that says nothing but its type and line. */
void protocol_notify(struct coherence *node, enum coherence_msg_type type, int to, uint64_t line,
                     enum side data);

/* Sends to `count` nodes other than `except`, as one bus transaction. If `members` is NULL they are
 * the first nodes. Returns how many messages that made. */
int protocol_broadcast(struct coherence *node, enum coherence_msg_type type, uint64_t line,
                       const int *members, int count, int except);

/* These call the port's callbacks of the same names. */
void protocol_store_data(struct coherence *node, uint64_t line, enum side side);
void protocol_apply(struct coherence *node, uint64_t line, enum side side, struct patch patch);

enum copy protocol_copy(const struct coherence *node, uint64_t line);
void protocol_set_copy(struct coherence *node, uint64_t line, enum copy copy);

/* Invalidates a copy, if there is one. Its room is freed too, unless the line is about to come. */
void protocol_drop(struct coherence *node, uint64_t line);

/* Opens a transaction and sends its first message, having found room if the line will come in
 * answer. Returns false if too many transactions are open, or if there is no room. */
bool protocol_begin(struct coherence *node, struct coherence_msg msg, enum side data);

/* A line's open transaction, or NULL. protocol_end() closes it, and returns what it was. */
struct transaction *protocol_transaction(const struct coherence *node, uint64_t line);
struct transaction protocol_end(struct coherence *node, uint64_t line);

/* A `write` that goes to the home. A write-around also drops this cache's copy, which would hide
 * the write. */
bool protocol_write_through(struct coherence *node, uint64_t line, struct patch patch);
bool protocol_write_around(struct coherence *node, uint64_t line, struct patch patch);

/* A `deliver` that keeps track of nothing: the home answers reads and applies writes at once, and
 * each answer ends its transaction. Protocols pass it the messages that need no more than that. */
void protocol_deliver_basic(struct coherence *node, const struct coherence_msg *msg);

/* A home's directory entry for a line, and access to an entry as a row of bits. */
void *protocol_entry(const struct coherence *node, uint64_t line);
bool protocol_entry_has(const uint8_t *entry, int bit);
void protocol_entry_set(uint8_t *entry, int bit, bool value);

/* The caller must know that there will never be more than `capacity` requests. */
void request_queue_allocate(struct request_queue *queue, uint64_t capacity, struct arena *arena);
void request_queue_clear(struct request_queue *queue);
void request_queue_add(struct request_queue *queue, enum coherence_msg_type type, int requester,
                       uint64_t line);

/* The oldest request for a line, or NULL. */
struct queued_request *request_queue_first(const struct request_queue *queue, uint64_t line);
void request_queue_remove(struct request_queue *queue, struct queued_request *request);
