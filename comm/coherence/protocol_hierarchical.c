/* The protocol `hierarchical`: MSI in two levels. Caches snoop inside their group, and the home has
 * a directory of groups. An entry has a bit for each group that may have a copy, and then a bit
 * that says that the only such group has modified it.
 *
 * For each line, one node of a group is its agent. The agent orders the group's bus, and is all
 * that the home sees of the group. It keeps nothing about a line between requests and passes data
 * on as it comes, so it need not be able to cache the line. */
#include "comm/coherence/msi_common.h"

/* ---- The agent ---- */

/* A counting sort. Each group is filled from its end, which leaves `starts` at its beginning. */
static void list_members(struct coherence *node) {
  for (int cache = 0; cache < node->options.caches; cache++)
    node->starts[protocol_group_of(node, cache)]++;
  for (int group = 0; group < node->groups; group++)
    node->starts[group + 1] += node->starts[group];
  for (int cache = node->options.caches - 1; cache >= 0; cache--)
    node->members[--node->starts[protocol_group_of(node, cache)]] = cache;
}

/* Each probe from a home is for some cache's transaction, or for one of that home's publishes. */
static void agent_allocate(struct coherence *node, struct arena *arena) {
  const struct coherence_options *options = &node->options;
  for (int other = 0; other < options->nodes; other++)
    if (protocol_group_of(node, other) >= node->groups)
      node->groups = protocol_group_of(node, other) + 1;
  node->starts = arena_alloc(arena, (uint64_t)node->groups + 1, sizeof *node->starts);
  node->members = arena_alloc(arena, (uint64_t)options->caches, sizeof *node->members);
  if (node->starts)
    list_members(node);
  uint64_t caches = (uint64_t)options->caches, nodes = (uint64_t)options->nodes;
  request_queue_allocate(&node->from_members, caches * COHERENCE_MAX_OPEN, arena);
  request_queue_allocate(&node->from_homes, (caches + nodes) * COHERENCE_MAX_OPEN, arena);
}

/* The agent of a group, which must have a cache. In the home's own group it is the home, which
 * saves a hop. In other groups the members share the work. */
static int agent_of(const struct coherence *node, int group, uint64_t line) {
  int home = protocol_locate(node, line).home;
  if (protocol_group_of(node, home) == group)
    return home;
  uint64_t size = (uint64_t)(node->starts[group + 1] - node->starts[group]);
  return node->members[node->starts[group] + (int)((line * 0x9e3779b97f4a7c15 >> 32) % size)];
}

static bool is_from_home(const struct queued_request *request) {
  return request->type == COH_GROUP_RECALL || request->type == COH_GROUP_INVALIDATE;
}

static bool leaves_copies(const struct queued_request *request) {
  return request->type == COH_READ || request->type == COH_GROUP_RECALL;
}

/* The request that has the bus, or is to have it next. The home's probe goes before the members'
 * requests, even one that has gone on to the home, since that may be queued there behind the
 * probe. */
static struct queued_request *current(const struct coherence *node, uint64_t line) {
  struct queued_request *from_member = request_queue_first(&node->from_members, line);
  struct queued_request *from_home = request_queue_first(&node->from_homes, line);
  bool on_bus = from_member &&
                (from_member->phase == REQUEST_PROBING || from_member->phase == REQUEST_FETCHING);
  return on_bus || !from_home ? from_member : from_home;
}

static void send_to_home(struct coherence *node, struct coherence_msg msg, enum side data) {
  msg.to = protocol_locate(node, msg.line).home;
  protocol_send(node, msg, data);
}

static void answer_home(struct coherence *node, struct queued_request *request, enum side data) {
  send_to_home(node, (struct coherence_msg){.type = COH_GROUP_ACK, .line = request->line}, data);
  request_queue_remove(&node->from_homes, request);
}

static void answer_member(struct coherence *node, struct queued_request *request) {
  protocol_notify(node, request->type == COH_READ ? COH_DATA : COH_GRANT, request->requester,
                  request->line, SIDE_MESSAGE);
  request_queue_remove(&node->from_members, request);
}

static void write_back(struct coherence *node, uint64_t line, int evicter) {
  send_to_home(
      node, (struct coherence_msg){.type = COH_GROUP_WRITEBACK, .requester = evicter, .line = line},
      SIDE_MESSAGE);
}

static void broadcast(struct coherence *node, struct queued_request *request) {
  const int *start = &node->starts[protocol_group_of(node, node->options.node)];
  request->phase = REQUEST_PROBING;
  request->awaited =
      protocol_broadcast(node, leaves_copies(request) ? COH_SNOOP : COH_INVALIDATE, request->line,
                         node->members + start[0], start[1] - start[0], request->requester);
}

/* An agent cannot keep the line, so it asks only one holder for it, and only after all have
 * answered. */
static void fetch(struct coherence *node, struct queued_request *request) {
  request->phase = REQUEST_FETCHING;
  request->awaited = 1;
  protocol_notify(node, leaves_copies(request) ? COH_RECALL : COH_TRANSFER, request->holder,
                  request->line, SIDE_NONE);
}

static void ask_home(struct coherence *node, struct queued_request *request) {
  enum coherence_msg_type type = request->type == COH_READ ? COH_GROUP_READ : COH_GROUP_OWN;
  request->phase = REQUEST_ASKING;
  request->awaited = 1;
  send_to_home(node, (struct coherence_msg){.type = type, .line = request->line}, SIDE_NONE);
}

static void serve(struct coherence *node, uint64_t line) {
  for (struct queued_request *request; (request = current(node, line)) && request->awaited == 0;) {
    if (request->phase == REQUEST_WAITING)
      broadcast(node, request);
    else if (request->phase == REQUEST_PROBING && request->holder != NOBODY)
      fetch(node, request);
    else if (is_from_home(request))
      answer_home(node, request, SIDE_NONE);
    else
      ask_home(node, request);
  }
}

