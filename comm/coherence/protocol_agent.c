#include "comm/coherence/protocol_agent.h"

#include <stddef.h>

/* A counting sort. Each group is filled from its end, which leaves `starts` at its beginning. */
static void list_members(struct coherence *node) {
  for (int cache = 0; cache < node->options.caches; cache++)
    node->starts[protocol_group_of(node, cache)]++;
  for (int group = 0; group < node->groups; group++)
    node->starts[group + 1] += node->starts[group];
  for (int cache = node->options.caches - 1; cache >= 0; cache--)
    node->members[--node->starts[protocol_group_of(node, cache)]] = cache;
}

/* A home's probe is for some cache's errand, or for one of that home's publishes. */
void agent_allocate(struct coherence *node, struct arena *arena) {
  const struct coherence_options *options = &node->options;
  for (int other = 0; other < options->nodes; other++)
    if (protocol_group_of(node, other) >= node->groups)
      node->groups = protocol_group_of(node, other) + 1;
  node->starts = arena_take(arena, (uint64_t)node->groups + 1, sizeof *node->starts);
  node->members = arena_take(arena, (uint64_t)options->caches, sizeof *node->members);
  if (node->starts)
    list_members(node);
  uint64_t caches = (uint64_t)options->caches, nodes = (uint64_t)options->nodes;
  queue_allocate(&node->from_members, caches * COHERENCE_MAX_OPEN, arena);
  queue_allocate(&node->from_homes, (caches + nodes) * COHERENCE_MAX_OPEN, arena);
}

/* In its own group the home is the agent, which saves a hop. Elsewhere members share the work. */
int agent_of(const struct coherence *node, int group, uint64_t line) {
  int home = protocol_locate(node, line).home;
  if (protocol_group_of(node, home) == group)
    return home;
  uint64_t size = (uint64_t)(node->starts[group + 1] - node->starts[group]);
  return node->members[node->starts[group] + (int)((line * 0x9e3779b97f4a7c15 >> 32) % size)];
}

static bool is_from_home(const struct turn *turn) {
  return turn->type == NOTE_GROUP_RECALL || turn->type == NOTE_GROUP_INVALIDATE;
}

static bool leaves_copies(const struct turn *turn) {
  return turn->type == NOTE_READ || turn->type == NOTE_GROUP_RECALL;
}

/* The turn that has the bus, or is to have it next. The home's probe goes before members' requests,
 * even one that has gone on to the home, since that may be waiting there behind the probe. */
static struct turn *current(const struct coherence *node, uint64_t line) {
  struct turn *request = queue_first(&node->from_members, line);
  struct turn *probe = queue_first(&node->from_homes, line);
  bool on_bus = request && (request->stage == STAGE_PROBING || request->stage == STAGE_FETCHING);
  return on_bus || !probe ? request : probe;
}

static void tell_home(struct coherence *node, struct note note, enum side cargo) {
  note.to = protocol_locate(node, note.line).home;
  note.dirty = cargo != SIDE_NONE;
  protocol_send(node, note, cargo);
}

static void answer_home(struct coherence *node, struct turn *turn, enum side cargo) {
  tell_home(node, (struct note){.type = NOTE_GROUP_ACK, .line = turn->line}, cargo);
  queue_remove(&node->from_homes, turn);
}

static void answer_member(struct coherence *node, struct turn *turn) {
  protocol_tell(node, turn->type == NOTE_READ ? NOTE_DATA : NOTE_GRANT, turn->requester, turn->line,
                SIDE_RELAY);
  queue_remove(&node->from_members, turn);
}

static void write_back(struct coherence *node, uint64_t line, int evicter) {
  tell_home(node, (struct note){.type = NOTE_GROUP_WRITEBACK, .requester = evicter, .line = line},
            SIDE_RELAY);
}

static void broadcast(struct coherence *node, struct turn *turn) {
  const int *start = &node->starts[protocol_group_of(node, node->options.node)];
  turn->stage = STAGE_PROBING;
  turn->awaited =
      protocol_broadcast(node, leaves_copies(turn) ? NOTE_SNOOP : NOTE_INVALIDATE, turn->line,
                         node->members + start[0], start[1] - start[0], turn->requester);
}

/* Only one holder is asked for the line, and only once all have answered: it cannot be kept. */
static void fetch(struct coherence *node, struct turn *turn) {
  turn->stage = STAGE_FETCHING;
  turn->awaited = 1;
  protocol_tell(node, leaves_copies(turn) ? NOTE_RECALL : NOTE_TRANSFER, turn->holder, turn->line,
                SIDE_NONE);
}

static void ask_home(struct coherence *node, struct turn *turn) {
  enum note_type type = turn->type == NOTE_READ ? NOTE_GROUP_READ : NOTE_GROUP_OWN;
  turn->stage = STAGE_ASKING;
  turn->awaited = 1;
  tell_home(node, (struct note){.type = type, .line = turn->line}, SIDE_NONE);
}

static void serve(struct coherence *node, uint64_t line) {
  for (struct turn *turn; (turn = current(node, line)) && turn->awaited == 0;) {
    if (turn->stage == STAGE_WAITING)
      broadcast(node, turn);
    else if (turn->stage == STAGE_PROBING && turn->holder != NOBODY)
      fetch(node, turn);
    else if (is_from_home(turn))
      answer_home(node, turn, SIDE_NONE);
    else
      ask_home(node, turn);
  }
}

static void take_supply(struct coherence *node, struct turn *turn, const struct note *note) {
  if (is_from_home(turn)) {
    answer_home(node, turn, note->dirty ? SIDE_RELAY : SIDE_NONE);
    return;
  }
  if (turn->type == NOTE_OWN)
    node->counts.transfers++;
  else if (note->dirty)
    write_back(node, note->line, NOBODY);
  answer_member(node, turn);
}

static void take_answer(struct coherence *node, const struct note *note) {
  struct turn *turn = current(node, note->line);
  turn->awaited--;
  if (note->type == NOTE_HELD)
    turn->holder = note->from;
  if (note->type == NOTE_SUPPLY)
    take_supply(node, turn, note);
}

void agent_deliver(struct coherence *node, const struct note *note) {
  switch (note->type) {
  case NOTE_READ:
  case NOTE_OWN:
    queue_add(&node->from_members, note->type, note->from, note->line);
    break;
  case NOTE_GROUP_RECALL:
  case NOTE_GROUP_INVALIDATE:
    queue_add(&node->from_homes, note->type, NOBODY, note->line);
    break;
  case NOTE_GROUP_DATA:
  case NOTE_GROUP_GRANT:
    answer_member(node, queue_first(&node->from_members, note->line));
    break;
  case NOTE_EVICT:
    write_back(node, note->line, note->from);
    break;
  default:
    take_answer(node, note);
  }
  serve(node, note->line);
}
