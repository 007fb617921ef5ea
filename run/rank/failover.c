#include "run/rank/failover.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "base/text.h"
#include "comm/transport/gpu_transport.h"
#include "fault/recover/replace_ranks.h"
#include "run/rank/publish_results.h"
#include "run/rank/rank_logs.h"
#include "run/rank/rank_records.h"
#include "run/rank/rollback.h"
#include "run/rank/setup_memory.h"
#include "run/rank/status_exchange.h"

/* What a survivor hands over besides the history. */
struct handover {
  struct path folder;
  uint64_t exchanges, clock_ns, mark_from_step;
};

/* Collective. A death can leave ranks one exchange of status apart, so all take the history of a
 * rank that is furthest on. */
static bool share_history(struct rank *rank) {
  struct comm *world = rank->world;
  struct run_record *run = &rank->run;
  struct status_exchange *exchange = &rank->exchange;
  size_t ranks = (size_t)world->ranks;
  bool had_history = exchange->count > 0;
  uint64_t furthest = had_history ? exchange->count * ranks + (size_t)world->rank : 0;
  if (!comm_allreduce(world, &furthest, 1, REDUCE_MAX))
    return false;
  if (furthest == 0)
    return fail_system(&world->error, "every rank died at once, and only spares are left");
  int source = (int)(furthest % ranks);
  bool is_source = world->rank == source;

  struct handover handover = {.folder = rank->output.folder,
                              .exchanges = exchange->count,
                              .clock_ns = run_clock_ns(&rank->ctx.clock),
                              .mark_from_step = exchange->mark_from_step};
  comm_broadcast(world, &handover, sizeof handover, source);
  uint64_t origin_ns = clock_now_ns() - handover.clock_ns;

  /* Nothing is overwritten until all has come. If the source dies first, another must serve. */
  size_t records_bytes = ranks * sizeof *run->ranks;
  struct rank_record *records = heap_malloc(records_bytes);
  memcpy(records, run->ranks, records_bytes);
  json_t *history = is_source ? run_history_to_json(&run->history) : NULL;
  comm_broadcast(world, records, records_bytes, source);
  comm_broadcast_json(world, &history, source);
  if (comm_ok(world) && !is_source) {
    memcpy(run->ranks, records, records_bytes);
    run_history_from_json(&run->history, history);
  }
  free(records);
  json_decref(history);
  if (!comm_ok(world))
    return false;
  rank->output.folder = handover.folder;
  status_catch_up(rank, handover.exchanges);
  exchange->mark_from_step = handover.mark_from_step;
  if (!had_history)
    rank->ctx.clock.origin_ns = rank->ledger.origin_ns = origin_ns;
  return true;
}

/* Whatever a survivor did after the last exchange of status was wasted, or will be counted again.
 */
static void write_off_unreported(struct rank *rank) {
  const struct counters *reported = &rank->exchange.reported;
  struct counters *counters = &rank->ctx.counters;
  struct stopwatch *watch = &rank->engine.watch;
  struct stopwatch now = stopwatch_snapshot(watch);
  counters->replay_bytes +=
      counters->useful_bytes - min_u64(counters->useful_bytes, reported->useful_bytes);
  counters->useful_bytes = reported->useful_bytes;
  counters->steps = reported->steps;
  rank->engine.pushes.sent = reported->pushes_sent;
  rank->engine.pushes.applied = reported->pushes_applied;
  for (int i = 0; i < ACTIVITY_COUNT; i++) {
    uint64_t unreported_ns = now.spent_ns[i] - min_u64(now.spent_ns[i], reported->time_ns[i]);
    watch->spent_ns[i] -= unreported_ns;
    watch->spent_ns[ACTIVITY_RECOVERY] += unreported_ns;
  }
  memcpy(counters->time_ns, watch->spent_ns, sizeof counters->time_ns);
}

