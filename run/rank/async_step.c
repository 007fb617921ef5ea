#include "run/rank/async_step.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "run/rank/checkpointing.h"
#include "run/rank/memory_counters.h"

/* The furthest that a worker can be ahead of the tally, and so of any other. */
enum { MOST_LAPS = 4096 };

/* A meeting costs up to a step of the slowest worker, so results wait for this many. */
enum { LEAST_STRETCH = 8 };

/* Whoever stops a run waits for the slowest worker to catch up. So under asp a worker leads by no
 * more than the slowest has made in the last window or two, or by the least lead if that is more.
 */
enum { LEAST_LEAD = 32 };
#define PACE_WINDOW_NS (2 * NS_PER_S)

struct lap {
  struct step_timing step;
  uint64_t useful_bytes;
  uint64_t time_ns[ACTIVITY_COUNT];
};

/* Steps are the trial's, as comm's are. */
struct drift {
  uint64_t done, begun;     /* by this rank */
  uint64_t least, furthest; /* done by all and begun by any, as of the last meeting */
  uint64_t first, limit;    /* `done` when the stretch began, and when it must end */
  uint64_t started_ns, level_by_ns, tallied_ns; /* on the run's clock */
  uint64_t paced_ns, paces[2]; /* the slowest worker's step when this window and the last began */
  struct traffic_marks marks;
  bool running, attending, called, levelling;
  struct lap laps[MOST_LAPS];
};

static uint64_t tallied(const struct rank *rank) {
  return rank->run.history.state.steps - rank->run.history.state.trial_base;
}

static bool is_server(const struct rank *rank) {
  return rank->engine.server.at.place.role == ROLE_SERVER;
}

bool drift_open(struct rank *rank) {
  if (rank->job.partition.delivery.asynchronous)
    rank->drift = calloc(1, sizeof *rank->drift);
  return rank->drift || !rank->job.partition.delivery.asynchronous;
}

void drift_forget(struct rank *rank) {
  struct drift *drift = rank->drift;
  if (!drift)
    return;
  for (struct lap *lap = drift->laps; lap < drift->laps + MOST_LAPS; lap++) {
    rank->counters.replay_bytes += lap->useful_bytes;
    lap->useful_bytes = 0;
  }
  drift->done = drift->begun = drift->least = drift->furthest = rank->comm->step;
  drift->paces[0] = drift->paces[1] = rank->comm->step;
  drift->running = drift->called = drift->levelling = false;
}

bool drift_is_level(const struct rank *rank) {
  return !rank->drift || rank->drift->furthest <= tallied(rank);
}

/* Brings the last lap up to now. */
static void extend_lap(struct rank *rank) {
  struct drift *drift = rank->drift;
  struct lap *lap = &drift->laps[drift->done % MOST_LAPS];
  lap->useful_bytes += task_account(rank, drift->marks, true);
  lap->step = loop_describe_step(rank);
  memcpy(lap->time_ns, rank->engine.watch.spent_ns, sizeof lap->time_ns);
  drift->marks = task_mark_traffic(rank);
}

static void end_lap(struct rank *rank) {
  injector_end_step(&rank->injector);
  gauges_end_step(rank);
  rank->drift->done++;
  extend_lap(rank);
}

static void begin_lap(struct rank *rank) {
  uint64_t step = rank->run.history.state.trial_base + rank->drift->done + 1;
  injector_begin_step(&rank->injector, step);
  gauges_begin_step(rank, step);
}

/* A server's step ends when it has applied every worker's. */
static void follow_workers(struct rank *rank) {
  struct drift *drift = rank->drift;
  while (is_server(rank) && drift->done < min_u64(drift->limit, rank->engine.pushes.floor)) {
    end_lap(rank);
    if (drift->done < drift->limit)
      begin_lap(rank);
    task_scrub(rank, (double)(drift->done - tallied(rank)));
  }
}

static void hear_call(void *context, const struct letter *letter) {
  (void)letter;
  ((struct drift *)context)->called = true;
}

static void call_meeting(struct rank *rank) {
  struct post *post = &rank->engine.cache.post;
  for (int other = 0; !rank->drift->called && other < rank->comm->ranks; other++) {
    struct letter *letter = post_draft(post, LETTER_CALL, 0);
    if (letter)
      post_send(post, letter, other);
  }
  rank->drift->called = true;
}

static bool wants_level(const struct rank *rank) {
  return rank_stop_requested() ||
         (rank->comm->rank == 0 && rank_clock_ns(rank) >= rank->drift->level_by_ns);
}

static bool results_are_due(const struct rank *rank) {
  const struct drift *drift = rank->drift;
  return rank->comm->rank == 0 &&
         drift->done >= min_u64(drift->limit, drift->first + LEAST_STRETCH) &&
         rank_clock_ns(rank) - drift->started_ns > PUBLISH_EVERY_NS &&
         (drift->done > drift->first || drift->done == tallied(rank) + MOST_LAPS);
}

