/* The mission of `run`: one run, with every step and fault written down, through whatever befalls
 * it. */
#include <inttypes.h>

#include "base/text.h"
#include "report/export/result.h"
#include "report/export/run_folder.h"
#include "run/job/checkpoint_policy.h"
#include "run/rank/async_step.h"
#include "run/rank/checkpointing.h"
#include "run/rank/failover.h"
#include "run/rank/memory_counters.h"
#include "run/rank/restart.h"
#include "run/rank/rollback.h"
#include "run/scenario/resume.h"

static bool check_folder(const struct arguments *arguments, struct error *error) {
  if (!(arguments->flags & FLAG_RESUME))
    return folder_check_free(arguments->out, error);
  if (!arguments->out[0])
    return fail_input(error, "--resume needs --out, to name the run's folder");
  return !folder_holds_campaign(arguments->out) ||
         fail_input(error,
                    "--resume: %s holds a campaign; give it to `trainmem campaign --out` to go on",
                    arguments->out);
}

static bool check(const struct arguments *arguments, struct job *job,
                  const struct run_history *history, struct error *error) {
  bool supervised = arguments->flags & FLAG_SUPERVISED || (arguments->ranks && !comm_launched());
  if (job_has_fault(job, FAULT_HANG) && job->site->ranks == 1 && !supervised)
    return fail_input(error, "faults: nothing would notice a lone rank that hangs; use --ranks, "
                             "which starts a supervisor");
  return resume_check_folder(arguments, history, error) &&
         resume_check(arguments->out, job, history, error);
}

/* Nobody should learn only at the end of a long run that it was not the run that they meant. */
static void show_early_warnings(struct rank *rank) {
  for (size_t i = 0; i < rank->job.early_warnings; i++)
    console_warning(&rank->console, json_string_value(json_array_get(rank->job.warnings, i)));
}

static bool is_resume_of_nothing(const struct rank *rank) {
  const struct arguments *arguments = rank->arguments;
  return arguments->flags & FLAG_RESUME && !rank->scenario.file.text[0] &&
         arguments->override_count == 0;
}

/* The books come first, so that a folder with a result always has them. */
static bool claim(struct rank *rank, struct error *error) {
  const char *folder = rank->folder.text;
  if (!folder_remove_stale(folder, error))
    return false;
  checkpoint_store_tidy(path_join(folder, CHECKPOINTS_FOLDER).text, UINT64_MAX);
  json_t *result = result_build(&rank->run, NULL);
  bool ok = folder_save_history(folder, &rank->run.history, false, error) &&
            json_publish(path_join(folder, SCENARIO_FILE).text, rank->asked, false, error) &&
            folder_publish(folder, result, error);
  json_decref(result);
  rank->published_ns = clock_now_ns();
  if (ok)
    console_started(&rank->console, folder);
  if (ok && is_resume_of_nothing(rank))
    console_warning(&rank->console, "--out held no run to resume, and no scenario was given, so "
                                    "this is a new run of the defaults");
  if (ok && !rank->relaunch)
    show_early_warnings(rank);
  return ok;
}

static bool is_complete(const struct rank *rank) {
  const struct run_history *history = &rank->run.history;
  return history->state.steps >= rank->scenario.steps ||
         (rank->scenario.duration_ns && history->state.wall_ns >= rank->scenario.duration_ns);
}

static void take_step(struct rank *rank) {
  loop_step(rank);
  if (!rank_is_going(rank))
    return;
  rank->books_changed |= rank->agreed.events > 0;
  rescue_close(rank, false);
  /* Whether the run would go on after a death, which takes a rank's own records with it. */
  bool outlives = rank->run.history.state.checkpoints.have_one || rank->world.spares > 0 ||
                  rank->scenario.on_loss == ON_LOSS_RESTART;
  bool save = rank->books_changed && rank->agreed.may_save && outlives;
  if (rank->agreed.publish) {
    tally_publish(rank);
    tracer_align(rank);
  } else if (save) {
    tally_save(rank);
  }
  rank->books_changed &= !save && !rank->agreed.publish;
  saving_poll(rank);
}

/* Starts the clock again if no step has begun, so that the time spent on getting ready is not taken
 * for the run's. Collective: every rank must call it. */
static bool restart_clock_before_first_step(struct rank *rank) {
  const struct run_history *history = &rank->run.history;
  if (!rank_is_going(rank) || history->state.wall_ns > 0 || history->state.epoch > 0)
    return false;
  setup_clock(rank, 0);
  tracer_align(rank);
  return true;
}

