/* No caching: the home has the only lasting copy, so there is nothing to keep coherent. */
#include "comm/coherence/protocol.h"

static void deliver(struct coherence *node, const struct note *note) {
  switch (note->type) {
  case NOTE_READ:
    protocol_tell(node, NOTE_DATA, note->from, note->line, SIDE_HOME);
    break;
  case NOTE_DATA:
    protocol_fill(node, note->line);
    break;
  case NOTE_WRITE:
    protocol_apply(node, note->line, SIDE_HOME, note->patch);
    protocol_tell(node, NOTE_WRITTEN, note->from, note->line, SIDE_NONE);
    break;
  case NOTE_WRITTEN:
    protocol_end(node, note->line);
    break;
  default:
    break;
  }
}

const struct protocol protocol_none = {
    .drops_at_put_down = true,
    .write = protocol_write_around,
    .evict = protocol_evict_silently,
    .deliver = deliver,
};
