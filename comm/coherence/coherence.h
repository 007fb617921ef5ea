/* Coherence protocols, as pure state machines: a note comes in, and notes go out. They hold no data
 * and know no transport, so training, `litmus` and the random tester all run the same code.
 *
 * A node is a rank. Every line has a home on one node, and the first `caches` nodes may also keep
 * copies. The two sides of a node talk by notes too, which are not counted. Notes between two nodes
 * arrive in the order in which they were sent. */
#ifndef COMM_COHERENCE_COHERENCE_H
#define COMM_COHERENCE_COHERENCE_H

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
extern const char *const protocol_names[PROTOCOL_COUNT + 1];

enum consistency { CONSISTENCY_SC, CONSISTENCY_TSO, CONSISTENCY_RELEASE, CONSISTENCY_COUNT };
extern const char *const consistency_names[CONSISTENCY_COUNT + 1];

/* Why a protocol cannot give a consistency model, or NULL if it can. */
const char *coherence_objection(enum protocol_kind protocol, enum consistency consistency);

/* docs/coherence.md says who sends each, and when. */
enum note_type {
  NOTE_READ,
  NOTE_DATA,
  NOTE_WRITE,
  NOTE_WRITTEN,
  NOTE_UPDATE,
  NOTE_PATCH,
  NOTE_WAIT,
  NOTE_OWN,
  NOTE_GRANT,
  NOTE_INVALIDATE,
  NOTE_ACK,
  NOTE_RECALL,
  NOTE_WRITEBACK,
  NOTE_TRANSFER,
  NOTE_EVICT,
  NOTE_EVICTED,
  NOTE_SNOOP,
  NOTE_HELD,
  NOTE_SUPPLY,
  NOTE_GROUP_READ,
  NOTE_GROUP_DATA,
  NOTE_GROUP_OWN,
  NOTE_GROUP_GRANT,
  NOTE_GROUP_INVALIDATE,
  NOTE_GROUP_RECALL,
  NOTE_GROUP_ACK,
  NOTE_GROUP_WRITEBACK,
  NOTE_TYPES,
};
extern const char *const note_names[NOTE_TYPES + 1];

/* A write to part of a line. Only the port knows what it means. */
struct patch {
  uint64_t offset, value;
};

/* Plain bytes, so that it can be sent as it is. */
struct note {
  enum note_type type;
  int from, to;
  int requester; /* for whom it is sent, where that is a third node */
  bool laden;    /* the line comes with it */
  bool dirty;    /* and is newer than the home's */
  uint64_t line;
  uint64_t clock; /* a reader's, or when a lease ends */
  struct patch patch;
};

/* Where a line's bytes are. SIDE_RELAY is those that came with the note in hand. */
enum side { SIDE_NONE, SIDE_HOME, SIDE_CACHE, SIDE_RELAY };

#define NO_INDEX UINT64_MAX

struct line_place {
  int home;
  uint64_t home_index;  /* among its home's lines */
  uint64_t cache_index; /* among those that this node may cache, or NO_INDEX */
};

/* What a node needs from whoever holds the data. Only `reserve` may call the node back, and only to
 * evict other lines or to ask about them. */
struct coherence_port {
  void *context;
  struct line_place (*locate)(void *context, uint64_t line);

  /* Copies the cargo, if there is any, before it returns. */
  void (*send)(void *context, const struct note *note, enum side cargo);

  /* Stores the cargo of the note in hand. It is never kept for later. */
  void (*keep)(void *context, uint64_t line, enum side side);
  void (*apply)(void *context, uint64_t line, enum side side, struct patch patch);

  /* Room in the cache, which a line has from `reserve` until `release`. Reserving may fail. */
  bool (*reserve)(void *context, uint64_t line);
  void (*release)(void *context, uint64_t line);

  /* A read is answered. The copy can be read during this call, and perhaps no longer. */
  void (*filled)(void *context, uint64_t line);
};