static void handle_supply(struct coherence *node, struct queued_request *request,
                          const struct coherence_msg *msg) {
  if (is_from_home(request)) {
    answer_home(node, request, msg->dirty ? SIDE_MESSAGE : SIDE_NONE);
    return;
  }
  if (request->type == COH_OWN)
    node->counts.transfers++;
  else if (msg->dirty)
    write_back(node, msg->line, NOBODY);
  answer_member(node, request);
}

static void handle_answer(struct coherence *node, const struct coherence_msg *msg) {
  struct queued_request *request = current(node, msg->line);
  request->awaited--;
  if (msg->type == COH_HELD)
    request->holder = msg->from;
  if (msg->type == COH_SUPPLY)
    handle_supply(node, request, msg);
}

static void agent_deliver(struct coherence *node, const struct coherence_msg *msg) {
  switch (msg->type) {
  case COH_READ:
  case COH_OWN:
    request_queue_add(&node->from_members, msg->type, msg->from, msg->line);
    break;
  case COH_GROUP_RECALL:
  case COH_GROUP_INVALIDATE:
    request_queue_add(&node->from_homes, msg->type, NOBODY, msg->line);
    break;
  case COH_GROUP_DATA:
  case COH_GROUP_GRANT:
    answer_member(node, request_queue_first(&node->from_members, msg->line));
    break;
  case COH_EVICT:
    write_back(node, msg->line, msg->from);
    break;
  default:
    handle_answer(node, msg);
  }
  serve(node, msg->line);
}

/* ---- The home and the caches ---- */

static int modified_bit(const struct coherence *node) {
  return node->groups;
}

static void allocate(struct coherence *node, struct arena *arena) {
  agent_allocate(node, arena);
  node->entry_bytes = (uint64_t)modified_bit(node) / 8 + 1;
  msi_allocate(node, arena);
}

static int own_agent(const struct coherence *node, uint64_t line) {
  return agent_of(node, protocol_group_of(node, node->options.node), line);
}

static int probe(struct coherence *node, const struct queued_request *request) {
  uint8_t *entry = protocol_entry(node, request->line);
  bool reading = request->type == COH_GROUP_READ;
  if (reading && !protocol_entry_has(entry, modified_bit(node)))
    return 0;
  int asking = request->requester == NOBODY ? NOBODY : protocol_group_of(node, request->requester);
  int sent = 0;
  for (int group = 0; group < node->groups; group++)
    if (group != asking && protocol_entry_has(entry, group)) {
      protocol_entry_set(entry, group, reading);
      protocol_notify(node, reading ? COH_GROUP_RECALL : COH_GROUP_INVALIDATE,
                      agent_of(node, group, request->line), request->line, SIDE_NONE);
      sent++;
    }
  return sent;
}

static void answer(struct coherence *node, const struct queued_request *request) {
  uint8_t *entry = protocol_entry(node, request->line);
  bool writing = request->type == COH_GROUP_OWN;
  protocol_entry_set(entry, protocol_group_of(node, request->requester), true);
  protocol_entry_set(entry, modified_bit(node), writing);
  protocol_notify(node, writing ? COH_GROUP_GRANT : COH_GROUP_DATA, request->requester,
                  request->line, SIDE_HOME);
}

/* A write-back is never out of date: no other group is served until this one's agent has
 * answered. */
static void handle_writeback(struct coherence *node, const struct coherence_msg *msg) {
  protocol_store_data(node, msg->line, SIDE_HOME);
  protocol_entry_set(protocol_entry(node, msg->line), modified_bit(node), false);
  if (msg->requester != NOBODY)
    protocol_notify(node, COH_EVICTED, msg->requester, msg->line, SIDE_NONE);
}

/* A modified line outlasts an invalidation, since the agent will ask for it next. */
static void snoop(struct coherence *node, const struct coherence_msg *msg) {
  if (msg->type == COH_INVALIDATE && protocol_copy(node, msg->line) != COPY_MODIFIED)
    protocol_drop(node, msg->line);
  bool held = protocol_copy(node, msg->line) >= COPY_SHARED;
  protocol_notify(node, held ? COH_HELD : COH_ACK, msg->from, msg->line, SIDE_NONE);
}

/* The line may have been evicted since this cache said that it held it. */
static void supply(struct coherence *node, const struct coherence_msg *msg) {
  if (protocol_copy(node, msg->line) < COPY_SHARED)
    protocol_notify(node, COH_ACK, msg->from, msg->line, SIDE_NONE);
  else
    msi_supply(node, COH_SUPPLY, msg->from, msg->line, msg->type == COH_RECALL);
}

static void deliver(struct coherence *node, const struct coherence_msg *msg) {
  switch (msg->type) {
  case COH_GROUP_READ:
  case COH_GROUP_OWN:
  case COH_GROUP_ACK:
  case COH_DATA:
  case COH_GRANT:
  case COH_EVICTED:
    msi_deliver(node, msg);
    break;
  case COH_GROUP_WRITEBACK:
    handle_writeback(node, msg);
    break;
  case COH_SNOOP:
  case COH_INVALIDATE:
    snoop(node, msg);
    break;
  case COH_RECALL:
  case COH_TRANSFER:
    supply(node, msg);
    break;
  default:
    agent_deliver(node, msg);
  }
}

const struct protocol protocol_hierarchical = {
    .write = msi_write,
    .evict = msi_evict_to_bus,
    .deliver = deliver,
    .allocate = allocate,
    .agent = own_agent,
    .publish = msi_publish,
    .probe = probe,
    .answer = answer,
};
