#include "tests/support/coherence_harness.h"

void harness_expect(struct harness *harness, bool condition, const char *violation) {
  if (!condition && !harness->violation)
    harness->violation = violation;
}

void harness_patch(struct contents *contents, struct patch patch) {
  contents->version++;
  contents->last = patch.value;
  contents->words[patch.offset] += patch.value;
}

static struct line_place locate(void *context, uint64_t line) {
  return ((struct harness_node *)context)->lines[line].place;
}

static struct contents *side_of(struct harness_node *node, uint64_t line, enum side side) {
  if (side == SIDE_CACHE) {
    harness_expect(node->harness, node->lines[line].has_copy,
                   "a cache used a line that it has not got");
    return &node->lines[line].copy;
  }
  harness_expect(node->harness,
                 side == SIDE_HOME && node->lines[line].place.home == node->machine.options.node,
                 "a node acted as another's home");
  return &node->harness->homes[line];
}

static struct contents delivered_data(struct harness *harness, uint64_t line) {
  bool there = harness->delivering && harness->delivering->msg.has_data &&
               harness->delivering->msg.line == line;
  harness_expect(harness, there, "the line did not come with the message being delivered");
  return there ? harness->delivering->data : (struct contents){0};
}

static void enqueue(struct harness *harness, struct packet *packet) {
  uint64_t *last_due = &harness->last_due[packet->msg.from][packet->msg.to];
  uint64_t delay = random_below(harness->random, random_below(harness->random, 8) ? 16 : 256);
  packet->due = *last_due = max_u64(*last_due, harness->now + delay);
  struct packet *before = TAILQ_LAST(&harness->in_flight, packets);
  while (before && before->due > packet->due)
    before = TAILQ_PREV(before, packets, link);
  if (before)
    TAILQ_INSERT_AFTER(&harness->in_flight, before, packet, link);
  else
    TAILQ_INSERT_HEAD(&harness->in_flight, packet, link);
}

static void send_msg(void *context, const struct coherence_msg *msg, enum side data) {
  struct harness_node *node = context;
  struct packet *packet = calloc(1, sizeof *packet);
  check(packet, "out of memory");
  packet->msg = *msg;
  if (data == SIDE_MESSAGE)
    packet->data = delivered_data(node->harness, msg->line);
  else if (data != SIDE_NONE)
    packet->data = *side_of(node, msg->line, data);
  if (data == SIDE_CACHE)
    harness_expect(node->harness, msg->dirty == coherence_is_modified(&node->machine, msg->line),
                   "a line that is being sent is wrongly said to be modified, or not to be");
  enqueue(node->harness, packet);
}

static void store_data(void *context, uint64_t line, enum side side) {
  struct harness_node *node = context;
  if (side == SIDE_CACHE)
    node->lines[line].has_copy = node->lines[line].has_room;
  *side_of(node, line, side) = delivered_data(node->harness, line);
}

static void apply(void *context, uint64_t line, enum side side, struct patch patch) {
  struct harness_node *node = context;
  harness_patch(side_of(node, line, side), patch);
  if (node->harness->applied)
    node->harness->applied(node->harness->context, node->machine.options.node, line, side, patch);
}

static void evict_one(struct harness_node *node) {
  uint64_t lines = (uint64_t)node->harness->options.lines;
  uint64_t first = random_below(node->harness->random, lines);
  for (uint64_t i = 0; i < lines; i++) {
    uint64_t line = (first + i) % lines;
    if (node->lines[line].has_room && coherence_evict(&node->machine, line))
      return;
  }
}

static bool is_full(const struct harness_node *node) {
  return node->rooms > 0 && node->rooms == node->harness->options.slots;
}

static bool reserve(void *context, uint64_t line) {
  struct harness_node *node = context;
  harness_expect(node->harness, !node->lines[line].has_room, "a line was given room twice");
  if (is_full(node))
    evict_one(node);
  if (is_full(node))
    return false;
  node->lines[line].has_room = true;
  node->rooms++;
  return true;
}

