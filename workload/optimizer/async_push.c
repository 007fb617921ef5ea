#include "workload/optimizer/async_push.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "memory/bf16.h"

static uint64_t max_contributors(const struct ps_context *ctx) {
  return (uint64_t)(ctx->map->shared_bytes ? MAX_USERS : 1) * (uint64_t)ctx->map->mesh.replicas;
}

static void handle_progress(void *context, const struct am_message *message) {
  struct async_push *pushes = context;
  pushes->owners[message->from] = (struct owner_progress){message->clock, message->offset};
}

static bool needs_credit(const struct async_push *pushes) {
  return pushes->cache->home.redundancy.deltas[0] != NULL;
}

static void handle_credit(void *context, const struct am_message *message) {
  ((struct async_push *)context)->uncredited -= message->offset;
}

static void give_credit(struct async_push *pushes) {
  struct am_endpoint *am = &pushes->cache->am;
  if (!pushes->owes_credit || am->deltas_in_flight >= AM_CONGESTION_LIMIT)
    return;
  pushes->owes_credit = false;
  for (int worker = 0; worker < mesh_workers(&pushes->cache->ctx.map->mesh); worker++) {
    if (!pushes->pushers[worker].owed_credit)
      continue;
    struct am_message *message = am_create(am, AM_CREDIT, 0);
    message->offset = pushes->pushers[worker].owed_credit;
    pushes->pushers[worker].owed_credit = 0;
    am_send(am, message, worker);
  }
}

static uint64_t steps_of(const struct pusher *pusher) {
  return pusher->each_step ? pusher->applied / pusher->each_step : UINT64_MAX;
}

/* Tells workers how far this owner has got, now that it has applied a whole step of `finisher`. The
 * changed blocks go first, so that under the protocol `push` a worker has them when it hears. */
static void send_progress(struct async_push *pushes, int finisher) {
  struct cache *cache = pushes->cache;
  int workers = mesh_workers(&cache->ctx.map->mesh);
  uint64_t before = pushes->floor;
  pushes->floor = UINT64_MAX;
  for (int worker = 0; worker < workers; worker++)
    pushes->floor = min_u64(pushes->floor, steps_of(&pushes->pushers[worker]));
  home_publish(&cache->home, &cache->node, cache->options.consistency);
  for (int worker = 0; worker < workers; worker++) {
    bool concerned =
        worker == finisher || (pushes->floor > before && pushes->pushers[worker].each_step);
    if (!concerned)
      continue;
    struct am_message *message = am_create(&cache->am, AM_PROGRESS, 0);
    message->clock = pushes->floor;
    message->offset = steps_of(&pushes->pushers[worker]);
    am_send(&cache->am, message, worker);
  }
}

static void count_applied(struct async_push *pushes, const struct block *block,
                          const uint64_t *last_steps, int worker) {
  struct pusher *pusher = &pushes->pushers[worker];
  uint64_t clock = UINT64_MAX;
  for (int slot = 0; slot < shards_contributors(block); slot++)
    clock = min_u64(clock, last_steps[slot]);
  home_mark_changed(&pushes->cache->home, block, clock);
  pushes->applied++;
  if (++pusher->applied % pusher->each_step == 0)
    send_progress(pushes, worker);
}

/* A push's `subject` encodes its line and user, and its `clock` is its step. A push that met damage
 * and was deferred also has how far it got in `offset`, and the update's number in its patch. */