static bool attend(void *context) {
  struct rank *rank = context;
  struct drift *drift = rank->drift;
  bool worked = engine_serve(&rank->engine);
  if (!drift->running || drift->attending || rank->engine.cache.post.closed)
    return worked;
  drift->attending = true;
  follow_workers(rank);
  if (rank->engine.memory.damage.count > 0 || rank_failed(rank) || results_are_due(rank) ||
      (!drift->levelling && wants_level(rank)))
    call_meeting(rank);
  drift->attending = false;
  return worked;
}

static bool pass_on(struct rank *rank, bool agreed, int direction) {
  const struct station *at = &rank->engine.server.at;
  int stages = at->map->mesh.stages;
  int from = at->place.stage - direction;
  int to = at->place.stage + direction;
  struct message message = {0};
  if (from >= 0 && from < stages)
    agreed &= comm_receive_now(at->comm, &message, 0,
                               mesh_rank(&at->map->mesh, from, at->place.replica), TAG_RECORDS);
  message.intact = agreed;
  if (to >= 0 && to < stages)
    comm_send_now(at->comm, &message, mesh_rank(&at->map->mesh, to, at->place.replica),
                  TAG_RECORDS);
  return agreed && comm_ok(at->comm);
}

/* The stages of a replica begin a step together, or not at all. */
static bool replica_agrees(struct rank *rank, bool mine) {
  stopwatch_switch(&rank->engine.watch, ACTIVITY_IDLE);
  return pass_on(rank, pass_on(rank, mine, 1), -1);
}

static bool is_too_far_ahead(struct rank *rank) {
  struct drift *drift = rank->drift;
  uint64_t slowest = pushes_slowest(&rank->engine.pushes);
  uint64_t now = clock_now_ns();
  if (now - drift->paced_ns > PACE_WINDOW_NS) {
    drift->paced_ns = now;
    drift->paces[1] = drift->paces[0];
    drift->paces[0] = slowest;
  }
  return rank->scenario.sync == SYNC_ASP &&
         drift->done > slowest + max_u64(LEAST_LEAD, slowest - drift->paces[1]);
}

static bool may_begin(struct rank *rank) {
  struct drift *drift = rank->drift;
  rank->comm->step = drift->done + 1;
  rank->comm->attempt = 0;
  stopwatch_switch(&rank->engine.watch, ACTIVITY_IDLE);
  for (uint64_t since_ns = 0;
       !drift->called && comm_ok(rank->comm) &&
       (!pushes_allow(&rank->engine.pushes, drift->done + 1) || is_too_far_ahead(rank));)
    comm_idle(rank->comm, false, &since_ns);
  return replica_agrees(rank, !drift->called);
}

/* Of an attempt that fails, the pushes that went and the updates made for others still count. */
static bool attempt_step(struct rank *rank) {
  struct drift *drift = rank->drift;
  struct engine *engine = &rank->engine;
  struct traffic_mark mark = memory_mark(&engine->memory);
  struct stopwatch start = stopwatch_mark(&engine->watch);
  uint64_t pushed_bytes = engine->pushes.moved_bytes;
  drift->begun = drift->done + 1;
  stopwatch_switch(&engine->watch, rank->job.backend->activity);
  begin_lap(rank);
  stopwatch_switch(&engine->watch, ACTIVITY_DATA);
  bool fed =
      !rank_failed(rank) && loader_deliver(&engine->loader, rank->comm->step, &rank->failure);
  pushes_begin(&engine->pushes);
  task_run_schedule(rank, drift->done - tallied(rank));
  bool finished =
      replica_agrees(rank, pushes_finish(&engine->pushes, engine->pipeline.compute.halted) && fed);
  ledger_settle(&rank->ledger, true);
  if (finished) {
    task_count_staleness(rank);
    end_lap(rank);
  } else {
    mark.moved_bytes += engine->pushes.moved_bytes - pushed_bytes;
    memory_write_off(&engine->memory, mark);
    stopwatch_write_off(&engine->watch, &start);
  }
  return finished;
}

static uint64_t next_multiple(uint64_t step, struct period every) {
  return every.steps > 0 ? round_up(step + 1, (uint64_t)every.steps) : UINT64_MAX;
}

