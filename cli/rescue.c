#include "cli/rescue.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "base/text.h"
#include "cli/files.h"
#include "cli/saving.h"
#include "report/folder.h"

/* Trials in a row that get no step further. More than this is no experiment. */
enum { MAX_FUTILE_TRIALS = 100 };

void rescue_close(struct rank *rank, bool now) {
  struct books *books = &rank->run.books;
  struct comeback *comeback = &books->comeback;
  if (!comeback->open || (!now && books->kept.steps < comeback->until_step))
    return;
  comeback->open = false;
  comeback->phases_ns[PHASE_REPLAY] =
      books->wall_ns - min_u64(books->wall_ns, comeback->resumed_ns);
  rung_record_add(&books->rungs[comeback->rung], comeback->phases_ns);
  tally_event(rank, "repair", 0,
              json_pack("{ss so so so}", "rung", rung_names[comeback->rung], "from_step",
                        json_count(comeback->from_step), "page_cache",
                        comeback->loaded ? json_boolean(comeback->cached) : json_null(), "phases",
                        phases_in_seconds(comeback->phases_ns, 1)));
  if (!now) /* or a relaunch would find it open, and record it again */
    tally_save(rank);
}

void rescue_open(struct rank *rank, struct comeback comeback) {
  struct books *books = &rank->run.books;
  comeback.resumed_ns = rank_clock_ns(rank);
  tally_slowest(rank, &rank->world, comeback.phases_ns);
  if (!comm_broadcast(&rank->world, &comeback.resumed_ns, sizeof comeback.resumed_ns, 0))
    return;
  rescue_close(rank, true);
  comeback.open = true;
  comeback.from_step = books->kept.steps;
  comeback.until_step = min_u64(books->furthest_step + 1, rank->scenario.steps);
  books->comeback = comeback;
  books->checkpoints.taken_ns = comeback.loaded ? comeback.resumed_ns : books->checkpoints.taken_ns;
  books->realign = true;
}

bool rescue_may_roll_back(const struct rank *rank) {
  return scenario_has_checkpoints(&rank->scenario) || rank->scenario.on_loss == ON_LOSS_STOP;
}

bool rescue_may_restart(const struct rank *rank) {
  return rank->scenario.on_loss == ON_LOSS_RESTART &&
         rank->run.books.retries <= rank->scenario.retries + MAX_FUTILE_TRIALS;
}

/* The steps of a lost trial stay on the books, and the next goes on from their count. */
bool rescue_begin_trial(struct rank *rank, struct error *error) {
  struct books *books = &rank->run.books;
  books->losses++;
  books->trial_base = books->checkpoints.taken_step = books->kept.steps;
  books->checkpoints.on_shelf = false;
  books->kept.wrong_step = books->kept.wrong_step <= books->kept.steps ? books->kept.wrong_step : 0;
  books->realign = true;
  rank->monitor.trial = books->losses;
  if (rank->world.rank == 0)
    shelf_tidy(path_join(rank->folder.text, CHECKPOINTS_FOLDER).text, 0);
  return setup_reset(rank, error);
}

static bool roll_back(struct rank *rank, struct comeback comeback, double detected_s) {
  struct run_record *run = &rank->run;
  struct error error;
  rank->unsettled = true;
  ledger_begin_restore(&rank->ledger);
  bool loaded = saving_load(rank, &comeback, &error);
  if (!comm_ok(&rank->world))
    return false;
  ledger_end_restore(&rank->ledger, run->books.kept.steps, loaded);
  if (!loaded) {
    text_append(run->error.message, sizeof run->error.message, "; and %s", error.message);
    return false;
  }
  rank->hollow = rank->unsettled = rank->midway = false;
  run->ending = ENDING_NONE;
  files_begin_epoch(rank,
                    &(struct restore){.step = run->books.kept.steps, .detected_s = detected_s});
  comeback.rung = RUNG_ROLLBACK;
  rescue_open(rank, comeback);
  return true;
}

/* The state is given up, and its faults with it. */
static void give_up_faults(struct rank *rank) {
  ledger_end_restore(&rank->ledger, rank->run.books.kept.steps, false);
  ledger_conclude(&rank->ledger);
  injector_heal(&rank->injector);
}

static bool restart(struct rank *rank, double detected_s) {
  struct run_record *run = &rank->run;
  struct error error;
  rank->unsettled = true;
  rescue_close(rank, true);
  tally_event(rank, "restart", 0,
              json_pack("{so so}", "trial", json_count(run->books.losses + 2), "error",
                        json_text(run->error.message)));
  give_up_faults(rank);
  run->ending = ENDING_NONE;
  tally(rank, (struct tick){0});
  checkpoint_await(&rank->checkpoint);
  if (!rescue_begin_trial(rank, &error) && comm_ok(&rank->world))
    rank_keep_failure(rank, &error);
  stopwatch_start(&rank->engine.watch);
  rank->hollow = rank->unsettled = rank->midway = false;
  files_begin_epoch(rank, &(struct restore){.step = run->books.kept.steps,
                                            .new_trial = true,
                                            .detected_s = detected_s});
  return true;
}

/* Under per-host, the other hosts go on. */
static bool bench_hosts(struct rank *rank) {
  struct run_record *run = &rank->run;
  bool any_left = false;
  for (int other = 0; other < run->rank_count; other++) {
    struct host_record *host = &run->books.hosts[run->ranks[other].host_index];
    host->benched |= rank->ticks[other].lost;
    if (host->benched && !host->lost_step)
      host->lost_step = max_u64(1, run->books.kept.steps + !rank->agreed.finished);
    any_left |= !host->benched;
  }
  if (any_left && rank->ticks[rank->world.rank].lost)
    give_up_faults(rank);
  if (any_left) {
    tally_note(rank, "%s", run->error.message);
    run->ending = ENDING_NONE;
  }
  return any_left;
}

bool rescue_climb(struct rank *rank, struct comeback comeback, double detected_s) {
  struct run_record *run = &rank->run;
  struct books *books = &run->books;
  bool shelved = books->checkpoints.on_shelf && rescue_may_roll_back(rank);
  bool allowed = ++books->retries <= rank->scenario.retries;
  if (shelved && allowed && roll_back(rank, comeback, detected_s))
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
  struct comeback comeback = {0};
  uint64_t start_ns = clock_now_ns();
  uint64_t found_ns = rank->engine.memory.damage.count ? rank->engine.memory.damage_ns : start_ns;
  stopwatch_switch(&rank->engine.watch, ACTIVITY_RECOVERY);
  saving_await(rank);
  comeback.phases_ns[PHASE_DETECT] = start_ns - found_ns;
  comeback.phases_ns[PHASE_AGREE] = clock_now_ns() - start_ns;
  bool going = !comm_ok(&rank->world) ||
               rescue_climb(rank, comeback, clock_seconds(found_ns - rank->ledger.origin_ns));
  stopwatch_switch(&rank->engine.watch, ACTIVITY_IDLE);
  return going;
}
