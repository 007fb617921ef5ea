#include "comm/ps/gradient_reducer.h"

#include <string.h>

#include "base/numbers.h"
#include "memory/bf16.h"
#include "memory/device/fused_ops.h"

void reducer_allocate(struct reducer *reducer, const struct station *at,
                      void (*add)(float *sum, const float *term, size_t count),
                      struct arena *arena) {
  *reducer = (struct reducer){.at = *at, .dealt = *at->map, .add = add};
  struct shard_map *dealt = &reducer->dealt;
  dealt->mesh.replicated = false;
  uint64_t capacity = shards_narrow(dealt, shards_largest_block(dealt));
  int users = dealt->shared_bytes ? MAX_USERS : 1;
  reducer->outboxes = at->place.role == ROLE_WORKER ? users * shards_holders(dealt) : 0;
  reducer->inboxes = shards_owned_bytes(dealt, at->rank) ? users * dealt->mesh.replicas : 0;
  reducer->outbox = mailboxes_take(at, arena, (uint64_t)reducer->outboxes, capacity);
  reducer->inbox = mailboxes_take(at, arena, (uint64_t)reducer->inboxes, capacity);
  reducer->sums = mailboxes_take(
      at, arena, at->map->mesh.replicated ? (uint64_t)dealt->mesh.replicas + 1 : 0, capacity);
  reducer->loaded = message_take(arena, at->wire || !reducer->outboxes ? 0 : capacity);
  reducer->spreading = arena_take(arena, (uint64_t)reducer->inboxes, sizeof(struct request));
  reducer->total = arena_take(arena, PIECE_BYTES, 1);
  reducer->term = arena_take(arena, PIECE_BYTES, 1);
}

bool reducer_skips(const struct shard_map *map, bool shared) {
  return map->mesh.replicas == 1 && map->mesh.servers == 0 && !map->bf16 && !shared;
}

static struct region *gradients(const struct reducer *reducer) {
  return &reducer->at.memory->regions[REGION_GRADIENTS];
}

void reducer_begin(struct reducer *reducer) {
  uint64_t rounds = shards_rounds(&reducer->dealt);
  reducer->ready_from = reducer->at.place.role == ROLE_WORKER ? UINT64_MAX : 0;
  reducer->withheld = reducer->finishing = false;
  reducer->in_order = gradients(reducer)->observer != NULL;
  reducer->offering = (struct lane){reducer->outboxes ? rounds : 0, false};
  reducer->summing = (struct lane){reducer->inboxes ? rounds : 0, false};
  reducer->gathering = (struct lane){reducer->at.map->mesh.replicated ? rounds : 0, false};
}

static bool all_done(const struct reducer *reducer, struct mailbox *boxes, int count) {
  for (int i = 0; i < count; i++)
    if (!comm_test(reducer->at.comm, &boxes[i].request))
      return false;
  return true;
}

static bool is_remote(const struct reducer *reducer, const struct block *block) {
  return block->bytes > 0 && block->owner != reducer->at.rank;
}

static void load_contribution(struct reducer *reducer, const struct block *block, int user,
                              struct message *message) {
  const struct station *at = &reducer->at;
  stopwatch_switch(at->watch, ACTIVITY_MEMORY);
  message->bytes = shards_narrow(at->map, block->bytes);
  message->intact =
      !reducer->withheld &&
      station_load(at, REGION_GRADIENTS,
                   shards_gradients_offset(at->map, at->place.stage, block->weights_offset, user),
                   block->bytes, at->map->bf16, message_payload(message));
  stopwatch_switch(at->watch, ACTIVITY_COMM);
}

static bool offer_round(struct reducer *reducer, uint64_t round) {
  const struct station *at = &reducer->at;
  int holders = shards_holders(&reducer->dealt);
  struct block first = shards_block(&reducer->dealt, at->rank, round, 0);
  if (first.bytes == 0)
    return true;
  if (first.weights_offset < reducer->ready_from ||
      !all_done(reducer, reducer->outbox, reducer->outboxes))
    return false;
  for (int i = 0; i < first.users.count * holders; i++) {
    int holder = (at->place.replica + i) % holders; /* so that all do not begin with the same one */
    struct block block = shards_block(&reducer->dealt, at->rank, round, holder);
    struct mailbox *box = &reducer->outbox[i];
    if (!is_remote(reducer, &block) || block.users.stages[i / holders] != at->place.stage)
      continue;
    load_contribution(reducer, &block, i / holders, at->wire ? box->message : reducer->loaded);
    if (!at->wire)
      message_copy(box->message, reducer->loaded);
    comm_send(at->comm, &box->request, box->message, block.owner, TAG_GRADIENTS);
  }
  return true;
}

/* A piece of a message as floats. */
static const float *floats_of(const struct reducer *reducer, const struct message *message,
                              uint64_t at, uint64_t bytes) {
  if (!reducer->dealt.bf16)
    return (const float *)(message->payload + at);
  bf16_widen(reducer->term, message->payload + at / 2, bytes / sizeof(float));
  return reducer->term;
}

