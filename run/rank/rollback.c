#include "run/rank/rollback.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "base/text.h"
#include "run/rank/checkpoint_load.h"
#include "run/rank/checkpoint_save.h"
#include "run/rank/publish_results.h"
#include "run/rank/rank_logs.h"
#include "run/rank/setup_memory.h"
#include "run/rank/status_exchange.h"
#include "run/step/phase_runner.h"

/* A run gives up after this many trials in a row that get no step further. */
enum { MAX_FUTILE_TRIALS = 100 };

void restore_end_replay(struct rank *rank, bool force) {
  const struct run_state *state = &rank->run.history.state;
  struct run_stats *stats = &rank->run.history.stats;
  struct pending_restore *restore = &stats->pending_restore;
  if (!restore->open || (!force && state->steps < restore->until_step))
    return;
  restore->open = false;
  restore->phases_ns[PHASE_REPLAY] = state->wall_ns - min_u64(state->wall_ns, restore->resumed_ns);
  rung_record_add(&stats->rungs[restore->rung], restore->phases_ns);
  rank_log_event(rank, "repair", 0,
                 json_pack("{ss so so so}", "rung", rung_names[restore->rung], "from_step",
                           json_count(restore->from_step), "page_cache",
                           restore->loaded ? json_boolean(restore->cached) : json_null(), "phases",
                           log_line_phase_seconds(restore->phases_ns, 1)));
  if (!force) /* or a relaunch would find it open, and record it again */
    publish_history(rank);
}

void restore_begin_replay(struct rank *rank, struct pending_restore restore) {
  struct run_state *state = &rank->run.history.state;
  struct run_stats *stats = &rank->run.history.stats;
  restore.resumed_ns = run_clock_ns(&rank->ctx.clock);
  recovery_times_of_slowest(rank->world, restore.phases_ns);
  if (!comm_broadcast(rank->world, &restore.resumed_ns, sizeof restore.resumed_ns, 0))
    return;
  restore_end_replay(rank, true);
  restore.open = true;
  restore.from_step = state->steps;
  restore.until_step = min_u64(state->furthest_step + 1, rank->scenario.steps);
  stats->pending_restore = restore;
  stats->has_untimed_gap = true;
  if (restore.rung != RUNG_REPLACE)
    state->restores++;
  if (restore.loaded)
    state->checkpoints.taken_ns = restore.resumed_ns;
}

bool rollback_is_allowed(const struct rank *rank) {
  return scenario_has_checkpoints(&rank->scenario) || rank->scenario.on_loss == ON_LOSS_STOP;
}

bool rollback_may_begin_trial(const struct rank *rank) {
  return rank->scenario.on_loss == ON_LOSS_RESTART &&
         rank->run.history.state.retries <= rank->scenario.retries + MAX_FUTILE_TRIALS;
}

bool rollback_begin_trial(struct rank *rank, struct error *error) {
  struct run_state *state = &rank->run.history.state;
  struct run_stats *stats = &rank->run.history.stats;
  state->losses++;
  state->trial_base = state->checkpoints.taken_step = state->steps;
  state->checkpoints.have_one = false;
  if (stats->kept.wrong_step > state->steps)
    stats->kept.wrong_step = 0;
  stats->has_untimed_gap = true;
  if (rank->world->rank == 0)
    checkpoint_store_prune(rank_path(rank, CHECKPOINTS_FOLDER).text, 0);
  return setup_initial_state(rank, error);
}

/* Silent corruption can be saved before a detector notices it, and then passes every checksum. If
 * the alarm has come back after a rollback, the checkpoint before that one may be sound. */
static void distrust_newest_checkpoint(struct rank *rank) {
  uint64_t newest = checkpoint_load_newest_before(rank, NO_CHECKPOINT);
  uint64_t earlier = checkpoint_load_newest_before(rank, newest);
  if (earlier == NO_CHECKPOINT)
    return;
  rank_warn(rank,
            "an alarm came back after a rollback, so the checkpoint of step %" PRIu64
            " may hold corrupt values; going back to step %" PRIu64,
            newest, earlier);
  if (rank->world->rank == 0)
    checkpoint_store_set_aside_after(rank_path(rank, CHECKPOINTS_FOLDER).text, earlier);
}

static bool roll_back(struct rank *rank, struct pending_restore restore, double detected_s) {
  struct run_record *run = &rank->run;
  struct error error;
  rank_state_enter(&rank->state, RANK_RESTORING);
  ledger_begin_restore(&rank->ledger);
  if (rank->exchange.flags & STATUS_LOST_BY_ALARM && run->history.state.retries == 2)
    distrust_newest_checkpoint(rank);
  bool loaded = checkpoint_load_newest(rank, &restore, &error);
  if (!comm_ok(rank->world))
    return false;
  uint64_t step = run->history.state.steps;
  ledger_end_restore(&rank->ledger, step, loaded);
  if (!loaded) {
    text_append(run->error.message, sizeof run->error.message, "; and %s", error.message);
    return false;
  }
  rank_state_enter(&rank->state, RANK_TRAINING);
  run->ending = ENDING_NONE;
  rank_logs_begin_epoch(rank, &(struct restore){.step = step, .detected_s = detected_s});
  restore.rung = RUNG_ROLLBACK;
  restore_begin_replay(rank, restore);
  return true;
}

