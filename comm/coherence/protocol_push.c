/* Write-update. The home has a bit for each cache with a copy, and sends it every change. All
 * changes to a line pass through its home, so every copy goes through the same values. */
#include "comm/coherence/protocol.h"

static void allocate(struct coherence *node, struct arena *arena) {
  (void)arena;
  node->entry_bytes = ((uint64_t)node->options.caches + 7) / 8;
}

static void tell_sharers(struct coherence *node, struct note note, int except, enum side cargo) {
  const uint8_t *entry = protocol_entry(node, note.line);
  for (note.to = 0; note.to < node->options.caches; note.to++)
    if (note.to != except && entry_has(entry, note.to))
      protocol_send(node, note, cargo);
}

static bool publish(struct coherence *node, uint64_t line) {
  tell_sharers(node, (struct note){.type = NOTE_UPDATE, .line = line}, NOBODY, SIDE_HOME);
  return true;
}

static bool write_through(struct coherence *node, uint64_t line, struct patch patch) {
  return protocol_begin(node, (struct note){.type = NOTE_WRITE, .line = line, .patch = patch},
                        SIDE_NONE);
}

/* It needs no answer: changes that cross it find no copy, and a later read brings them along. */
static bool evict(struct coherence *node, uint64_t line) {
  protocol_tell(node, NOTE_EVICT, protocol_locate(node, line).home, line, SIDE_NONE);
  protocol_drop(node, line);
  return true;
}

/* The writer's own copy changes with the answer, which keeps the home's order. */
static void take_write(struct coherence *node, const struct note *note) {
  struct note change = {.type = NOTE_PATCH, .line = note->line, .patch = note->patch};
  protocol_apply(node, note->line, SIDE_HOME, note->patch);
  tell_sharers(node, change, note->from, SIDE_NONE);
  change.type = NOTE_WRITTEN;
  change.to = note->from;
  protocol_send(node, change, SIDE_NONE);
}

static void follow(struct coherence *node, const struct note *note) {
  if (protocol_copy(node, note->line) != COPY_SHARED)
    return;
  if (note->laden)
    protocol_keep(node, note->line, SIDE_CACHE);
  else
    protocol_apply(node, note->line, SIDE_CACHE, note->patch);
}

static void deliver(struct coherence *node, const struct note *note) {
  switch (note->type) {
  case NOTE_READ:
    entry_set(protocol_entry(node, note->line), note->from, true);
    protocol_tell(node, NOTE_DATA, note->from, note->line, SIDE_HOME);
    break;
  case NOTE_EVICT:
    entry_set(protocol_entry(node, note->line), note->from, false);
    break;
  case NOTE_WRITE:
    take_write(node, note);
    break;
  case NOTE_DATA:
    protocol_fill(node, note->line);
    break;
  case NOTE_WRITTEN:
    follow(node, note);
    protocol_end(node, note->line);
    break;
  case NOTE_UPDATE:
  case NOTE_PATCH:
    follow(node, note);
    break;
  default:
    break;
  }
}

const struct protocol protocol_push = {
    .objection = "updates are not acknowledged, so a writer cannot know when all have seen a store",
    .write = write_through,
    .evict = evict,
    .deliver = deliver,
    .allocate = allocate,
    .publish = publish,
};
