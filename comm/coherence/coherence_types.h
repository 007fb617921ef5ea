/* The types that the coherence protocols share with their users: messages, the port through which a
 * node reaches its data, and a node's state. comm/coherence/coherence.h has the functions.
 *
 * A node is a rank, and a line is the unit of coherence. Every line has a home on one node, and the
 * first `caches` nodes may also keep copies. A node's cache and its home talk by messages too,
 * which are not counted. Messages between two nodes arrive in the order in which they were sent. */
#pragma once

#include "base/arena.h"

enum protocol_kind {
  PROTOCOL_PUSH,
  PROTOCOL_NONE,
  PROTOCOL_SNOOP,
  PROTOCOL_DIRECTORY,
  PROTOCOL_HIERARCHICAL,
  PROTOCOL_LEASE_STRONG,
  PROTOCOL_LEASE_WEAK,
  PROTOCOL_COUNT,
};

/* Each type of message, and its name in results. docs/reference/coherence.md explains them. */
#define COHERENCE_MSG_LIST(X)                                                                      \
  X(COH_READ, "read")                                                                              \
  X(COH_DATA, "data")                                                                              \
  X(COH_WRITE, "write")                                                                            \
  X(COH_WRITTEN, "written")                                                                        \
  X(COH_UPDATE, "update")                                                                          \
  X(COH_PATCH, "patch")                                                                            \
  X(COH_WAIT, "wait")                                                                              \
  X(COH_OWN, "own")                                                                                \
  X(COH_GRANT, "grant")                                                                            \
  X(COH_INVALIDATE, "invalidate")                                                                  \
  X(COH_ACK, "ack")                                                                                \
  X(COH_RECALL, "recall")                                                                          \
  X(COH_WRITEBACK, "writeback")                                                                    \
  X(COH_TRANSFER, "transfer")                                                                      \
  X(COH_EVICT, "evict")                                                                            \
  X(COH_EVICTED, "evicted")                                                                        \
  X(COH_SNOOP, "snoop")                                                                            \
  X(COH_HELD, "held")                                                                              \
  X(COH_SUPPLY, "supply")                                                                          \
  X(COH_GROUP_READ, "group_read")                                                                  \
  X(COH_GROUP_DATA, "group_data")                                                                  \
  X(COH_GROUP_OWN, "group_own")                                                                    \
  X(COH_GROUP_GRANT, "group_grant")                                                                \
  X(COH_GROUP_INVALIDATE, "group_invalidate")                                                      \
  X(COH_GROUP_RECALL, "group_recall")                                                              \
  X(COH_GROUP_ACK, "group_ack")                                                                    \
  X(COH_GROUP_WRITEBACK, "group_writeback")

#define COHERENCE_MSG_ENUMERATOR(type, name) type,
enum coherence_msg_type { COHERENCE_MSG_LIST(COHERENCE_MSG_ENUMERATOR) COH_MSG_TYPES };

/* A write to some bytes of a line. Only the port knows what it does with `value`. */
struct patch {
  uint32_t offset, bytes;
  uint64_t value;
};

/* It has no pointers, so that it can be sent as it is. */
struct coherence_msg {
  enum coherence_msg_type type;
  int from, to;
  int requester; /* the node on whose behalf it is sent, where that is a third node */
  bool has_data; /* the line's bytes come with it */
  bool dirty;    /* those bytes are from a cache's Modified copy */
  uint64_t line;
  uint64_t clock; /* a reader's clock, or when a lease ends */
  struct patch patch;
};

/* Where a line's bytes are. SIDE_MESSAGE means in the message that is being delivered. */
enum side { SIDE_NONE, SIDE_HOME, SIDE_CACHE, SIDE_MESSAGE };

#define NO_INDEX UINT64_MAX

struct line_place {
  int home;
  uint64_t home_index;  /* among its home's lines */
  uint64_t cache_index; /* among the lines that this node may cache, or NO_INDEX */
};

/* What a node needs from whoever holds the data. Only `reserve` may call the node back, and only to
 * evict other lines or to ask about them. */
struct coherence_port {
  void *context;
  struct line_place (*locate)(void *context, uint64_t line);

  /* Sends a message, with the line's bytes from `data`. It copies them before it returns. */
  void (*send)(void *context, const struct coherence_msg *msg, enum side data);

  /* Stores the bytes of the message that is being delivered. They are gone after the delivery. */
  void (*store_data)(void *context, uint64_t line, enum side side);
  void (*apply)(void *context, uint64_t line, enum side side, struct patch patch);

  /* A line has room in the cache from `reserve` until `release`. Reserving may fail. Both are
   * NULL if there is room for every line. */
  bool (*reserve)(void *context, uint64_t line);
  void (*release)(void *context, uint64_t line);

  /* A read has been answered. The copy can be read during this call, and perhaps no longer. */
  void (*filled)(void *context, uint64_t line);
};

struct coherence_options {
  enum protocol_kind protocol;
  int node, nodes, caches;
  const int *group_of; /* by node, numbered from 0, or NULL for a group each; it is not copied */
  uint64_t home_lines, cache_lines;
  uint64_t lease; /* in units of the logical clock */
  struct coherence_port port;
};

/* Running totals. Every member is a uint64_t, so that ranks can add them up as an array. */
struct coherence_counts {
  uint64_t messages[COH_MSG_TYPES];
  uint64_t bus_transactions; /* a broadcast counts as one, as does any other message */
  uint64_t between_groups;   /* messages */
  uint64_t transfers;        /* of a Modified line from one cache to another */
};

/* The most transactions that a node may have open. It may have as many publishes open too. */
enum { COHERENCE_MAX_OPEN = 16 };

/* A read, write or eviction that a cache has begun, and for which it awaits an answer. */
struct transaction {
  enum coherence_msg_type type; /* of the message that began it */
  uint64_t line;
  struct patch patch;
  uint64_t wait_until; /* no answer will come before the clock reaches this */
  bool has_deferred;
  struct coherence_msg deferred; /* another node's request for the line, which has yet to arrive */
};

/* Requests that wait to be served at a home or an agent. Those for one line keep their order. They
 * are hashed by line, so a line with no request takes no memory. */
struct request_queue {
  struct queued_request *pool, *free_list;
  struct bucket *buckets;
  uint64_t capacity, used;
};

/* One node. Each protocol allocates only the parts that it needs. */
struct coherence {
  /* Users may read these five. */
  struct coherence_options options;
  struct coherence_counts counts;
  uint64_t clock;
  uint64_t publishing; /* how many publishes are not done */
  uint64_t visible_at; /* the clock from which all nodes see this node's finished writes */
  const struct protocol *protocol;

  /* The cache's side. */
  uint8_t *copies; /* an `enum copy` for each cache index */
  struct lease *leases;
  struct transaction transactions[COHERENCE_MAX_OPEN];
  int transaction_count;

  /* The home's side. */
  uint8_t *entries; /* of the directory, one for each home index */
  uint64_t entry_bytes;
  struct request_queue requests;
  struct coherence_msg *blocked; /* requests that wait for leases to end */
  uint64_t blocked_count;

  /* As a group's agent. Group g's caches are members[starts[g]] up to members[starts[g + 1]]. */
  int groups, *starts, *members;
  struct request_queue from_members, from_homes;
};
