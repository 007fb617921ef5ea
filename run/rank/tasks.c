#include "run/rank/tasks.h"

#include <string.h>

#include "base/numbers.h"
#include "run/rank/memory_counters.h"

bool task_applies(const struct rank *rank, enum task task) {
  bool cached = rank->job.partition.cached;
  if (task == TASK_MOMENTS || task == TASK_UPDATE)
    return !model_is_embedding(&rank->job.model) && (cached || task == TASK_UPDATE);
  return task == TASK_PULL ? !cached : task != TASK_PUBLISH || cached;
}

static bool is_due(const struct engine *engine, uint64_t round, bool again) {
  return !again || engine->pending[round / 64] >> round % 64 & 1;
}

static enum update_kind kind_of(const struct engine *engine, enum task task) {
  return task == TASK_MOMENTS   ? UPDATE_MOMENTS
         : engine->server.cache ? UPDATE_MASTER
                                : UPDATE_WHOLE;
}

/* Returns the number of rounds. On a later try, finds those that any rank still needs. */
static uint64_t find_due(struct rank *rank, enum task task, bool again) {
  struct engine *engine = &rank->engine;
  uint64_t rounds = shards_rounds(engine->server.at.map);
  if (again) {
    memset(engine->pending, 0, divide_up(rounds, 64) * sizeof *engine->pending);
    for (uint64_t round = 0; round < rounds; round++) {
      bool pending = task == TASK_PULL
                         ? server_pull_pending(&engine->server, round)
                         : optimizer_is_pending(&engine->optimizer, round, kind_of(engine, task));
      engine->pending[round / 64] |= (uint64_t)pending << round % 64;
    }
    comm_allreduce(rank->comm, engine->pending, divide_up(rounds, 64), REDUCE_OR);
  }
  return rounds;
}

void task_scrub(struct rank *rank, double steps_ahead) {
  struct engine *engine = &rank->engine;
  uint64_t due = scrubber_due(&engine->scrubber, (double)rank->counters.steps + steps_ahead,
                              rank_clock_ns(rank));
  if (due == 0)
    return;
  enum activity before = stopwatch_switch(&engine->watch, ACTIVITY_MEMORY);
  for (uint64_t at = 0; at < due; at += MIB) {
    scrubber_advance(&engine->scrubber, min_u64(MIB, due - at));
    comm_poll(rank->comm);
  }
  stopwatch_switch(&engine->watch, before);
}

static void pull(struct rank *rank, bool again) {
  struct engine *engine = &rank->engine;
  gauges_enter(rank, STEP_PULL);
  uint64_t rounds = find_due(rank, TASK_PULL, again);
  task_scrub(rank, 0);
  stopwatch_switch(&engine->watch, ACTIVITY_MEMORY);
  for (uint64_t round = 0; round < rounds && comm_ok(rank->comm); round++)
    if (is_due(engine, round, again))
      server_pull(&engine->server, round, again);
  server_flush(&engine->server);
}

void task_run_schedule(struct rank *rank, uint64_t steps_ahead) {
  struct pipeline *pipeline = &rank->engine.pipeline;
  uint64_t length =
      pipeline->compute.stage == NO_STAGE ? 0 : schedule_length(&rank->job.partition.schedule);
  if (rank->engine.server.cache)
    cache_begin(rank->engine.server.cache);
  pipeline_begin(pipeline);
  for (uint64_t i = 0; i < length; i++) {
    struct operation operation =
        schedule_operation(&rank->job.partition.schedule, pipeline->compute.stage, i);
    gauges_enter(rank, operation.kind == OP_FORWARD ? STEP_FORWARD : STEP_BACKWARD);
    uint64_t busy_ns = pipeline->busy_ns;
    pipeline_operate(pipeline, i);
    tracer_operation(rank, pipeline->busy_ns - busy_ns);
    task_scrub(rank, (double)steps_ahead + (double)(i + 1) / (double)(length + 1));
  }
  gauges_enter(rank, STEP_OTHER);
  pipeline_end(pipeline);
}

static void run_passes(struct rank *rank) {
  struct engine *engine = &rank->engine;
  struct cache *cache = engine->server.cache;
  if (model_is_embedding(&rank->job.model)) {
    gauges_enter(rank, STEP_UPDATE);
    embedding_run(&engine->embedding);
    task_scrub(rank, 1);
    return;
  }
  reducer_begin(&engine->reducer);
  task_run_schedule(rank, 0);
  gauges_enter(rank, STEP_PUSH);
  uint64_t start_ns = clock_now_ns();
  reducer_finish(&engine->reducer, engine->pipeline.compute.halted);
  tracer_span(rank, "push", start_ns);
  if (engine->server.at.place.role == ROLE_SERVER)
    task_scrub(rank, 1);
  if (cache)
    cache_settle(cache);
  if (cache && cache->oldest_read < rank->comm->step - 1)
    (void)comm_fail_defect(rank->comm, "rank %d has used stale weights", rank->world.rank);
}