/* Gives a spare everything of the dead rank's but its training state. */
static void join(struct rank *rank) {
  const struct rank_record *dead = &rank->run.ranks[rank->world->rank];
  const struct run_state *state = &rank->run.history.state;
  struct error error;
  rank_state_enter(&rank->state, RANK_JOINING);
  /* With several NUMA nodes, the dead rank's CPUs may be far from the memory that we have. */
  if (rank->scenario.bind && rank->record.host.numa_nodes == 1)
    rank->record.bound = cluster_bind(&rank->cluster, rank->world->rank);
  setup_engine(rank);
  bool ok = loader_start(&rank->engine.loader, state->steps + 1 - state->trial_base, &error);
  if (ok && dead->counts_edac && dead->host_index == rank->record.host_index) {
    /* It starts from the present counts, since the dead rank has reported the earlier errors. */
    edac_close(&rank->monitor.edac);
    edac_open(&rank->monitor.edac, rank->scenario.edac.text);
    rank->record.counts_edac = true;
  }
  stopwatch_start(&rank->engine.watch);
  if (!ok) {
    rank->world->error = error;
    return;
  }
  if (!memory_zeroed_is_valid(&rank->engine.memory))
    train_state_clear(&rank->ctx.state, CLEAR_BUT_OWNED_AND_REDUNDANCY);
  rank_logs_open(rank);
  if (rank->world->rank == 0)
    console_started(&rank->process.console, rank->output.folder.text);
}

static void record_death(struct rank *rank, int dead, double detected_s) {
  struct run_record *run = &rank->run;
  uint64_t step = run->history.state.steps + 1;
  run->history.hosts[run->ranks[dead].host_index].lost_ranks++;
  error_set(&run->error, CODE_UNRECOVERABLE, "step %" PRIu64 ": rank %d on %s died", step, dead,
            run->ranks[dead].host.name);
  rank_log_event(rank, "detection", dead,
                 json_pack("{so so ss}", "t_s", json_figure(detected_s), "step", json_count(step),
                           "lost", "its process died"));
}

/* Collective: finds which ranks died, from the state that each process was in when the failover
 * began. Returns whether the death interrupted a restore. */
static bool compare_states(struct rank *rank, enum rank_state mine, double detected_s) {
  struct run_record *run = &rank->run;
  enum rank_state *states = heap_calloc((size_t)run->rank_count, sizeof *states);
  bool any_restoring = false;
  comm_allgather(rank->world, &mine, states, sizeof mine);
  for (int other = 0; comm_ok(rank->world) && other < run->rank_count; other++) {
    if (states[other] == RANK_RESTORING)
      any_restoring = true;
    if (states[other] == RANK_SPARE || states[other] == RANK_JOINING)
      run->counters[other] = (struct counters){0};
    if (states[other] == RANK_SPARE)
      record_death(rank, other, detected_s);
  }
  free(states);
  return any_restoring;
}

/* Returns NULL if redundancy may be able to supply a dead rank's state. */
static const char *why_not_rebuild(const struct rank *rank, bool any_restoring) {
  if (any_restoring)
    return "the state was being restored";
  if (model_is_embedding(&rank->job.model))
    return "its writes to the table died with it";
  if (rank->job.partition.delivery.asynchronous)
    return "it is not known which of its pushes were applied";
  return NULL;
}

/* Collective. Returns false if the run has failed or another rank has died. */
static bool rebuild(struct rank *rank, struct replacement *replacement) {
  const struct run_state *state = &rank->run.history.state;
  struct engine *engine = &rank->engine;
  struct error error;
  step_ctx_set_step(&rank->ctx, state->steps - state->trial_base + 1);
  engine_reset_step(engine, state->steps - state->trial_base);
  if (replace_ranks(&engine->ladder, &engine->redundancy, rank->state == RANK_JOINING, replacement,
                    &error))
    return true;
  if (comm_ok(rank->world))
    step_ctx_fail(&rank->ctx, &error);
  status_agree_no_failure(rank);
  return false;
}

static bool fall_back(struct rank *rank, const char *why, struct pending_restore restore,
                      double detected_s) {
  struct run_record *run = &rank->run;
  text_append(run->error.message, sizeof run->error.message,
              ", and a spare cannot take over from redundancy: %s", why);
  run->ending = ENDING_LOST;
  rank_log_event(rank, "loss", 0, json_pack("{so}", "error", json_text(run->error.message)));
  return rollback_or_restart(rank, restore, detected_s);
}

