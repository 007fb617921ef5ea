#include "comm/coherence/protocol_msi.h"

/* Every request is an errand of some cache until it is answered, or else one of our publishes. */
void msi_allocate_home(struct coherence *node, struct arena *arena) {
  uint64_t senders = node->options.home_lines ? (uint64_t)node->options.caches + 1 : 0;
  queue_allocate(&node->requests, senders * COHERENCE_MAX_OPEN, arena);
}

static void serve(struct coherence *node, const struct msi_home *home, uint64_t line) {
  for (struct turn *turn; (turn = queue_first(&node->requests, line));) {
    if (turn->stage == STAGE_WAITING) {
      turn->stage = STAGE_PROBING;
      turn->awaited = home->probe(node, turn);
    }
    if (turn->awaited > 0)
      return;
    if (turn->type == NOTE_INVALIDATE)
      node->publishing--;
    else
      home->answer(node, turn);
    queue_remove(&node->requests, turn);
  }
}

void msi_request(struct coherence *node, const struct msi_home *home, const struct note *note) {
  queue_add(&node->requests, note->type, note->from, note->line);
  serve(node, home, note->line);
}

bool msi_publish(struct coherence *node, const struct msi_home *home, uint64_t line) {
  if (node->publishing == COHERENCE_MAX_OPEN)
    return false;
  node->publishing++;
  queue_add(&node->requests, NOTE_INVALIDATE, NOBODY, line);
  serve(node, home, line);
  return true;
}

void msi_probed(struct coherence *node, const struct msi_home *home, const struct note *note) {
  struct turn *turn = queue_first(&node->requests, note->line);
  if (note->laden) {
    protocol_keep(node, note->line, SIDE_HOME);
    node->counts.transfers += turn->type == NOTE_OWN || turn->type == NOTE_GROUP_OWN;
  }
  turn->awaited--;
  serve(node, home, note->line);
}

bool msi_write(struct coherence *node, uint64_t line, struct patch patch) {
  if (protocol_copy(node, line) != COPY_MODIFIED)
    return protocol_begin(node, (struct note){.type = NOTE_OWN, .line = line, .patch = patch},
                          SIDE_NONE);
  protocol_apply(node, line, SIDE_CACHE, patch);
  return true;
}

struct errand msi_granted(struct coherence *node, const struct note *note) {
  protocol_set_copy(node, note->line, COPY_MODIFIED);
  if (note->laden)
    protocol_keep(node, note->line, SIDE_CACHE);
  struct errand errand = protocol_end(node, note->line);
  protocol_apply(node, note->line, SIDE_CACHE, errand.patch);
  return errand;
}

bool msi_evict_to_bus(struct coherence *node, uint64_t line) {
  if (protocol_copy(node, line) == COPY_MODIFIED &&
      !protocol_begin(node, (struct note){.type = NOTE_EVICT, .line = line, .dirty = true},
                      SIDE_CACHE))
    return false;
  protocol_drop(node, line);
  return true;
}
