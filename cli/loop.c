/* A step is three parts, and the ranks vote after each. A clean vote moves on. After
 * any other they climb the ladder and do again only what the damage held up:
 *
 *   pull     the rounds whose weights did not arrive
 *   passes   all of them, since gradients add up in order
 *   update   the rounds whose blocks are not yet at this step, and the passes if need be
 *
 * Workers keep their weights until the next pull, so the passes can be run again even when some
 * blocks have been updated. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/rank.h"

enum task { TASK_PULL, TASK_PASSES, TASK_UPDATE, TASK_DIGEST, TASK_SNAPSHOT, TASK_COUNT };

enum { VOTE_DAMAGED, VOTE_SPOILED, VOTE_FAILED, VOTE_COUNT };

#define DAY_NS (86400 * NS_PER_S)

/* A recovery lasts from a detection until the task that it interrupted ends, well or not. */
struct recovery {
  bool open;
  enum task interrupted;
  struct climb climb;
  uint64_t resumed_ns;
};

struct loop {
  struct rank *rank;
  uint64_t votes[VOTE_COUNT];
  uint64_t voted_ns; /* when this rank reached the last vote */
  struct recovery recovery;
  uint64_t digest;
};

static bool is_due(const struct engine *engine, uint64_t round, bool again) {
  return !again || engine->pending[round / 64] >> round % 64 & 1;
}

/* Returns the number of rounds. On a later try, finds those that any rank still needs. */
static uint64_t find_due(struct rank *rank, bool again,
                         bool (*pending)(const struct server *, uint64_t)) {
  struct engine *engine = &rank->engine;
  uint64_t rounds = shards_most_rounds(engine->server.map);
  if (again) {
    memset(engine->pending, 0, divide_up(rounds, 64) * sizeof *engine->pending);
    for (uint64_t round = 0; round < rounds; round++)
      engine->pending[round / 64] |= (uint64_t)pending(&engine->server, round) << round % 64;
    comm_reduce(rank->comm, engine->pending, divide_up(rounds, 64), REDUCE_OR);
  }
  return rounds;
}

/* Catches up with the scrubber's pace, given how much of the step in hand is done. */
static void scrub(struct rank *rank, double done) {
  struct engine *engine = &rank->engine;
  uint64_t due =
      scrubber_due(&engine->scrubber, (double)rank->counters.steps + done, rank_clock_ns(rank));
  if (due > 0)
    stopwatch_switch(&engine->watch, ACTIVITY_MEMORY);
  for (uint64_t at = 0; at < due; at += MIB) {
    scrubber_advance(&engine->scrubber, min_u64(MIB, due - at));
    comm_poll(rank->comm);
  }
}

static void pull(struct rank *rank, bool again) {
  struct engine *engine = &rank->engine;
  uint64_t rounds = find_due(rank, again, server_pull_pending);
  scrub(rank, 0);
  stopwatch_switch(&engine->watch, ACTIVITY_MEMORY);
  for (uint64_t round = 0; round < rounds && comm_ok(rank->comm); round++)
    if (is_due(engine, round, again))
      server_pull(&engine->server, round, again);
  server_flush(&engine->server);
}

static void run_passes(struct rank *rank) {
  struct pipeline *pipeline = &rank->engine.pipeline;
  const struct schedule *schedule = &rank->job.partition.schedule;
  pipeline_begin(pipeline);
  uint64_t length = schedule_length(schedule);
  for (uint64_t i = 0; i < length; i++) {
    pipeline_operate(pipeline, schedule_operation(schedule, pipeline->compute.stage, i));
    scrub(rank, (double)(i + 1) / (double)(length + 1));
  }
  pipeline_end(pipeline);
}

static void update(struct rank *rank, bool again) {
  struct engine *engine = &rank->engine;
  uint64_t rounds = find_due(rank, again, server_update_pending);
  engine->optimizer.step = adamw_for_step(&rank->scenario.optimizer, rank->comm->step);
  stopwatch_switch(&engine->watch, ACTIVITY_MEMORY);
  for (uint64_t round = 0; round < rounds && comm_ok(rank->comm); round++) {
    if (!is_due(engine, round, again))
      continue;
    struct contributions gradients = server_push(&engine->server, round, again);
    struct block block = shards_owned_block(engine->server.map, rank->comm->rank, round);
    struct span updated =
        optimizer_update(&engine->optimizer, &block, gradients, engine->redundancy.deltas);
    redundancy_exchange(&engine->redundancy, round, updated);
  }
  server_flush(&engine->server);
  redundancy_flush(&engine->redundancy);
}