static void update(struct rank *rank, enum task task, bool again) {
  struct engine *engine = &rank->engine;
  enum update_kind kind = kind_of(engine, task);
  gauges_enter(rank, STEP_UPDATE);
  uint64_t rounds = find_due(rank, task, again);
  engine->server.updating_step = rank->comm->step;
  stopwatch_switch(&engine->watch, ACTIVITY_MEMORY);
  for (uint64_t round = 0; round < rounds && comm_ok(rank->comm); round++) {
    if (!is_due(engine, round, again))
      continue;
    struct block block = shards_owned_block(engine->server.at.map, rank->comm->rank, round);
    struct span updated = optimizer_update(&engine->optimizer, &block, kind);
    redundancy_exchange(&engine->redundancy, round, updated, update_parts(kind));
    if (kind == UPDATE_MASTER && block.bytes > 0)
      home_mark_changed(&engine->cache.home, &block, rank->comm->step);
    comm_poll(rank->comm);
  }
  redundancy_flush(&engine->redundancy);
}

uint64_t task_perform(struct rank *rank, enum task task, bool again) {
  static const char *const names[TASK_COUNT] = {"pull",    "passes", "moments",  "update",
                                                "publish", "digest", "snapshot", "meet"};
  struct cache *cache = rank->engine.server.cache;
  uint64_t start_ns = clock_now_ns();
  if (cache && (task == TASK_DIGEST || task == TASK_SNAPSHOT))
    cache_write_back(cache);
  if (task == TASK_PULL)
    pull(rank, again);
  else if (task == TASK_PASSES)
    run_passes(rank);
  else if (task == TASK_MOMENTS || task == TASK_UPDATE)
    update(rank, task, again);
  else if (task == TASK_PUBLISH && !again)
    cache_publish(cache);
  else if (task == TASK_SNAPSHOT)
    checkpoint_snapshot(&rank->checkpoint);
  else if (task == TASK_MEET)
    cache_settle(cache);
  gauges_enter(rank, STEP_OTHER);
  uint64_t digest = task == TASK_DIGEST ? state_digest(&rank->state) : 0;
  tracer_span(rank, names[task], start_ns);
  return digest;
}

/* Damage elsewhere that no pass ran into, which the scrubber may find, spoils nothing. */
bool task_is_spoiled(const struct rank *rank, enum task task) {
  const struct engine *engine = &rank->engine;
  const struct damage *damage = &engine->memory.damage;
  bool needs_gradients =
      task == TASK_PASSES || task == (engine->server.cache ? TASK_MOMENTS : TASK_UPDATE);
  bool spoiled = task == TASK_PASSES && engine->pipeline.compute.halted;
  for (uint64_t i = 0; needs_gradients && i < damage->count; i++)
    spoiled |= damage->spans[i].region == REGION_GRADIENTS;
  return spoiled;
}

void task_count_staleness(struct rank *rank) {
  const struct engine *engine = &rank->engine;
  uint64_t newest = rank->comm->step - 1;
  uint64_t staleness = rank->job.partition.delivery.asynchronous
                           ? newest - min_u64(newest, engine->cache.oldest_read)
                           : 0;
  rank->counters.staleness[min_u64(staleness, STALENESS_BUCKETS - 1)] +=
      engine->server.at.place.role == ROLE_WORKER;
  rank->max_staleness = max_u64(rank->max_staleness, staleness);
}

struct traffic_marks task_mark_traffic(const struct rank *rank) {
  const struct memory *memory = &rank->engine.memory;
  return (struct traffic_marks){memory_mark(memory), memory->regions[REGION_REDUNDANCY].moved_bytes,
                                memory->cache_bytes};
}

/* Of a step that a death cut in two, only the plan can say how much was needed. */
uint64_t task_account(struct rank *rank, struct traffic_marks marks, bool finished) {
  struct traffic_marks now = task_mark_traffic(rank);
  uint64_t moved = now.work.moved_bytes - marks.work.moved_bytes;
  uint64_t mirror = now.mirror_bytes - marks.mirror_bytes;
  uint64_t useful = !finished      ? 0
                    : rank->midway ? rank->injector.planned_bytes
                                   : moved - (now.work.wasted_bytes - marks.work.wasted_bytes);
  rank->counters.replay_bytes += moved - min_u64(moved, useful);
  rank->counters.protection_bytes +=
      mirror +
      code_check_bytes(rank->job.code, moved + mirror + now.cache_bytes - marks.cache_bytes);
  return useful;
}
