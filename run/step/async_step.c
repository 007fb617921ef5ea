#include "run/step/async_step.h"

#include <string.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "base/stop_signal.h"
#include "fault/inject/injector.h"
#include "run/step/phase_runner.h"
#include "run/step/profiler.h"

/* A barrier costs up to one step of the slowest worker, so results wait for this many steps. */
enum { MIN_BURST_STEPS = 8 };

/* Whoever stops a run waits for the slowest worker to catch up. So under asp a worker leads by no
 * more than the slowest has done in the last window or two, or by MIN_LEAD if that is more. */
enum { MIN_LEAD = 32 };
#define PACE_WINDOW_NS (2 * NS_PER_S)

struct finished_step {
  struct step_timing timing;
  uint64_t useful_bytes;
  uint64_t time_ns[ACTIVITY_COUNT];
};

/* Steps count from the start of the trial, and times are on the run's clock. */
struct async_progress {
  struct async_limits limits;
  uint64_t done, begun;             /* by this rank */
  uint64_t all_done, any_begun;     /* as of the last barrier */
  uint64_t burst_first, burst_last; /* `done` when the burst began, and when it must end */
  uint64_t burst_began_ns;
  uint64_t reported_ns; /* when the last reported step ended, plus any pause since */
  uint64_t paused_ns;   /* when training last stopped for its steps to be reported */
  uint64_t window_began_ns;
  uint64_t slowest_at_window[2]; /* the slowest worker's step when this window and the last began */
  struct step_traffic traffic;   /* when the current step began */
  bool in_burst;
  bool in_poll; /* guards on_poll() against being entered again */
  bool barrier_requested;
  bool catching_up; /* all workers are to stop at `any_begun` */
  struct finished_step steps[ASYNC_MAX_LEAD];
};

static uint64_t reported(const struct step_ctx *ctx) {
  return ctx->run->steps - ctx->run->trial_base;
}

static bool is_server(const struct step_ctx *ctx) {
  return ctx->engine->server.ctx.place.role == ROLE_SERVER;
}

struct async_progress *async_create(void) {
  return heap_calloc(1, sizeof(struct async_progress));
}

void async_reset(struct step_ctx *ctx) {
  struct async_progress *async = ctx->async;
  if (!async)
    return;
  for (int i = 0; i < ASYNC_MAX_LEAD; i++) {
    ctx->counters.replay_bytes += async->steps[i].useful_bytes;
    async->steps[i].useful_bytes = 0;
  }
  async->done = async->begun = async->all_done = async->any_begun = ctx->engine->step;
  async->slowest_at_window[0] = async->slowest_at_window[1] = ctx->engine->step;
  async->in_burst = async->barrier_requested = async->catching_up = false;
}

/* Brings the record of this rank's last finished step up to now. */
static void extend_last_step(struct step_ctx *ctx) {
  struct async_progress *async = ctx->async;
  struct finished_step *step = &async->steps[async->done % ASYNC_MAX_LEAD];
  uint64_t useful_bytes = step_useful_bytes(ctx, async->traffic);
  step_count_overhead(ctx, async->traffic, useful_bytes);
  step->useful_bytes += useful_bytes;
  step->timing = step_timing(ctx);
  memcpy(step->time_ns, ctx->engine->watch.spent_ns, sizeof step->time_ns);
  async->traffic = step_traffic_now(ctx);
}

static void begin_next_step(struct step_ctx *ctx) {
  step_begin(ctx, ctx->run->trial_base + ctx->async->done + 1);
}

static void finish_step(struct step_ctx *ctx) {
  step_end(ctx, true);
  profiler_watch_memory(ctx->profiler, true); /* other workers' pushes go on arriving */
  ctx->async->done++;
  extend_last_step(ctx);
}

