#include "comm/coherence/coherence.h"

#include <string.h>

#include "comm/coherence/protocol.h"

const char *const protocol_names[PROTOCOL_COUNT + 1] = {
    "push", "none", "snoop", "directory", "hierarchical", "lease-strong", "lease-weak", NULL};

static const struct protocol *const protocols[PROTOCOL_COUNT] = {
    &protocol_push,         &protocol_none,         &protocol_snoop,     &protocol_directory,
    &protocol_hierarchical, &protocol_lease_strong, &protocol_lease_weak};

const char *const consistency_names[CONSISTENCY_COUNT + 1] = {"sc", "tso", "release", NULL};

#define MSG_NAME(type, name) name,
const char *const coherence_msg_names[COH_MSG_TYPES + 1] = {COHERENCE_MSG_LIST(MSG_NAME) NULL};

const char *coherence_why_unsupported(enum protocol_kind protocol, enum consistency consistency) {
  return consistency == CONSISTENCY_RELEASE ? NULL : protocols[protocol]->why_only_release;
}

bool coherence_uses_leases(enum protocol_kind protocol) {
  return protocols[protocol]->clock_moved != NULL;
}

void coherence_allocate(struct coherence *node, const struct coherence_options *options,
                        struct arena *arena) {
  *node = (struct coherence){.options = *options, .protocol = protocols[options->protocol]};
  if (node->protocol->allocate)
    node->protocol->allocate(node, arena);
  node->copies = arena_alloc(arena, options->cache_lines, sizeof *node->copies);
  node->entries = arena_alloc(arena, coherence_directory_bytes(node), 1);
}

void coherence_reset(struct coherence *node) {
  memset(node->copies, COPY_NONE, node->options.cache_lines);
  memset(node->entries, 0, coherence_directory_bytes(node));
  request_queue_clear(&node->requests);
  request_queue_clear(&node->from_members);
  request_queue_clear(&node->from_homes);
  node->transaction_count = 0;
  node->visible_at = node->blocked_count = node->publishing = 0;
}

uint64_t coherence_directory_bytes(const struct coherence *node) {
  return node->options.home_lines * node->entry_bytes;
}

void coherence_deliver(struct coherence *node, const struct coherence_msg *msg) {
  node->protocol->deliver(node, msg);
}

bool coherence_read(struct coherence *node, uint64_t line) {
  if (coherence_is_busy(node, line))
    return false;
  if (!coherence_is_readable(node, line))
    return protocol_begin(node, (struct coherence_msg){.type = COH_READ, .line = line}, SIDE_NONE);
  node->options.port.filled(node->options.port.context, line);
  return true;
}

bool coherence_write(struct coherence *node, uint64_t line, struct patch patch) {
  return !coherence_is_busy(node, line) && node->protocol->write(node, line, patch);
}

bool coherence_evict(struct coherence *node, uint64_t line) {
  if (protocol_copy(node, line) == COPY_NONE)
    return true;
  if (coherence_is_busy(node, line))
    return false;
  if (node->protocol->evict)
    return node->protocol->evict(node, line);
  protocol_drop(node, line);
  return true;
}

bool coherence_is_busy(const struct coherence *node, uint64_t line) {
  return protocol_transaction(node, line) != NULL;
}

bool coherence_is_readable(const struct coherence *node, uint64_t line) {
  enum copy copy = protocol_copy(node, line);
  return copy == COPY_SHARED || copy == COPY_MODIFIED;
}

bool coherence_is_modified(const struct coherence *node, uint64_t line) {
  return protocol_copy(node, line) >= COPY_MODIFIED;
}

void coherence_end_read(struct coherence *node, uint64_t line) {
  if (node->protocol->drops_after_read)
    protocol_drop(node, line);
}

bool coherence_publish(struct coherence *node, uint64_t line) {
  return !node->protocol->publish || node->protocol->publish(node, line);
}

void coherence_set_clock(struct coherence *node, uint64_t clock) {
  node->clock = clock;
  if (node->protocol->clock_moved)
    node->protocol->clock_moved(node);
}

bool coherence_awaits_clock(const struct coherence *node) {
  for (int i = 0; i < node->transaction_count; i++)
    if (node->transactions[i].wait_until > node->clock)
      return true;
  return node->protocol->publishes_by_clock && node->publishing > 0;
}
