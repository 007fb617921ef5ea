#include "comm/coherence/msi_common.h"

/* Each request is an open transaction of some cache, or else one of this home's publishes. */
void msi_allocate(struct coherence *node, struct arena *arena) {
  uint64_t senders = node->options.home_lines ? (uint64_t)node->options.caches + 1 : 0;
  request_queue_allocate(&node->requests, senders * COHERENCE_MAX_OPEN, arena);
}

static void serve(struct coherence *node, uint64_t line) {
  for (struct queued_request *request; (request = request_queue_first(&node->requests, line));) {
    if (request->phase == REQUEST_WAITING) {
      request->phase = REQUEST_PROBING;
      request->awaited = node->protocol->probe(node, request);
    }
    if (request->awaited > 0)
      return;
    if (request->type == COH_INVALIDATE)
      node->publishing--;
    else
      node->protocol->answer(node, request);
    request_queue_remove(&node->requests, request);
  }
}

bool msi_publish(struct coherence *node, uint64_t line) {
  if (node->publishing == COHERENCE_MAX_OPEN)
    return false;
  node->publishing++;
  request_queue_add(&node->requests, COH_INVALIDATE, NOBODY, line);
  serve(node, line);
  return true;
}

static void handle_probe_answer(struct coherence *node, const struct coherence_msg *msg) {
  struct queued_request *request = request_queue_first(&node->requests, msg->line);
  if (msg->has_data) {
    protocol_store_data(node, msg->line, SIDE_HOME);
    node->counts.transfers += request->type == COH_OWN || request->type == COH_GROUP_OWN;
  }
  request->awaited--;
  serve(node, msg->line);
}

bool msi_write(struct coherence *node, uint64_t line, struct patch patch) {
  if (protocol_copy(node, line) != COPY_MODIFIED)
    return protocol_begin(
        node, (struct coherence_msg){.type = COH_OWN, .line = line, .patch = patch}, SIDE_NONE);
  protocol_apply(node, line, SIDE_CACHE, patch);
  return true;
}

void msi_deliver(struct coherence *node, const struct coherence_msg *msg) {
  switch (msg->type) {
  case COH_READ:
  case COH_OWN:
  case COH_GROUP_READ:
  case COH_GROUP_OWN:
    request_queue_add(&node->requests, msg->type, msg->from, msg->line);
    serve(node, msg->line);
    break;
  case COH_ACK:
  case COH_WRITEBACK:
  case COH_GROUP_ACK:
    handle_probe_answer(node, msg);
    break;
  case COH_GRANT: /* make the write that was waiting for it */
    protocol_set_copy(node, msg->line, COPY_MODIFIED);
    if (msg->has_data)
      protocol_store_data(node, msg->line, SIDE_CACHE);
    protocol_apply(node, msg->line, SIDE_CACHE, protocol_end(node, msg->line).patch);
    break;
  case COH_EVICTED:
    protocol_end(node, msg->line);
    protocol_drop(node, msg->line);
    break;
  default:
    protocol_deliver_basic(node, msg);
  }
}

void msi_supply(struct coherence *node, enum coherence_msg_type type, int to, uint64_t line,
                bool keep) {
  protocol_notify(node, type, to, line, SIDE_CACHE);
  if (keep)
    protocol_set_copy(node, line, COPY_SHARED);
  else
    protocol_drop(node, line);
}

bool msi_evict_to_bus(struct coherence *node, uint64_t line) {
  if (protocol_copy(node, line) == COPY_MODIFIED &&
      !protocol_begin(node, (struct coherence_msg){.type = COH_EVICT, .line = line}, SIDE_CACHE))
    return false;
  protocol_drop(node, line);
  return true;
}