/* A server's step ends when it has applied every worker's gradients for that step. */
static void follow_workers(struct step_ctx *ctx) {
  struct async_progress *async = ctx->async;
  while (is_server(ctx) && async->done < min_u64(async->burst_last, ctx->engine->pushes.floor)) {
    finish_step(ctx);
    if (async->done < async->burst_last)
      begin_next_step(ctx);
    step_scrub(ctx, (double)(async->done - reported(ctx)));
  }
}

static void on_barrier_request(void *context, const struct am_message *message) {
  struct async_progress *async = context;
  (void)message;
  async->barrier_requested = true;
}

static void request_barrier(struct step_ctx *ctx) {
  struct am_endpoint *am = &ctx->engine->cache.am;
  for (int other = 0; !ctx->async->barrier_requested && other < ctx->comm->ranks; other++)
    am_send(am, am_create(am, AM_SYNC_REQUEST, 0), other);
  ctx->async->barrier_requested = true;
}

static bool wants_catch_up(const struct step_ctx *ctx) {
  if (stop_signal_received())
    return true;
  return ctx->comm->rank == 0 && run_clock_ns(&ctx->clock) >= ctx->async->limits.catch_up_at_ns;
}

static bool results_are_due(const struct step_ctx *ctx) {
  const struct async_progress *async = ctx->async;
  bool enough_steps =
      async->done >= min_u64(async->burst_last, async->burst_first + MIN_BURST_STEPS);
  bool has_news = async->done > async->burst_first || async->done == reported(ctx) + ASYNC_MAX_LEAD;
  return ctx->comm->rank == 0 && enough_steps && has_news &&
         run_clock_ns(&ctx->clock) - async->burst_began_ns > async->limits.report_every_ns;
}

static bool on_poll(void *context) {
  struct step_ctx *ctx = context;
  struct async_progress *async = ctx->async;
  bool worked = engine_serve(ctx->engine);
  if (!async->in_burst || async->in_poll || ctx->engine->cache.am.paused)
    return worked;
  async->in_poll = true;
  follow_workers(ctx);
  if (ctx->engine->memory.damage.count > 0 || step_ctx_failed(ctx) || results_are_due(ctx) ||
      (!async->catching_up && wants_catch_up(ctx)))
    request_barrier(ctx);
  async->in_poll = false;
  return worked;
}

/* Takes the AND of `yes` along this replica's stages, forwards (1) or backwards (-1). */
static bool and_along_stages(struct step_ctx *ctx, bool yes, int direction) {
  const struct mesh *mesh = &ctx->partition->shards.mesh;
  struct mesh_coords place = ctx->engine->server.ctx.place;
  int from = place.stage - direction;
  int to = place.stage + direction;
  struct message message = {0};
  if (from >= 0 && from < mesh->stages)
    yes &= comm_receive_now(ctx->comm, &message, 0, mesh_rank(mesh, from, place.copy, place.tensor),
                            TAG_RECORDS);
  message.intact = yes;
  if (to >= 0 && to < mesh->stages)
    comm_send_now(ctx->comm, &message, mesh_rank(mesh, to, place.copy, place.tensor), TAG_RECORDS);
  return yes && comm_ok(ctx->comm);
}

/* Collective over one replica, whose stages begin and finish a step together or not at all. */
static bool replica_agrees(struct step_ctx *ctx, bool yes) {
  stopwatch_switch(&ctx->engine->watch, ACTIVITY_IDLE);
  yes = and_along_stages(ctx, yes, 1);
  return and_along_stages(ctx, yes, -1);
}

static bool must_wait(struct step_ctx *ctx) {
  struct async_progress *async = ctx->async;
  const struct async_push *pushes = &ctx->engine->pushes;
  if (!async_push_allows(pushes, async->done + 1))
    return true;
  uint64_t slowest = async_push_slowest(pushes);
  uint64_t now = clock_now_ns();
  if (now - async->window_began_ns > PACE_WINDOW_NS) {
    async->window_began_ns = now;
    async->slowest_at_window[1] = async->slowest_at_window[0];
    async->slowest_at_window[0] = slowest;
  }
  uint64_t lead = max_u64(MIN_LEAD, slowest - async->slowest_at_window[1]);
  return pushes->staleness == ANY_STALENESS && async->done > slowest + lead;
}

