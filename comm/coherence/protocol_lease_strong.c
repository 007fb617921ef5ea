/* The protocol `lease-strong`: a write waits until no lease on its line is left. Reads that come
 * meanwhile wait too, or they could extend the leases for ever. All clocks move together. */
#include "base/numbers.h"
#include "comm/coherence/protocol_lease.h"

/* The top two bits of an entry are flags. No lease is granted while one is set, so a publish needs
 * nothing but its flag, and any number of publishes can wait. */
#define WRITING (UINT64_C(1) << 63)
#define PUBLISHING (UINT64_C(1) << 62)

static uint64_t end_of(const uint64_t *entry) {
  return *entry & ~(WRITING | PUBLISHING);
}

/* Each blocked request is an open transaction of some cache. */
static void allocate(struct coherence *node, struct arena *arena) {
  uint64_t senders = node->options.home_lines ? (uint64_t)node->options.caches : 0;
  lease_allocate(node, arena);
  node->blocked = arena_take(arena, senders * COHERENCE_MAX_OPEN, sizeof *node->blocked);
}

static bool publish(struct coherence *node, uint64_t line) {
  uint64_t *entry = protocol_entry(node, line);
  if (end_of(entry) > node->clock && !(*entry & PUBLISHING)) {
    *entry |= PUBLISHING;
    node->publishing++;
  }
  return true;
}

/* A read that was blocked carries a clock that has since moved on. */
static void answer(struct coherence *node, const struct coherence_msg *msg) {
  if (msg->type == COH_READ)
    lease_grant(node, msg, max_u64(msg->clock, node->clock));
  else
    protocol_deliver_basic(node, msg);
}

static bool must_wait(const struct coherence *node, const struct coherence_msg *msg) {
  const uint64_t *entry = protocol_entry(node, msg->line);
  return msg->type == COH_READ ? *entry != end_of(entry) : end_of(entry) > node->clock;
}

static void block(struct coherence *node, const struct coherence_msg *msg) {
  uint64_t *entry = protocol_entry(node, msg->line);
  if (msg->type == COH_WRITE)
    *entry |= WRITING;
  node->blocked[node->blocked_count++] = *msg;
  protocol_send(node,
                (struct coherence_msg){
                    .type = COH_WAIT, .to = msg->from, .line = msg->line, .clock = end_of(entry)},
                SIDE_NONE);
}

static void answer_blocked(struct coherence *node, enum coherence_msg_type type) {
  uint64_t left = 0;
  for (uint64_t i = 0; i < node->blocked_count; i++) {
    if (node->blocked[i].type == type && !must_wait(node, &node->blocked[i]))
      answer(node, &node->blocked[i]);
    else
      node->blocked[left++] = node->blocked[i];
  }
  node->blocked_count = left;
}

/* All of a line's writes go before any of its reads, so that nothing is blocked twice. */
static void clock_moved(struct coherence *node) {
  uint64_t *entries = (uint64_t *)node->entries;
  lease_expire(node);
  for (uint64_t i = 0; i < node->options.home_lines; i++)
    if (entries[i] && end_of(&entries[i]) <= node->clock) {
      node->publishing -= (entries[i] & PUBLISHING) != 0;
      entries[i] = 0;
    }
  answer_blocked(node, COH_WRITE);
  answer_blocked(node, COH_READ);
}

static void deliver(struct coherence *node, const struct coherence_msg *msg) {
  switch (msg->type) {
  case COH_READ:
  case COH_WRITE:
    if (must_wait(node, msg))
      block(node, msg);
    else
      answer(node, msg);
    break;
  case COH_WAIT:
    protocol_transaction(node, msg->line)->wait_until = msg->clock;
    break;
  case COH_DATA:
    lease_fill(node, msg);
    break;
  default:
    protocol_deliver_basic(node, msg);
  }
}

const struct protocol protocol_lease_strong = {
    .publishes_by_clock = true,
    .write = protocol_write_around,
    .evict = protocol_evict_silently,
    .deliver = deliver,
    .allocate = allocate,
    .publish = publish,
    .clock_moved = clock_moved,
};