static void perform(struct loop *loop, enum task task, bool again) {
  if (task == TASK_PULL)
    pull(loop->rank, again);
  else if (task == TASK_PASSES)
    run_passes(loop->rank);
  else if (task == TASK_UPDATE)
    update(loop->rank, again);
  else if (task == TASK_DIGEST)
    loop->digest = state_digest(&loop->rank->state);
  else
    checkpoint_snapshot(&loop->rank->checkpoint);
}

/* Whether the gradients cannot be used as they are. Damage elsewhere that no pass ran into, which
 * the scrubber may find, does not spoil them. */
static bool is_spoiled(const struct engine *engine, enum task task) {
  const struct damage *damage = &engine->memory.damage;
  bool spoiled = task == TASK_PASSES && engine->pipeline.compute.halted;
  for (uint64_t i = 0; (task == TASK_PASSES || task == TASK_UPDATE) && i < damage->count; i++)
    spoiled |= damage->spans[i].region == REGION_GRADIENTS;
  return spoiled;
}

static bool vote(struct loop *loop, enum task task) {
  struct rank *rank = loop->rank;
  loop->voted_ns = clock_now_ns();
  loop->votes[VOTE_DAMAGED] = rank->engine.memory.damage.count > 0;
  loop->votes[VOTE_SPOILED] = is_spoiled(&rank->engine, task);
  loop->votes[VOTE_FAILED] = rank_failed(rank);

  stopwatch_switch(&rank->engine.watch, task <= TASK_UPDATE ? ACTIVITY_IDLE : ACTIVITY_RECOVERY);
  return comm_reduce(rank->comm, loop->votes, VOTE_COUNT, REDUCE_MAX) && !loop->votes[VOTE_FAILED];
}

/* Records a recovery with the times of the rank that it took longest on. */
static void close_recovery(struct loop *loop) {
  struct rank *rank = loop->rank;
  struct climb *climb = &loop->recovery.climb;

  loop->recovery.open = false;
  climb->phases_ns[PHASE_REPLAY] = clock_now_ns() - loop->recovery.resumed_ns;
  tally_slowest(rank, rank->comm, climb->phases_ns);
  for (int rung = 0; rank->comm->rank == 0 && rung < RUNG_REPLACE; rung++)
    if (climb->used[rung])
      rung_record_add(&rank->monitor.rungs[rung], climb->phases_ns);
  for (uint64_t i = 0; i < climb->mine.count; i++) {
    struct event event = {.kind = EVENT_REPAIR,
                          .span = climb->mine.spans[i],
                          .rung = ladder_rung(climb->mine.spans[i].region)};
    memcpy(event.phases_ns, climb->phases_ns, sizeof event.phases_ns);
    monitor_add(&rank->monitor, event);
  }
}

static void give_up(struct rank *rank, const struct climb *climb) {
  int lost_rank = rank->world.rank - rank->comm->rank + climb->lost_rank;
  struct extents extents;
  struct error ignored;
  bool listed =
      extents_list(&extents, &rank->job.partition, climb->lost_rank, climb->lost.region, &ignored);
  const struct tensor *tensor = listed ? extents_find(&extents, climb->lost.offset)->tensor : NULL;
  extents_free(&extents);
  error_set(&rank->loss, CODE_UNRECOVERABLE,
            "step %" PRIu64 ": rank %d on %s lost %s%s%s within the %" PRIu64
            " bytes at offset %" PRIu64 ": %s",
            rank->ledger.step, lost_rank, rank->run.ranks[lost_rank].host.name,
            region_names[climb->lost.region], tensor ? " of " : "", tensor ? tensor->name : "",
            climb->lost.bytes, climb->lost.offset, climb->lost_because);
  if (rank->comm->rank == climb->lost_rank)
    monitor_add(&rank->monitor, (struct event){.kind = EVENT_LOSS, .span = climb->lost});
}

