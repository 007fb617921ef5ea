#include "cli/rescue.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "cli/files.h"
#include "cli/resume.h"
#include "cli/saving.h"
#include "fault/recover/replace.h"
#include "report/folder.h"

/* Trials in a row that get no step further. More than this is no experiment. */
enum { MAX_FUTILE_TRIALS = 100 };

static uint64_t to_ns(double seconds) {
  return (uint64_t)(fmin(fmax(seconds, 0), 1e9) * 1e9);
}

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
  rank->books_changed = true;
}

/* The state is back, and what remains of the recovery is to do the lost steps again. */
static void open_comeback(struct rank *rank, struct comeback comeback) {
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

static bool may_restart(const struct rank *rank) {
  return rank->scenario.on_loss == ON_LOSS_RESTART &&
         rank->run.books.retries <= rank->scenario.retries + MAX_FUTILE_TRIALS;
}

/* The steps of a lost trial stay on the books, and the next goes on from their count. */
static bool begin_trial(struct rank *rank, struct error *error) {
  struct books *books = &rank->run.books;
  books->losses++;
  books->trial_base = books->checkpoints.taken_step = books->kept.steps;
  books->checkpoints.on_shelf = false;
  books->realign = true;
  rank->monitor.trial = books->losses;
  if (rank->world.rank == 0)
    shelf_tidy(path_join(rank->folder.text, CHECKPOINTS_FOLDER).text, 0);
  return setup_reset(rank, error);
}

static bool fill_afresh(struct rank *rank, struct error *error) {
  struct books *books = &rank->run.books;
  if (books->kept.steps > 0)
    tally_note(rank,
               "there was no checkpoint to go on from after step %" PRIu64
               ", so the run started afresh",
               books->kept.steps);
  books->trial_base = books->checkpoints.taken_step = 0;
  books_take_back(books, &(struct kept){.first_loss = NAN, .last_loss = NAN});
  return setup_reset(rank, error);
}

static bool fill_again(struct rank *rank, bool relaunched, struct error *error) {
  struct books *books = &rank->run.books;
  bool restarts = rank->scenario.on_loss == ON_LOSS_RESTART;
  uint64_t newest =
      shelf_newest_before(path_join(rank->folder.text, CHECKPOINTS_FOLDER).text, NO_CHECKPOINT);
  comm_broadcast(&rank->world, &newest, sizeof newest, 0);
  bool shelved = newest != NO_CHECKPOINT || books->checkpoints.on_shelf;
  books->retries = relaunched ? books->retries + 1 : 0;
  if (books->retries > rank->scenario.retries && !may_restart(rank)) {
    error_set(error, CODE_UNRECOVERABLE,
              "%s, and %" PRIu64 " retries (recovery.retries) have not got past step %" PRIu64
              "; --resume tries again",
              json_text_at(rank->relaunch, "why"), rank->scenario.retries, books->furthest_step);
    return false;
  }
  if (shelved && books->retries <= rank->scenario.retries) {
    if (saving_load(rank, &rank->arrival, error))
      return comm_agree(&rank->world,
                        loader_start(&rank->engine.loader, rank->comm->step + 1, error), error);
    error->code = error->code == CODE_UNRECOVERABLE && !relaunched ? CODE_BAD_INPUT : error->code;
    if (!restarts || error->code != CODE_UNRECOVERABLE)
      return false;
  }
  /* With checkpoints on and none yet, the trial had not begun. */
  rank->new_trial = restarts && (shelved || !scenario_has_checkpoints(&rank->scenario) ||
                                 books->kept.steps > books->trial_base);
  return rank->new_trial ? begin_trial(rank, error)
         : restarts      ? setup_reset(rank, error)
                         : fill_afresh(rank, error);
}

bool rescue_fill(struct rank *rank, struct error *error) {
  struct books *books = &rank->run.books;
  uint64_t start_ns = clock_now_ns();
  json_t *host = NULL;
  size_t i = 0;
  rank->relaunch = json_loads(rank->arguments->relaunch, 0, NULL);
  json_array_foreach(json_at(rank->relaunch, "dead_hosts"), i, host) {
    int index = json_is_string(host) ? books_host(books, json_string_value(host)) : -1;
    if (index >= 0)
      books->hosts[index].dead = true;
  }
  bool ok =
      books->identity ? fill_again(rank, rank->relaunch != NULL, error) : setup_reset(rank, error);
  rank->arrival.phases_ns[PHASE_FETCH] =
      clock_now_ns() - start_ns - rank->arrival.phases_ns[PHASE_VERIFY];
  books->launch++;
  books_forget_open_faults(books);
  if (books->identity && json_count_at(books->identity, "replicas") !=
                             (uint64_t)rank->job.partition.shards.grid.replicas)
    tally_note(rank, "the replicas changed on resuming, so gradients add up in another order, and "
                     "the digest is not that of an unbroken run");
  resume_record(&rank->job, books);
  json_t *identity = rank->world.rank == 0 ? books->identity : NULL;
  if (ok && comm_broadcast_json(&rank->world, &identity, 0) && rank->world.rank > 0)
    json_object_update_new(books->identity, identity);
  return ok;
}

/* The clock runs on through a relaunch, but not while a run waits for --resume. The last launch's
 * origin says for how long, as far as what the supervisor saw bears it out. */
static uint64_t clock_on_arrival_ns(const struct rank *rank, uint64_t outage_ns) {
  const struct books *books = &rank->run.books;
  uint64_t most_ns =
      books->wall_ns + outage_ns + 2 * books->kept.step_ns.max + rank->scenario.timeout_ns;
  if (!rank->relaunch || books->origin_unix_s == 0)
    return books->wall_ns;
  return max_u64(books->wall_ns, min_u64(most_ns, to_ns(clock_unix_s() - books->origin_unix_s)));
}

void rescue_arrive(struct rank *rank) {
  struct books *books = &rank->run.books;
  uint64_t *phases_ns = rank->arrival.phases_ns;
  uint64_t since_notice_ns =
      to_ns(clock_unix_s() - json_figure_at(rank->relaunch, "noticed_unix_s"));
  comm_broadcast(&rank->world, &since_notice_ns, sizeof since_notice_ns, 0);
  phases_ns[PHASE_DETECT] = to_ns(json_figure_at(rank->relaunch, "detect_s"));
  phases_ns[PHASE_AGREE] =
      since_notice_ns - min_u64(since_notice_ns, phases_ns[PHASE_FETCH] + phases_ns[PHASE_VERIFY]);
  setup_clock(rank, clock_on_arrival_ns(rank, since_notice_ns + phases_ns[PHASE_DETECT]));
  files_open_logs(rank);
  double detected_s =
      rank->relaunch ? fmax(0, clock_seconds(rank_clock_ns(rank)) - clock_seconds(since_notice_ns))
                     : NAN;
  struct restore restore = {
      .step = books->kept.steps, .new_trial = rank->new_trial, .detected_s = detected_s};
  rank->ledger.step = books->kept.steps;
  files_begin_epoch(rank, books->launch > 1 ? &restore : NULL);
  if (rank->relaunch)
    tally_event(rank, "detection", -1,
                json_pack("{so so sO}", "t_s", json_figure(detected_s), "step",
                          json_count(books->furthest_step + 1), "lost",
                          json_at(rank->relaunch, "why")));
  else if (books->launch > 1)
    tally_event(rank, "resume", 0,
                json_pack("{so}", "page_cache",
                          rank->arrival.loaded ? json_boolean(rank->arrival.cached) : json_null()));
  rank->arrival.rung = RUNG_RELAUNCH;
  if (rank->new_trial)
    tally_event(rank, "restart", 0,
                json_pack("{so so}", "trial", json_count(books->losses + 1), "error",
                          json_text(json_text_at(rank->relaunch, "why"))));
  else if (rank->relaunch)
    open_comeback(rank, rank->arrival);
}

static bool roll_back(struct rank *rank, struct comeback comeback, double detected_s) {
  struct run_record *run = &rank->run;
  struct error error;
  rank->unsettled = true;
  ledger_settle(&rank->ledger, false);
  if (!saving_load(rank, &comeback, &error)) {
    text_append(run->error.message, sizeof run->error.message, "; and %s", error.message);
    return false;
  }
  ledger_undo(&rank->ledger, run->books.kept.steps);
  rank->hollow = rank->unsettled = rank->midway = false;
  run->ending = ENDING_NONE;
  files_begin_epoch(rank,
                    &(struct restore){.step = run->books.kept.steps, .detected_s = detected_s});
  comeback.rung = RUNG_ROLLBACK;
  open_comeback(rank, comeback);
  return true;
}

static bool restart(struct rank *rank, double detected_s) {
  struct run_record *run = &rank->run;
  struct error error;
  rank->unsettled = true;
  rescue_close(rank, true);
  tally_event(rank, "restart", 0,
              json_pack("{so so}", "trial", json_count(run->books.losses + 2), "error",
                        json_text(run->error.message)));
  ledger_undo(&rank->ledger, run->books.kept.steps);
  ledger_conclude(&rank->ledger);
  injector_heal(&rank->injector);
  run->ending = ENDING_NONE;
  tally(rank, (struct tick){0});
  checkpoint_await(&rank->checkpoint);

  if (!begin_trial(rank, &error) && comm_ok(&rank->world))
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
    if (rank->ticks[other].lost)
      host->lost_step = max_u64(1, run->books.kept.steps + !rank->agreed.finished);
    any_left |= host->lost_step == 0;
  }
  if (any_left) {
    tally_note(rank, "%s", run->error.message);
    run->ending = ENDING_NONE;
  }
  return any_left;
}