struct coherence_options {
  enum protocol_kind protocol;
  int node, nodes, caches;
  const int *group_of; /* by node, numbered from 0; it must outlive the node */
  uint64_t home_lines, cache_lines;
  uint64_t lease; /* in ticks of the clock */
  struct coherence_port port;
};

/* Running totals, all uint64_t. */
struct coherence_counts {
  uint64_t notes[NOTE_TYPES];
  uint64_t bus_transactions; /* a broadcast is one, as is any other note */
  uint64_t between_groups;   /* notes */
  uint64_t transfers;        /* of a Modified line from one cache to another */
};

/* Reads, writes and evictions that a node may have under way. It may have as many publishes out. */
enum { COHERENCE_MAX_OPEN = 16 };

/* Something that a cache has begun. */
struct errand {
  enum note_type type; /* of the note that began it */
  uint64_t line;
  struct patch patch;
  uint64_t wait_until; /* on the clock */
  bool has_deferred;
  struct note deferred; /* a claim on a line that has yet to arrive */
};

/* Requests, in order of arrival for each line. */
struct queue {
  struct turn *turns, *spare;
  struct bucket *buckets;
  uint64_t capacity, used;
};

/* Only the first three members are for its user. A protocol carves what it needs of the rest. */
struct coherence {
  struct coherence_options options;
  struct coherence_counts counts;
  uint64_t clock;
  const struct protocol *protocol;

  /* The cache's side. */
  uint8_t *copies; /* an `enum copy` for each cache index */
  struct lease *leases;
  struct errand errands[COHERENCE_MAX_OPEN];
  int errand_count;
  uint64_t visible_at;

  /* The home's side. */
  uint8_t *entries; /* of the directory, one for each home index */
  uint64_t entry_bytes;
  struct queue requests;
  struct note *held; /* until leases end */
  uint64_t held_count;
  uint64_t publishing;

  /* A group's agent. The caches of group g are members[starts[g]] up to members[starts[g + 1]]. */
  int groups, *starts, *members;
  struct queue from_members, from_homes;
};

/* `group_of` must be filled in by now. If it is NULL, each node is a group. */
void coherence_allocate(struct coherence *node, const struct coherence_options *options,
                        struct arena *arena);

/* Forgets every copy, request and lease, without a call to the port. The counts stay. */
void coherence_reset(struct coherence *node);

/* What this node needs to track sharers or leases. It works on a node that was only measured. */
uint64_t coherence_directory_bytes(const struct coherence *node);

void coherence_deliver(struct coherence *node, const struct note *note);

/* The three that begin something return false if it cannot begin now: deliver notes, and try again.
 * A line is busy from then until it is done, which may be at once. Reading a readable line fills it
 * at once. Evicting a line that has no room does nothing, and succeeds. */
bool coherence_read(struct coherence *node, uint64_t line);
bool coherence_write(struct coherence *node, uint64_t line, struct patch patch);
bool coherence_evict(struct coherence *node, uint64_t line);
bool coherence_is_busy(const struct coherence *node, uint64_t line);
bool coherence_is_readable(const struct coherence *node, uint64_t line);

/* Whether this cache may have the only copy that is up to date. One that has not is never newer
 * than the home's will be once the notes in flight have arrived. */
bool coherence_is_modified(const struct coherence *node, uint64_t line);

/* The reader has finished with a copy for now. Under `none` that is the end of it. */
void coherence_put_down(struct coherence *node, uint64_t line);

/* The home has changed a line that no cache ever writes, and copies must follow. */
bool coherence_publish(struct coherence *node, uint64_t line);
uint64_t coherence_publishing(const struct coherence *node); /* how many are not done */

/* Moves the clock on, which ends leases. */
void coherence_tick(struct coherence *node, uint64_t clock);

/* Whether something that this node began cannot end until every node's clock moves on. */
bool coherence_awaits_clock(const struct coherence *node);

/* When this node's finished writes are sure to be seen by all, so that a fence may end. */
uint64_t coherence_visible_at(const struct coherence *node);

#endif
