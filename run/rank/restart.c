#include "run/rank/restart.h"

#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"
#include "report/folder/error_journal.h"
#include "report/records/host_evidence.h"
#include "run/job/resume.h"
#include "run/job/run_identity.h"
#include "run/rank/checkpoint_load.h"
#include "run/rank/host_survey.h"
#include "run/rank/rank_logs.h"
#include "run/rank/rollback.h"
#include "run/rank/setup_memory.h"

static bool start_from_step_zero(struct rank *rank, struct error *error) {
  struct run_state *state = &rank->run.history.state;
  if (state->steps > 0)
    rank_warn(rank,
              "there was no checkpoint to go on from after step %" PRIu64
              ", so the run started afresh",
              state->steps);
  state->trial_base = state->checkpoints.taken_step = 0;
  run_history_roll_back(&rank->run.history, 0,
                        &(struct kept_steps){.first_loss = NAN, .last_loss = NAN});
  return setup_initial_state(rank, error);
}

static bool load_checkpoint(struct rank *rank, struct error *error) {
  struct engine *engine = &rank->engine;
  /* A load leaves the snapshot's pages alone, and the next checkpoint must not stall on them. */
  mappings_touch(engine->window, engine->window_bytes, rank->world);
  if (!checkpoint_load_newest(rank, &rank->restart.restore, error))
    return false;
  bool ok = loader_start(&engine->loader, engine->step + 1, error);
  return comm_agree(rank->world, ok, error);
}

static bool continue_run(struct rank *rank, struct error *error) {
  struct run_state *state = &rank->run.history.state;
  const struct scenario *scenario = &rank->scenario;
  struct restart *restart = &rank->restart;
  uint64_t newest = checkpoint_load_newest_before(rank, NO_CHECKPOINT);
  bool has_checkpoint = newest != NO_CHECKPOINT || state->checkpoints.have_one;
  state->retries = restart->relaunched ? state->retries + 1 : 0;
  bool out_of_retries = state->retries > scenario->retries;
  if (out_of_retries && !rollback_may_begin_trial(rank)) {
    error_set(error, CODE_UNRECOVERABLE,
              "%s, and %" PRIu64 " retries (recovery.retries) have not got past step %" PRIu64
              "; --resume tries again",
              restart->relaunch.why, scenario->retries, state->furthest_step);
    return false;
  }

  /* A death ends a trial, unless the user asked for checkpoints. Others serve only --resume. */
  bool is_for_resume =
      state->checkpoints.by_default ? !restart->relaunched : newest == state->steps;
  if (has_checkpoint && !out_of_retries && (rollback_is_allowed(rank) || is_for_resume)) {
    if (load_checkpoint(rank, error))
      return true;
    if (error->code == CODE_UNRECOVERABLE && !restart->relaunched)
      error->code = CODE_BAD_INPUT;
    if (scenario->on_loss != ON_LOSS_RESTART || error->code != CODE_UNRECOVERABLE)
      return false;
  }
  if (scenario->on_loss != ON_LOSS_RESTART)
    return start_from_step_zero(rank, error);

  /* With checkpoints on and none taken yet, the last trial had not begun. */
  restart->began_trial =
      has_checkpoint || !scenario_has_checkpoints(scenario) || state->steps > state->trial_base;
  if (!restart->began_trial)
    return setup_initial_state(rank, error);
  if (state->stopped)
    rank->run.history.stats.stopped_trials++;
  return rollback_begin_trial(rank, error);
}

/* Keys that are left out on resuming go back to their defaults, which is easy to overlook. */
static void warn_of_changes(struct rank *rank) {
  const struct run_history *history = &rank->run.history;
  struct resume_changes changes = {"", ""};
  if (rank->world->rank == 0)
    resume_find_changes(&changes, rank->output.folder.text, rank->scenario_as_given, &rank->job,
                        history);
  comm_broadcast(rank->world, &changes, sizeof changes, 0);
  if (changes.keys[0])
    rank_warn(rank, "the scenario changed on resuming after step %" PRIu64 ": %s",
              history->state.steps, changes.keys);
  if (changes.digest[0])
    rank_warn(rank, "%s, and the digest is not that of an unbroken run", changes.digest);
}

