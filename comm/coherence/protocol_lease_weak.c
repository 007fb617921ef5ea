/* Temporal coherence in which a write never waits. Old copies last until their leases end, and the
 * writer is told when that is. A home never looks at its own clock, so clocks need not agree. */
#include "comm/coherence/protocol_lease.h"

static void delay_fences(struct coherence *node, uint64_t until) {
  if (until > node->visible_at)
    node->visible_at = until;
}

static bool publish(struct coherence *node, uint64_t line) {
  delay_fences(node, *(uint64_t *)protocol_entry(node, line));
  return true;
}

static void take_write(struct coherence *node, const struct note *note) {
  const uint64_t *last_end = protocol_entry(node, note->line);
  protocol_apply(node, note->line, SIDE_HOME, note->patch);
  protocol_send(
      node,
      (struct note){.type = NOTE_WRITTEN, .to = note->from, .line = note->line, .clock = *last_end},
      SIDE_NONE);
}

static void deliver(struct coherence *node, const struct note *note) {
  switch (note->type) {
  case NOTE_READ:
    lease_grant(node, note, note->clock, protocol_entry(node, note->line));
    break;
  case NOTE_WRITE:
    take_write(node, note);
    break;
  case NOTE_DATA:
    lease_fill(node, note);
    break;
  case NOTE_WRITTEN:
    delay_fences(node, note->clock);
    protocol_end(node, note->line);
    break;
  default:
    break;
  }
}

const struct protocol protocol_lease_weak = {
    .objection = "a store ends while other caches may still read the old value under their leases",
    .write = protocol_write_around,
    .evict = protocol_evict_silently,
    .deliver = deliver,
    .allocate = lease_allocate,
    .publish = publish,
    .tick = lease_expire,
};
