#include "workload/optimizer/async_push.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "memory/bf16.h"

static uint64_t most_contributors(const struct station *at) {
  return (uint64_t)(at->map->shared_bytes ? MAX_USERS : 1) * (uint64_t)at->map->mesh.replicas;
}

static void hear_news(void *context, const struct letter *letter) {
  struct pushes *pushes = context;
  pushes->news[letter->from] = (struct owner_news){letter->clock, letter->offset};
}

static bool needs_credit(const struct pushes *pushes) {
  return pushes->cache->home.keeper.deltas[0] != NULL;
}

static void hear_credit(void *context, const struct letter *letter) {
  ((struct pushes *)context)->uncredited -= letter->offset;
}

static void give_credit(struct pushes *pushes) {
  struct post *post = &pushes->cache->post;
  if (!pushes->owes_credit || post->heavy_deltas >= POST_CROWD)
    return;
  pushes->owes_credit = false;
  for (int worker = 0; worker < mesh_workers(&pushes->cache->at.map->mesh); worker++) {
    struct letter *letter =
        pushes->pushers[worker].owed_credit ? post_draft(post, LETTER_CREDIT, 0) : NULL;
    if (!letter)
      continue;
    letter->offset = pushes->pushers[worker].owed_credit;
    pushes->pushers[worker].owed_credit = 0;
    post_send(post, letter, worker);
  }
}

static uint64_t steps_of(const struct pusher *pusher) {
  return pusher->each_step ? pusher->applied / pusher->each_step : UINT64_MAX;
}

/* The changed blocks go first, so that under `push` a worker has them when it hears of them. */
static void tell_news(struct pushes *pushes, int finisher) {
  struct cache *cache = pushes->cache;
  int workers = mesh_workers(&cache->at.map->mesh);
  uint64_t before = pushes->floor;
  pushes->floor = UINT64_MAX;
  for (int worker = 0; worker < workers; worker++)
    pushes->floor = min_u64(pushes->floor, steps_of(&pushes->pushers[worker]));
  home_publish(&cache->home, &cache->node, cache->options.consistency != CONSISTENCY_RELEASE);
  for (int worker = 0; worker < workers; worker++) {
    bool concerned =
        worker == finisher || (pushes->floor > before && pushes->pushers[worker].each_step);
    struct letter *letter = concerned ? post_draft(&cache->post, LETTER_CLOCK, 0) : NULL;
    if (!letter)
      continue;
    letter->clock = pushes->floor;
    letter->offset = steps_of(&pushes->pushers[worker]);
    post_send(&cache->post, letter, worker);
  }
}

static void note_applied(struct pushes *pushes, const struct block *block,
                         const uint64_t *last_steps, int worker) {
  struct pusher *pusher = &pushes->pushers[worker];
  uint64_t clock = UINT64_MAX;
  for (int slot = 0; slot < shards_contributors(pushes->cache->at.map, block); slot++)
    clock = min_u64(clock, last_steps[slot]);
  home_mark_changed(&pushes->cache->home, block, clock);
  pushes->applied++;
  if (++pusher->applied % pusher->each_step == 0)
    tell_news(pushes, worker);
}

/* A letter's subject is its line and user. One that was put by also says how far it had got, and
 * in its patch which of the block's updates it is. */
