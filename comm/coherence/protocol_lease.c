/* The two lease protocols, also known as temporal coherence. A copy expires by itself when the
 * cache's clock reaches the end of its lease. So a home's entry for a line is only the time at
 * which its last lease ends. */
#include "base/numbers.h"
#include "comm/coherence/protocol.h"

struct lease {
  uint64_t line, end;
};

static void lease_allocate(struct coherence *node, struct arena *arena) {
  node->entry_bytes = sizeof(uint64_t);
  node->leases = arena_alloc(arena, node->options.cache_lines, sizeof *node->leases);
}

static void reply(struct coherence *node, const struct coherence_msg *request,
                  enum coherence_msg_type type, uint64_t clock) {
  struct coherence_msg msg = {
      .type = type, .to = request->from, .line = request->line, .clock = clock};
  protocol_send(node, msg, type == COH_DATA ? SIDE_HOME : SIDE_NONE);
}

/* Answers a read with a lease that starts at `clock`, and extends the line's entry to cover it. */
static void lease_grant(struct coherence *node, const struct coherence_msg *read, uint64_t clock) {
  uint64_t *last_end = protocol_entry(node, read->line);
  uint64_t end = clock + node->options.lease;
  *last_end = max_u64(*last_end, end);
  reply(node, read, COH_DATA, end);
}

/* Handles a home's reply to this node's cache. A lease may end on its way here, but the read that
 * asked for the line is still answered. */
static void lease_handle_reply(struct coherence *node, const struct coherence_msg *msg) {
  if (msg->type == COH_WAIT) {
    protocol_transaction(node, msg->line)->wait_until = msg->clock;
    return;
  }
  protocol_deliver_basic(node, msg);
  if (msg->type == COH_WRITTEN)
    node->visible_at = max_u64(node->visible_at, msg->clock);
  else if (msg->clock <= node->clock)
    protocol_drop(node, msg->line);
  else
    node->leases[protocol_locate(node, msg->line).cache_index] =
        (struct lease){msg->line, msg->clock};
}

static void lease_expire(struct coherence *node) {
  for (uint64_t i = 0; i < node->options.cache_lines; i++)
    if (node->copies[i] == COPY_SHARED && node->leases[i].end <= node->clock)
      protocol_drop(node, node->leases[i].line);
}

/* ---- `lease-strong`: a write waits until no lease on its line is left. Reads that come meanwhile
 * wait too, or they could extend the leases for ever. All clocks move together. ---- */

/* The top two bits of an entry are flags. No lease is granted while one is set, so a publish needs
 * nothing but its flag, and any number of publishes can wait. */
#define WRITING (UINT64_C(1) << 63)
#define PUBLISHING (UINT64_C(1) << 62)

static uint64_t end_of(const uint64_t *entry) {
  return *entry & ~(WRITING | PUBLISHING);
}

/* Each blocked request is an open transaction of some cache. */
static void strong_allocate(struct coherence *node, struct arena *arena) {
  uint64_t senders = node->options.home_lines ? (uint64_t)node->options.caches : 0;
  lease_allocate(node, arena);
  node->blocked = arena_alloc(arena, senders * COHERENCE_MAX_OPEN, sizeof *node->blocked);
}

static bool strong_publish(struct coherence *node, uint64_t line) {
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
  reply(node, msg, COH_WAIT, end_of(entry));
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
static void strong_clock_moved(struct coherence *node) {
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

static void strong_deliver(struct coherence *node, const struct coherence_msg *msg) {
  if (msg->type != COH_READ && msg->type != COH_WRITE)
    lease_handle_reply(node, msg);
  else if (must_wait(node, msg))
    block(node, msg);
  else
    answer(node, msg);
}

const struct protocol protocol_lease_strong = {
    .publishes_by_clock = true,
    .write = protocol_write_around,
    .deliver = strong_deliver,
    .allocate = strong_allocate,
    .publish = strong_publish,
    .clock_moved = strong_clock_moved,
};

/* ---- `lease-weak`: a write never waits. Old copies last until their leases end, and the writer is
 * told when that is. A home never looks at its own clock, so clocks need not agree. ---- */

static bool weak_publish(struct coherence *node, uint64_t line) {
  node->visible_at = max_u64(node->visible_at, *(uint64_t *)protocol_entry(node, line));
  return true;
}

static void weak_deliver(struct coherence *node, const struct coherence_msg *msg) {
  if (msg->type == COH_READ) {
    lease_grant(node, msg, msg->clock);
  } else if (msg->type == COH_WRITE) {
    protocol_apply(node, msg->line, SIDE_HOME, msg->patch);
    reply(node, msg, COH_WRITTEN, *(uint64_t *)protocol_entry(node, msg->line));
  } else {
    lease_handle_reply(node, msg);
  }
}

const struct protocol protocol_lease_weak = {
    .why_only_release =
        "a store ends while other caches may still read the old value under their leases",
    .write = protocol_write_around,
    .deliver = weak_deliver,
    .allocate = lease_allocate,
    .publish = weak_publish,
    .clock_moved = lease_expire,
};
