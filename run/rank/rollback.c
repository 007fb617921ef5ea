#include "run/rank/rollback.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "base/text.h"
#include "report/export/run_folder.h"
#include "run/rank/checkpointing.h"
#include "run/rank/rank_logs.h"

/* Trials in a row that get no step further. More than this is no experiment. */
enum { MAX_FUTILE_TRIALS = 100 };

void rescue_close(struct rank *rank, bool now) {
  struct run_history *history = &rank->run.history;
  struct pending_restore *pending_restore = &history->stats.pending_restore;
  if (!pending_restore->open || (!now && history->state.steps < pending_restore->until_step))
    return;
  pending_restore->open = false;
  pending_restore->phases_ns[PHASE_REPLAY] =
      history->state.wall_ns - min_u64(history->state.wall_ns, pending_restore->resumed_ns);
  rung_record_add(&history->stats.rungs[pending_restore->rung], pending_restore->phases_ns);
  tally_event(
      rank, "repair", 0,
      json_pack("{ss so so so}", "rung", rung_names[pending_restore->rung], "from_step",
                json_count(pending_restore->from_step), "page_cache",
                pending_restore->loaded ? json_boolean(pending_restore->cached) : json_null(),
                "phases", phases_in_seconds(pending_restore->phases_ns, 1)));
  if (!now) /* or a relaunch would find it open, and record it again */
    tally_save(rank);
}

void rescue_open(struct rank *rank, struct pending_restore pending_restore) {
  struct run_history *history = &rank->run.history;
  pending_restore.resumed_ns = rank_clock_ns(rank);
  tally_slowest(rank, &rank->world, pending_restore.phases_ns);
  if (!comm_broadcast(&rank->world, &pending_restore.resumed_ns, sizeof pending_restore.resumed_ns,
                      0))
    return;
  rescue_close(rank, true);
  pending_restore.open = true;
  pending_restore.from_step = history->state.steps;
  pending_restore.until_step = min_u64(history->state.furthest_step + 1, rank->scenario.steps);
  history->stats.pending_restore = pending_restore;
  history->state.restores += pending_restore.rung != RUNG_REPLACE;
  history->state.checkpoints.taken_ns =
      pending_restore.loaded ? pending_restore.resumed_ns : history->state.checkpoints.taken_ns;
  history->stats.realign = true;
}

bool rescue_may_roll_back(const struct rank *rank) {
  return scenario_has_checkpoints(&rank->scenario) || rank->scenario.on_loss == ON_LOSS_STOP;
}

bool rescue_may_restart(const struct rank *rank) {
  return rank->scenario.on_loss == ON_LOSS_RESTART &&
         rank->run.history.state.retries <= rank->scenario.retries + MAX_FUTILE_TRIALS;
}

/* The steps of a lost trial stay on the books, and the next goes on from their count. */
bool rescue_begin_trial(struct rank *rank, struct error *error) {
  struct run_history *history = &rank->run.history;
  history->state.losses++;
  history->state.trial_base = history->state.checkpoints.taken_step = history->state.steps;
  history->state.checkpoints.have_one = false;
  history->stats.kept.wrong_step =
      history->stats.kept.wrong_step <= history->state.steps ? history->stats.kept.wrong_step : 0;
  history->stats.realign = true;
  rank->monitor.trial = history->state.losses;
  if (rank->world.rank == 0)
    checkpoint_store_tidy(path_join(rank->folder.text, CHECKPOINTS_FOLDER).text, 0);
  return setup_reset(rank, error);
}

static bool roll_back(struct rank *rank, struct pending_restore pending_restore,
                      double detected_s) {
  struct run_record *run = &rank->run;
  struct error error;
  rank->unsettled = true;
  ledger_begin_restore(&rank->ledger);
  bool loaded = saving_load(rank, &pending_restore, &error);
  if (!comm_ok(&rank->world))
    return false;
  ledger_end_restore(&rank->ledger, run->history.state.steps, loaded);
  if (!loaded) {
    text_append(run->error.message, sizeof run->error.message, "; and %s", error.message);
    return false;
  }
  rank->hollow = rank->unsettled = rank->midway = false;
  run->ending = ENDING_NONE;
  files_begin_epoch(rank,
                    &(struct restore){.step = run->history.state.steps, .detected_s = detected_s});
  pending_restore.rung = RUNG_ROLLBACK;
  rescue_open(rank, pending_restore);
  return true;
}