/* Collective over one replica. Returns false if a barrier comes before its next step. */
static bool wait_to_begin(struct step_ctx *ctx) {
  struct async_progress *async = ctx->async;
  uint64_t since_ns = 0;
  step_ctx_set_step(ctx, async->done + 1);
  stopwatch_switch(&ctx->engine->watch, ACTIVITY_IDLE);
  while (!async->barrier_requested && comm_ok(ctx->comm) && must_wait(ctx))
    comm_idle(ctx->comm, false, &since_ns);
  return replica_agrees(ctx, !async->barrier_requested);
}

/* If the attempt fails, the gradients that it pushed and the updates that it made for other workers
 * still count as useful. */
static bool attempt_step(struct step_ctx *ctx) {
  struct async_progress *async = ctx->async;
  struct engine *engine = ctx->engine;
  struct traffic_mark traffic = memory_mark(&engine->memory);
  struct stopwatch start = stopwatch_snapshot(&engine->watch);
  uint64_t pushed_bytes = engine->pushes.moved_bytes;
  async->begun = async->done + 1;
  stopwatch_switch(&engine->watch, engine->pipeline.backend->activity);
  begin_next_step(ctx);
  bool loaded = step_load_data(ctx);
  async_push_begin(&engine->pushes);
  step_run_schedule(ctx, async->done - reported(ctx));
  bool pushed = async_push_finish(&engine->pushes, engine->pipeline.compute.halted);
  bool finished = replica_agrees(ctx, pushed && loaded);
  ledger_end_work(ctx->ledger, true);
  if (finished) {
    step_count_staleness(ctx, async->done - min_u64(async->done, engine->cache.oldest_read));
    finish_step(ctx);
  } else {
    traffic.moved_bytes += engine->pushes.moved_bytes - pushed_bytes;
    memory_count_wasted(&engine->memory, traffic);
    stopwatch_charge_to_recovery(&engine->watch, &start);
  }
  return finished;
}

static void plan_burst(struct step_ctx *ctx) {
  struct async_progress *async = ctx->async;
  async->burst_began_ns = run_clock_ns(&ctx->clock);
  if (async->any_begun <= reported(ctx)) {
    async->traffic = step_traffic_now(ctx);
    async->reported_ns = async->burst_began_ns;
  }
  uint64_t last = min_u64(async->limits.last_step - ctx->run->trial_base,
                          reported(ctx) + (async->catching_up ? 1 : ASYNC_MAX_LEAD));
  async->burst_first = async->done;
  async->burst_last = max_u64(async->any_begun, last);
}

/* Collective. */
static void compare_progress(struct step_ctx *ctx) {
  enum { INVERTED_DONE, BEGUN, WANTS_CATCH_UP, VALUES }; /* inverted, the maximum is the minimum */
  struct async_progress *async = ctx->async;
  uint64_t values[VALUES] = {~async->done, async->begun, wants_catch_up(ctx)};
  if (!comm_allreduce(ctx->comm, values, VALUES, REDUCE_MAX))
    return;
  async->all_done = ~values[INVERTED_DONE];
  async->any_begun = values[BEGUN];
  if (values[WANTS_CATCH_UP])
    async->catching_up = true;
}

