/* Broadcast MSI. The home orders the bus and remembers nothing about a line, so it puts every
 * request to every other cache, and each must answer. */
#include "comm/coherence/protocol_msi.h"

#include <stddef.h>

static int probe(struct coherence *node, const struct turn *turn) {
  return protocol_broadcast(node, turn->type == NOTE_READ ? NOTE_SNOOP : NOTE_INVALIDATE,
                            turn->line, NULL, node->options.caches, turn->requester);
}

/* Nothing says whether a writer still has the copy that it had when it asked, so it gets one. */
static void answer(struct coherence *node, const struct turn *turn) {
  protocol_tell(node, turn->type == NOTE_READ ? NOTE_DATA : NOTE_GRANT, turn->requester, turn->line,
                SIDE_HOME);
}

static const struct msi_home home = {probe, answer};

static bool publish(struct coherence *node, uint64_t line) {
  return msi_publish(node, &home, line);
}

static void snoop(struct coherence *node, const struct note *note) {
  if (protocol_copy(node, note->line) == COPY_MODIFIED) {
    protocol_send(
        node,
        (struct note){.type = NOTE_WRITEBACK, .to = note->from, .line = note->line, .dirty = true},
        SIDE_CACHE);
    protocol_set_copy(node, note->line, COPY_SHARED);
  } else {
    protocol_tell(node, NOTE_ACK, note->from, note->line, SIDE_NONE);
  }
  if (note->type == NOTE_INVALIDATE)
    protocol_drop(node, note->line);
}

static void deliver(struct coherence *node, const struct note *note) {
  switch (note->type) {
  case NOTE_READ:
  case NOTE_OWN:
    msi_request(node, &home, note);
    break;
  case NOTE_ACK:
  case NOTE_WRITEBACK:
    msi_probed(node, &home, note);
    break;
  case NOTE_EVICT:
    protocol_keep(node, note->line, SIDE_HOME);
    protocol_tell(node, NOTE_EVICTED, note->from, note->line, SIDE_NONE);
    break;
  case NOTE_SNOOP:
  case NOTE_INVALIDATE:
    snoop(node, note);
    break;
  case NOTE_DATA:
    protocol_fill(node, note->line);
    break;
  case NOTE_GRANT:
    msi_granted(node, note);
    break;
  case NOTE_EVICTED:
    protocol_end(node, note->line);
    break;
  default:
    break;
  }
}

const struct protocol protocol_snoop = {
    .write = msi_write,
    .evict = msi_evict_to_bus,
    .deliver = deliver,
    .allocate = msi_allocate_home,
    .publish = publish,
};