static void release(void *context, uint64_t line) {
  struct harness_node *node = context;
  harness_expect(node->harness, node->lines[line].has_room,
                 "a line gave up room that it had not got");
  node->lines[line].has_room = node->lines[line].has_copy = false;
  node->rooms--;
}

static void filled(void *context, uint64_t line) {
  struct harness_node *node = context;
  side_of(node, line, SIDE_CACHE);
  if (node->harness->filled)
    node->harness->filled(node->harness->context, node->machine.options.node, line);
}

static void allocate_node(struct harness *harness, int index) {
  const struct harness_options *plan = &harness->options;
  struct harness_node *node = &harness->nodes[index];
  struct coherence_options options = {
      .protocol = plan->protocol,
      .node = index,
      .nodes = plan->nodes,
      .caches = plan->caches,
      .group_of = plan->group_of,
      .lease = plan->lease,
      .port = {node, locate, send_msg, store_data, apply, reserve, release, filled}};
  uint64_t homed[HARNESS_NODES] = {0};
  for (int line = 0; line < plan->lines; line++) {
    bool cached = index < plan->caches && !plan->barred[index][line];
    node->lines[line].place = (struct line_place){plan->home_of[line], homed[plan->home_of[line]]++,
                                                  cached ? options.cache_lines++ : NO_INDEX};
  }
  options.home_lines = homed[index];
  node->harness = harness;
  coherence_allocate(&node->machine, &options, &harness->arena);
}

struct harness *harness_open(const struct harness_options *options, struct random *random) {
  struct harness *harness = calloc(1, sizeof *harness);
  struct error error;
  check(harness, "out of memory");
  harness->options = *options;
  harness->random = random;
  TAILQ_INIT(&harness->in_flight);
  for (int node = 0; node < options->nodes; node++)
    allocate_node(harness, node);
  assert_ok(arena_map(&harness->arena, false, &error));
  for (int node = 0; node < options->nodes; node++)
    allocate_node(harness, node);
  return harness;
}

static void drop_packets(struct harness *harness) {
  for (struct packet *packet = TAILQ_FIRST(&harness->in_flight), *next; packet; packet = next) {
    next = TAILQ_NEXT(packet, link);
    free(packet);
  }
  TAILQ_INIT(&harness->in_flight);
}

void harness_close(struct harness *harness) {
  drop_packets(harness);
  arena_unmap(&harness->arena);
  free(harness);
}

static bool fits(const struct request_queue *queue) {
  return queue->used <= queue->capacity;
}

uint64_t harness_deliver(struct harness *harness) {
  struct packet *first = TAILQ_FIRST(&harness->in_flight), packet = *first;
  struct coherence *machine = &harness->nodes[packet.msg.to].machine;
  TAILQ_REMOVE(&harness->in_flight, first, link);
  free(first);
  harness->now = packet.due;
  harness->delivering = &packet;
  coherence_deliver(machine, &packet.msg);
  harness->delivering = NULL;
  harness_expect(harness,
                 fits(&machine->requests) && fits(&machine->from_members) &&
                     fits(&machine->from_homes),
                 "a queue overflowed");
  return packet.msg.line;
}

bool harness_is_quiet(const struct harness *harness) {
  return TAILQ_EMPTY(&harness->in_flight);
}

void harness_deliver_all(struct harness *harness) {
  while (!harness_is_quiet(harness))
    harness_deliver(harness);
}

void harness_advance_clocks(struct harness *harness) {
  for (int node = 0; node < harness->options.nodes; node++)
    coherence_set_clock(&harness->nodes[node].machine, harness->nodes[node].machine.clock + 1);
}

void harness_reset(struct harness *harness) {
  drop_packets(harness);
  for (struct harness_node *node = harness->nodes; node < harness->nodes + harness->options.nodes;
       node++) {
    coherence_reset(&node->machine);
    for (int line = 0; line < harness->options.lines; line++)
      node->lines[line].has_room = node->lines[line].has_copy = false;
    node->rooms = 0;
  }
}