static void handle_push(void *context, const struct am_message *message) {
  struct async_push *pushes = context;
  struct home *home = &pushes->cache->home;
  const struct ps_context *ctx = &home->ctx;
  struct block block = shards_line(ctx->map, message->subject / MAX_USERS);
  uint64_t *last_steps = &pushes->last_steps[block.round * max_contributors(ctx)];
  uint64_t *last = &last_steps[message->subject % MAX_USERS * (uint64_t)ctx->map->mesh.replicas +
                               (uint64_t)mesh_place(&ctx->map->mesh, message->from).replica];
  if (message->clock != *last + 1) {
    if (comm_ok(ctx->comm))
      INVARIANT_FAIL("rank %d had a push of step %" PRIu64
                     " from rank %d, after one of step %" PRIu64,
                     ctx->rank, message->clock, message->from, *last);
    return;
  }
  uint64_t number = message->coherence.patch.value;
  if (needs_credit(pushes) && number == 0) {
    pushes->pushers[message->from].owed_credit++;
    pushes->owes_credit = true;
  }
  if (number == 0)
    number = ++pushes->updates[block.round];
  enum activity before = stopwatch_switch(ctx->watch, ACTIVITY_MEMORY);
  struct span updated =
      optimizer_apply(pushes->optimizer, &block, message->offset, number, message->payload);
  pushes->moved_bytes += 2 * OWNED_REGIONS * updated.bytes;
  if (home->redundancy.deltas[0])
    home->redundancy.changed(home->redundancy.context, updated, update_parts(UPDATE_WHOLE));
  if (message->offset + updated.bytes == block.bytes) {
    *last = message->clock;
    count_applied(pushes, &block, last_steps, message->from);
  } else {
    struct am_message rest = *message;
    rest.offset += updated.bytes;
    rest.coherence.patch.value = number;
    am_defer(home->am, &rest, message->payload);
  }
  stopwatch_switch(ctx->watch, before);
}

void async_push_allocate(struct async_push *pushes, struct cache *cache,
                         struct optimizer *optimizer, uint64_t staleness, struct arena *arena) {
  const struct mesh *mesh = &cache->ctx.map->mesh;
  *pushes = (struct async_push){.cache = cache, .optimizer = optimizer, .staleness = staleness};
  pushes->owners = arena_alloc(arena, (uint64_t)mesh_ranks(mesh), sizeof *pushes->owners);
  pushes->last_steps =
      arena_alloc(arena, cache->home.rounds * max_contributors(&cache->ctx), sizeof(uint64_t));
  pushes->updates = arena_alloc(arena, cache->home.rounds, sizeof(uint64_t));
  pushes->pushers = arena_alloc(arena, (uint64_t)mesh_workers(mesh), sizeof *pushes->pushers);
  cache->am.handlers[AM_PUSH] = (struct am_handler){handle_push, pushes};
  cache->am.handlers[AM_CREDIT] = (struct am_handler){handle_credit, pushes};
  cache->am.handlers[AM_PROGRESS] = (struct am_handler){handle_progress, pushes};
}

static void reset_owner(struct async_push *pushes, uint64_t step) {
  const struct ps_context *ctx = &pushes->cache->ctx;
  pushes->floor = pushes->cache->home.rounds ? step : UINT64_MAX;
  for (int worker = 0; worker < mesh_workers(&ctx->map->mesh); worker++)
    pushes->pushers[worker] = (struct pusher){0};
  for (uint64_t round = 0; round < pushes->cache->home.rounds; round++) {
    struct block block = shards_owned_block(ctx->map, ctx->rank, round);
    pushes->updates[round] = step * (uint64_t)shards_contributors(&block);
    for (int slot = 0; slot < shards_contributors(&block); slot++) {
      struct pusher *pusher = &pushes->pushers[shards_contributor(ctx->map, &block, slot)];
      pushes->last_steps[round * max_contributors(ctx) + (uint64_t)slot] = step;
      pusher->each_step++;
      pusher->applied += step;
    }
  }
}

void async_push_reset(struct async_push *pushes, uint64_t step) {
  const struct ps_context *ctx = &pushes->cache->ctx;
  pushes->step = step;
  pushes->unsent = pushes->uncredited = 0;
  pushes->user = 0;
  for (int rank = 0; rank < mesh_ranks(&ctx->map->mesh); rank++)
    pushes->owners[rank] = (struct owner_progress){UINT64_MAX, UINT64_MAX};
  for (uint64_t offset = 0; offset < shards_weights_bytes(ctx->map, ctx->place.stage);) {
    struct block block = shards_find(ctx->map, ctx->rank, offset);
    pushes->owners[block.owner] = (struct owner_progress){step, step};
    offset += block.bytes;
  }
  reset_owner(pushes, step);
}

