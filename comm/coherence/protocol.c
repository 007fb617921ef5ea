#include "comm/coherence/protocol.h"

#include "base/invariant.h"

struct line_place protocol_locate(const struct coherence *node, uint64_t line) {
  return node->options.port.locate(node->options.port.context, line);
}

int protocol_group_of(const struct coherence *node, int member) {
  return node->options.group_of ? node->options.group_of[member] : member;
}

/* Sends and counts one message. Returns whether it left this node. */
static bool emit(struct coherence *node, struct coherence_msg msg, enum side data) {
  msg.from = node->options.node;
  msg.has_data = data != SIDE_NONE;
  msg.dirty = data == SIDE_CACHE && protocol_copy(node, msg.line) >= COPY_MODIFIED;
  node->options.port.send(node->options.port.context, &msg, data);
  if (msg.to == msg.from)
    return false;
  node->counts.messages[msg.type]++;
  node->counts.between_groups +=
      protocol_group_of(node, msg.from) != protocol_group_of(node, msg.to);
  return true;
}

void protocol_send(struct coherence *node, struct coherence_msg msg, enum side data) {
  if (emit(node, msg, data))
    node->counts.bus_transactions++;
}

void protocol_notify(struct coherence *node, enum coherence_msg_type type, int to, uint64_t line,
                     enum side data) {
  protocol_send(node, (struct coherence_msg){.type = type, .to = to, .line = line}, data);
}

int protocol_broadcast(struct coherence *node, enum coherence_msg_type type, uint64_t line,
                       const int *members, int count, int except) {
  int sent = 0;
  bool left = false;
  for (int i = 0; i < count; i++) {
    int to = members ? members[i] : i;
    if (to == except)
      continue;
    left |= emit(node, (struct coherence_msg){.type = type, .to = to, .line = line}, SIDE_NONE);
    sent++;
  }
  node->counts.bus_transactions += left;
  return sent;
}

