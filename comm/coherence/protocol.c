#include "comm/coherence/protocol.h"

#include <stddef.h>

struct line_place protocol_locate(const struct coherence *node, uint64_t line) {
  return node->options.port.locate(node->options.port.context, line);
}

int protocol_group_of(const struct coherence *node, int member) {
  return node->options.group_of ? node->options.group_of[member] : member;
}

/* Returns whether the note left this node. */
static bool emit(struct coherence *node, struct note note, enum side cargo) {
  note.from = node->options.node;
  note.laden = cargo != SIDE_NONE;
  node->options.port.send(node->options.port.context, &note, cargo);
  if (note.to == note.from)
    return false;
  node->counts.notes[note.type]++;
  node->counts.between_groups +=
      protocol_group_of(node, note.from) != protocol_group_of(node, note.to);
  return true;
}

void protocol_send(struct coherence *node, struct note note, enum side cargo) {
  if (emit(node, note, cargo))
    node->counts.bus_transactions++;
}

void protocol_tell(struct coherence *node, enum note_type type, int to, uint64_t line,
                   enum side cargo) {
  protocol_send(node, (struct note){.type = type, .to = to, .line = line}, cargo);
}

int protocol_broadcast(struct coherence *node, enum note_type type, uint64_t line,
                       const int *members, int count, int except) {
  int sent = 0;
  bool left = false;
  for (int i = 0; i < count; i++) {
    int to = members ? members[i] : i;
    if (to != except) {
      left |= emit(node, (struct note){.type = type, .to = to, .line = line}, SIDE_NONE);
      sent++;
    }
  }
  node->counts.bus_transactions += left;
  return sent;
}

void protocol_keep(struct coherence *node, uint64_t line, enum side side) {
  node->options.port.keep(node->options.port.context, line, side);
}

void protocol_apply(struct coherence *node, uint64_t line, enum side side, struct patch patch) {
  node->options.port.apply(node->options.port.context, line, side, patch);
}

enum copy protocol_copy(const struct coherence *node, uint64_t line) {
  uint64_t index = protocol_locate(node, line).cache_index;
  return index == NO_INDEX ? COPY_NONE : (enum copy)node->copies[index];
}

void protocol_set_copy(struct coherence *node, uint64_t line, enum copy copy) {
  node->copies[protocol_locate(node, line).cache_index] = (uint8_t)copy;
}

static bool brings_line(enum note_type request) {
  return request == NOTE_READ || request == NOTE_OWN;
}

void protocol_drop(struct coherence *node, uint64_t line) {
  if (protocol_copy(node, line) == COPY_NONE)
    return;
  const struct errand *errand = protocol_errand(node, line);
  bool awaited = errand && brings_line(errand->type);
  protocol_set_copy(node, line, awaited ? COPY_AWAITED : COPY_NONE);
  if (!awaited)
    node->options.port.release(node->options.port.context, line);
}

bool protocol_evict_silently(struct coherence *node, uint64_t line) {
  protocol_drop(node, line);
  return true;
}

static bool find_room(struct coherence *node, uint64_t line) {
  if (protocol_copy(node, line) != COPY_NONE)
    return true;
  if (!node->options.port.reserve(node->options.port.context, line))
    return false;
  protocol_set_copy(node, line, COPY_AWAITED);
  return true;
}

/* The errand is opened first, or the evictions that make room could take the last one. */
bool protocol_begin(struct coherence *node, struct note note, enum side cargo) {
  if (node->errand_count == COHERENCE_MAX_OPEN)
    return false;
  node->errands[node->errand_count++] =
      (struct errand){.type = note.type, .line = note.line, .patch = note.patch};
  if (brings_line(note.type) && !find_room(node, note.line)) {
    protocol_end(node, note.line);
    return false;
  }
  note.to = node->protocol->agent ? node->protocol->agent(node, note.line)
                                  : protocol_locate(node, note.line).home;
  note.clock = node->clock;
  protocol_send(node, note, cargo);
  return true;
}

struct errand *protocol_errand(struct coherence *node, uint64_t line) {
  for (int i = 0; i < node->errand_count; i++)
    if (node->errands[i].line == line)
      return &node->errands[i];
  return NULL;
}

struct errand protocol_end(struct coherence *node, uint64_t line) {
  struct errand *errand = protocol_errand(node, line), ended = *errand;
  *errand = node->errands[--node->errand_count];
  return ended;
}

void protocol_fill(struct coherence *node, uint64_t line) {
  protocol_keep(node, line, SIDE_CACHE);
  protocol_set_copy(node, line, COPY_SHARED);
  protocol_end(node, line);
  node->options.port.filled(node->options.port.context, line);
}

bool protocol_write_around(struct coherence *node, uint64_t line, struct patch patch) {
  if (!protocol_begin(node, (struct note){.type = NOTE_WRITE, .line = line, .patch = patch},
                      SIDE_NONE))
    return false;
  protocol_drop(node, line);
  return true;
}

void *protocol_entry(const struct coherence *node, uint64_t line) {
  return node->entries + protocol_locate(node, line).home_index * node->entry_bytes;
}

bool entry_has(const uint8_t *entry, int bit) {
  return entry[bit / 8] >> bit % 8 & 1;
}

void entry_set(uint8_t *entry, int bit, bool value) {
  entry[bit / 8] = (uint8_t)((entry[bit / 8] & ~(1 << bit % 8)) | value << bit % 8);
}
