/* Runs every node of a coherence protocol in one process, with messages that arrive when the test
 * says. The harness holds the lines, and records a violation when a node breaks a rule of its port.
 */
#pragma once

#include <sys/queue.h>

#include "comm/coherence/coherence.h"
#include "tests/support/support.h"

enum { HARNESS_NODES = 10, HARNESS_LINES = 40, HARNESS_WORDS = 3 };

/* A patch adds its value to the word at its offset. */
struct contents {
  uint64_t version; /* patches so far */
  uint64_t last;    /* the value of the last one */
  uint64_t words[HARNESS_WORDS];
};

struct harness_options {
  enum protocol_kind protocol;
  int nodes, caches, lines;
  int slots; /* in each cache, or 0 for no limit */
  uint64_t lease;
  int group_of[HARNESS_NODES];
  int home_of[HARNESS_LINES];
  bool barred[HARNESS_NODES][HARNESS_LINES]; /* the node may not cache the line */
};

struct harness_line {
  struct line_place place;
  struct contents copy;
  bool has_room, has_copy;
};

struct harness_node {
  struct harness *harness;
  struct coherence machine;
  struct harness_line lines[HARNESS_LINES];
  int rooms;
};

struct packet {
  TAILQ_ENTRY(packet) link;
  struct coherence_msg msg;
  struct contents data;
  uint64_t due;
};

struct harness {
  struct harness_options options;
  struct random *random;
  struct arena arena;
  struct harness_node nodes[HARNESS_NODES];
  struct contents homes[HARNESS_LINES];

  TAILQ_HEAD(packets, packet) in_flight; /* soonest first */
  const struct packet *delivering;
  uint64_t now, last_due[HARNESS_NODES][HARNESS_NODES];

  /* Either may be NULL. `applied` is called after the change. */
  void (*applied)(void *context, int node, uint64_t line, enum side side, struct patch patch);
  void (*filled)(void *context, int node, uint64_t line);
  void *context;
  const char *violation; /* the first one found, or NULL */
};

struct harness *harness_open(const struct harness_options *options, struct random *random);
void harness_close(struct harness *harness);

/* Records `violation` unless the condition holds. */
void harness_expect(struct harness *harness, bool condition, const char *violation);
void harness_patch(struct contents *contents, struct patch patch);

/* Delivers the message that is due first, and returns its line. Delays are random and now and then
 * long, but messages between two nodes keep their order. */
uint64_t harness_deliver(struct harness *harness);
bool harness_is_quiet(const struct harness *harness);
void harness_deliver_all(struct harness *harness);

/* Moves every clock on by one. */
void harness_advance_clocks(struct harness *harness);

/* Drops what is in flight and every copy, as a rollback does. */
void harness_reset(struct harness *harness);
