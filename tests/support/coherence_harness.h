/* Every node of a coherence protocol in one process, with notes that arrive when the test says.
 * The rig holds the lines, and objects when a node breaks a rule of its port. */
#ifndef TESTS_SUPPORT_COHERENCE_HARNESS_H
#define TESTS_SUPPORT_COHERENCE_HARNESS_H

#include <sys/queue.h>

#include "comm/coherence/coherence.h"
#include "tests/support/support.h"

enum { RIG_NODES = 10, RIG_LINES = 40, RIG_WORDS = 3 };

/* A patch adds its value to the word at its offset. */
struct contents {
  uint64_t version; /* patches so far */
  uint64_t last;    /* the value of the last one */
  uint64_t words[RIG_WORDS];
};

struct rig_options {
  enum protocol_kind protocol;
  int nodes, caches, lines;
  int slots; /* in each cache, or 0 for no limit */
  uint64_t lease;
  int group_of[RIG_NODES];
  int home_of[RIG_LINES];
  bool barred[RIG_NODES][RIG_LINES]; /* from caching it */
};

struct rig_line {
  struct line_place place;
  struct contents copy;
  bool has_room, has_copy;
};

struct rig_node {
  struct rig *rig;
  struct coherence machine;
  struct rig_line lines[RIG_LINES];
  int rooms;
};

struct parcel {
  TAILQ_ENTRY(parcel) link;
  struct note note;
  struct contents cargo;
  uint64_t due;
};

struct rig {
  struct rig_options options;
  struct random *random;
  struct arena arena;
  struct rig_node nodes[RIG_NODES];
  struct contents homes[RIG_LINES];

  TAILQ_HEAD(parcels, parcel) flying; /* soonest first */
  const struct parcel *in_hand;
  uint64_t now, last_due[RIG_NODES][RIG_NODES];

  /* Either may be NULL. `applied` is called after the change. */
  void (*applied)(void *context, int node, uint64_t line, enum side side, struct patch patch);
  void (*filled)(void *context, int node, uint64_t line);
  void *context;
  const char *objection; /* the first */
};

struct rig *rig_open(const struct rig_options *options, struct random *random);
void rig_close(struct rig *rig);
void rig_expect(struct rig *rig, bool condition, const char *objection);
void rig_patch(struct contents *contents, struct patch patch);

/* Delivers the note that is due first, and returns its line. Delays are random and now and then
 * long, but notes between two nodes keep their order. */
uint64_t rig_deliver(struct rig *rig);
bool rig_is_quiet(const struct rig *rig);
void rig_settle(struct rig *rig);

/* Moves every clock on by one. */
void rig_tick(struct rig *rig);

/* Drops what is in flight and every copy, as a rollback does. */
void rig_reset(struct rig *rig);

#endif
