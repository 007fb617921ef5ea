/* The protocol `lease-weak`: a write never waits. Old copies last until their leases end, and the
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

static void handle_write(struct coherence *node, const struct coherence_msg *msg) {
  const uint64_t *last_end = protocol_entry(node, msg->line);
  protocol_apply(node, msg->line, SIDE_HOME, msg->patch);
  protocol_send(node,
                (struct coherence_msg){
                    .type = COH_WRITTEN, .to = msg->from, .line = msg->line, .clock = *last_end},
                SIDE_NONE);
}

static void deliver(struct coherence *node, const struct coherence_msg *msg) {
  switch (msg->type) {
  case COH_READ:
    lease_grant(node, msg, msg->clock);
    break;
  case COH_WRITE:
    handle_write(node, msg);
    break;
  case COH_DATA:
    lease_fill(node, msg);
    break;
  case COH_WRITTEN:
    delay_fences(node, msg->clock);
    protocol_end(node, msg->line);
    break;
  default:
    protocol_deliver_basic(node, msg);
  }
}

const struct protocol protocol_lease_weak = {
    .why_only_release =
        "a store ends while other caches may still read the old value under their leases",
    .write = protocol_write_around,
    .evict = protocol_evict_silently,
    .deliver = deliver,
    .allocate = lease_allocate,
    .publish = publish,
    .clock_moved = lease_expire,
};
