#include "run/rank/failover.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "comm/transport/gpu_transport.h"
#include "fault/recover/replace.h"
#include "run/rank/rank_logs.h"
#include "run/rank/rollback.h"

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
  if (!comm_allreduce(world, &best, 1, REDUCE_MAX))
    return false;
  if (best == 0)
    return fail_system(&world->error, "every rank died at once, and only spares are left");
  int source = (int)(best % ranks);
  struct handover handover = {rank->folder, rank->tallies, rank_clock_ns(rank),
                              rank->mark_from_step};
  json_t *history = world->rank == source ? run_history_to_json(&run->history) : NULL;
  bool ok = comm_broadcast(world, &handover, sizeof handover, source);
  uint64_t origin_ns = clock_now_ns() - handover.clock_ns;
  bool had_books = rank->tallies > 0;
  rank->tallies = world->rank == source ? rank->tallies : 0; /* until all of it has come */
  ok = ok && comm_broadcast(world, run->ranks, ranks * sizeof *run->ranks, source) &&
       comm_broadcast(world, run->counters, ranks * sizeof *run->counters, source) &&
       comm_broadcast_json(world, &history, source);
  if (ok && world->rank != source && !run_history_from_json(&run->history, history, &error))
    ok = fail_memory(&world->error);
  json_decref(history);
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
  counters->replay_bytes +=
      counters->useful_bytes - min_u64(counters->useful_bytes, entered->useful_bytes);
  counters->useful_bytes = entered->useful_bytes;
  counters->steps = entered->steps;
  rank->engine.pushes.sent = entered->pushes_sent;
  rank->engine.pushes.applied = entered->pushes_applied;
  for (int i = 0; i < ACTIVITY_COUNT; i++) {
    uint64_t untallied_ns = now.spent_ns[i] - min_u64(now.spent_ns[i], entered->time_ns[i]);
    watch->spent_ns[i] -= untallied_ns;
    watch->spent_ns[ACTIVITY_RECOVERY] += untallied_ns;
  }
  memcpy(counters->time_ns, watch->spent_ns, sizeof counters->time_ns);
}

/* Gives a spare all but the state. */
static void take_seat(struct rank *rank) {
  const struct rank_record *dead = &rank->run.ranks[rank->world.rank];
  struct error error;
  /* With several nodes, the dead rank's CPUs may be far from the memory that we already have. */
  rank->record.bound = rank->scenario.bind && rank->record.host.numa_nodes == 1 &&
                       site_bind(&rank->site, rank->world.rank);
  bool ok = setup_seat(rank, &error) &&
            loader_start(&rank->engine.loader,
                         rank->run.history.state.steps + 1 - rank->run.history.state.trial_base,
                         &error) &&
            (!dead->edac_read || dead->host_index != rank->record.host_index ||
             edac_open(&rank->edac, rank->scenario.edac.text, &error));
  stopwatch_start(&rank->engine.watch);
  if (!ok) {
    rank->world.error = error;
    return;
  }
  state_clear(&rank->state, CLEAR_BUT_OWNED_AND_REDUNDANCY);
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
  bool ok = comm_allgather(&rank->world, &mine, all, sizeof mine);
  for (int other = 0; ok && other < run->rank_count; other++) {
    unsettled |= all[other].unsettled;
    if (all[other].hollow)
      run->counters[other] = (struct counters){0};
    if (!all[other].is_new)
      continue;
    run->history.hosts[run->ranks[other].host_index].lost_ranks++;
    error_set(&run->error, CODE_UNRECOVERABLE, "step %" PRIu64 ": rank %d on %s died",
              run->history.state.steps + 1, other, run->ranks[other].host.name);
    tally_event(rank, "detection", other,
                json_pack("{so so ss}", "t_s", json_figure(detected_s), "step",
                          json_count(run->history.state.steps + 1), "lost", "its process died"));
  }
  free(all);
  return unsettled;
}

