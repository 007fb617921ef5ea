#include "tests/support/coherence_harness.h"

void rig_expect(struct rig *rig, bool condition, const char *objection) {
  if (!condition && !rig->objection)
    rig->objection = objection;
}

void rig_patch(struct contents *contents, struct patch patch) {
  contents->version++;
  contents->last = patch.value;
  contents->words[patch.offset] += patch.value;
}

static struct line_place locate(void *context, uint64_t line) {
  return ((struct rig_node *)context)->lines[line].place;
}

static struct contents *side_of(struct rig_node *node, uint64_t line, enum side side) {
  if (side == SIDE_CACHE) {
    rig_expect(node->rig, node->lines[line].has_copy, "a cache used a line that it has not got");
    return &node->lines[line].copy;
  }
  rig_expect(node->rig,
             side == SIDE_HOME && node->lines[line].place.home == node->machine.options.node,
             "a node acted as another's home");
  return &node->rig->homes[line];
}

static struct contents cargo_in_hand(struct rig *rig, uint64_t line) {
  bool there = rig->in_hand && rig->in_hand->note.laden && rig->in_hand->note.line == line;
  rig_expect(rig, there, "the line did not come with the note in hand");
  return there ? rig->in_hand->cargo : (struct contents){0};
}

static void launch(struct rig *rig, struct parcel *parcel) {
  uint64_t *last_due = &rig->last_due[parcel->note.from][parcel->note.to];
  uint64_t delay = random_below(rig->random, random_below(rig->random, 8) ? 16 : 256);
  parcel->due = *last_due = max_u64(*last_due, rig->now + delay);
  struct parcel *before = TAILQ_LAST(&rig->flying, parcels);
  while (before && before->due > parcel->due)
    before = TAILQ_PREV(before, parcels, link);
  if (before)
    TAILQ_INSERT_AFTER(&rig->flying, before, parcel, link);
  else
    TAILQ_INSERT_HEAD(&rig->flying, parcel, link);
}

static void send_note(void *context, const struct note *note, enum side cargo) {
  struct rig_node *node = context;
  struct parcel *parcel = calloc(1, sizeof *parcel);
  check(parcel, "out of memory");
  parcel->note = *note;
  if (cargo == SIDE_RELAY)
    parcel->cargo = cargo_in_hand(node->rig, note->line);
  else if (cargo != SIDE_NONE)
    parcel->cargo = *side_of(node, note->line, cargo);
  if (cargo == SIDE_CACHE)
    rig_expect(node->rig, note->dirty == coherence_is_modified(&node->machine, note->line),
               "a line that is being sent is wrongly said to be modified, or not to be");
  launch(node->rig, parcel);
}

static void keep_cargo(void *context, uint64_t line, enum side side) {
  struct rig_node *node = context;
  if (side == SIDE_CACHE)
    node->lines[line].has_copy = node->lines[line].has_room;
  *side_of(node, line, side) = cargo_in_hand(node->rig, line);
}

static void apply(void *context, uint64_t line, enum side side, struct patch patch) {
  struct rig_node *node = context;
  rig_patch(side_of(node, line, side), patch);
  if (node->rig->applied)
    node->rig->applied(node->rig->context, node->machine.options.node, line, side, patch);
}

static void evict_one(struct rig_node *node) {
  uint64_t lines = (uint64_t)node->rig->options.lines;
  uint64_t first = random_below(node->rig->random, lines);
  for (uint64_t i = 0; i < lines; i++) {
    uint64_t line = (first + i) % lines;
    if (node->lines[line].has_room && coherence_evict(&node->machine, line))
      return;
  }
}

static bool is_full(const struct rig_node *node) {
  return node->rooms > 0 && node->rooms == node->rig->options.slots;
}

static bool reserve(void *context, uint64_t line) {
  struct rig_node *node = context;
  rig_expect(node->rig, !node->lines[line].has_room, "a line was given room twice");
  if (is_full(node))
    evict_one(node);
  if (is_full(node))
    return false;
  node->lines[line].has_room = true;
  node->rooms++;
  return true;
}