/* Drops whatever the death interrupted. */
static void abandon_work(struct rank *rank) {
  struct weight_source *weights = &rank->engine.server.weights;
  comm_set_timeout(rank->world, rank->scenario.timeout_ns);
  gpu_transport_disconnect(rank->world);
  checkpoint_drop(&rank->checkpoint.writer);
  if (rank->state != RANK_SPARE)
    weights->ops->stop_serving(weights);
  ledger_abandon_passes(&rank->ledger);
  rank->exchange.bad_rank = NO_RANK;
  rank->run.ending = ENDING_NONE;
  rank->run.has_digest = false;
  error_set(&rank->run.error, CODE_UNRECOVERABLE, "a rank died");
}

bool failover_run(struct rank *rank, uint64_t noticed_ns) {
  struct run_state *state = &rank->run.history.state;
  enum rank_state state_at_death = rank->state;
  uint64_t failed_ns = rank->world->failure.at_ns;
  abandon_work(rank);
  if (!share_history(rank))
    return true;
  if (!setup_connect_peers(rank))
    return true;

  uint64_t agreed_ns = clock_now_ns();
  double detected_s = clock_seconds(failed_ns - rank->ctx.clock.origin_ns);
  state->checkpoints.taken_step =
      state->checkpoints.have_one ? state->checkpoints.newest_step : state->trial_base;
  if (rank->state == RANK_SPARE)
    join(rank);
  else if (rank->state != RANK_JOINING)
    write_off_unreported(rank);
  stopwatch_switch(&rank->engine.watch, ACTIVITY_RECOVERY);
  rank_logs_add_missing_step(rank);
  bool any_restoring = compare_states(rank, state_at_death, detected_s);
  rank_records_share(rank);
  if (!comm_ok(rank->world))
    return true;

  struct pending_restore restore = {.rung = RUNG_REPLACE};
  restore.phases_ns[PHASE_DETECT] = noticed_ns - min_u64(noticed_ns, failed_ns);
  restore.phases_ns[PHASE_AGREE] = agreed_ns - noticed_ns;
  restore.phases_ns[PHASE_FETCH] = clock_now_ns() - agreed_ns;
  struct replacement replacement = {.impossible = why_not_rebuild(rank, any_restoring)};
  if (!replacement.impossible) {
    if (!rebuild(rank, &replacement))
      return true;
  }
  for (int phase = 0; phase < PHASE_COUNT; phase++)
    restore.phases_ns[phase] += replacement.phases_ns[phase];
  ledger_end_work(&rank->ledger, !replacement.impossible);

  bool goes_on = true;
  if (replacement.impossible) {
    goes_on = fall_back(rank, replacement.impossible, restore, detected_s);
  } else {
    rank_state_enter(&rank->state, replacement.updating ? RANK_MID_UPDATE : RANK_TRAINING);
    rank_logs_begin_epoch(rank,
                          &(struct restore){.step = state->steps + 1, .detected_s = detected_s});
    restore_begin_replay(rank, restore);
  }
  stopwatch_switch(&rank->engine.watch, ACTIVITY_IDLE);
  return goes_on;
}

bool failover_can_evict(const struct rank *rank) {
  return rank->exchange.bad_rank != NO_RANK && rank->world->spares > 0;
}

/* A process that left MPI in good order would wait for the others, so the bad rank ends as a dead
 * one does. The second barrier can then only fail, which is how the others learn of it. */
void failover_evict(struct rank *rank) {
  rank_warn(rank, "%s; a spare takes its place", rank->run.error.message);
  publish_history(rank);
  if (!comm_barrier(rank->world))
    return;
  if (rank->world->rank == rank->exchange.bad_rank) {
    injector_close(&rank->injector);
    ledger_close(&rank->ledger);
    raise(SIGKILL);
  }
  comm_barrier(rank->world);
}
