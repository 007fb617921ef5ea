#include "run/rank/restart.h"

#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"
#include "report/export/run_folder.h"
#include "report/records/host_verdicts.h"
#include "run/rank/checkpointing.h"
#include "run/rank/rank_logs.h"
#include "run/rank/rollback.h"
#include "run/scenario/resume.h"
#include "run/scenario/run_identity.h"

static bool fill_afresh(struct rank *rank, struct error *error) {
  struct run_history *history = &rank->run.history;
  if (history->state.steps > 0)
    tally_note(rank,
               "there was no checkpoint to go on from after step %" PRIu64
               ", so the run started afresh",
               history->state.steps);
  history->state.trial_base = history->state.checkpoints.taken_step = 0;
  run_history_roll_back(history, 0, &(struct kept_steps){.first_loss = NAN, .last_loss = NAN});
  return setup_reset(rank, error);
}

static bool fill_again(struct rank *rank, bool relaunched, struct error *error) {
  struct run_history *history = &rank->run.history;
  bool restarts = rank->scenario.on_loss == ON_LOSS_RESTART;
  uint64_t newest = checkpoint_store_newest_before(
      path_join(rank->folder.text, CHECKPOINTS_FOLDER).text, NO_CHECKPOINT);
  comm_broadcast(&rank->world, &newest, sizeof newest, 0);
  bool shelved = newest != NO_CHECKPOINT || history->state.checkpoints.have_one;
  history->state.retries = relaunched ? history->state.retries + 1 : 0;
  if (history->state.retries > rank->scenario.retries && !rescue_may_restart(rank)) {
    error_set(error, CODE_UNRECOVERABLE,
              "%s, and %" PRIu64 " retries (recovery.retries) have not got past step %" PRIu64
              "; --resume tries again",
              json_text_at(rank->relaunch, "why"), rank->scenario.retries,
              history->state.furthest_step);
    return false;
  }
  /* A death ends a trial, unless checkpoints were asked for. The others serve only --resume. */
  bool resumes =
      history->state.checkpoints.by_default ? !relaunched : newest == history->state.steps;
  bool usable = rescue_may_roll_back(rank) || resumes;
  if (shelved && usable && history->state.retries <= rank->scenario.retries) {
    /* A load leaves the snapshot's pages alone, and the next stall must not pay for them. */
    mappings_touch(rank->engine.window, rank->engine.window_bytes, &rank->world);
    if (saving_load(rank, &rank->arrival, error))
      return comm_agree(&rank->world,
                        loader_start(&rank->engine.loader, rank->comm->step + 1, error), error);
    error->code = error->code == CODE_UNRECOVERABLE && !relaunched ? CODE_BAD_INPUT : error->code;
    if (!restarts || error->code != CODE_UNRECOVERABLE)
      return false;
  }
  /* With checkpoints on and none yet, the trial had not begun. */
  rank->new_trial = restarts && (shelved || !scenario_has_checkpoints(&rank->scenario) ||
                                 history->state.steps > history->state.trial_base);
  history->stats.stopped_trials += rank->new_trial && history->state.stopped;
  return rank->new_trial ? rescue_begin_trial(rank, error)
         : restarts      ? setup_reset(rank, error)
                         : fill_afresh(rank, error);
}

/* Keys that are left out on resuming go back to their defaults, which is easy to overlook. */
static void note_changes(struct rank *rank) {
  const struct run_history *history = &rank->run.history;
  struct resume_changes changes = {"", ""};
  if (rank->world.rank == 0)
    resume_find_changes(&changes, rank->folder.text, rank->asked, &rank->job, history);
  comm_broadcast(&rank->world, &changes, sizeof changes, 0);
  if (changes.keys[0])
    tally_note(rank, "the scenario changed on resuming after step %" PRIu64 ": %s",
               history->state.steps, changes.keys);
  if (changes.digest[0])
    tally_note(rank, "%s, and the digest is not that of an unbroken run", changes.digest);
}

