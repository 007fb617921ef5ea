/* The ranks vote after each task of a step. A clean vote moves on. After any other they climb the
 * ladder, and do again only what the damage held up.
 *
 * The step's weights are still to be had until its gradients are used up: workers keep them, or
 * with a cache their owners do. So the passes can be run again even when some blocks have been
 * updated. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "run/rank/async_step.h"
#include "run/rank/memory_counters.h"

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

static bool vote(struct loop *loop, enum task task) {
  struct rank *rank = loop->rank;
  loop->voted_ns = clock_now_ns();
  loop->votes[VOTE_DAMAGED] = rank->engine.memory.damage.count > 0;
  loop->votes[VOTE_SPOILED] = task_is_spoiled(rank, task);
  loop->votes[VOTE_FAILED] = rank_failed(rank);

  stopwatch_switch(&rank->engine.watch,
                   task <= TASK_PUBLISH || task == TASK_MEET ? ACTIVITY_IDLE : ACTIVITY_RECOVERY);
  bool counted = comm_allreduce(rank->comm, loop->votes, VOTE_COUNT, REDUCE_MAX);
  tracer_span(rank, "vote", loop->voted_ns);
  return counted && !loop->votes[VOTE_FAILED];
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
  tracer_span(rank, "repair", counted_ns);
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
  if (rank->engine.server.cache) {
    uint64_t start_ns = clock_now_ns();
    cache_mend(rank->engine.server.cache);
    recovery->climb.phases_ns[PHASE_FETCH] += clock_now_ns() - start_ns;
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
  bool goes_on = model_is_embedding(&rank->job.model); /* from where the passes halted */
  while (task <= last) {
    if (!task_applies(rank, task)) {
      task++;
      continue;
    }
    struct stopwatch time_mark = stopwatch_mark(&engine->watch);
    struct traffic_mark traffic_mark = memory_mark(&engine->memory);
    loop->digest = task_perform(rank, task, kept[task]);
    if (!vote(loop, task))
      return false;
    uint64_t counted_ns = clock_now_ns();
    bool damaged = loop->votes[VOTE_DAMAGED];
    bool spoiled = loop->votes[VOTE_SPOILED];
    bool discarded = spoiled && task == TASK_PASSES && !goes_on;
    ledger_settle(&rank->ledger, !discarded);
    if (discarded || kept[task])
      stopwatch_write_off(&engine->watch, &time_mark);
    if (task == TASK_PASSES && (discarded || kept[task]))
      memory_write_off(&engine->memory, traffic_mark);
    kept[task] |= !discarded && !(goes_on && task == TASK_PASSES);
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

/* Returns whether the step was finished. */
static bool run_step(struct loop *loop, uint64_t step) {
  struct rank *rank = loop->rank;
  struct engine *engine = &rank->engine;
  struct stopwatch start = stopwatch_mark(&engine->watch);
  struct traffic_marks marks = task_mark_traffic(rank);
  rank->comm->step = step - rank->run.history.state.trial_base;
  rank->comm->attempt = 0;
  stopwatch_switch(&engine->watch, rank->job.backend->activity);
  injector_begin_step(&rank->injector, step);
  gauges_begin_step(rank, step);
  stopwatch_switch(&engine->watch, ACTIVITY_DATA);
  if (!rank_failed(rank))
    loader_deliver(&engine->loader, rank->comm->step, &rank->failure);
  bool finished = run_tasks(loop, rank->midway ? TASK_PASSES : TASK_PULL, TASK_PUBLISH);
  if (finished) {
    injector_end_step(&rank->injector);
    task_count_staleness(rank);
  } else {
    stopwatch_write_off(&engine->watch, &start);
  }
  injector_pause(&rank->injector);
  gauges_end_step(rank);
  rank->counters.useful_bytes += task_account(rank, marks, finished);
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

void loop_digest_if_due(struct rank *rank, struct rank_status *status, uint64_t wall_ns) {
  const struct period *every = &rank->scenario.digest_every;
  const struct run_history *history = &rank->run.history;
  struct loop loop = {.rank = rank};
  bool due = every->steps > 0 ? (history->state.steps + 1) % (uint64_t)every->steps == 0
                              : every->ns && wall_ns >= history->state.digested_ns + every->ns;
  status->has_digest = status->finished && due && run_aside(&loop, TASK_DIGEST);
  status->digest = loop.digest;
}

/* Errors that are days apart are no sign of a failing page. */
static void forgive_daily(struct rank *rank) {
  uint64_t days = rank->run.history.state.wall_ns / DAY_NS;
  if (days != rank->forgiven_days)
    memory_forgive(&rank->engine.memory);
  rank->forgiven_days = days;
}

struct step_timing loop_describe_step(struct rank *rank) {
  const struct pipeline *pipeline = &rank->engine.pipeline;
  return (struct step_timing){.wall_ns = stopwatch_mark(&rank->engine.watch).since_ns -
                                         rank->ledger.origin_ns,
                              .busy_ns = pipeline->busy_ns,
                              .passes_ns = pipeline->span_ns,
                              .loss_sum = pipeline->compute.loss_sum,
                              .mark = {rank->ledger.journal.bytes, rank->injector.ended_clock_ns}};
}

void loop_tally_step(struct rank *rank, struct rank_status status) {
  monitor_tick(&rank->monitor, &rank->edac, false);
  gauges_write_window(rank, false);
  tally(rank, status);
  forgive_daily(rank);
}

void loop_step(struct rank *rank) {
  if (rank->drift) {
    drift_step(rank);
    return;
  }
  struct loop loop = {.rank = rank};
  uint64_t start_ns = clock_now_ns();
  struct rank_status status = {.finished = !rank_is_benched(rank) &&
                                           run_step(&loop, rank->run.history.state.steps + 1)};
  status.duration_ns = clock_now_ns() - start_ns;
  loop_digest_if_due(rank, &status, rank->run.history.state.wall_ns);
  status.step = loop_describe_step(rank);
  memcpy(rank->counters.time_ns, rank->engine.watch.spent_ns, sizeof rank->counters.time_ns);
  loop_tally_step(rank, status);
}

bool loop_meet(struct rank *rank) {
  struct loop loop = {.rank = rank};
  return run_tasks(&loop, TASK_MEET, TASK_MEET);
}

void loop_digest(struct rank *rank) {
  struct loop loop = {.rank = rank};
  bool done = run_aside(&loop, TASK_DIGEST);
  tally(rank, (struct rank_status){.has_digest = done, .digest = loop.digest});
  rank->run.nonfinite = rank->agreed.nonfinite;
}

void loop_snapshot(struct rank *rank) {
  struct loop loop = {.rank = rank};
  run_aside(&loop, TASK_SNAPSHOT);
  tally(rank, (struct rank_status){0});
}

double loop_next_loss(struct rank *rank) {
  struct loop loop = {.rank = rank};
  rank->comm->step = rank->scenario.steps + 1;
  rank->comm->attempt = 0;
  loader_deliver(&rank->engine.loader, rank->comm->step, &rank->failure);
  bool passed = run_tasks(&loop, TASK_PULL, TASK_PASSES);
  tally(rank, (struct rank_status){.step.loss_sum = rank->engine.pipeline.compute.loss_sum});
  return passed && rank->comm->rank == 0 ? tally_loss(rank) : NAN;
}
