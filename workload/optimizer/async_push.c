#include "workload/optimizer/async_push.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "memory/bf16.h"

static uint64_t max_contributors(const struct station *ctx) {
  return (uint64_t)(ctx->map->shared_bytes ? MAX_USERS : 1) * (uint64_t)ctx->map->mesh.replicas;
}

static void handle_progress(void *context, const struct letter *message) {
  struct pushes *pushes = context;
  pushes->owners[message->from] = (struct owner_progress){message->clock, message->offset};
}

static bool needs_credit(const struct pushes *pushes) {
  return pushes->cache->home.keeper.deltas[0] != NULL;
}

static void handle_credit(void *context, const struct letter *message) {
  ((struct pushes *)context)->uncredited -= message->offset;
}

static void give_credit(struct pushes *pushes) {
  struct post *post = &pushes->cache->post;
  if (!pushes->owes_credit || post->deltas_in_flight >= AM_CONGESTION_LIMIT)
    return;
  pushes->owes_credit = false;
  for (int worker = 0; worker < mesh_workers(&pushes->cache->at.map->mesh); worker++) {
    struct letter *message =
        pushes->pushers[worker].owed_credit ? post_draft(post, AM_CREDIT, 0) : NULL;
    if (!message)
      continue;
    message->offset = pushes->pushers[worker].owed_credit;
    pushes->pushers[worker].owed_credit = 0;
    post_send(post, message, worker);
  }
}

static uint64_t steps_of(const struct pusher *pusher) {
  return pusher->each_step ? pusher->applied / pusher->each_step : UINT64_MAX;
}

/* Tells workers how far this owner has got, now that it has applied a whole step of `finisher`. The
 * changed blocks go first, so that under the protocol `push` a worker has them when it hears. */
static void send_progress(struct pushes *pushes, int finisher) {
  struct cache *cache = pushes->cache;
  int workers = mesh_workers(&cache->at.map->mesh);
  uint64_t before = pushes->floor;
  pushes->floor = UINT64_MAX;
  for (int worker = 0; worker < workers; worker++)
    pushes->floor = min_u64(pushes->floor, steps_of(&pushes->pushers[worker]));
  home_publish(&cache->home, &cache->node, cache->options.consistency);
  for (int worker = 0; worker < workers; worker++) {
    bool concerned =
        worker == finisher || (pushes->floor > before && pushes->pushers[worker].each_step);
    struct letter *message = concerned ? post_draft(&cache->post, AM_PROGRESS, 0) : NULL;
    if (!message)
      continue;
    message->clock = pushes->floor;
    message->offset = steps_of(&pushes->pushers[worker]);
    post_send(&cache->post, message, worker);
  }
}

static void count_applied(struct pushes *pushes, const struct block *block,
                          const uint64_t *last_steps, int worker) {
  struct pusher *pusher = &pushes->pushers[worker];
  uint64_t clock = UINT64_MAX;
  for (int slot = 0; slot < shards_contributors(pushes->cache->at.map, block); slot++)
    clock = min_u64(clock, last_steps[slot]);
  home_mark_changed(&pushes->cache->home, block, clock);
  pushes->applied++;
  if (++pusher->applied % pusher->each_step == 0)
    send_progress(pushes, worker);
}

/* A push's `subject` encodes its line and user, and its `clock` is its step. A push that met damage
 * and was deferred also has how far it got in `offset`, and the update's number in its patch. */
static void handle_push(void *context, const struct letter *message) {
  struct pushes *pushes = context;
  struct home *home = &pushes->cache->home;
  const struct station *ctx = &home->at;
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
  if (home->keeper.deltas[0])
    home->keeper.changed(home->keeper.context, updated, update_parts(UPDATE_WHOLE));
  if (message->offset + updated.bytes == block.bytes) {
    *last = message->clock;
    count_applied(pushes, &block, last_steps, message->from);
  } else {
    struct letter rest = *message;
    rest.offset += updated.bytes;
    rest.coherence.patch.value = number;
    home_defer(home, &rest, message->payload);
  }
  stopwatch_switch(ctx->watch, before);
}

void pushes_allocate(struct pushes *pushes, struct cache *cache, struct optimizer *optimizer,
                     uint64_t staleness, struct arena *arena) {
  const struct mesh *mesh = &cache->at.map->mesh;
  *pushes = (struct pushes){.cache = cache, .optimizer = optimizer, .staleness = staleness};
  pushes->owners = arena_take(arena, (uint64_t)mesh_ranks(mesh), sizeof *pushes->owners);
  pushes->last_steps =
      arena_take(arena, cache->home.rounds * max_contributors(&cache->at), sizeof(uint64_t));
  pushes->updates = arena_take(arena, cache->home.rounds, sizeof(uint64_t));
  pushes->pushers = arena_take(arena, (uint64_t)mesh_workers(mesh), sizeof *pushes->pushers);
  cache->post.readers[AM_PUSH] = (struct post_reader){handle_push, pushes};
  cache->post.readers[AM_CREDIT] = (struct post_reader){handle_credit, pushes};
  cache->post.readers[AM_PROGRESS] = (struct post_reader){handle_progress, pushes};
}