/* The terms' messages were carved one after another, and so lie equally far apart. */
static void add_up_on_gpu(struct reducer *reducer, const struct block *block,
                          const struct mailbox *terms, int count, struct message *spread) {
  bool bf16 = reducer->dealt.bf16;
  struct fused work = {
      .op = {.kind = GPU_REDUCE,
             .bytes = block->bytes,
             .narrow_in = bf16,
             .narrow_out = bf16 && spread,
             .terms = (uint32_t)count,
             .term_stride =
                 count > 1 ? (uint64_t)(terms[1].message->wire - terms[0].message->wire) : 0},
      .operands = {
          {gradients(reducer), shards_sum_offset(&reducer->dealt, reducer->at.rank, block)},
          {.buffer = message_payload(terms->message)},
          {.buffer = spread ? message_payload(spread) : NULL}}};
  fused_run(reducer->at.gpu, &work);
}

/* When replicated, every copy of the sum must be the one that went over the wire. */
static void add_up(struct reducer *reducer, const struct block *block, struct message *spread) {
  uint64_t offset = shards_sum_offset(&reducer->dealt, reducer->at.rank, block);
  for (uint64_t at = 0; at < block->bytes; at += PIECE_BYTES) {
    uint64_t bytes = min_u64(PIECE_BYTES, block->bytes - at);
    const float *sum =
        memcpy(reducer->total, floats_of(reducer, reducer->inbox[0].message, at, bytes), bytes);
    for (int slot = 1; slot < shards_contributors(&reducer->dealt, block); slot++)
      reducer->add(reducer->total, floats_of(reducer, reducer->inbox[slot].message, at, bytes),
                   bytes / sizeof(float));
    if (spread && reducer->dealt.bf16)
      bf16_narrow(spread->payload + at / 2, sum, bytes / sizeof(float));
    else if (spread)
      memcpy(spread->payload + at, sum, bytes);
    region_store(gradients(reducer), offset + at, bytes,
                 spread ? floats_of(reducer, spread, at, bytes) : sum);
  }
}

static void spread_sum(struct reducer *reducer, const struct block *block,
                       struct message *message) {
  const struct station *at = &reducer->at;
  int readers =
      at->map->mesh.stages == 1 ? at->map->mesh.replicas : shards_contributors(at->map, block);
  message->bytes = shards_narrow(at->map, block->bytes);
  for (int slot = 0; slot < readers; slot++)
    if (shards_contributor(at->map, block, slot) != at->rank)
      comm_send(at->comm, &reducer->spreading[slot], message,
                shards_contributor(at->map, block, slot), TAG_SUMS);
}

static bool has_spread(const struct reducer *reducer) {
  for (int slot = 0; slot < reducer->inboxes; slot++)
    if (!comm_test(reducer->at.comm, &reducer->spreading[slot]))
      return false;
  return true;
}

/* Two terms have one sum in either order, so another rank's can be added straight to our own.
 * Returns false if it has done nothing. */
static bool add_to_own(struct reducer *reducer, const struct block *block) {
  const struct station *at = &reducer->at;
  struct mailbox *box = &reducer->inbox[shards_contributor(at->map, block, 0) == at->rank];
  if (at->place.role != ROLE_WORKER || shards_contributors(at->map, block) != 2 || block->shared ||
      at->map->bf16 || at->map->mesh.replicated || reducer->withheld ||
      !region_allows_work_in_place(gradients(reducer)))
    return false;
  if (!comm_accept(at->comm, &box->request, box->message))
    return true;
  stopwatch_switch(at->watch, ACTIVITY_MEMORY);
  region_add(gradients(reducer), shards_sum_offset(&reducer->dealt, at->rank, block), block->bytes,
             (const float *)box->message->payload);
  stopwatch_switch(at->watch, ACTIVITY_COMM);
  return true;
}

static bool sum_round(struct reducer *reducer, uint64_t round) {
  const struct station *at = &reducer->at;
  struct block block = shards_owned_block(&reducer->dealt, at->rank, round);
  int count = reducer_skips(at->map, block.shared) ? 0 : shards_contributors(at->map, &block);
  if (count == 0)
    return true;
  if (block.weights_offset < reducer->ready_from)
    return false;
  for (int slot = 0; slot < count && !reducer->summing.begun; slot++)
    if (shards_contributor(at->map, &block, slot) != at->rank)
      comm_receive(at->comm, &reducer->inbox[slot].request, reducer->inbox[slot].message,
                   shards_narrow(at->map, block.bytes), shards_contributor(at->map, &block, slot),
                   TAG_GRADIENTS);
  reducer->summing.begun = true;
  if (!all_done(reducer, reducer->inbox, count) || !has_spread(reducer))
    return false;
  if (add_to_own(reducer, &block))
    return true;

  bool complete = true;
  for (int slot = 0; slot < count; slot++) {
    struct mailbox *box = &reducer->inbox[slot];
    bool local = shards_contributor(at->map, &block, slot) == at->rank;
    if (local)
      load_contribution(reducer, &block, slot / at->map->mesh.replicas, box->message);
    complete &=
        local ? box->message->intact != 0 : comm_accept(at->comm, &box->request, box->message);
  }
  struct message *spread =
      at->map->mesh.replicated ? reducer->sums[at->map->mesh.replicas].message : NULL;
  stopwatch_switch(at->watch, ACTIVITY_MEMORY);
  if (complete && at->gpu)
    add_up_on_gpu(reducer, &block, reducer->inbox, count, spread);
  else if (complete)
    add_up(reducer, &block, spread);
  stopwatch_switch(at->watch, ACTIVITY_COMM);
  if (spread) {
    spread->intact = complete;
    spread_sum(reducer, &block, spread);
  }
  return true;
}