static void plan_stretch(struct rank *rank) {
  const struct scenario *scenario = &rank->scenario;
  const struct run_history *history = &rank->run.history;
  struct drift *drift = rank->drift;
  uint64_t step = history->state.steps;
  uint64_t last = min_u64(min_u64(scenario->steps, step + MOST_LAPS),
                          min_u64(next_multiple(step, scenario->checkpoint_every),
                                  next_multiple(step, scenario->digest_every)));
  /* Retries are forgiven once a new step is tallied, which must not wait for the next death. */
  if (history->state.retries > 0)
    last = min_u64(last, max_u64(step, history->state.furthest_step) + 1);
  drift->started_ns = rank_clock_ns(rank);
  if (drift_is_level(rank)) {
    drift->marks = task_mark_traffic(rank);
    drift->tallied_ns = drift->started_ns;
  }
  drift->first = drift->done;
  drift->limit = max_u64(drift->furthest,
                         drift->levelling ? tallied(rank) + 1 : last - history->state.trial_base);
  drift->level_by_ns = min_u64(
      min_u64(scenario->duration_ns ? scenario->duration_ns : UINT64_MAX, saving_due_ns(rank)),
      scenario->digest_every.ns ? history->state.digested_ns + scenario->digest_every.ns
                                : UINT64_MAX);
}

static void run_stretch(struct rank *rank) {
  struct drift *drift = rank->drift;
  struct cache *cache = &rank->engine.cache;
  cache->post.readers[LETTER_CALL] = (struct post_reader){hear_call, drift};
  comm_whole(rank->comm)->on_poll = attend;
  comm_whole(rank->comm)->poll_context = rank;
  cache->serving = drift->running = true;
  if (is_server(rank) && drift->done < drift->limit)
    begin_lap(rank);
  while (!is_server(rank) && drift->done < drift->limit && may_begin(rank))
    if (!attempt_step(rank))
      call_meeting(rank);
  if (!is_server(rank))
    injector_pause(&rank->injector);
  cache_settle(cache);
  follow_workers(rank);
  injector_pause(&rank->injector);
  drift->running = drift->called = false;
}

static bool compare_progress(struct rank *rank) {
  struct drift *drift = rank->drift;
  uint64_t facts[] = {~drift->done, drift->begun, wants_level(rank)};
  if (!comm_allreduce(rank->comm, facts, COUNT_OF(facts), REDUCE_MAX))
    return false;
  drift->least = ~facts[0];
  drift->furthest = facts[1];
  drift->levelling |= facts[2] != 0;
  return true;
}

/* Repairs need one stamp on all ranks' messages, and the ladder a new one for each step of
 * progress. After them a server may apply pushes that it had put by. */
static bool meet(struct rank *rank) {
  struct drift *drift = rank->drift;
  rank->comm->step = drift->done + 1;
  rank->comm->attempt = 0;
  if (!compare_progress(rank) || !comm_allreduce(rank->comm, &rank->comm->step, 1, REDUCE_SUM) ||
      !loop_meet(rank))
    return false;
  follow_workers(rank);
  injector_pause(&rank->injector);
  if (compare_progress(rank) && drift->least == drift->furthest && drift->done == drift->least &&
      drift->least > tallied(rank))
    extend_lap(rank);
  return comm_ok(rank->comm);
}

/* Workers' steps overlap, so a step lasts from when the last of them ended the one before. */
static struct rank_status take_lap(struct rank *rank) {
  struct drift *drift = rank->drift;
  uint64_t step = tallied(rank) + 1;
  struct lap *lap = &drift->laps[step % MOST_LAPS];
  struct rank_status status = {.finished = true, .step = lap->step};
  comm_allreduce(rank->comm, &status.step.wall_ns, 1, REDUCE_MAX);
  status.duration_ns = max_u64(status.step.wall_ns, drift->tallied_ns + 1) - drift->tallied_ns;
  drift->tallied_ns += status.duration_ns;
  drift->levelling &= step < drift->furthest;
  rank->counters.useful_bytes += lap->useful_bytes;
  rank->counters.steps++;
  memcpy(rank->counters.time_ns, lap->time_ns, sizeof lap->time_ns);
  lap->useful_bytes = 0;
  return status;
}

/* The steps that all had finished go on the books before the loss does. The journals have faults of
 * later ones, and a server's of one later still. */
static void tally_loss_of_state(struct rank *rank) {
  struct drift *drift = rank->drift;
  struct error loss = rank->loss;
  rank->loss.code = CODE_OK;
  while (loss.code != CODE_OK && rank_is_going(rank) && tallied(rank) < drift->least)
    loop_tally_step(rank, take_lap(rank));
  rank->loss = loss;
  rank->mark_from_step =
      max_u64(rank->mark_from_step, rank->run.history.state.trial_base + drift->furthest + 1);
  task_account(rank, drift->marks, false);
  drift->marks = task_mark_traffic(rank);
  tally(rank, (struct rank_status){0});
}

void drift_step(struct rank *rank) {
  struct drift *drift = rank->drift;
  while (drift->least <= tallied(rank)) {
    plan_stretch(rank);
    run_stretch(rank);
    if (!meet(rank)) {
      tally_loss_of_state(rank);
      return;
    }
  }
  struct rank_status status = take_lap(rank);
  if (tallied(rank) + 1 == drift->furthest)
    loop_digest_if_due(rank, &status, status.step.wall_ns);
  loop_tally_step(rank, status);
}
