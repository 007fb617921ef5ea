/* MSI in two levels: caches snoop inside their group, and the home has a directory of groups. An
 * entry has a bit for each group that may have a copy, then one that says that the only such group
 * has modified it. The home and the caches are here, and between them is
 * comm/coherence/protocol_agent.h. */
#include "comm/coherence/protocol_agent.h"
#include "comm/coherence/protocol_msi.h"

static int modified_bit(const struct coherence *node) {
  return node->groups;
}

static void allocate(struct coherence *node, struct arena *arena) {
  agent_allocate(node, arena);
  node->entry_bytes = (uint64_t)modified_bit(node) / 8 + 1;
  msi_allocate_home(node, arena);
}

static int own_agent(const struct coherence *node, uint64_t line) {
  return agent_of(node, protocol_group_of(node, node->options.node), line);
}

static int probe(struct coherence *node, const struct turn *turn) {
  uint8_t *entry = protocol_entry(node, turn->line);
  bool reading = turn->type == NOTE_GROUP_READ;
  if (reading && !entry_has(entry, modified_bit(node)))
    return 0;
  int asking = turn->requester == NOBODY ? NOBODY : protocol_group_of(node, turn->requester);
  int sent = 0;
  for (int group = 0; group < node->groups; group++)
    if (group != asking && entry_has(entry, group)) {
      entry_set(entry, group, reading);
      protocol_tell(node, reading ? NOTE_GROUP_RECALL : NOTE_GROUP_INVALIDATE,
                    agent_of(node, group, turn->line), turn->line, SIDE_NONE);
      sent++;
    }
  return sent;
}

static void answer(struct coherence *node, const struct turn *turn) {
  uint8_t *entry = protocol_entry(node, turn->line);
  bool writing = turn->type == NOTE_GROUP_OWN;
  entry_set(entry, protocol_group_of(node, turn->requester), true);
  entry_set(entry, modified_bit(node), writing);
  protocol_tell(node, writing ? NOTE_GROUP_GRANT : NOTE_GROUP_DATA, turn->requester, turn->line,
                SIDE_HOME);
}

static const struct msi_home home = {probe, answer};

static bool publish(struct coherence *node, uint64_t line) {
  return msi_publish(node, &home, line);
}

/* It is never out of date: no other group is served until this one's agent has answered. */
static void take_writeback(struct coherence *node, const struct note *note) {
  protocol_keep(node, note->line, SIDE_HOME);
  entry_set(protocol_entry(node, note->line), modified_bit(node), false);
  if (note->requester != NOBODY)
    protocol_tell(node, NOTE_EVICTED, note->requester, note->line, SIDE_NONE);
}

/* A modified line outlasts an invalidation, since the agent will ask for it next. */
static void snoop(struct coherence *node, const struct note *note) {
  if (note->type == NOTE_INVALIDATE && protocol_copy(node, note->line) != COPY_MODIFIED)
    protocol_drop(node, note->line);
  bool held = protocol_copy(node, note->line) >= COPY_SHARED;
  protocol_tell(node, held ? NOTE_HELD : NOTE_ACK, note->from, note->line, SIDE_NONE);
}

/* The line may have been evicted since we said that we held it. */
static void supply(struct coherence *node, const struct note *note) {
  enum copy copy = protocol_copy(node, note->line);
  if (copy < COPY_SHARED) {
    protocol_tell(node, NOTE_ACK, note->from, note->line, SIDE_NONE);
    return;
  }
  struct note reply = {
      .type = NOTE_SUPPLY, .to = note->from, .line = note->line, .dirty = copy == COPY_MODIFIED};
  protocol_send(node, reply, SIDE_CACHE);
  if (note->type == NOTE_TRANSFER)
    protocol_drop(node, note->line);
  else
    protocol_set_copy(node, note->line, COPY_SHARED);
}

static void deliver(struct coherence *node, const struct note *note) {
  switch (note->type) {
  case NOTE_GROUP_READ:
  case NOTE_GROUP_OWN:
    msi_request(node, &home, note);
    break;
  case NOTE_GROUP_ACK:
    msi_probed(node, &home, note);
    break;
  case NOTE_GROUP_WRITEBACK:
    take_writeback(node, note);
    break;
  case NOTE_SNOOP:
  case NOTE_INVALIDATE:
    snoop(node, note);
    break;
  case NOTE_RECALL:
  case NOTE_TRANSFER:
    supply(node, note);
    break;
  case NOTE_DATA:
    protocol_fill(node, note->line);
    break;
  case NOTE_GRANT:
    msi_granted(node, note);
    break;
  case NOTE_EVICTED:
    protocol_end(node, note->line);
    break;
  default:
    agent_deliver(node, note);
  }
}

const struct protocol protocol_hierarchical = {
    .write = msi_write,
    .evict = msi_evict_to_bus,
    .deliver = deliver,
    .allocate = allocate,
    .agent = own_agent,
    .publish = publish,
};