static void keep_sum(struct reducer *reducer, const struct block *block,
                     const struct mailbox *box) {
  uint64_t offset = shards_sum_offset(&reducer->dealt, reducer->at.rank, block);
  stopwatch_switch(reducer->at.watch, ACTIVITY_MEMORY);
  if (reducer->at.gpu)
    add_up_on_gpu(reducer, block, box, 1, NULL);
  for (uint64_t at = 0; !reducer->at.gpu && at < block->bytes; at += PIECE_BYTES) {
    uint64_t bytes = min_u64(PIECE_BYTES, block->bytes - at);
    region_store(gradients(reducer), offset + at, bytes,
                 floats_of(reducer, box->message, at, bytes));
  }
  stopwatch_switch(reducer->at.watch, ACTIVITY_COMM);
}

static bool gather_round(struct reducer *reducer, uint64_t round) {
  const struct station *at = &reducer->at;
  int holders = shards_holders(&reducer->dealt);
  if (reducer->offering.left > round)
    return false;
  for (int holder = 0; holder < holders && !reducer->gathering.begun; holder++) {
    struct block block = shards_block(&reducer->dealt, at->rank, round, holder);
    if (is_remote(reducer, &block))
      comm_receive(at->comm, &reducer->sums[holder].request, reducer->sums[holder].message,
                   shards_narrow(at->map, block.bytes), block.owner, TAG_SUMS);
  }
  reducer->gathering.begun = true;
  if (!all_done(reducer, reducer->sums, holders))
    return false;
  for (int holder = 0; holder < holders; holder++) {
    struct block block = shards_block(&reducer->dealt, at->rank, round, holder);
    struct mailbox *box = &reducer->sums[holder];
    if (is_remote(reducer, &block) && comm_accept(at->comm, &box->request, box->message))
      keep_sum(reducer, &block, box);
  }
  return true;
}

static bool advance(struct reducer *reducer, struct lane *lane,
                    bool (*work)(struct reducer *reducer, uint64_t round)) {
  bool done = lane->left > 0 && comm_ok(reducer->at.comm) && work(reducer, lane->left - 1);
  if (done)
    *lane = (struct lane){lane->left - 1, false};
  return done;
}

static bool has_rounds(const struct reducer *reducer) {
  return reducer->offering.left + reducer->summing.left + reducer->gathering.left > 0;
}

/* The lane that is furthest behind, so that the order of loads and stores is always the same. */
static bool advance_in_order(struct reducer *reducer) {
  if (reducer->offering.left >= max_u64(reducer->summing.left, reducer->gathering.left))
    return advance(reducer, &reducer->offering, offer_round);
  if (reducer->summing.left >= reducer->gathering.left)
    return advance(reducer, &reducer->summing, sum_round);
  return advance(reducer, &reducer->gathering, gather_round);
}

static bool advance_each(struct reducer *reducer) {
  bool any = advance(reducer, &reducer->offering, offer_round);
  any |= advance(reducer, &reducer->summing, sum_round);
  return advance(reducer, &reducer->gathering, gather_round) || any;
}

bool reducer_advance(struct reducer *reducer) {
  if (!has_rounds(reducer) || reducer->ready_from == UINT64_MAX ||
      (reducer->in_order && !reducer->finishing))
    return false;
  enum activity before = stopwatch_switch(reducer->at.watch, ACTIVITY_COMM);
  bool any = false;
  for (bool more = true; more; any |= more) {
    more = (reducer->in_order ? advance_in_order : advance_each)(reducer);
    comm_beat(reducer->at.comm);
  }
  stopwatch_switch(reducer->at.watch, before);
  return any;
}

void reducer_finish(struct reducer *reducer, bool withheld) {
  struct comm *comm = reducer->at.comm;
  reducer->ready_from = 0;
  reducer->withheld = withheld;
  reducer->finishing = true;
  stopwatch_switch(reducer->at.watch, ACTIVITY_IDLE);
  for (uint64_t since_ns = 0;
       comm_ok(comm) &&
       (has_rounds(reducer) || !all_done(reducer, reducer->outbox, reducer->outboxes) ||
        !has_spread(reducer));)
    comm_idle(comm, reducer_advance(reducer), &since_ns);
  reducer->offering = reducer->summing = reducer->gathering = (struct lane){0};
}