void protocol_store_data(struct coherence *node, uint64_t line, enum side side) {
  node->options.port.store_data(node->options.port.context, line, side);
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

static bool brings_line(enum coherence_msg_type request) {
  return request == COH_READ || request == COH_OWN;
}

void protocol_drop(struct coherence *node, uint64_t line) {
  if (protocol_copy(node, line) == COPY_NONE)
    return;
  const struct transaction *transaction = protocol_transaction(node, line);
  bool awaited = transaction && brings_line(transaction->type);
  protocol_set_copy(node, line, awaited ? COPY_AWAITED : COPY_NONE);
  if (!awaited && node->options.port.release)
    node->options.port.release(node->options.port.context, line);
}

static bool find_room(struct coherence *node, uint64_t line) {
  const struct coherence_port *port = &node->options.port;
  if (protocol_copy(node, line) != COPY_NONE)
    return true;
  if (port->reserve && !port->reserve(port->context, line))
    return false;
  protocol_set_copy(node, line, COPY_AWAITED);
  return true;
}

/* The transaction is opened first, or the evictions that make room could take the last one. */
bool protocol_begin(struct coherence *node, struct coherence_msg msg, enum side data) {
  if (node->transaction_count == COHERENCE_MAX_OPEN)
    return false;
  node->transactions[node->transaction_count++] =
      (struct transaction){.type = msg.type, .line = msg.line, .patch = msg.patch};
  if (brings_line(msg.type) && !find_room(node, msg.line)) {
    protocol_end(node, msg.line);
    return false;
  }
  msg.to = node->protocol->agent ? node->protocol->agent(node, msg.line)
                                 : protocol_locate(node, msg.line).home;
  msg.clock = node->clock;
  protocol_send(node, msg, data);
  return true;
}

struct transaction *protocol_transaction(const struct coherence *node, uint64_t line) {
  for (int i = 0; i < node->transaction_count; i++)
    if (node->transactions[i].line == line)
      return (struct transaction *)&node->transactions[i];
  return NULL;
}

struct transaction protocol_end(struct coherence *node, uint64_t line) {
  struct transaction *transaction = protocol_transaction(node, line);
  INVARIANT(transaction);
  struct transaction ended = *transaction;
  *transaction = node->transactions[--node->transaction_count];
  return ended;
}

void protocol_deliver_basic(struct coherence *node, const struct coherence_msg *msg) {
  switch (msg->type) {
  case COH_READ:
    protocol_notify(node, COH_DATA, msg->from, msg->line, SIDE_HOME);
    break;
  case COH_WRITE:
    protocol_apply(node, msg->line, SIDE_HOME, msg->patch);
    protocol_notify(node, COH_WRITTEN, msg->from, msg->line, SIDE_NONE);
    break;
  case COH_DATA:
    protocol_store_data(node, msg->line, SIDE_CACHE);
    protocol_set_copy(node, msg->line, COPY_SHARED);
    protocol_end(node, msg->line);
    node->options.port.filled(node->options.port.context, msg->line);
    break;
  case COH_WRITTEN:
    protocol_end(node, msg->line);
    break;
  default:
    INVARIANT_FAIL("a protocol got a coherence message of type %d, which it never sends",
                   (int)msg->type);
  }
}

bool protocol_write_through(struct coherence *node, uint64_t line, struct patch patch) {
  struct coherence_msg write = {.type = COH_WRITE, .line = line, .patch = patch};
  return protocol_begin(node, write, SIDE_NONE);
}

bool protocol_write_around(struct coherence *node, uint64_t line, struct patch patch) {
  bool begun = protocol_write_through(node, line, patch);
  if (begun)
    protocol_drop(node, line);
  return begun;
}

void *protocol_entry(const struct coherence *node, uint64_t line) {
  return node->entries + protocol_locate(node, line).home_index * node->entry_bytes;
}

bool protocol_entry_has(const uint8_t *entry, int bit) {
  return entry[bit / 8] >> bit % 8 & 1;
}

void protocol_entry_set(uint8_t *entry, int bit, bool value) {
  entry[bit / 8] = (uint8_t)((entry[bit / 8] & ~(1 << bit % 8)) | value << bit % 8);
}

STAILQ_HEAD(bucket, queued_request);

static uint64_t bucket_count(const struct request_queue *queue) {
  return (queue->capacity + 3) / 4;
}

/* A home's lines are often evenly spaced, so their numbers are mixed first. */
static struct bucket *bucket_of(const struct request_queue *queue, uint64_t line) {
  return &queue->buckets[(line * 0x9e3779b97f4a7c15 >> 32) % bucket_count(queue)];
}

void request_queue_allocate(struct request_queue *queue, uint64_t capacity, struct arena *arena) {
  *queue = (struct request_queue){.capacity = capacity};
  queue->pool = arena_alloc(arena, capacity, sizeof *queue->pool);
  queue->buckets = arena_alloc(arena, bucket_count(queue), sizeof *queue->buckets);
  request_queue_clear(queue);
}

void request_queue_clear(struct request_queue *queue) {
  for (uint64_t i = 0; queue->buckets && i < bucket_count(queue); i++)
    STAILQ_INIT(&queue->buckets[i]);
  queue->free_list = NULL;
  queue->used = 0;
}

void request_queue_add(struct request_queue *queue, enum coherence_msg_type type, int requester,
                       uint64_t line) {
  INVARIANT(queue->free_list || queue->used < queue->capacity);
  struct queued_request *request = queue->free_list;
  if (request)
    queue->free_list = STAILQ_NEXT(request, link);
  else
    request = &queue->pool[queue->used++];
  *request =
      (struct queued_request){.line = line, .type = type, .requester = requester, .holder = NOBODY};
  STAILQ_INSERT_TAIL(bucket_of(queue, line), request, link);
}

struct queued_request *request_queue_first(const struct request_queue *queue, uint64_t line) {
  struct queued_request *request = STAILQ_FIRST(bucket_of(queue, line));
  while (request && request->line != line)
    request = STAILQ_NEXT(request, link);
  return request;
}

void request_queue_remove(struct request_queue *queue, struct queued_request *request) {
  STAILQ_REMOVE(bucket_of(queue, request->line), request, queued_request, link);
  STAILQ_NEXT(request, link) = queue->free_list;
  queue->free_list = request;
}