static bool climb(struct rank *rank, struct comeback comeback, double detected_s) {
  struct run_record *run = &rank->run;
  struct books *books = &run->books;
  bool allowed = ++books->retries <= rank->scenario.retries;
  if (books->checkpoints.on_shelf && allowed && roll_back(rank, comeback, detected_s))
    return true;
  if (books->checkpoints.on_shelf && !allowed)
    text_append(run->error.message, sizeof run->error.message,
                "; and %" PRIu64 " retries (recovery.retries) have not got past it",
                rank->scenario.retries);
  if (!comm_ok(&rank->world))
    return true;
  return may_restart(rank) ? restart(rank, detected_s)
                           : run->per_host && !rank->unsettled && bench_hosts(rank);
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
               climb(rank, comeback, clock_seconds(found_ns - rank->ledger.origin_ns));
  stopwatch_switch(&rank->engine.watch, ACTIVITY_IDLE);
  return going;
}

/* What a survivor hands over besides the books. */
struct handover {
  struct path folder;
  uint64_t tallies, clock_ns, mark_from_step;
};

/* A death can leave ranks a tally apart, so all take the books of one that is furthest on. */
static bool share_books(struct rank *rank) {
  struct comm *world = &rank->world;
  struct run_record *run = &rank->run;
  size_t ranks = (size_t)world->ranks;
  struct error error;
  uint64_t best = rank->tallies ? rank->tallies * ranks + (size_t)world->rank : 0;
  if (!comm_reduce(world, &best, 1, REDUCE_MAX))
    return false;
  if (best == 0)
    return fail_system(&world->error, "every rank died at once, and only spares are left");
  int source = (int)(best % ranks);
  struct handover handover = {rank->folder, rank->tallies, rank_clock_ns(rank),
                              rank->mark_from_step};
  json_t *books = world->rank == source ? books_to_json(&run->books) : NULL;
  bool ok = comm_broadcast(world, &handover, sizeof handover, source);
  uint64_t origin_ns = clock_now_ns() - handover.clock_ns;
  bool had_books = rank->tallies > 0;
  rank->tallies = world->rank == source ? rank->tallies : 0; /* until all of it has come */
  ok = ok && comm_broadcast(world, run->ranks, ranks * sizeof *run->ranks, source) &&
       comm_broadcast(world, run->counters, ranks * sizeof *run->counters, source) &&
       comm_broadcast_json(world, &books, source);
  if (ok && world->rank != source && !books_from_json(&run->books, books, &error))
    ok = fail_memory(&world->error);
  json_decref(books);
  if (!ok)
    return false;
  rank->folder = handover.folder;
  rank->claimed = true;
  rank->tallies = handover.tallies;
  rank->mark_from_step = handover.mark_from_step;
  rank->ledger.origin_ns = had_books ? rank->ledger.origin_ns : origin_ns;
  return true;
}

