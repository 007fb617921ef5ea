/* What a coherence protocol provides, and the parts from which all of them are made: notes, copies,
 * errands and directory entries. Users of the protocols need only comm/coherence/coherence.h. */
#ifndef COMM_COHERENCE_PROTOCOL_H
#define COMM_COHERENCE_PROTOCOL_H

#include "comm/coherence/coherence.h"

struct protocol {
  const char *objection; /* to any model but `release`, or NULL */
  bool drops_at_put_down;
  bool publishes_by_clock; /* only a tick ends a publish */

  /* These are called only for a line that is not busy, and `evict` only if it has a copy. */
  bool (*write)(struct coherence *node, uint64_t line, struct patch patch);
  bool (*evict)(struct coherence *node, uint64_t line);

  void (*deliver)(struct coherence *node, const struct note *note);

  /* The rest may be NULL. `carve` sets `entry_bytes`, and takes anything else that it needs. */
  void (*allocate)(struct coherence *node, struct arena *arena);
  int (*agent)(const struct coherence *node, uint64_t line); /* whom to ask, if not the home */
  bool (*publish)(struct coherence *node, uint64_t line);
  void (*tick)(struct coherence *node);
};

extern const struct protocol protocol_push, protocol_none, protocol_snoop, protocol_directory,
    protocol_hierarchical, protocol_lease_strong, protocol_lease_weak;

enum { NOBODY = -1 };

struct line_place protocol_locate(const struct coherence *node, uint64_t line);
int protocol_group_of(const struct coherence *node, int member);

/* Fills in `from` and `laden`, and counts it. */
void protocol_send(struct coherence *node, struct note note, enum side cargo);
void protocol_tell(struct coherence *node, enum note_type type, int to, uint64_t line,
                   enum side cargo);

/* One bus transaction, to `count` nodes but for `except`. If `members` is NULL they are the first
 * nodes. Returns how many notes that made. */
int protocol_broadcast(struct coherence *node, enum note_type type, uint64_t line,
                       const int *members, int count, int except);

void protocol_keep(struct coherence *node, uint64_t line, enum side side);
void protocol_apply(struct coherence *node, uint64_t line, enum side side, struct patch patch);

enum copy {
  COPY_NONE,
  COPY_AWAITED, /* it has room, but nothing in it */
  COPY_SHARED,
  COPY_MODIFIED,
  COPY_LEAVING, /* modified and evicted, but another cache may still claim it */
};

struct lease {
  uint64_t line, end;
};

enum copy protocol_copy(const struct coherence *node, uint64_t line);
void protocol_set_copy(struct coherence *node, uint64_t line, enum copy copy);

/* Ends a copy, if there is one. Its room goes too, unless the line is about to come again. */
void protocol_drop(struct coherence *node, uint64_t line);

/* An `evict` that tells nobody. */
bool protocol_evict_silently(struct coherence *node, uint64_t line);

/* Opens an errand and sends its first note, having found room if the line will come in answer.
 * False if there are too many errands, or no room. */
bool protocol_begin(struct coherence *node, struct note note, enum side cargo);
struct errand *protocol_errand(struct coherence *node, uint64_t line); /* or NULL */
struct errand protocol_end(struct coherence *node, uint64_t line);

/* Ends a read with the cargo in hand. */
void protocol_fill(struct coherence *node, uint64_t line);

/* A `write` that goes to the home, and gives up this cache's copy, which would hide it. */
bool protocol_write_around(struct coherence *node, uint64_t line, struct patch patch);

/* A home's entry for a line, and the same as a row of bits. */
void *protocol_entry(const struct coherence *node, uint64_t line);
bool entry_has(const uint8_t *entry, int bit);
void entry_set(uint8_t *entry, int bit, bool value);

#endif