static void apply(void *context, const struct letter *letter) {
  struct pushes *pushes = context;
  struct home *home = &pushes->cache->home;
  const struct station *at = &home->at;
  struct block block = shards_line(at->map, letter->subject / MAX_USERS);
  uint64_t *last_steps = &pushes->last_steps[block.round * most_contributors(at)];
  uint64_t *last = &last_steps[letter->subject % MAX_USERS * (uint64_t)at->map->mesh.replicas +
                               (uint64_t)mesh_place(&at->map->mesh, letter->from).replica];
  if (letter->clock != *last + 1) {
    (void)comm_fail_defect(
        at->comm, "rank %d had a push of step %" PRIu64 " from rank %d, after one of step %" PRIu64,
        at->rank, letter->clock, letter->from, *last);
    return;
  }
  if (needs_credit(pushes) && !letter->note.patch.value) {
    pushes->pushers[letter->from].owed_credit++;
    pushes->owes_credit = true;
  }
  uint64_t number =
      letter->note.patch.value ? letter->note.patch.value : ++pushes->updates[block.round];
  enum activity before = stopwatch_switch(at->watch, ACTIVITY_MEMORY);
  struct span updated =
      optimizer_apply(pushes->optimizer, &block, letter->offset, number, letter->payload);
  pushes->moved_bytes += 2 * OWNED_REGIONS * updated.bytes;
  if (home->keeper.deltas[0])
    home->keeper.changed(home->keeper.context, updated, update_parts(UPDATE_WHOLE));
  if (letter->offset + updated.bytes == block.bytes) {
    *last = letter->clock;
    note_applied(pushes, &block, last_steps, letter->from);
  } else {
    struct letter rest = *letter;
    rest.offset += updated.bytes;
    rest.note.patch.value = number;
    home_put_by(home, &rest, letter->payload);
  }
  stopwatch_switch(at->watch, before);
}

void pushes_allocate(struct pushes *pushes, struct cache *cache, struct optimizer *optimizer,
                     uint64_t staleness, struct arena *arena) {
  const struct mesh *mesh = &cache->at.map->mesh;
  *pushes = (struct pushes){.cache = cache, .optimizer = optimizer, .staleness = staleness};
  pushes->news = arena_take(arena, (uint64_t)mesh_ranks(mesh), sizeof *pushes->news);
  pushes->last_steps =
      arena_take(arena, cache->home.rounds * most_contributors(&cache->at), sizeof(uint64_t));
  pushes->updates = arena_take(arena, cache->home.rounds, sizeof(uint64_t));
  pushes->pushers = arena_take(arena, (uint64_t)mesh_workers(mesh), sizeof *pushes->pushers);
  cache->post.readers[LETTER_PUSH] = (struct post_reader){apply, pushes};
  cache->post.readers[LETTER_CREDIT] = (struct post_reader){hear_credit, pushes};
  cache->post.readers[LETTER_CLOCK] = (struct post_reader){hear_news, pushes};
}

static void reset_owner(struct pushes *pushes, uint64_t step) {
  const struct station *at = &pushes->cache->at;
  pushes->floor = pushes->cache->home.rounds ? step : UINT64_MAX;
  for (int worker = 0; worker < mesh_workers(&at->map->mesh); worker++)
    pushes->pushers[worker] = (struct pusher){0};
  for (uint64_t round = 0; round < pushes->cache->home.rounds; round++) {
    struct block block = shards_owned_block(at->map, at->rank, round);
    pushes->updates[round] = step * (uint64_t)shards_contributors(at->map, &block);
    for (int slot = 0; slot < shards_contributors(at->map, &block); slot++) {
      struct pusher *pusher = &pushes->pushers[shards_contributor(at->map, &block, slot)];
      pushes->last_steps[round * most_contributors(at) + (uint64_t)slot] = step;
      *pusher = (struct pusher){pusher->each_step + 1, pusher->applied + step, 0};
    }
  }
}

void pushes_reset(struct pushes *pushes, uint64_t step) {
  const struct station *at = &pushes->cache->at;
  pushes->step = step;
  pushes->unsent = pushes->uncredited = 0;
  pushes->user = 0;
  for (int rank = 0; rank < mesh_ranks(&at->map->mesh); rank++)
    pushes->news[rank] = (struct owner_news){UINT64_MAX, UINT64_MAX};
  for (uint64_t offset = 0; offset < shards_weights_bytes(at->map, at->place.stage);) {
    struct block block = shards_find(at->map, at->rank, offset);
    pushes->news[block.owner] = (struct owner_news){step, step};
    offset += block.bytes;
  }
  reset_owner(pushes, step);
}