/* Whatever a survivor did after the last tally was for nothing, or will be counted again. */
static void write_off_untallied(struct rank *rank) {
  const struct counters *entered = &rank->run.counters[rank->world.rank];
  struct counters *counters = &rank->counters;
  struct stopwatch *watch = &rank->engine.watch;
  struct stopwatch now = stopwatch_mark(watch);
  counters->replay_bytes += counters->useful_bytes - entered->useful_bytes;
  counters->useful_bytes = entered->useful_bytes;
  counters->steps = entered->steps;
  for (int i = 0; i < ACTIVITY_COUNT; i++) {
    uint64_t untallied_ns = now.spent_ns[i] - entered->time_ns[i];
    watch->spent_ns[i] -= untallied_ns;
    watch->spent_ns[ACTIVITY_RECOVERY] += untallied_ns;
  }
  memcpy(counters->time_ns, watch->spent_ns, sizeof counters->time_ns);
}

/* Gives a spare all but the state. */
static void take_seat(struct rank *rank) {
  const struct rank_record *dead = &rank->run.ranks[rank->world.rank];
  struct error error;
  bool ok = setup_seat(rank, &error) &&
            loader_start(&rank->engine.loader,
                         rank->run.books.kept.steps + 1 - rank->run.books.trial_base, &error) &&
            (!dead->edac_read || dead->host_index != rank->record.host_index ||
             edac_open(&rank->edac, rank->scenario.edac.text, &error));
  stopwatch_start(&rank->engine.watch);
  if (!ok) {
    rank->world.error = error;
    return;
  }
  state_clear(&rank->state, false);
  files_open_logs(rank);
  if (rank->world.rank == 0)
    console_started(&rank->console, rank->folder.text);
}