static void fall_back(struct rank *rank, const char *why, struct pending_restore pending_restore,
                      double detected_s) {
  struct run_record *run = &rank->run;
  text_append(run->error.message, sizeof run->error.message,
              ", and a spare cannot take over from redundancy: %s", why);
  run->ending = ENDING_LOST;
  tally_event(rank, "loss", 0, json_pack("{so}", "error", json_text(run->error.message)));
  if (!rescue_climb(rank, pending_restore, detected_s))
    rank->beyond_rescue = true;
}

/* Returns false if the ranks cannot go on, and then the run has its ending or another has died. */
static bool rebuild(struct rank *rank, struct replacement *replacement) {
  struct engine *engine = &rank->engine;
  struct error error;
  rank->world.step = rank->run.history.state.steps + 1 - rank->run.history.state.trial_base;
  rank->world.attempt = 0;
  engine_restate(engine, rank->world.step - 1);
  if (replace_ranks(&engine->ladder, &engine->redundancy, rank->hollow, replacement, &error))
    return true;
  if (comm_ok(&rank->world))
    rank_keep_failure(rank, &error);
  tally_all_well(rank);
  return false;
}

static const char *why_irreplaceable(const struct rank *rank) {
  if (model_is_embedding(&rank->job.model))
    return "its writes to the table died with it";
  return rank->job.partition.delivery.asynchronous
             ? "it is not known which of its pushes were applied"
             : NULL;
}

void takeover_run(struct rank *rank, uint64_t noticed_ns) {
  struct comm *world = &rank->world;
  struct run_history *history = &rank->run.history;
  struct engine *engine = &rank->engine;
  struct pending_restore pending_restore = {.rung = RUNG_REPLACE,
                                            .phases_ns[PHASE_DETECT] =
                                                noticed_ns - min_u64(noticed_ns, world->failed_ns)};
  uint64_t failed_ns = world->failed_ns;
  struct replacement replacement = {.impossible = why_irreplaceable(rank)};
  bool is_new = !rank->state.model;
  comm_set_timeout(world, rank->scenario.timeout_ns);
  wire_disconnect(world);
  checkpoint_drop(&rank->checkpoint);
  engine->cache.serving = false;
  rank->run.ending = ENDING_NONE;
  rank->run.has_digest = false;
  error_set(&rank->run.error, CODE_UNRECOVERABLE, "a rank died");
  if (!share_books(rank) || !setup_connect(rank))
    return;
  uint64_t agreed_ns = clock_now_ns();
  double detected_s = clock_seconds(failed_ns - rank->ledger.origin_ns);
  history->state.checkpoints.taken_step = history->state.checkpoints.have_one
                                              ? history->state.checkpoints.newest_step
                                              : history->state.trial_base;
  if (is_new)
    take_seat(rank);
  else if (!rank->hollow)
    write_off_untallied(rank);
  stopwatch_switch(&engine->watch, ACTIVITY_RECOVERY);
  bool unsettled = take_roll(rank, is_new, detected_s);
  tally_collect(rank);

  pending_restore.phases_ns[PHASE_AGREE] = agreed_ns - noticed_ns;
  pending_restore.phases_ns[PHASE_FETCH] = clock_now_ns() - agreed_ns;
  if (!comm_ok(world) || (!unsettled && !replacement.impossible && !rebuild(rank, &replacement)))
    return;
  replacement.impossible = unsettled ? "the state was being restored" : replacement.impossible;
  for (int phase = 0; phase < PHASE_COUNT; phase++)
    pending_restore.phases_ns[phase] += replacement.phases_ns[phase];
  ledger_settle(&rank->ledger, !replacement.impossible);
  if (replacement.impossible) {
    fall_back(rank, replacement.impossible, pending_restore, detected_s);
  } else {
    rank->hollow = false;
    rank->midway = replacement.updating;
    files_begin_epoch(
        rank, &(struct restore){.step = history->state.steps + 1, .detected_s = detected_s});
    rescue_open(rank, pending_restore);
  }
  stopwatch_switch(&engine->watch, ACTIVITY_IDLE);
}