static void release(void *context, uint64_t line) {
  struct rig_node *node = context;
  rig_expect(node->rig, node->lines[line].has_room, "a line gave up room that it had not got");
  node->lines[line].has_room = node->lines[line].has_copy = false;
  node->rooms--;
}

static void filled(void *context, uint64_t line) {
  struct rig_node *node = context;
  side_of(node, line, SIDE_CACHE);
  if (node->rig->filled)
    node->rig->filled(node->rig->context, node->machine.options.node, line);
}

static void allocate_node(struct rig *rig, int index) {
  const struct rig_options *plan = &rig->options;
  struct rig_node *node = &rig->nodes[index];
  struct coherence_options options = {
      .protocol = plan->protocol,
      .node = index,
      .nodes = plan->nodes,
      .caches = plan->caches,
      .group_of = plan->group_of,
      .lease = plan->lease,
      .port = {node, locate, send_note, keep_cargo, apply, reserve, release, filled}};
  uint64_t homed[RIG_NODES] = {0};
  for (int line = 0; line < plan->lines; line++) {
    bool cached = index < plan->caches && !plan->barred[index][line];
    node->lines[line].place = (struct line_place){plan->home_of[line], homed[plan->home_of[line]]++,
                                                  cached ? options.cache_lines++ : NO_INDEX};
  }
  options.home_lines = homed[index];
  node->rig = rig;
  coherence_allocate(&node->machine, &options, &rig->arena);
}

struct rig *rig_open(const struct rig_options *options, struct random *random) {
  struct rig *rig = calloc(1, sizeof *rig);
  struct error error;
  check(rig, "out of memory");
  rig->options = *options;
  rig->random = random;
  TAILQ_INIT(&rig->flying);
  for (int node = 0; node < options->nodes; node++)
    allocate_node(rig, node);
  assert_ok(arena_map(&rig->arena, false, &error));
  for (int node = 0; node < options->nodes; node++)
    allocate_node(rig, node);
  return rig;
}

static void drop_parcels(struct rig *rig) {
  for (struct parcel *parcel = TAILQ_FIRST(&rig->flying), *next; parcel; parcel = next) {
    next = TAILQ_NEXT(parcel, link);
    free(parcel);
  }
  TAILQ_INIT(&rig->flying);
}

void rig_close(struct rig *rig) {
  drop_parcels(rig);
  arena_unmap(&rig->arena);
  free(rig);
}

static bool fits(const struct queue *queue) {
  return queue->used <= queue->capacity;
}

uint64_t rig_deliver(struct rig *rig) {
  struct parcel *first = TAILQ_FIRST(&rig->flying), parcel = *first;
  struct coherence *machine = &rig->nodes[parcel.note.to].machine;
  TAILQ_REMOVE(&rig->flying, first, link);
  free(first);
  rig->now = parcel.due;
  rig->in_hand = &parcel;
  coherence_deliver(machine, &parcel.note);
  rig->in_hand = NULL;
  rig_expect(rig,
             fits(&machine->requests) && fits(&machine->from_members) && fits(&machine->from_homes),
             "a queue overflowed");
  return parcel.note.line;
}

bool rig_is_quiet(const struct rig *rig) {
  return TAILQ_EMPTY(&rig->flying);
}

void rig_settle(struct rig *rig) {
  while (!rig_is_quiet(rig))
    rig_deliver(rig);
}

void rig_tick(struct rig *rig) {
  for (int node = 0; node < rig->options.nodes; node++)
    coherence_tick(&rig->nodes[node].machine, rig->nodes[node].machine.clock + 1);
}

void rig_reset(struct rig *rig) {
  drop_parcels(rig);
  for (struct rig_node *node = rig->nodes; node < rig->nodes + rig->options.nodes; node++) {
    coherence_reset(&node->machine);
    for (int line = 0; line < rig->options.lines; line++)
      node->lines[line].has_room = node->lines[line].has_copy = false;
    node->rooms = 0;
  }
}