/* Returns whether the run can go on. `counted_ns` is when the vote that found the damage ended. */
static bool recover(struct loop *loop, enum task interrupted, uint64_t counted_ns) {
  struct rank *rank = loop->rank;
  struct memory *memory = &rank->engine.memory;
  struct recovery *recovery = &loop->recovery;
  struct traffic_mark mark = memory_mark(memory);
  /* On other ranks the wait for the vote is the pipeline's own, not part of this recovery. */
  bool finder = memory->damage.count > 0;
  uint64_t detect_ns = finder ? loop->voted_ns - memory->damage_ns : 0;
  stopwatch_switch(&rank->engine.watch, ACTIVITY_RECOVERY);
  rank->comm->attempt++;
  struct error error;
  bool climbed =
      ladder_climb(&rank->engine.ladder, loop->votes[VOTE_SPOILED], &recovery->climb, &error);
  memory_write_off(memory, mark);
  ledger_settle(&rank->ledger, true); /* what the repairs read, they used */
  if (!climbed) {
    if (comm_ok(rank->comm))
      rank_keep_failure(rank, &error);
    return false;
  }
  if (recovery->climb.lost_because) {
    give_up(rank, &recovery->climb);
    return false;
  }
  recovery->climb.phases_ns[PHASE_DETECT] = detect_ns;
  recovery->climb.phases_ns[PHASE_AGREE] += finder ? counted_ns - loop->voted_ns : 0;
  recovery->open = true;
  recovery->interrupted = interrupted;
  recovery->resumed_ns = clock_now_ns();
  return true;
}

/* Takes the tasks from `task` to `last` through whatever damage they meet. */
static bool run_tasks(struct loop *loop, enum task task, enum task last) {
  struct rank *rank = loop->rank;
  struct engine *engine = &rank->engine;
  bool kept[TASK_COUNT] = {
      [TASK_UPDATE] = rank->midway}; /* whether a try has left something that the step keeps */
  while (task <= last) {
    struct stopwatch time_mark = stopwatch_mark(&engine->watch);
    struct traffic_mark traffic_mark = memory_mark(&engine->memory);
    perform(loop, task, kept[task]);
    if (!vote(loop, task))
      return false;
    uint64_t counted_ns = clock_now_ns();
    bool damaged = loop->votes[VOTE_DAMAGED];
    bool spoiled = loop->votes[VOTE_SPOILED];
    bool discarded = spoiled && task == TASK_PASSES;
    ledger_settle(&rank->ledger, !discarded);
    if (discarded || kept[task])
      stopwatch_write_off(&engine->watch, &time_mark);
    if (task == TASK_PASSES && (discarded || kept[task]))
      memory_write_off(&engine->memory, traffic_mark);
    kept[task] |= !discarded;
    if (loop->recovery.open && (damaged || task == loop->recovery.interrupted))
      close_recovery(loop);
    if (damaged && !recover(loop, task, counted_ns))
      return false;
    if (spoiled) {
      task = TASK_PASSES;
    } else if (!damaged) {
      task++;
    } else if (task == TASK_PASSES) { /* repaired, with nothing to do again */
      close_recovery(loop);
      task++;
    }
  }
  return true;
}

/* Splits the traffic since the marks three ways. Of a step that a death cut in two, only the plan
 * can say how much was needed. */
static void account_traffic(struct rank *rank, struct traffic_mark mark, uint64_t mirror_mark,
                            bool finished) {
  const struct memory *memory = &rank->engine.memory;
  struct counters *counters = &rank->counters;
  uint64_t moved = memory_moved_bytes(memory) - mark.moved_bytes;
  uint64_t mirror = memory->regions[REGION_REDUNDANCY].moved_bytes - mirror_mark;
  uint64_t useful = !finished      ? 0
                    : rank->midway ? rank->injector.planned_bytes
                                   : moved - (memory->wasted_bytes - mark.wasted_bytes);
  counters->useful_bytes += useful;
  counters->replay_bytes += moved - min_u64(moved, useful);
  counters->protection_bytes += mirror + code_check_bytes(rank->job.code, moved + mirror);
}

