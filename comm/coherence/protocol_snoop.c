/* The protocol `snoop`: MSI by broadcast. The home orders the bus and remembers nothing about a
 * line, so it passes every request to every other cache, and each must answer. */
#include "comm/coherence/msi_common.h"

static int probe(struct coherence *node, const struct queued_request *request) {
  return protocol_broadcast(node, request->type == COH_READ ? COH_SNOOP : COH_INVALIDATE,
                            request->line, NULL, node->options.caches, request->requester);
}

/* The home cannot know whether a writer still has its copy, so a grant always carries the line. */
static void answer(struct coherence *node, const struct queued_request *request) {
  protocol_notify(node, request->type == COH_READ ? COH_DATA : COH_GRANT, request->requester,
                  request->line, SIDE_HOME);
}

static void snoop(struct coherence *node, const struct coherence_msg *msg) {
  if (protocol_copy(node, msg->line) == COPY_MODIFIED)
    msi_supply(node, COH_WRITEBACK, msg->from, msg->line, true);
  else
    protocol_notify(node, COH_ACK, msg->from, msg->line, SIDE_NONE);
  if (msg->type == COH_INVALIDATE)
    protocol_drop(node, msg->line);
}

static void deliver(struct coherence *node, const struct coherence_msg *msg) {
  switch (msg->type) {
  case COH_EVICT:
    protocol_store_data(node, msg->line, SIDE_HOME);
    protocol_notify(node, COH_EVICTED, msg->from, msg->line, SIDE_NONE);
    break;
  case COH_SNOOP:
  case COH_INVALIDATE:
    snoop(node, msg);
    break;
  default:
    msi_deliver(node, msg);
  }
}

const struct protocol protocol_snoop = {
    .write = msi_write,
    .evict = msi_evict_to_bus,
    .deliver = deliver,
    .allocate = msi_allocate,
    .publish = msi_publish,
    .probe = probe,
    .answer = answer,
};
