/* MSI with a directory. An entry has a bit for each cache with a copy, then one that says that the
 * only such cache has modified it.
 *
 * Everything passes through the home but a transfer, which goes straight from one owner to the
 * next. The home does not wait for it, so a claim may reach the new owner before the line does. */
#include "comm/coherence/protocol_msi.h"

static int modified_bit(const struct coherence *node) {
  return node->options.caches;
}

static void allocate(struct coherence *node, struct arena *arena) {
  node->entry_bytes = (uint64_t)modified_bit(node) / 8 + 1;
  msi_allocate_home(node, arena);
}

static int owner_in(const uint8_t *entry) {
  int owner = 0;
  while (!entry_has(entry, owner))
    owner++;
  return owner;
}

static int invalidate_others(struct coherence *node, uint8_t *entry, const struct turn *turn) {
  int sent = 0;
  for (int cache = 0; cache < node->options.caches; cache++)
    if (cache != turn->requester && entry_has(entry, cache)) {
      entry_set(entry, cache, false);
      protocol_tell(node, NOTE_INVALIDATE, cache, turn->line, SIDE_NONE);
      sent++;
    }
  return sent;
}

static int probe(struct coherence *node, const struct turn *turn) {
  uint8_t *entry = protocol_entry(node, turn->line);
  if (!entry_has(entry, modified_bit(node)))
    return turn->type == NOTE_READ ? 0 : invalidate_others(node, entry, turn);
  if (turn->type != NOTE_READ)
    return 0;
  protocol_tell(node, NOTE_RECALL, owner_in(entry), turn->line, SIDE_NONE);
  return 1;
}

static void answer(struct coherence *node, const struct turn *turn) {
  uint8_t *entry = protocol_entry(node, turn->line);
  if (turn->type == NOTE_READ) {
    protocol_tell(node, NOTE_DATA, turn->requester, turn->line, SIDE_HOME);
  } else if (entry_has(entry, modified_bit(node))) {
    struct note claim = {.type = NOTE_TRANSFER,
                         .to = owner_in(entry),
                         .requester = turn->requester,
                         .line = turn->line};
    entry_set(entry, claim.to, false);
    protocol_send(node, claim, SIDE_NONE);
  } else {
    protocol_tell(node, NOTE_GRANT, turn->requester, turn->line,
                  entry_has(entry, turn->requester) ? SIDE_NONE : SIDE_HOME);
  }
  entry_set(entry, turn->requester, true);
  entry_set(entry, modified_bit(node), turn->type == NOTE_OWN);
}

static const struct msi_home home = {probe, answer};

static bool publish(struct coherence *node, uint64_t line) {
  return msi_publish(node, &home, line);
}

/* If a transfer crossed the eviction, the line has a new owner and this cargo is out of date. */
static void take_eviction(struct coherence *node, const struct note *note) {
  uint8_t *entry = protocol_entry(node, note->line);
  if (note->laden && entry_has(entry, note->from)) {
    protocol_keep(node, note->line, SIDE_HOME);
    entry_set(entry, modified_bit(node), false);
  }
  entry_set(entry, note->from, false);
  protocol_tell(node, NOTE_EVICTED, note->from, note->line, SIDE_NONE);
}

static bool evict(struct coherence *node, uint64_t line) {
  bool dirty = protocol_copy(node, line) == COPY_MODIFIED;
  if (!protocol_begin(node, (struct note){.type = NOTE_EVICT, .line = line, .dirty = dirty},
                      dirty ? SIDE_CACHE : SIDE_NONE))
    return false;
  if (dirty)
    protocol_set_copy(node, line, COPY_LEAVING);
  else
    protocol_drop(node, line);
  return true;
}

/* One claim is all that can be deferred: after it the home is waiting, or knows another owner. */
static void meet_claim(struct coherence *node, const struct note *claim) {
  enum copy copy = protocol_copy(node, claim->line);
  if (copy < COPY_MODIFIED) {
    struct errand *errand = protocol_errand(node, claim->line);
    errand->deferred = *claim;
    errand->has_deferred = true;
    return;
  }
  bool transfer = claim->type == NOTE_TRANSFER;
  struct note reply = {.type = transfer ? NOTE_GRANT : NOTE_WRITEBACK,
                       .to = transfer ? claim->requester : claim->from,
                       .line = claim->line,
                       .dirty = true};
  protocol_send(node, reply, SIDE_CACHE);
  node->counts.transfers += transfer;
  if (transfer || copy == COPY_LEAVING)
    protocol_drop(node, claim->line);
  else
    protocol_set_copy(node, claim->line, COPY_SHARED);
}

static void take_grant(struct coherence *node, const struct note *note) {
  struct errand errand = msi_granted(node, note);
  if (errand.has_deferred)
    meet_claim(node, &errand.deferred);
}

static void deliver(struct coherence *node, const struct note *note) {
  switch (note->type) {
  case NOTE_READ:
  case NOTE_OWN:
    msi_request(node, &home, note);
    break;
  case NOTE_ACK:
  case NOTE_WRITEBACK:
    msi_probed(node, &home, note);
    break;
  case NOTE_EVICT:
    take_eviction(node, note);
    break;
  case NOTE_DATA:
    protocol_fill(node, note->line);
    break;
  case NOTE_GRANT:
    take_grant(node, note);
    break;
  case NOTE_INVALIDATE:
    protocol_drop(node, note->line);
    protocol_tell(node, NOTE_ACK, note->from, note->line, SIDE_NONE);
    break;
  case NOTE_RECALL:
  case NOTE_TRANSFER:
    meet_claim(node, note);
    break;
  case NOTE_EVICTED:
    protocol_end(node, note->line);
    protocol_drop(node, note->line);
    break;
  default:
    break;
  }
}

const struct protocol protocol_directory = {
    .write = msi_write,
    .evict = evict,
    .deliver = deliver,
    .allocate = allocate,
    .publish = publish,
};
