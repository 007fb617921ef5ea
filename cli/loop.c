/* The run loop. A step is three parts, and the ranks vote after each. A clean vote moves on. After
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

enum task { TASK_PULL, TASK_PASSES, TASK_UPDATE, TASK_DIGEST };

enum { VOTE_DAMAGED, VOTE_SPOILED, VOTE_FAILED, VOTE_STOP, VOTE_PUBLISH, VOTE_COUNT };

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
    comm_reduce(&rank->comm, engine->pending, divide_up(rounds, 64), REDUCE_OR);
  }
  return rounds;
}

/* Catches up with the scrubber's pace, given how much of the step in hand is done. */
static void scrub(struct rank *rank, double done) {
  struct engine *engine = &rank->engine;
  uint64_t due = scrubber_due(&engine->scrubber, (double)(rank->comm.step - 1) + done,
                              clock_now_ns() - rank->ledger.origin_ns);
  if (due > 0)
    stopwatch_switch(&engine->watch, ACTIVITY_MEMORY);
  for (uint64_t at = 0; at < due; at += MIB) {
    scrubber_advance(&engine->scrubber, min_u64(MIB, due - at));
    comm_poll(&rank->comm);
  }
}

static void pull(struct rank *rank, bool again) {
  struct engine *engine = &rank->engine;
  uint64_t rounds = find_due(rank, again, server_pull_pending);
  scrub(rank, 0);
  stopwatch_switch(&engine->watch, ACTIVITY_MEMORY);
  for (uint64_t round = 0; round < rounds && comm_ok(&rank->comm); round++)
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
  engine->optimizer.step = adamw_for_step(&rank->scenario.optimizer, rank->comm.step);
  stopwatch_switch(&engine->watch, ACTIVITY_MEMORY);
  for (uint64_t round = 0; round < rounds && comm_ok(&rank->comm); round++) {
    if (!is_due(engine, round, again))
      continue;
    struct contributions gradients = server_push(&engine->server, round, again);
    struct block block = shards_owned_block(engine->server.map, rank->comm.rank, round);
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
  else
    loop->digest = state_digest(&loop->rank->state);
}

/* Spreads any rank's failure to all, and ends the run with it. */
static bool all_well(struct rank *rank) {
  rank->run.error = rank->failure;
  if (comm_agree(&rank->comm, !rank_failed(rank), &rank->run.error))
    return true;
  rank->run.ending = ENDING_FAILED;
  return false;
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
  loop->votes[VOTE_STOP] = rank_stop_requested();
  loop->votes[VOTE_PUBLISH] = tally_publish_due(rank);
  stopwatch_switch(&rank->engine.watch, ACTIVITY_IDLE);
  bool counted = comm_reduce(&rank->comm, loop->votes, VOTE_COUNT, REDUCE_MAX);
  return (counted && !loop->votes[VOTE_FAILED]) || all_well(rank);
}

static uint64_t total_ns(const struct timing *timing) {
  uint64_t total = 0;
  for (int phase = 0; phase < PHASE_COUNT; phase++)
    total += timing->phases_ns[phase];
  return total;
}

/* Records a recovery with the times of the rank that it took longest on. */
static void close_recovery(struct loop *loop) {
  struct rank *rank = loop->rank;
  struct climb *climb = &loop->recovery.climb;
  const struct timing *slowest = rank->timings;
  loop->recovery.open = false;
  climb->phases_ns[PHASE_REPLAY] = clock_now_ns() - loop->recovery.resumed_ns;
  comm_gather_all(&rank->comm, climb->phases_ns, rank->timings, sizeof *rank->timings);
  for (int other = 0; other < rank->comm.ranks; other++)
    slowest = total_ns(&rank->timings[other]) > total_ns(slowest) ? &rank->timings[other] : slowest;
  for (int rung = 0; rung < RUNG_COUNT; rung++)
    if (climb->used[rung])
      rung_record_add(&rank->run.rungs[rung], slowest->phases_ns);
  for (uint64_t i = 0; i < climb->mine.count; i++) {
    struct event event = {.kind = EVENT_REPAIR,
                          .span = climb->mine.spans[i],
                          .rung = ladder_rung(climb->mine.spans[i].region)};
    memcpy(event.phases_ns, slowest->phases_ns, sizeof event.phases_ns);
    monitor_add(&rank->monitor, event);
  }
}

static void give_up(struct rank *rank, const struct climb *climb) {
  const struct site *site = &rank->site;
  struct extents extents;
  struct error ignored;
  bool listed =
      extents_list(&extents, &rank->job.partition, climb->lost_rank, climb->lost.region, &ignored);
  const struct tensor *tensor = listed ? extents_find(&extents, climb->lost.offset)->tensor : NULL;
  extents_free(&extents);
  rank->run.ending = ENDING_LOST;
  error_set(&rank->run.error, CODE_UNRECOVERABLE,
            "step %" PRIu64 ": rank %d on %s lost %s%s%s within the %" PRIu64
            " bytes at offset %" PRIu64 ": %s",
            rank->comm.step, climb->lost_rank,
            site->hosts[site->host_of[climb->lost_rank]].facts.name,
            region_names[climb->lost.region], tensor ? " of " : "", tensor ? tensor->name : "",
            climb->lost.bytes, climb->lost.offset, climb->lost_because);
  if (rank->comm.rank == climb->lost_rank)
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
  rank->comm.attempt++;
  struct error error;
  bool climbed =
      ladder_climb(&rank->engine.ladder, loop->votes[VOTE_SPOILED], &recovery->climb, &error);
  memory_write_off(memory, mark);
  ledger_settle(&rank->ledger, true); /* what the repairs read, they used */
  if (!climbed) {
    rank->failure = error;
    return all_well(rank);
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
  bool kept[TASK_DIGEST + 1] = {false}; /* whether a try has left something that the step keeps */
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

/* Splits the traffic since the marks three ways, and returns the useful part. */
static uint64_t account_traffic(struct rank *rank, struct traffic_mark mark, uint64_t mirror_mark) {
  const struct memory *memory = &rank->engine.memory;
  uint64_t moved = memory_moved_bytes(memory) - mark.moved_bytes;
  uint64_t wasted = memory->wasted_bytes - mark.wasted_bytes;
  uint64_t mirror = memory->regions[REGION_REDUNDANCY].moved_bytes - mirror_mark;
  rank->record.useful_bytes += moved - wasted;
  rank->record.replay_bytes += wasted;
  rank->record.protection_bytes += mirror + code_check_bytes(rank->job.code, moved + mirror);
  return moved - wasted;
}

static bool run_step(struct loop *loop, uint64_t step) {
  struct rank *rank = loop->rank;
  struct engine *engine = &rank->engine;
  struct stopwatch start = stopwatch_mark(&engine->watch);
  struct traffic_mark traffic = memory_mark(&engine->memory);
  uint64_t mirror_mark = engine->memory.regions[REGION_REDUNDANCY].moved_bytes;
  rank->comm.step = step;
  rank->comm.attempt = 0;
  injector_begin_step(&rank->injector, step);
  stopwatch_switch(&engine->watch, ACTIVITY_DATA);
  if (!rank_failed(rank))
    loader_deliver(&engine->loader, step, &rank->failure);
  bool finished = run_tasks(loop, TASK_PULL, TASK_UPDATE);
  if (finished) {
    injector_end_step(&rank->injector);
    rank->run.steps_completed = step;
  } else {
    stopwatch_write_off(&engine->watch, &start);
    memory_write_off(&engine->memory, traffic);
  }
  struct stopwatch end = stopwatch_mark(&engine->watch);
  memcpy(rank->record.time_ns, end.spent_ns, sizeof end.spent_ns);
  rank->run.wall_ns = end.since_ns - rank->ledger.origin_ns;
  monitor_tick(&rank->monitor, &rank->edac, false);
  tally_step(rank,
             (struct tick){.duration_ns = end.since_ns - start.since_ns,
                           .useful_bytes = account_traffic(rank, traffic, mirror_mark),
                           .loss_sum = engine->pipeline.compute.loss_sum},
             finished);
  return finished;
}

static void take_digest(struct loop *loop) {
  struct rank *rank = loop->rank;
  if (run_tasks(loop, TASK_DIGEST, TASK_DIGEST)) {
    rank->run.digest = loop->digest;
    rank->run.has_digest = comm_reduce(&rank->comm, &rank->run.digest, 1, REDUCE_SUM);
    rank->run.ending =
        rank->run.steps_completed == rank->scenario.steps ? ENDING_COMPLETED : ENDING_STOPPED;
  }
}

void loop_run(struct rank *rank) {
  struct loop loop = {.rank = rank};
  comm_barrier(&rank->comm);
  stopwatch_start(&rank->engine.watch);
  rank->ledger.origin_ns = rank->engine.watch.since_ns;
  bool going = true;
  for (uint64_t step = 1; going && step <= rank->scenario.steps && !loop.votes[VOTE_STOP]; step++) {
    going = run_step(&loop, step);
    if (going && loop.votes[VOTE_PUBLISH])
      tally_publish(rank);
  }
  if (going)
    take_digest(&loop);
  injector_close(&rank->injector);
  ledger_close(&rank->ledger);
  monitor_tick(&rank->monitor, &rank->edac, true);
  tally_step(rank, (struct tick){0}, false);
  if (rank->run.ending != ENDING_LOST && rank->run.ending != ENDING_FAILED)
    all_well(rank);
}

double loop_next_loss(struct rank *rank) {
  struct loop loop = {.rank = rank};
  rank->comm.step = rank->scenario.steps + 1;
  rank->comm.attempt = 0;
  loader_deliver(&rank->engine.loader, rank->comm.step, &rank->failure);
  bool passed = run_tasks(&loop, TASK_PULL, TASK_PASSES);
  tally_step(rank, (struct tick){.loss_sum = rank->engine.pipeline.compute.loss_sum}, false);
  return passed && rank->comm.rank == 0 ? tally_loss(rank) : NAN;
}