/* Returns whether the step was finished. */
static bool run_step(struct loop *loop, uint64_t step) {
  struct rank *rank = loop->rank;
  struct engine *engine = &rank->engine;
  struct stopwatch start = stopwatch_mark(&engine->watch);
  struct traffic_mark traffic = memory_mark(&engine->memory);
  uint64_t mirror_mark = engine->memory.regions[REGION_REDUNDANCY].moved_bytes;
  rank->comm->step = step - rank->run.books.trial_base;
  rank->comm->attempt = 0;
  stopwatch_switch(&engine->watch, rank->job.backend->activity);
  injector_begin_step(&rank->injector, step);
  stopwatch_switch(&engine->watch, ACTIVITY_DATA);
  if (!rank_failed(rank))
    loader_deliver(&engine->loader, rank->comm->step, &rank->failure);
  bool finished = run_tasks(loop, rank->midway ? TASK_PASSES : TASK_PULL, TASK_UPDATE);
  if (finished)
    injector_end_step(&rank->injector);
  else
    stopwatch_write_off(&engine->watch, &start);
  injector_pause(&rank->injector);
  account_traffic(rank, traffic, mirror_mark, finished);
  rank->counters.steps += finished;
  rank->midway = false;
  return finished;
}

/* Runs a task that is no part of a step. Its time counts as recovery's. */
static bool run_aside(struct loop *loop, enum task task) {
  struct rank *rank = loop->rank;
  stopwatch_switch(&rank->engine.watch, ACTIVITY_RECOVERY);
  bool done = !rank_is_benched(rank) && run_tasks(loop, task, task);
  stopwatch_switch(&rank->engine.watch, ACTIVITY_IDLE);
  return done;
}

static bool digest_is_due(const struct rank *rank, uint64_t step) {
  const struct period *every = &rank->scenario.digest_every;
  const struct books *books = &rank->run.books;
  return every->steps > 0 ? step % (uint64_t)every->steps == 0
                          : every->ns && books->wall_ns - books->digested_ns >= every->ns;
}

/* Errors that are days apart are no sign of a failing page. */
static void forgive_daily(struct rank *rank) {
  uint64_t days = rank->run.books.wall_ns / DAY_NS;
  if (days != rank->forgiven_days)
    memory_forgive(&rank->engine.memory);
  rank->forgiven_days = days;
}

void loop_step(struct rank *rank) {
  struct loop loop = {.rank = rank};
  struct engine *engine = &rank->engine;
  uint64_t step = rank->run.books.kept.steps + 1;
  uint64_t start_ns = clock_now_ns();
  struct tick tick = {.finished = !rank_is_benched(rank) && run_step(&loop, step)};
  tick.duration_ns = clock_now_ns() - start_ns;
  tick.loss_sum = engine->pipeline.compute.loss_sum;
  tick.has_digest = tick.finished && digest_is_due(rank, step) && run_aside(&loop, TASK_DIGEST);
  tick.digest = loop.digest;
  struct stopwatch end = stopwatch_mark(&engine->watch);
  memcpy(rank->counters.time_ns, end.spent_ns, sizeof end.spent_ns);
  tick.wall_ns = end.since_ns - rank->ledger.origin_ns;
  monitor_tick(&rank->monitor, &rank->edac, false);
  tally(rank, tick);
  forgive_daily(rank);
}

void loop_digest(struct rank *rank) {
  struct loop loop = {.rank = rank};
  bool done = run_aside(&loop, TASK_DIGEST);
  tally(rank, (struct tick){.has_digest = done, .digest = loop.digest});
}

void loop_snapshot(struct rank *rank) {
  struct loop loop = {.rank = rank};
  run_aside(&loop, TASK_SNAPSHOT);
  tally(rank, (struct tick){0});
}

double loop_next_loss(struct rank *rank) {
  struct loop loop = {.rank = rank};
  rank->comm->step = rank->scenario.steps + 1;
  rank->comm->attempt = 0;
  loader_deliver(&rank->engine.loader, rank->comm->step, &rank->failure);
  bool passed = run_tasks(&loop, TASK_PULL, TASK_PASSES);
  tally(rank, (struct tick){.loss_sum = rank->engine.pipeline.compute.loss_sum});
  return passed && rank->comm->rank == 0 ? tally_loss(rank) : NAN;
}
