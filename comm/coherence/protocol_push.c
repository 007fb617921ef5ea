/* The protocol `push`: write-update. The home has a bit for each cache with a copy, and sends that
 * cache every change. All changes to a line pass through its home, so every copy goes through the
 * same values. */
#include "comm/coherence/protocol.h"

static void allocate(struct coherence *node, struct arena *arena) {
  (void)arena;
  node->entry_bytes = ((uint64_t)node->options.caches + 7) / 8;
}

static void send_to_sharers(struct coherence *node, struct coherence_msg msg, int except,
                            enum side data) {
  const uint8_t *entry = protocol_entry(node, msg.line);
  for (msg.to = 0; msg.to < node->options.caches; msg.to++)
    if (msg.to != except && protocol_entry_has(entry, msg.to))
      protocol_send(node, msg, data);
}

static bool publish(struct coherence *node, uint64_t line) {
  send_to_sharers(node, (struct coherence_msg){.type = COH_UPDATE, .line = line}, NOBODY,
                  SIDE_HOME);
  return true;
}

/* An eviction needs no answer. Changes that cross it find no copy, and a later read includes
 * them. */
static bool evict(struct coherence *node, uint64_t line) {
  protocol_notify(node, COH_EVICT, protocol_locate(node, line).home, line, SIDE_NONE);
  protocol_drop(node, line);
  return true;
}

/* The writer's own copy changes with the answer, which keeps the home's order. */
static void handle_write(struct coherence *node, const struct coherence_msg *msg) {
  struct coherence_msg change = {.type = COH_PATCH, .line = msg->line, .patch = msg->patch};
  protocol_apply(node, msg->line, SIDE_HOME, msg->patch);
  send_to_sharers(node, change, msg->from, SIDE_NONE);
  change.type = COH_WRITTEN;
  change.to = msg->from;
  protocol_send(node, change, SIDE_NONE);
}

static void update_copy(struct coherence *node, const struct coherence_msg *msg) {
  bool held = protocol_copy(node, msg->line) == COPY_SHARED;
  if (held && msg->has_data)
    protocol_store_data(node, msg->line, SIDE_CACHE);
  else if (held)
    protocol_apply(node, msg->line, SIDE_CACHE, msg->patch);
  if (msg->type == COH_WRITTEN)
    protocol_end(node, msg->line);
}

static void deliver(struct coherence *node, const struct coherence_msg *msg) {
  switch (msg->type) {
  case COH_READ:
    protocol_entry_set(protocol_entry(node, msg->line), msg->from, true);
    protocol_notify(node, COH_DATA, msg->from, msg->line, SIDE_HOME);
    break;
  case COH_EVICT:
    protocol_entry_set(protocol_entry(node, msg->line), msg->from, false);
    break;
  case COH_WRITE:
    handle_write(node, msg);
    break;
  case COH_WRITTEN:
  case COH_UPDATE:
  case COH_PATCH:
    update_copy(node, msg);
    break;
  default:
    protocol_deliver_basic(node, msg);
  }
}

const struct protocol protocol_push = {
    .why_only_release =
        "updates are not acknowledged, so a writer cannot know when all have seen a store",
    .write = protocol_write_through,
    .evict = evict,
    .deliver = deliver,
    .allocate = allocate,
    .publish = publish,
};