/* The state is given up, and its faults with it. */
static void give_up_faults(struct rank *rank) {
  ledger_end_restore(&rank->ledger, rank->run.history.state.steps, false);
  ledger_conclude(&rank->ledger);
  injector_heal(&rank->injector);
}

static bool restart(struct rank *rank, double detected_s) {
  struct run_record *run = &rank->run;
  struct error error;
  rank->unsettled = true;
  rescue_close(rank, true);
  tally_event(rank, "restart", 0,
              json_pack("{so so}", "trial", json_count(run->history.state.losses + 2), "error",
                        json_text(run->error.message)));
  give_up_faults(rank);
  run->ending = ENDING_NONE;
  tally(rank, (struct rank_status){0});
  checkpoint_await(&rank->checkpoint);
  if (!rescue_begin_trial(rank, &error) && comm_ok(&rank->world))
    rank_keep_failure(rank, &error);
  stopwatch_start(&rank->engine.watch);
  rank->hollow = rank->unsettled = rank->midway = false;
  files_begin_epoch(rank, &(struct restore){.step = run->history.state.steps,
                                            .new_trial = true,
                                            .detected_s = detected_s});
  return true;
}

/* Under per-host, the other hosts go on. */
static bool bench_hosts(struct rank *rank) {
  struct run_record *run = &rank->run;
  bool any_left = false;
  for (int other = 0; other < run->rank_count; other++) {
    struct host_record *host = &run->history.hosts[run->ranks[other].host_index];
    host->benched |= rank->statuses[other].lost;
    if (host->benched && !host->lost_step)
      host->lost_step = max_u64(1, run->history.state.steps + !rank->agreed.finished);
    any_left |= !host->benched;
  }
  if (any_left && rank->statuses[rank->world.rank].lost)
    give_up_faults(rank);
  if (any_left) {
    tally_note(rank, "%s", run->error.message);
    run->ending = ENDING_NONE;
  }
  return any_left;
}

bool rescue_climb(struct rank *rank, struct pending_restore pending_restore, double detected_s) {
  struct run_record *run = &rank->run;
  struct run_history *history = &run->history;
  bool shelved = history->state.checkpoints.have_one && rescue_may_roll_back(rank);
  bool allowed = ++history->state.retries <= rank->scenario.retries;
  if (shelved && allowed && roll_back(rank, pending_restore, detected_s))
    return true;
  if (shelved && !allowed)
    text_append(run->error.message, sizeof run->error.message,
                "; and %" PRIu64 " retries (recovery.retries) have not got past it",
                rank->scenario.retries);
  if (!comm_ok(&rank->world))
    return true;
  if (run->per_host)
    return !rank->unsettled && bench_hosts(rank);
  return rescue_may_restart(rank) && restart(rank, detected_s);
}

bool rescue_state(struct rank *rank) {
  struct pending_restore pending_restore = {0};
  uint64_t start_ns = clock_now_ns();
  uint64_t found_ns = rank->engine.memory.damage.count ? rank->engine.memory.damage_ns : start_ns;
  stopwatch_switch(&rank->engine.watch, ACTIVITY_RECOVERY);
  saving_await(rank);
  pending_restore.phases_ns[PHASE_DETECT] = start_ns - found_ns;
  pending_restore.phases_ns[PHASE_AGREE] = clock_now_ns() - start_ns;
  bool going =
      !comm_ok(&rank->world) ||
      rescue_climb(rank, pending_restore, clock_seconds(found_ns - rank->ledger.origin_ns));
  stopwatch_switch(&rank->engine.watch, ACTIVITY_IDLE);
  return going;
}