/* Only a run that asked for checkpoints fails for want of the first. */
static void take_first_checkpoint(struct rank *rank) {
  saving_complete(rank, scenario_has_checkpoints(&rank->scenario));
  if (restart_clock_before_first_step(rank)) {
    rank->run.history.state.checkpoints.taken_ns =
        rank->run.history.stats.checkpoints.stall_total_ns = 0;
    tally_save(rank);
  }
}

static uint64_t count_failed_hosts(const struct run_history *history) {
  uint64_t count = 0;
  for (size_t i = 0; i < history->host_count; i++)
    count += history->hosts[i].lost_step > 0;
  return count;
}

/* The checkpoint comes first: whoever asked for a stop may not wait long. */
static void wind_up(struct rank *rank) {
  struct run_record *run = &rank->run;
  bool complete = is_complete(rank);
  bool saves = complete ? checkpoint_policy_is_on(&rank->scenario, &run->history.state)
                        : checkpoint_policy_saves_on_stop(&rank->scenario);
  if (saves)
    saving_complete(rank, !complete);
  if (rank_is_going(rank))
    loop_digest(rank);
  if (!rank_is_going(rank))
    return;
  if (run->nonfinite)
    tally_note(rank,
               "the state after step %" PRIu64 " holds NaN or infinity: the training has diverged",
               run->history.state.steps);
  run->has_digest = true;
  run->ending = complete ? ENDING_COMPLETED : ENDING_STOPPED;
}

static void move_on(struct rank *rank) {
  bool between_steps = !rank->midway && drift_is_level(rank);
  if (between_steps && (is_complete(rank) || rank->agreed.stop))
    wind_up(rank);
  else if (between_steps &&
           checkpoint_policy_needs_first(&rank->scenario, &rank->run.history.state))
    take_first_checkpoint(rank);
  else if (between_steps && saving_is_due(rank))
    saving_begin(rank);
  else
    take_step(rank);
}

static void after_restore(struct rank *rank) {
  rank->books_changed = false;
  rank->agreed = (struct rank_status){0};
  if (rank_is_going(rank) && tally_all_well(rank)) {
    tracer_align(rank);
    tally_save(rank);
    if (rank->world.rank == 0)
      console_training(&rank->console);
  }
}

/* Returns when the run has its ending, or the ranks can no longer talk. */
static void run_course(struct rank *rank) {
  for (;;) {
    uint64_t now = clock_now_ns();
    if (!comm_ok(&rank->world)) {
      if (!comm_regroup(&rank->world))
        return;
      takeover_run(rank, now);
      after_restore(rank);
    } else if (rank->run.ending == ENDING_NONE) {
      move_on(rank);
    } else if (rank->run.ending == ENDING_LOST && !rank->beyond_rescue && rescue_state(rank)) {
      after_restore(rank);
    } else {
      return;
    }
  }
}

static void close_books(struct rank *rank) {
  struct run_record *run = &rank->run;
  uint64_t failed = count_failed_hosts(&run->history);
  saving_await(rank);
  rescue_close(rank, true);
  monitor_tick(&rank->monitor, &rank->edac, true);
  gauges_write_window(rank, true);
  tracer_flush(rank);
  tally(rank, (struct rank_status){0});
  tally_collect(rank);
  injector_close(&rank->injector);
  ledger_close(&rank->ledger);
  tally_all_well(rank);
  run->history.state.completed = run->ending == ENDING_COMPLETED;
  run->history.state.stopped = run->ending == ENDING_STOPPED;
  if (failed && run->history.state.completed) {
    error_set(&run->error, CODE_UNRECOVERABLE,
              "%" PRIu64
              " of the hosts lost their state beyond repair on the way; the verdicts say which",
              failed);
    run->ending = ENDING_LOST;
  }
  rank->settled = comm_ok(&rank->world);
}

static void work(struct rank *rank) {
  if (rank->hollow) {
    takeover_run(rank, rank->world.failed_ns);
  } else {
    arrival_begin(rank);
    comm_set_timeout(&rank->world, rank->scenario.timeout_ns);
  }
  after_restore(rank);
  restart_clock_before_first_step(rank);
  run_course(rank);
  if (comm_ok(&rank->world))
    close_books(rank);
}

static json_t *finish(struct rank *rank) {
  struct fault_counts counts;
  struct error error;
  bool merged = folder_merge_faults(rank->folder.text, &counts, &error);
  json_t *result = result_build(&rank->run, merged ? &counts : NULL);
  rank->run.history.origin_unix_s = 0;
  if (!(merged && folder_save_history(rank->folder.text, &rank->run.history, false, &error) &&
        trace_merge(rank->folder.text, result, &error)) &&
      rank->run.ending != ENDING_FAILED)
    result_set_failure(result, &error);
  return result;
}

const struct run_kind run_kind_training = {true,  check_folder, check, arrival_fill,
                                           claim, work,         finish};
