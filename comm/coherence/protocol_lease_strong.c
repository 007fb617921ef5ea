/* Temporal coherence in which a write waits until no lease on its line is left. Reads that come
 * meanwhile wait too, or they could extend the leases for ever. All clocks move together. */
#include "comm/coherence/protocol_lease.h"

/* An entry is when the last lease ends, under two flags. No lease is granted while one is set, so a
 * publish needs nothing but its flag, and any number can wait. */
#define WRITING (UINT64_C(1) << 63)
#define PUBLISHING (UINT64_C(1) << 62)

static uint64_t end_of(const uint64_t *entry) {
  return *entry & ~(WRITING | PUBLISHING);
}

/* Each held note is an errand of some cache. */
static void allocate(struct coherence *node, struct arena *arena) {
  uint64_t senders = node->options.home_lines ? (uint64_t)node->options.caches : 0;
  lease_allocate(node, arena);
  node->held = arena_take(arena, senders * COHERENCE_MAX_OPEN, sizeof *node->held);
}

static bool publish(struct coherence *node, uint64_t line) {
  uint64_t *entry = protocol_entry(node, line);
  if (end_of(entry) > node->clock && !(*entry & PUBLISHING)) {
    *entry |= PUBLISHING;
    node->publishing++;
  }
  return true;
}

/* A read that was held bears a clock that has since moved on. */
static void answer(struct coherence *node, const struct note *note) {
  if (note->type == NOTE_READ) {
    lease_grant(node, note, note->clock > node->clock ? note->clock : node->clock,
                protocol_entry(node, note->line));
    return;
  }
  protocol_apply(node, note->line, SIDE_HOME, note->patch);
  protocol_tell(node, NOTE_WRITTEN, note->from, note->line, SIDE_NONE);
}

static bool must_wait(const struct coherence *node, const struct note *note) {
  const uint64_t *entry = protocol_entry(node, note->line);
  return note->type == NOTE_READ ? *entry != end_of(entry) : end_of(entry) > node->clock;
}

static void hold(struct coherence *node, const struct note *note) {
  uint64_t *entry = protocol_entry(node, note->line);
  if (note->type == NOTE_WRITE)
    *entry |= WRITING;
  node->held[node->held_count++] = *note;
  protocol_send(
      node,
      (struct note){
          .type = NOTE_WAIT, .to = note->from, .line = note->line, .clock = end_of(entry)},
      SIDE_NONE);
}

static void answer_held(struct coherence *node, enum note_type type) {
  uint64_t left = 0;
  for (uint64_t i = 0; i < node->held_count; i++) {
    if (node->held[i].type == type && !must_wait(node, &node->held[i]))
      answer(node, &node->held[i]);
    else
      node->held[left++] = node->held[i];
  }
  node->held_count = left;
}

/* All of a line's writes go before any of its reads, so that nothing is held twice. */
static void tick(struct coherence *node) {
  uint64_t *entries = (uint64_t *)node->entries;
  lease_expire(node);
  for (uint64_t i = 0; i < node->options.home_lines; i++)
    if (entries[i] && end_of(&entries[i]) <= node->clock) {
      node->publishing -= (entries[i] & PUBLISHING) != 0;
      entries[i] = 0;
    }
  answer_held(node, NOTE_WRITE);
  answer_held(node, NOTE_READ);
}

static void deliver(struct coherence *node, const struct note *note) {
  switch (note->type) {
  case NOTE_READ:
  case NOTE_WRITE:
    (must_wait(node, note) ? hold : answer)(node, note);
    break;
  case NOTE_WAIT:
    protocol_errand(node, note->line)->wait_until = note->clock;
    break;
  case NOTE_DATA:
    lease_fill(node, note);
    break;
  case NOTE_WRITTEN:
    protocol_end(node, note->line);
    break;
  default:
    break;
  }
}

const struct protocol protocol_lease_strong = {
    .publishes_by_clock = true,
    .write = protocol_write_around,
    .evict = protocol_evict_silently,
    .deliver = deliver,
    .allocate = allocate,
    .publish = publish,
    .tick = tick,
};