static void reset_owner(struct pushes *pushes, uint64_t step) {
  const struct station *ctx = &pushes->cache->at;
  pushes->floor = pushes->cache->home.rounds ? step : UINT64_MAX;
  for (int worker = 0; worker < mesh_workers(&ctx->map->mesh); worker++)
    pushes->pushers[worker] = (struct pusher){0};
  for (uint64_t round = 0; round < pushes->cache->home.rounds; round++) {
    struct block block = shards_owned_block(ctx->map, ctx->rank, round);
    pushes->updates[round] = step * (uint64_t)shards_contributors(ctx->map, &block);
    for (int slot = 0; slot < shards_contributors(ctx->map, &block); slot++) {
      struct pusher *pusher = &pushes->pushers[shards_contributor(ctx->map, &block, slot)];
      pushes->last_steps[round * max_contributors(ctx) + (uint64_t)slot] = step;
      pusher->each_step++;
      pusher->applied += step;
    }
  }
}

void pushes_reset(struct pushes *pushes, uint64_t step) {
  const struct station *ctx = &pushes->cache->at;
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

static uint64_t min_clock(const struct pushes *pushes, uint64_t step) {
  return step - 1 - min_u64(step - 1, pushes->staleness);
}

uint64_t pushes_slowest(const struct pushes *pushes) {
  uint64_t slowest = UINT64_MAX;
  for (int rank = 0; rank < mesh_ranks(&pushes->cache->at.map->mesh); rank++)
    slowest = min_u64(slowest, pushes->owners[rank].everyone);
  return slowest;
}

bool pushes_allow(const struct pushes *pushes, uint64_t step) {
  for (int rank = 0; rank < mesh_ranks(&pushes->cache->at.map->mesh); rank++)
    if (pushes->owners[rank].ours < step - 1 ||
        pushes->owners[rank].everyone < min_clock(pushes, step))
      return false;
  return true;
}

void pushes_begin(struct pushes *pushes) {
  struct cache *cache = pushes->cache;
  uint64_t step = cache->at.comm->stamp.step;
  if (step != pushes->step)
    pushes->unsent = shards_weights_bytes(cache->at.map, cache->at.place.stage);
  pushes->step = step;
  pushes->ready_from = UINT64_MAX;
  cache->min_clock = min_clock(pushes, step);
  coherence_set_clock(&cache->node, step - 1);
}

static bool send_push(struct pushes *pushes, const struct block *block) {
  struct cache *cache = pushes->cache;
  const struct station *ctx = &cache->at;
  struct letter *message = post_draft(&cache->post, AM_PUSH, shards_narrow(ctx->map, block->bytes));
  if (!message)
    return false;
  message->subject = block->line * MAX_USERS + (uint64_t)pushes->user;
  message->clock = pushes->step;
  enum activity before = stopwatch_switch(ctx->watch, ACTIVITY_MEMORY);
  bool intact = bf16_load(
      &ctx->memory->regions[REGION_GRADIENTS],
      shards_gradients_offset(ctx->map, ctx->place.stage, block->weights_offset, pushes->user),
      block->bytes, ctx->map->bf16, message->payload);
  stopwatch_switch(ctx->watch, before);
  if (!intact) {
    am_discard(&cache->post, message);
    return false;
  }
  pushes->sent++;
  pushes->uncredited += needs_credit(pushes);
  pushes->moved_bytes += block->bytes;
  if (block->owner != ctx->rank)
    comm_count(ctx->comm, TAG_GRADIENTS, message->bytes);
  post_send(&cache->post, message, block->owner);
  return true;
}

bool pushes_advance(struct pushes *pushes) {
  if (!pushes->cache || !pushes->cache->serving || pushes->cache->post.closed)
    return false;
  const struct station *ctx = &pushes->cache->at;
  uint64_t sent = pushes->sent;
  give_credit(pushes);
  while (pushes->unsent > pushes->ready_from && pushes->uncredited < PUSH_CREDIT &&
         !post_is_crowded(&pushes->cache->post)) {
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

bool pushes_finish(struct pushes *pushes, bool halted) {
  struct cache *cache = pushes->cache;
  pushes->ready_from = halted || cache->halted ? UINT64_MAX : 0;
  stopwatch_switch(cache->at.watch, ACTIVITY_COMM);
  for (uint64_t since_ns = 0; pushes->unsent > pushes->ready_from && comm_ok(cache->at.comm);)
    comm_idle(cache->at.comm, false, &since_ns);
  pushes->ready_from = UINT64_MAX;
  comm_poll(cache->at.comm);
  return pushes->unsent == 0;
}