/* Logs who died, and starts their counts afresh. Returns whether any survivor's state is of no use.
 */
static bool take_roll(struct rank *rank, bool is_new, double detected_s) {
  struct run_record *run = &rank->run;
  struct roll {
    bool is_new, hollow, unsettled;
  } mine = {is_new, rank->hollow, rank->unsettled};
  struct roll *all = calloc((size_t)run->rank_count, sizeof *all);
  bool unsettled = false;
  if (!all)
    return fail_memory(&rank->world.error);
  bool ok = comm_gather_all(&rank->world, &mine, all, sizeof mine);
  for (int other = 0; ok && other < run->rank_count; other++) {
    unsettled |= all[other].unsettled;
    if (all[other].hollow)
      run->counters[other] = (struct counters){0};
    if (!all[other].is_new)
      continue;
    error_set(&run->error, CODE_UNRECOVERABLE, "step %" PRIu64 ": rank %d on %s died",
              run->books.kept.steps + 1, other, run->ranks[other].host.name);
    tally_event(rank, "detection", other,
                json_pack("{so so ss}", "t_s", json_figure(detected_s), "step",
                          json_count(run->books.kept.steps + 1), "lost", "its process died"));
  }
  free(all);
  return unsettled;
}

static void fall_back(struct rank *rank, const char *why, struct comeback comeback,
                      double detected_s) {
  struct run_record *run = &rank->run;
  text_append(run->error.message, sizeof run->error.message,
              ", and a spare cannot take over from redundancy: %s", why);
  run->ending = ENDING_LOST;
  if (!climb(rank, comeback, detected_s))
    rank->beyond_rescue = true;
}

void rescue_ranks(struct rank *rank, uint64_t noticed_ns) {
  struct comm *world = &rank->world;
  struct books *books = &rank->run.books;
  struct engine *engine = &rank->engine;
  struct comeback comeback = {.rung = RUNG_REPLACE,
                              .phases_ns[PHASE_DETECT] =
                                  noticed_ns - min_u64(noticed_ns, world->failed_ns)};
  uint64_t failed_ns = world->failed_ns;
  struct replacement replacement = {.impossible = "the state was being restored"};
  struct error error;
  bool is_new = !rank->state.model;
  comm_set_timeout(world, rank->scenario.timeout_ns);
  checkpoint_drop(&rank->checkpoint);
  rank->run.ending = ENDING_NONE;
  rank->run.has_digest = false;
  error_set(&rank->run.error, CODE_UNRECOVERABLE, "a rank died");
  if (!share_books(rank))
    return;
  uint64_t agreed_ns = clock_now_ns();
  double detected_s = clock_seconds(failed_ns - rank->ledger.origin_ns);
  books->checkpoints.taken_step =
      books->checkpoints.on_shelf ? books->checkpoints.newest_step : books->trial_base;
  if (is_new)
    take_seat(rank);
  else if (!rank->hollow)
    write_off_untallied(rank);
  stopwatch_switch(&engine->watch, ACTIVITY_RECOVERY);
  bool unsettled = take_roll(rank, is_new, detected_s);
  tally_collect(rank);
  world->step = books->kept.steps + 1 - books->trial_base;
  world->attempt = 0;
  comeback.phases_ns[PHASE_AGREE] = agreed_ns - noticed_ns;
  comeback.phases_ns[PHASE_FETCH] = clock_now_ns() - agreed_ns;
  if (!comm_ok(world) || (!unsettled && !replace_ranks(&engine->ladder, &engine->redundancy,
                                                       rank->hollow, &replacement, &error))) {
    if (comm_ok(world))
      rank_keep_failure(rank, &error);
    tally_all_well(rank);
    return;
  }
  for (int phase = 0; phase < PHASE_COUNT; phase++)
    comeback.phases_ns[phase] += replacement.phases_ns[phase];
  ledger_settle(&rank->ledger, !replacement.impossible);
  if (replacement.impossible) {
    fall_back(rank, replacement.impossible, comeback, detected_s);
  } else {
    rank->hollow = false;
    rank->midway = replacement.updating;
    files_begin_epoch(rank,
                      &(struct restore){.step = books->kept.steps + 1, .detected_s = detected_s});
    open_comeback(rank, comeback);
  }
  stopwatch_switch(&engine->watch, ACTIVITY_IDLE);
}
