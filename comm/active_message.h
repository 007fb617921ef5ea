/* Letters: messages that nobody is waiting for. They are taken and answered whenever the rank polls
 * or waits, and between two ranks they keep their order. A rank may write to itself.
 *
 * Sending never blocks. Envelopes are reused, and more are made when all are in flight, so whoever
 * sends much of its own accord should wait while the post is crowded. */
#ifndef COMM_ACTIVE_MESSAGE_H
#define COMM_ACTIVE_MESSAGE_H

#include <sys/queue.h>

#include "comm/coherence/coherence.h"
#include "comm/comm.h"

enum letter_kind {
  LETTER_NOTE,   /* of a coherence protocol */
  LETTER_WRITE,  /* that an owner has put by */
  LETTER_PUSH,   /* a gradient, in asynchronous training */
  LETTER_DELTA,  /* for a keeper of redundancy */
  LETTER_CLOCK,  /* how far an owner has got */
  LETTER_CREDIT, /* it has room for more pushes */
  LETTER_CALL,   /* for all ranks to meet */
  LETTER_KINDS
};

struct letter {
  enum letter_kind kind;
  int from;
  bool spoiled;  /* the payload did not verify, and was left out */
  bool modified; /* it is newer than its home's copy */
  uint64_t bytes;
  uint64_t subject, offset, clock;
  struct note note;
  _Alignas(64) uint8_t payload[];
};

enum { POST_CROWD = 8 }; /* letters with a payload in flight */

struct post_reader {
  void (*read)(void *context, const struct letter *letter);
  void *context;
};

STAILQ_HEAD(envelopes, envelope);

struct post {
  struct comm *comm;
  uint64_t capacity; /* of a payload */
  struct post_reader readers[LETTER_KINDS];
  struct envelopes spare[2], flying, local; /* spares without room for a payload, and with */
  struct envelope *arriving;
  uint64_t sent, taken, heavy;
  uint64_t heavy_deltas; /* of those with a payload in flight */
  bool closed;           /* for now: nothing is taken */
};

/* The post must not move. Its owner calls post_serve() from comm's `on_poll`, or in its own waits.
 */
void post_open(struct post *post, struct comm *comm, uint64_t capacity);

/* Drops every letter. None may be in flight, unless communication has failed. */
void post_close(struct post *post);

/* A zeroed letter with room for `bytes`. NULL without memory, which ends communication. */
struct letter *post_draft(struct post *post, enum letter_kind kind, uint64_t bytes);
void post_send(struct post *post, struct letter *letter, int peer);
void post_discard(struct post *post, struct letter *letter);
bool post_is_crowded(const struct post *post);

/* Reads what has come, and returns whether anything had. It does nothing if called by a reader. */
bool post_serve(struct post *post);

/* All ranks together. Serves until all have come here and no letter is left anywhere. */
bool post_settle(struct post *post);

#endif