static void run_burst(struct step_ctx *ctx, bool repeat) {
  struct async_progress *async = ctx->async;
  struct cache *cache = &ctx->engine->cache;
  (void)repeat;
  plan_burst(ctx);
  cache->am.handlers[AM_SYNC_REQUEST] = (struct am_handler){on_barrier_request, async};
  comm_world(ctx->comm)->on_poll = on_poll;
  comm_world(ctx->comm)->poll_context = ctx;
  cache->serving = async->in_burst = true;
  if (!is_server(ctx)) {
    while (async->done < async->burst_last && wait_to_begin(ctx))
      if (!attempt_step(ctx))
        request_barrier(ctx);
    injector_pause(ctx->injector);
  } else if (async->done < async->burst_last) {
    begin_next_step(ctx);
  }
  cache_quiesce(cache);
  follow_workers(ctx);
  injector_pause(ctx->injector);
  async->in_burst = async->barrier_requested = false;

  /* Repairs need one stamp on all ranks' messages, and the ladder needs a new one whenever there
   * has been progress. The sum of the ranks' steps is both. */
  step_ctx_set_step(ctx, async->done + 1);
  compare_progress(ctx);
  comm_allreduce(ctx->comm, &ctx->comm->stamp.step, 1, REDUCE_SUM);
}

static void drain_messages(struct step_ctx *ctx, bool repeat) {
  (void)repeat;
  cache_quiesce(&ctx->engine->cache);
}

static const struct phase burst_phase = {.retry = RETRY_NONE, .run = run_burst};
static const struct phase barrier_phase = {
    .name = "meet", .retry = RETRY_REMAINDER, .run = drain_messages};
static const struct phase *const async_table[] = {&burst_phase, &barrier_phase, NULL};

bool async_run(struct step_ctx *ctx, struct async_limits limits) {
  struct async_progress *async = ctx->async;
  async->limits = limits;
  if (async_has_finished_step(ctx))
    return true;
  /* Workers that are ahead have a step open, and the time spent on reporting is no part of it. */
  async->reported_ns += run_clock_ns(&ctx->clock) - async->paused_ns;
  while (!async_has_finished_step(ctx)) {
    profiler_watch_memory(ctx->profiler, true);
    bool ran = phases_run(ctx, async_table, false);
    if (ran)
      follow_workers(ctx); /* after a repair, a server may apply pushes that it had put aside */
    profiler_watch_memory(ctx->profiler, false);
    if (!ran)
      return false;
    injector_pause(ctx->injector);
    compare_progress(ctx);
    if (!comm_ok(ctx->comm))
      return false;
    bool all_level = async->all_done == async->any_begun && async->done == async->all_done;
    if (all_level && async_has_finished_step(ctx))
      extend_last_step(ctx);
  }
  async->paused_ns = run_clock_ns(&ctx->clock);
  return true;
}

bool async_has_finished_step(const struct step_ctx *ctx) {
  return ctx->async->all_done > reported(ctx);
}

/* Workers' steps overlap, so a step lasts from when the last worker ended the one before. */
struct rank_status async_take_step(struct step_ctx *ctx) {
  struct async_progress *async = ctx->async;
  uint64_t number = reported(ctx) + 1;
  struct finished_step *step = &async->steps[number % ASYNC_MAX_LEAD];
  struct rank_status status = {.flags = STATUS_FINISHED_STEP, .step = step->timing};
  comm_allreduce(ctx->comm, &status.step.wall_ns, 1, REDUCE_MAX);
  status.duration_ns = max_u64(status.step.wall_ns, async->reported_ns + 1) - async->reported_ns;
  async->reported_ns += status.duration_ns;
  if (number >= async->any_begun)
    async->catching_up = false;
  ctx->counters.useful_bytes += step->useful_bytes;
  ctx->counters.steps++;
  memcpy(ctx->counters.time_ns, step->time_ns, sizeof step->time_ns);
  step->useful_bytes = 0;
  return status;
}

uint64_t async_furthest_step(const struct step_ctx *ctx) {
  if (!ctx->async)
    return ctx->run->steps;
  return ctx->run->trial_base + ctx->async->any_begun;
}

void async_write_off(struct step_ctx *ctx) {
  step_count_overhead(ctx, ctx->async->traffic, 0);
  ctx->async->traffic = step_traffic_now(ctx);
}