/* The state is being given up, so the faults that are in it get their outcomes now. */
static void conclude_faults(struct rank *rank) {
  ledger_end_restore(&rank->ledger, rank->run.history.state.steps, false);
  ledger_conclude(&rank->ledger);
  injector_clear_permanent(&rank->injector);
}

static void restart_training(struct rank *rank, double detected_s) {
  struct run_record *run = &rank->run;
  struct error error;
  rank_state_enter(&rank->state, RANK_RESTORING);
  restore_end_replay(rank, true);
  rank_log_event(rank, "restart", 0,
                 json_pack("{so so}", "trial", json_count(run->history.state.losses + 2), "error",
                           json_text(run->error.message)));
  conclude_faults(rank);
  run->ending = ENDING_NONE;
  status_exchange(rank, (struct rank_status){0});
  checkpoint_await(&rank->checkpoint.writer);
  bool begun = rollback_begin_trial(rank, &error);
  if (!begun && comm_ok(rank->world))
    step_ctx_fail(&rank->ctx, &error);
  stopwatch_start(&rank->engine.watch);
  rank_state_enter(&rank->state, RANK_TRAINING);
  struct restore restore = {
      .step = run->history.state.steps, .new_trial = true, .detected_s = detected_s};
  rank_logs_begin_epoch(rank, &restore);
}

/* Under per-host, the hosts that lost their state take no more steps. Returns whether any is left.
 */
static bool exclude_hosts(struct rank *rank) {
  struct run_record *run = &rank->run;
  const struct rank_detail *details = rank->exchange.details;
  bool step_finished = rank->exchange.flags & STATUS_FINISHED_STEP;
  uint64_t lost_step = max_u64(1, run->history.state.steps + (step_finished ? 0 : 1));
  bool any_left = false;
  for (int other = 0; other < run->rank_count; other++) {
    struct host_record *host = &run->history.hosts[run->ranks[other].host_index];
    if (details[other].flags & STATUS_LOST)
      host->excluded = true;
    if (!host->excluded)
      any_left = true;
    else if (!host->lost_step)
      host->lost_step = lost_step;
  }
  if (!any_left)
    return false;
  if (details[rank->world->rank].flags & STATUS_LOST)
    conclude_faults(rank);
  rank_warn(rank, "%s", run->error.message);
  run->ending = ENDING_NONE;
  return true;
}

bool rollback_or_restart(struct rank *rank, struct pending_restore restore, double detected_s) {
  struct run_record *run = &rank->run;
  struct run_state *state = &run->history.state;
  state->retries++;
  /* A bad rank would only fail again after a rollback. */
  bool has_bad_rank = rank->exchange.bad_rank != NO_RANK;
  if (state->checkpoints.have_one && rollback_is_allowed(rank) && !has_bad_rank) {
    if (state->retries > rank->scenario.retries)
      text_append(run->error.message, sizeof run->error.message,
                  "; and %" PRIu64 " retries (recovery.retries) have not got past it",
                  rank->scenario.retries);
    else if (roll_back(rank, restore, detected_s))
      return true;
  }
  if (!comm_ok(rank->world)) /* a rank has died, and a failover may yet save the run */
    return true;
  if (run->per_host) /* a failed rollback has overwritten the state of the sound hosts too */
    return rank->state != RANK_RESTORING && exclude_hosts(rank);
  if (!rollback_may_begin_trial(rank))
    return false;
  restart_training(rank, detected_s);
  return true;
}

bool rollback_after_damage(struct rank *rank) {
  const struct memory *memory = &rank->engine.memory;
  struct pending_restore restore = {0};
  uint64_t start_ns = clock_now_ns();
  uint64_t found_ns = memory->damage.count ? memory->damage_ns : start_ns;
  stopwatch_switch(&rank->engine.watch, ACTIVITY_RECOVERY);
  checkpoint_save_wait(rank);
  restore.phases_ns[PHASE_DETECT] = start_ns - found_ns;
  restore.phases_ns[PHASE_AGREE] = clock_now_ns() - start_ns;
  bool goes_on = true;
  if (comm_ok(rank->world))
    goes_on =
        rollback_or_restart(rank, restore, clock_seconds(found_ns - rank->ctx.clock.origin_ns));
  stopwatch_switch(&rank->engine.watch, ACTIVITY_IDLE);
  return goes_on;
}