static uint64_t min_clock(const struct async_push *pushes, uint64_t step) {
  return step - 1 - min_u64(step - 1, pushes->staleness);
}

uint64_t async_push_slowest(const struct async_push *pushes) {
  uint64_t slowest = UINT64_MAX;
  for (int rank = 0; rank < mesh_ranks(&pushes->cache->ctx.map->mesh); rank++)
    slowest = min_u64(slowest, pushes->owners[rank].everyone);
  return slowest;
}

bool async_push_allows(const struct async_push *pushes, uint64_t step) {
  for (int rank = 0; rank < mesh_ranks(&pushes->cache->ctx.map->mesh); rank++)
    if (pushes->owners[rank].ours < step - 1)
      return false;
  return async_push_slowest(pushes) >= min_clock(pushes, step);
}

void async_push_begin(struct async_push *pushes) {
  struct cache *cache = pushes->cache;
  uint64_t step = *cache->ctx.step;
  if (step != pushes->step)
    pushes->unsent = shards_weights_bytes(cache->ctx.map, cache->ctx.place.stage);
  pushes->step = step;
  pushes->ready_from = UINT64_MAX;
  cache->min_clock = min_clock(pushes, step);
  coherence_set_clock(&cache->node, step - 1);
}

static bool send_push(struct async_push *pushes, const struct block *block) {
  struct cache *cache = pushes->cache;
  const struct ps_context *ctx = &cache->ctx;
  struct am_message *message =
      am_create(&cache->am, AM_PUSH, shards_narrow(ctx->map, block->bytes));
  message->subject = block->line * MAX_USERS + (uint64_t)pushes->user;
  message->clock = pushes->step;
  enum activity before = stopwatch_switch(ctx->watch, ACTIVITY_MEMORY);
  bool intact = bf16_load(
      &ctx->memory->regions[REGION_GRADIENTS],
      shards_gradients_offset(ctx->map, ctx->place.stage, block->weights_offset, pushes->user),
      block->bytes, ctx->map->bf16, message->payload);
  stopwatch_switch(ctx->watch, before);
  if (!intact) {
    am_discard(&cache->am, message);
    return false;
  }
  pushes->sent++;
  pushes->uncredited += needs_credit(pushes);
  pushes->moved_bytes += block->bytes;
  if (block->owner != ctx->rank)
    comm_count_sent(ctx->comm, TAG_GRADIENTS, message->bytes);
  am_send(&cache->am, message, block->owner);
  return true;
}

bool async_push_advance(struct async_push *pushes) {
  if (!pushes->cache || !pushes->cache->serving || pushes->cache->am.paused)
    return false;
  const struct ps_context *ctx = &pushes->cache->ctx;
  uint64_t sent = pushes->sent;
  give_credit(pushes);
  while (pushes->unsent > pushes->ready_from && pushes->uncredited < PUSH_CREDIT &&
         !am_is_congested(&pushes->cache->am)) {
    struct block block = shards_find(ctx->map, ctx->rank, pushes->unsent - 1);
    if (block.weights_offset < pushes->ready_from)
      break;
    if (block.users.stages[pushes->user] == ctx->place.stage && !send_push(pushes, &block)) {
      pushes->cache->halted = true;
      pushes->ready_from = UINT64_MAX;
      break;
    }
    pushes->user = (pushes->user + 1) % block.users.count;
    if (pushes->user == 0)
      pushes->unsent = block.weights_offset;
  }
  return pushes->sent > sent;
}

bool async_push_finish(struct async_push *pushes, bool halted) {
  struct cache *cache = pushes->cache;
  pushes->ready_from = halted || cache->halted ? UINT64_MAX : 0;
  stopwatch_switch(cache->ctx.watch, ACTIVITY_COMM);
  for (uint64_t since_ns = 0; pushes->unsent > pushes->ready_from && comm_ok(cache->ctx.comm);)
    comm_idle(cache->ctx.comm, false, &since_ns);
  pushes->ready_from = UINT64_MAX;
  comm_poll(cache->ctx.comm);
  return pushes->unsent == 0;
}