bool restart_load_state(struct rank *rank, struct error *error) {
  struct run_history *history = &rank->run.history;
  struct restart *restart = &rank->restart;
  uint64_t *phases_ns = restart->restore.phases_ns;
  uint64_t start_ns = clock_now_ns();
  bool is_new = !history->identity;
  restart->relaunched = relaunch_info_parse(&restart->relaunch, rank->process.arguments->relaunch);
  hosts_begin_launch(&rank->run);
  hosts_record_loss(&rank->run, restart->relaunched, &restart->relaunch);
  if (is_new)
    history->stats.started_unix_s = clock_unix_s();
  bool loaded = is_new ? setup_initial_state(rank, error) : continue_run(rank, error);
  if (!loaded)
    return false;
  phases_ns[PHASE_FETCH] = clock_now_ns() - start_ns - phases_ns[PHASE_VERIFY];
  if (rank->world->rank == 0) {
    if (is_new)
      host_survey_find_missing(rank);
    else
      error_journal_recover(rank_path(rank, JOURNAL_FOLDER).text, history);
  }
  history->state.launch++;
  history->state.completed = history->state.stopped = false;
  run_stats_forget_open_faults(&history->stats);
  if (!is_new)
    warn_of_changes(rank);

  /* A new run's identity has a random id, and all ranks must keep rank 0's. */
  run_identity_record(&rank->job, history);
  json_t *identity = rank->world->rank == 0 ? history->identity : NULL;
  comm_broadcast_json(rank->world, &identity, 0);
  if (comm_ok(rank->world) && rank->world->rank > 0)
    json_object_update_new(history->identity, identity);
  return true;
}

/* The run's clock goes on through a relaunch, but not while the run waits for --resume. The time of
 * day says how long a relaunch took, as far as what the supervisor saw bears that out. */
static uint64_t clock_at_launch_ns(const struct rank *rank, uint64_t outage_ns) {
  const struct run_history *history = &rank->run.history;
  uint64_t wall_ns = history->state.wall_ns;
  if (!rank->restart.relaunched || history->origin_unix_s == 0)
    return wall_ns;
  uint64_t by_time_of_day_ns = clock_ns_of(clock_unix_s() - history->origin_unix_s);
  uint64_t most_ns =
      wall_ns + outage_ns + 2 * history->stats.kept.step_ns.max + rank->scenario.timeout_ns;
  return max_u64(wall_ns, min_u64(most_ns, by_time_of_day_ns));
}

static void log_launch(struct rank *rank, double detected_s) {
  const struct run_state *state = &rank->run.history.state;
  const struct restart *restart = &rank->restart;
  if (restart->relaunched)
    rank_log_event(rank, "detection", -1,
                   json_pack("{so so so so}", "host", json_text(restart->relaunch.host), "t_s",
                             json_figure(detected_s), "step", json_count(state->furthest_step + 1),
                             "lost", json_text(restart->relaunch.why)));
  else if (state->launch > 1)
    rank_log_event(
        rank, "resume", 0,
        json_pack("{so}", "page_cache",
                  restart->restore.loaded ? json_boolean(restart->restore.cached) : json_null()));
  if (restart->began_trial)
    rank_log_event(rank, "restart", 0,
                   json_pack("{so so}", "trial", json_count(state->losses + 1), "error",
                             json_text(restart->relaunch.why)));
}

void restart_begin_launch(struct rank *rank) {
  const struct run_state *state = &rank->run.history.state;
  struct restart *restart = &rank->restart;
  uint64_t *phases_ns = restart->restore.phases_ns;
  uint64_t since_noticed_ns = clock_ns_of(clock_unix_s() - restart->relaunch.noticed_unix_s);
  comm_broadcast(rank->world, &since_noticed_ns, sizeof since_noticed_ns, 0);
  uint64_t loading_ns = phases_ns[PHASE_FETCH] + phases_ns[PHASE_VERIFY];
  phases_ns[PHASE_DETECT] = clock_ns_of(restart->relaunch.detect_s);
  phases_ns[PHASE_AGREE] = since_noticed_ns - min_u64(since_noticed_ns, loading_ns);
  rank_start_clock(rank, clock_at_launch_ns(rank, since_noticed_ns + phases_ns[PHASE_DETECT]));
  rank_logs_open(rank);

  struct restore restore = {
      .step = state->steps, .new_trial = restart->began_trial, .detected_s = NAN};
  if (restart->relaunched)
    restore.detected_s =
        fmax(0, clock_seconds(run_clock_ns(&rank->ctx.clock)) - clock_seconds(since_noticed_ns));
  rank->ctx.clock.step = rank->ledger.step = state->steps;
  rank_logs_begin_epoch(rank, state->launch > 1 ? &restore : NULL);
  log_launch(rank, restore.detected_s);
  if (restart->relaunched && !restart->began_trial) {
    restart->restore.rung = RUNG_RELAUNCH;
    restore_begin_replay(rank, restart->restore);
  }
}
