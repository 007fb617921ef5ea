#include "comm/coherence/coherence.h"

#include <string.h>

#include "comm/coherence/protocol_queue.h"

const char *const protocol_names[PROTOCOL_COUNT + 1] = {
    "push", "none", "snoop", "directory", "hierarchical", "lease-strong", "lease-weak", NULL};

static const struct protocol *const protocols[PROTOCOL_COUNT] = {
    &protocol_push,         &protocol_none,         &protocol_snoop,     &protocol_directory,
    &protocol_hierarchical, &protocol_lease_strong, &protocol_lease_weak};

const char *const consistency_names[CONSISTENCY_COUNT + 1] = {"sc", "tso", "release", NULL};

const char *const note_names[NOTE_TYPES + 1] = {
    [NOTE_READ] = "read",
    [NOTE_DATA] = "data",
    [NOTE_WRITE] = "write",
    [NOTE_WRITTEN] = "written",
    [NOTE_UPDATE] = "update",
    [NOTE_PATCH] = "patch",
    [NOTE_WAIT] = "wait",
    [NOTE_OWN] = "own",
    [NOTE_GRANT] = "grant",
    [NOTE_INVALIDATE] = "invalidate",
    [NOTE_ACK] = "ack",
    [NOTE_RECALL] = "recall",
    [NOTE_WRITEBACK] = "writeback",
    [NOTE_TRANSFER] = "transfer",
    [NOTE_EVICT] = "evict",
    [NOTE_EVICTED] = "evicted",
    [NOTE_SNOOP] = "snoop",
    [NOTE_HELD] = "held",
    [NOTE_SUPPLY] = "supply",
    [NOTE_GROUP_READ] = "group_read",
    [NOTE_GROUP_DATA] = "group_data",
    [NOTE_GROUP_OWN] = "group_own",
    [NOTE_GROUP_GRANT] = "group_grant",
    [NOTE_GROUP_INVALIDATE] = "group_invalidate",
    [NOTE_GROUP_RECALL] = "group_recall",
    [NOTE_GROUP_ACK] = "group_ack",
    [NOTE_GROUP_WRITEBACK] = "group_writeback",
};

const char *coherence_objection(enum protocol_kind protocol, enum consistency consistency) {
  return consistency == CONSISTENCY_RELEASE ? NULL : protocols[protocol]->objection;
}

void coherence_allocate(struct coherence *node, const struct coherence_options *options,
                        struct arena *arena) {
  *node = (struct coherence){.options = *options, .protocol = protocols[options->protocol]};
  if (node->protocol->allocate)
    node->protocol->allocate(node, arena);
  node->copies = arena_take(arena, options->cache_lines, sizeof *node->copies);
  node->entries = arena_take(arena, coherence_directory_bytes(node), 1);
}

void coherence_reset(struct coherence *node) {
  memset(node->copies, COPY_NONE, node->options.cache_lines);
  memset(node->entries, 0, coherence_directory_bytes(node));
  queue_clear(&node->requests);
  queue_clear(&node->from_members);
  queue_clear(&node->from_homes);
  node->errand_count = 0;
  node->visible_at = node->held_count = node->publishing = 0;
}

uint64_t coherence_directory_bytes(const struct coherence *node) {
  return node->options.home_lines * node->entry_bytes;
}

void coherence_deliver(struct coherence *node, const struct note *note) {
  node->protocol->deliver(node, note);
}

bool coherence_read(struct coherence *node, uint64_t line) {
  if (coherence_is_busy(node, line))
    return false;
  if (!coherence_is_readable(node, line))
    return protocol_begin(node, (struct note){.type = NOTE_READ, .line = line}, SIDE_NONE);
  node->options.port.filled(node->options.port.context, line);
  return true;
}

bool coherence_write(struct coherence *node, uint64_t line, struct patch patch) {
  return !coherence_is_busy(node, line) && node->protocol->write(node, line, patch);
}

bool coherence_evict(struct coherence *node, uint64_t line) {
  if (protocol_copy(node, line) == COPY_NONE)
    return true;
  return !coherence_is_busy(node, line) && node->protocol->evict(node, line);
}

bool coherence_is_busy(const struct coherence *node, uint64_t line) {
  for (int i = 0; i < node->errand_count; i++)
    if (node->errands[i].line == line)
      return true;
  return false;
}

bool coherence_is_readable(const struct coherence *node, uint64_t line) {
  enum copy copy = protocol_copy(node, line);
  return copy == COPY_SHARED || copy == COPY_MODIFIED;
}

bool coherence_is_modified(const struct coherence *node, uint64_t line) {
  return protocol_copy(node, line) >= COPY_MODIFIED;
}

void coherence_put_down(struct coherence *node, uint64_t line) {
  if (node->protocol->drops_at_put_down)
    protocol_drop(node, line);
}

bool coherence_publish(struct coherence *node, uint64_t line) {
  return !node->protocol->publish || node->protocol->publish(node, line);
}

uint64_t coherence_publishing(const struct coherence *node) {
  return node->publishing;
}

void coherence_tick(struct coherence *node, uint64_t clock) {
  node->clock = clock;
  if (node->protocol->tick)
    node->protocol->tick(node);
}

bool coherence_awaits_clock(const struct coherence *node) {
  for (int i = 0; i < node->errand_count; i++)
    if (node->errands[i].wait_until > node->clock)
      return true;
  return node->protocol->publishes_by_clock && node->publishing > 0;
}

uint64_t coherence_visible_at(const struct coherence *node) {
  return node->visible_at;
}