static uint64_t least_clock(const struct pushes *pushes, uint64_t step) {
  return step - 1 - min_u64(step - 1, pushes->staleness);
}

uint64_t pushes_slowest(const struct pushes *pushes) {
  uint64_t slowest = UINT64_MAX;
  for (int rank = 0; rank < mesh_ranks(&pushes->cache->at.map->mesh); rank++)
    slowest = min_u64(slowest, pushes->news[rank].everyone);
  return slowest;
}

bool pushes_allow(const struct pushes *pushes, uint64_t step) {
  for (int rank = 0; rank < mesh_ranks(&pushes->cache->at.map->mesh); rank++)
    if (pushes->news[rank].ours < step - 1 ||
        pushes->news[rank].everyone < least_clock(pushes, step))
      return false;
  return true;
}

void pushes_begin(struct pushes *pushes) {
  struct cache *cache = pushes->cache;
  uint64_t step = cache->at.comm->step;
  if (step != pushes->step)
    pushes->unsent = shards_weights_bytes(cache->at.map, cache->at.place.stage);
  pushes->step = step;
  pushes->ready_from = UINT64_MAX;
  cache->least_clock = least_clock(pushes, step);
  coherence_tick(&cache->node, step - 1);
}

static bool send_push(struct pushes *pushes, const struct block *block) {
  struct cache *cache = pushes->cache;
  const struct station *at = &cache->at;
  struct letter *letter =
      post_draft(&cache->post, LETTER_PUSH, shards_narrow(at->map, block->bytes));
  if (!letter)
    return false;
  letter->subject = block->line * MAX_USERS + (uint64_t)pushes->user;
  letter->clock = pushes->step;
  enum activity before = stopwatch_switch(at->watch, ACTIVITY_MEMORY);
  bool intact = bf16_load(
      &at->memory->regions[REGION_GRADIENTS],
      shards_gradients_offset(at->map, at->place.stage, block->weights_offset, pushes->user),
      block->bytes, at->map->bf16, letter->payload);
  stopwatch_switch(at->watch, before);
  if (!intact) {
    post_discard(&cache->post, letter);
    return false;
  }
  pushes->sent++;
  pushes->uncredited += needs_credit(pushes);
  pushes->moved_bytes += block->bytes;
  if (block->owner != at->rank)
    comm_count(at->comm, TAG_GRADIENTS, letter->bytes);
  post_send(&cache->post, letter, block->owner);
  return true;
}

bool pushes_advance(struct pushes *pushes) {
  if (!pushes->cache || !pushes->cache->serving || pushes->cache->post.closed)
    return false;
  const struct station *at = &pushes->cache->at;
  uint64_t sent = pushes->sent;
  give_credit(pushes);
  while (pushes->unsent > pushes->ready_from && pushes->uncredited < PUSH_CREDIT &&
         !post_is_crowded(&pushes->cache->post)) {
    struct block block = shards_find(at->map, at->rank, pushes->unsent - 1);
    if (block.weights_offset < pushes->ready_from)
      break;
    if (block.users.stages[pushes->user] == at->place.stage && !send_push(pushes, &block)) {
      pushes->cache->halted = true;
      pushes->ready_from = UINT64_MAX;
      break;
    }
    pushes->user = (pushes->user + 1) % block.users.count;
    pushes->unsent = pushes->user ? pushes->unsent : block.weights_offset;
  }
  return pushes->sent > sent;
}

bool pushes_finish(struct pushes *pushes, bool withheld) {
  struct cache *cache = pushes->cache;
  pushes->ready_from = withheld || cache->halted ? UINT64_MAX : 0;
  stopwatch_switch(cache->at.watch, ACTIVITY_COMM);
  for (uint64_t since_ns = 0; pushes->unsent > pushes->ready_from && comm_ok(cache->at.comm);)
    comm_idle(cache->at.comm, false, &since_ns);
  pushes->ready_from = UINT64_MAX;
  comm_poll(cache->at.comm);
  return pushes->unsent == 0;
}