bool arrival_fill(struct rank *rank, struct error *error) {
  struct run_history *history = &rank->run.history;
  uint64_t start_ns = clock_now_ns();
  rank->relaunch = json_loads(rank->arguments->relaunch, 0, NULL);
  hosts_begin_launch(&rank->run);
  hosts_record_loss(&rank->run, rank->relaunch);
  if (!history->identity)
    history->stats.started_unix_s = clock_unix_s();
  bool ok = history->identity ? fill_again(rank, rank->relaunch != NULL, error)
                              : setup_reset(rank, error);
  rank->arrival.phases_ns[PHASE_FETCH] =
      clock_now_ns() - start_ns - rank->arrival.phases_ns[PHASE_VERIFY];
  history->state.launch++;
  history->state.completed = history->state.stopped = false;
  run_stats_forget_open_faults(history);
  if (ok && history->identity)
    note_changes(rank);
  run_identity_record(&rank->job, history);
  json_t *identity = rank->world.rank == 0 ? history->identity : NULL;
  if (ok && comm_broadcast_json(&rank->world, &identity, 0) && rank->world.rank > 0)
    json_object_update_new(history->identity, identity);
  return ok;
}

/* The clock runs on through a relaunch, but not while a run waits for --resume. The last launch's
 * origin says for how long, as far as what the supervisor saw bears it out. */
static uint64_t clock_on_arrival_ns(const struct rank *rank, uint64_t outage_ns) {
  const struct run_history *history = &rank->run.history;
  uint64_t most_ns = history->state.wall_ns + outage_ns + 2 * history->stats.kept.step_ns.max +
                     rank->scenario.timeout_ns;
  if (!rank->relaunch || history->origin_unix_s == 0)
    return history->state.wall_ns;
  return max_u64(history->state.wall_ns,
                 min_u64(most_ns, clock_ns_of(clock_unix_s() - history->origin_unix_s)));
}

void arrival_begin(struct rank *rank) {
  struct run_history *history = &rank->run.history;
  uint64_t *phases_ns = rank->arrival.phases_ns;
  uint64_t since_notice_ns =
      clock_ns_of(clock_unix_s() - json_figure_at(rank->relaunch, "noticed_unix_s"));
  comm_broadcast(&rank->world, &since_notice_ns, sizeof since_notice_ns, 0);
  phases_ns[PHASE_DETECT] = clock_ns_of(json_figure_at(rank->relaunch, "detect_s"));
  phases_ns[PHASE_AGREE] =
      since_notice_ns - min_u64(since_notice_ns, phases_ns[PHASE_FETCH] + phases_ns[PHASE_VERIFY]);
  setup_clock(rank, clock_on_arrival_ns(rank, since_notice_ns + phases_ns[PHASE_DETECT]));
  files_open_logs(rank);
  double detected_s =
      rank->relaunch ? fmax(0, clock_seconds(rank_clock_ns(rank)) - clock_seconds(since_notice_ns))
                     : NAN;
  struct restore restore = {
      .step = history->state.steps, .new_trial = rank->new_trial, .detected_s = detected_s};
  rank->ledger.step = history->state.steps;
  files_begin_epoch(rank, history->state.launch > 1 ? &restore : NULL);
  if (rank->relaunch)
    tally_event(rank, "detection", -1,
                json_pack("{so so so sO}", "host", json_text(json_text_at(rank->relaunch, "host")),
                          "t_s", json_figure(detected_s), "step",
                          json_count(history->state.furthest_step + 1), "lost",
                          json_at(rank->relaunch, "why")));
  else if (history->state.launch > 1)
    tally_event(rank, "resume", 0,
                json_pack("{so}", "page_cache",
                          rank->arrival.loaded ? json_boolean(rank->arrival.cached) : json_null()));
  rank->arrival.rung = RUNG_RELAUNCH;
  if (rank->new_trial)
    tally_event(rank, "restart", 0,
                json_pack("{so so}", "trial", json_count(history->state.losses + 1), "error",
                          json_text(json_text_at(rank->relaunch, "why"))));
  else if (rank->relaunch)
    rescue_open(rank, rank->arrival);
}
