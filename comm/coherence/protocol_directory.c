/* The protocol `directory`: MSI with a directory. An entry has a bit for each cache with a copy,
 * and then a bit that says that the only such cache has modified it.
 *
 * Everything passes through the home, except that a transfer goes straight from one owner to the
 * next. The home does not wait for a transfer, so a request that it forwards to the new owner may
 * arrive before the line does. */
#include "comm/coherence/msi_common.h"

static int modified_bit(const struct coherence *node) {
  return node->options.caches;
}

static void allocate(struct coherence *node, struct arena *arena) {
  node->entry_bytes = (uint64_t)modified_bit(node) / 8 + 1;
  msi_allocate(node, arena);
}

static int owner_in(const uint8_t *entry) {
  int owner = 0;
  while (!protocol_entry_has(entry, owner))
    owner++;
  return owner;
}

/* A reader needs a modified line recalled. A writer needs shared copies invalidated, but gets a
 * modified line by a transfer. */
static int probe(struct coherence *node, const struct queued_request *request) {
  uint8_t *entry = protocol_entry(node, request->line);
  bool reading = request->type == COH_READ;
  if (reading != protocol_entry_has(entry, modified_bit(node)))
    return 0;
  int sent = 0;
  for (int cache = 0; cache < node->options.caches; cache++)
    if (cache != request->requester && protocol_entry_has(entry, cache)) {
      protocol_entry_set(entry, cache, reading);
      protocol_notify(node, reading ? COH_RECALL : COH_INVALIDATE, cache, request->line, SIDE_NONE);
      sent++;
    }
  return sent;
}

static void answer(struct coherence *node, const struct queued_request *request) {
  uint8_t *entry = protocol_entry(node, request->line);
  if (request->type == COH_READ) {
    protocol_notify(node, COH_DATA, request->requester, request->line, SIDE_HOME);
  } else if (protocol_entry_has(entry, modified_bit(node))) {
    struct coherence_msg forwarded = {.type = COH_TRANSFER,
                                      .to = owner_in(entry),
                                      .requester = request->requester,
                                      .line = request->line};
    protocol_entry_set(entry, forwarded.to, false);
    protocol_send(node, forwarded, SIDE_NONE);
  } else {
    protocol_notify(node, COH_GRANT, request->requester, request->line,
                    protocol_entry_has(entry, request->requester) ? SIDE_NONE : SIDE_HOME);
  }
  protocol_entry_set(entry, request->requester, true);
  protocol_entry_set(entry, modified_bit(node), request->type == COH_OWN);
}

/* If a transfer crossed the eviction, the line has a new owner and these bytes are out of date. */
static void handle_eviction(struct coherence *node, const struct coherence_msg *msg) {
  uint8_t *entry = protocol_entry(node, msg->line);
  if (msg->has_data && protocol_entry_has(entry, msg->from)) {
    protocol_store_data(node, msg->line, SIDE_HOME);
    protocol_entry_set(entry, modified_bit(node), false);
  }
  protocol_entry_set(entry, msg->from, false);
  protocol_notify(node, COH_EVICTED, msg->from, msg->line, SIDE_NONE);
}

static bool evict(struct coherence *node, uint64_t line) {
  bool dirty = protocol_copy(node, line) == COPY_MODIFIED;
  if (!protocol_begin(node, (struct coherence_msg){.type = COH_EVICT, .line = line},
                      dirty ? SIDE_CACHE : SIDE_NONE))
    return false;
  if (dirty)
    protocol_set_copy(node, line, COPY_LEAVING);
  else
    protocol_drop(node, line);
  return true;
}

/* Serves a recall or a transfer that the home has forwarded, or defers it until the line has come.
 * At most one is ever deferred: after it the home is waiting, or knows of another owner. */
static void serve_forwarded(struct coherence *node, const struct coherence_msg *forwarded) {
  enum copy copy = protocol_copy(node, forwarded->line);
  if (copy < COPY_MODIFIED) {
    struct transaction *transaction = protocol_transaction(node, forwarded->line);
    transaction->deferred = *forwarded;
    transaction->has_deferred = true;
  } else if (forwarded->type == COH_TRANSFER) {
    msi_supply(node, COH_GRANT, forwarded->requester, forwarded->line, false);
    node->counts.transfers++;
  } else {
    msi_supply(node, COH_WRITEBACK, forwarded->from, forwarded->line, copy != COPY_LEAVING);
  }
}

/* A write that is granted may have a forwarded request waiting behind it. */
static void handle_grant(struct coherence *node, const struct coherence_msg *msg) {
  struct transaction transaction = *protocol_transaction(node, msg->line);
  msi_deliver(node, msg);
  if (transaction.has_deferred)
    serve_forwarded(node, &transaction.deferred);
}

static void deliver(struct coherence *node, const struct coherence_msg *msg) {
  switch (msg->type) {
  case COH_EVICT:
    handle_eviction(node, msg);
    break;
  case COH_GRANT:
    handle_grant(node, msg);
    break;
  case COH_INVALIDATE:
    protocol_drop(node, msg->line);
    protocol_notify(node, COH_ACK, msg->from, msg->line, SIDE_NONE);
    break;
  case COH_RECALL:
  case COH_TRANSFER:
    serve_forwarded(node, msg);
    break;
  default:
    msi_deliver(node, msg);
  }
}

const struct protocol protocol_directory = {
    .write = msi_write,
    .evict = evict,
    .deliver = deliver,
    .allocate = allocate,
    .publish = msi_publish,
    .probe = probe,
    .answer = answer,
};
