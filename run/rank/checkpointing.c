#include "run/rank/checkpointing.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "report/export/run_folder.h"
#include "run/job/checkpoint_policy.h"
#include "run/rank/async_step.h"

/* A page that keeps failing is retired at its second error, so the third load finds it sound. */
enum { MAX_LOADS = 3 };

/* A disk that all ranks write to at once may be slow to answer any one. */
enum { DISK_TIMEOUTS = 10 };

static struct path checkpoint_store_of(const struct rank *rank) {
  return path_join(rank->folder.text, CHECKPOINTS_FOLDER);
}

bool saving_open(struct rank *rank, struct error *error) {
  struct engine *engine = &rank->engine;
  return checkpoint_open(
      &rank->checkpoint,
      &(struct checkpoint_options){checkpoint_store_of(rank), rank->scenario.checkpoint_keep,
                                   DISK_TIMEOUTS * rank->scenario.timeout_ns, &rank->world,
                                   &rank->state, engine->window, engine->window_bytes},
      error);
}

uint64_t saving_due_ns(const struct rank *rank) {
  if (rank->checkpoint.stage != CHECKPOINT_IDLE)
    return UINT64_MAX;
  return checkpoint_policy_due_ns(&rank->scenario, &rank->run.history.state);
}

/* One that is due by the clock waits for the last to be written. One that is due by steps stalls.
 */
bool saving_is_due(const struct rank *rank) {
  bool by_steps = rank->scenario.checkpoint_every.steps > 0;
  return (by_steps || rank->checkpoint.stage == CHECKPOINT_IDLE) &&
         checkpoint_policy_is_due(&rank->scenario, &rank->run.history.state);
}

static void report_failure(struct rank *rank, const struct error *error) {
  struct checkpoint_stats *record = &rank->run.history.stats.checkpoints;
  char fallback[64] = "there is no earlier one";
  if (!comm_ok(&rank->world))
    return;
  if (rank->run.history.state.checkpoints.have_one)
    text_format(fallback, sizeof fallback, "the one of step %" PRIu64 " still stands",
                rank->run.history.state.checkpoints.newest_step);
  error_set(&rank->checkpoint_error, CODE_SYSTEM,
            "the checkpoint of step %" PRIu64 " was not written, and %s: %s",
            rank->run.history.state.checkpoints.taken_step, fallback, error->message);
  record->failed++;
  rank->run.history.state.checkpoints.attempted = true;
  tally_event(rank, "checkpoint_failed", 0,
              json_pack("{so so}", "step",
                        json_count(rank->run.history.state.checkpoints.taken_step), "error",
                        json_text(error->message)));
  if ((record->failed & (record->failed - 1)) == 0)
    tally_note(rank, "%s", rank->checkpoint_error.message);
}

static void report_published(struct rank *rank) {
  struct checkpoint_stats *record = &rank->run.history.stats.checkpoints;
  const struct checkpoint *checkpoint = &rank->checkpoint;
  uint64_t write_ns = checkpoint->thread_ns;
  if (!comm_allreduce(&rank->world, &write_ns, 1, REDUCE_MAX))
    return;
  record->published++;
  rank->run.history.state.checkpoints.attempted = true;
  rank->run.history.state.checkpoints.have_one = true;
  rank->run.history.state.checkpoints.newest_step = checkpoint->step;
  record->bytes = checkpoint->total_bytes;
  if (checkpoint->nonfinite && !record->state_nonfinite)
    tally_note(rank,
               "the state of step %" PRIu64 " holds NaN or infinity; the last checkpoint that does "
               "not, if there is one, is kept beyond checkpoint.keep",
               checkpoint->step);
  record->state_nonfinite = checkpoint->nonfinite;
  histogram_add(&record->write_ns, write_ns);
  uint64_t t_ns =
      rank->run.history.state.wall_ns ? rank_clock_ns(rank) : 0; /* step 1 starts the clock */
  tally_event(rank, "checkpoint", 0,
              json_pack("{so so sb so so so}", "t_s", json_figure(clock_seconds(t_ns)), "step",
                        json_count(checkpoint->step), "finite", !checkpoint->nonfinite, "bytes",
                        json_count(record->bytes), "stall_s",
                        json_figure(clock_seconds(rank->stall_ns)), "write_s",
                        json_figure(clock_seconds(write_ns))));
  tally_save(rank);
}

static void advance(struct rank *rank) {
  struct error error;
  if (!checkpoint_advance(&rank->checkpoint, &error))
    report_failure(rank, &error);
  else if (rank->checkpoint.stage == CHECKPOINT_IDLE)
    report_published(rank);
}

void saving_poll(struct rank *rank) {
  if (rank->checkpoint.stage != CHECKPOINT_IDLE && !rank->agreed.writing)
    advance(rank);
}

void saving_await(struct rank *rank) {
  enum activity before = stopwatch_switch(&rank->engine.watch, ACTIVITY_RECOVERY);
  while (rank->checkpoint.stage != CHECKPOINT_IDLE && comm_ok(&rank->world))
    advance(rank);
  stopwatch_switch(&rank->engine.watch, before);
}

/* Under per-host, the hosts are compared and one that agrees with most writes for all. */
static bool snapshot(struct rank *rank, struct error *error) {
  struct run_history *history = &rank->run.history;
  if (rank->run.per_host)
    loop_digest(rank);
  if (!rank_is_going(rank))
    return true;
  bool writes = !rank->run.per_host || rank->record.host_index == rank->sound_host;
  const struct json_log *logs[] = {&rank->ledger.journal, &rank->ledger.lasting,
                                   &rank->monitor.retired, &rank->steps_log, &rank->events_log};
  history->state.checkpoints.taken_step = history->state.steps;
  history->state.checkpoints.by_default =
      checkpoint_policy_is_on_by_default(&rank->scenario, &history->state);
  stopwatch_switch(&rank->engine.watch, ACTIVITY_RECOVERY);
  if (!checkpoint_begin(&rank->checkpoint, history->state.steps, history->state.epoch,
                        writes ? shards_saver(&rank->job.partition.shards, rank->comm->rank) : -1,
                        error))
    return false;
  loop_snapshot(rank);
  if (!rank_is_going(rank)) {
    history->state.checkpoints.taken_step = history->state.checkpoints.newest_step;
    return true;
  }
  json_t *sections =
      rank->world.rank == 0 ? json_pack("{so}", "books", run_history_to_json(history)) : NULL;
  checkpoint_write(&rank->checkpoint, sections, logs, COUNT_OF(logs));
  return true;
}

void saving_begin(struct rank *rank) {
  struct checkpoint_stats *record = &rank->run.history.stats.checkpoints;
  struct error error;
  uint64_t start_ns = clock_now_ns();
  saving_await(rank);
  bool ok = snapshot(rank, &error);
  stopwatch_switch(&rank->engine.watch, ACTIVITY_IDLE);
  rank->stall_ns = clock_now_ns() - start_ns;
  comm_allreduce(&rank->world, &rank->stall_ns, 1, REDUCE_MAX);
  rank->run.history.state.checkpoints.taken_ns = rank->run.history.state.wall_ns + rank->stall_ns;
  if (!ok) {
    report_failure(rank, &error);
  } else if (rank_is_going(rank)) {
    histogram_add(&record->stall_ns, rank->stall_ns);
    rank->run.history.state.checkpoints.median_stall_ns =
        histogram_percentile(&record->stall_ns, 0.5);
    record->stall_total_ns += rank->stall_ns;
  }
}

void saving_complete(struct rank *rank, bool vital) {
  const struct run_history *history = &rank->run.history;
  saving_await(rank);
  if (rank_is_going(rank) &&
      !(rank->run.history.state.checkpoints.have_one &&
        rank->run.history.state.checkpoints.newest_step == history->state.steps))
    saving_begin(rank);
  saving_await(rank);
  if (vital && rank_is_going(rank) &&
      !(rank->run.history.state.checkpoints.have_one &&
        rank->run.history.state.checkpoints.newest_step == history->state.steps)) {
    rank->run.error = rank->checkpoint_error;
    rank->run.ending = ENDING_FAILED;
  }
}

/* On rank 0. */
static bool read_manifest(const struct rank *rank, uint64_t step, json_t **manifest,
                          struct error *error) {
  const struct run_history *history = &rank->run.history;
  if (!checkpoint_store_read_manifest(checkpoint_store_of(rank).text, step, manifest, error))
    return false;
  const json_t *theirs = json_at(*manifest, "sections.books");
  return (json_hex_at(theirs, "identity.id") == json_hex_at(history->identity, "id") &&
          json_count_at(theirs, "losses") == history->state.losses) ||
         fail_damaged(error, "%s is of another run or trial",
                      checkpoint_store_path(checkpoint_store_of(rank).text, step).text);
}

static bool owned_state_is_sound(struct rank *rank) {
  const struct damage *damage = &rank->engine.memory.damage;
  uint64_t damaged = 0;
  for (uint64_t i = 0; i < damage->count; i++)
    damaged |= region_is_owned(damage->spans[i].region);
  comm_allreduce(&rank->world, &damaged, 1, REDUCE_MAX);
  return !damaged;
}

/* Memory that has failed may not hold what is loaded, so it is read back. */
static void read_back(struct rank *rank, struct shard_load *load) {
  uint64_t since_ns = clock_now_ns();
  for (enum region_id id = REGION_MASTER; region_is_owned(id); id++) {
    struct region *region = &rank->engine.memory.regions[id];
    for (uint64_t at = 0; at < region->bytes; at += MIB) {
      region_check(region, at, min_u64(MIB, region->bytes - at));
      comm_poll(&rank->world);
    }
  }
  load->verify_ns += clock_now_ns() - since_ns;
}

static bool load_state(struct rank *rank, const json_t *manifest, struct shard_load *load,
                       struct error *error) {
  struct engine *engine = &rank->engine;
  rank->comm->step = json_count_at(manifest, "step") - rank->run.history.state.trial_base;
  rank->comm->attempt = engine->ladder.step = 0;
  engine_restate(engine, rank->comm->step);
  drift_forget(rank);
  for (int loads = 0; loads < MAX_LOADS; loads++) {
    engine->memory.damage = (struct damage){0};
    if (rank->job.partition.shards.bf16) /* a checkpoint covers only one granule of padding */
      state_clear(&rank->state, CLEAR_ALL);
    bool ok =
        checkpoint_store_load(checkpoint_store_of(rank).text, manifest,
                              (size_t)shards_saver(&rank->job.partition.shards, rank->comm->rank),
                              &rank->state, load, error);
    if (!comm_agree(&rank->world, ok, error))
      return false;
    state_clear(&rank->state, CLEAR_BUT_OWNED);
    read_back(rank, load);
    server_restate(&engine->server, rank->comm->step, 0, false);
    redundancy_fill(&engine->redundancy);
    if (owned_state_is_sound(rank))
      return comm_agree(&rank->world, true, error);
  }
  error_set(error, CODE_UNRECOVERABLE,
            "memory does not hold the checkpoint that is loaded into it");
  return false;
}

static bool load_step(struct rank *rank, uint64_t step, struct shard_load *load,
                      struct error *error) {
  struct comm *world = &rank->world;
  json_t *manifest = NULL;
  bool ok =
      comm_agree(world, world->rank > 0 || read_manifest(rank, step, &manifest, error), error) &&
      comm_broadcast_json(world, &manifest, 0) && load_state(rank, manifest, load, error);
  if (ok) {
    struct kept_steps kept;
    kept_from_json(&kept, json_at(manifest, "sections.books"));
    run_history_roll_back(&rank->run.history, step, &kept);
  }
  json_decref(manifest);
  return ok;
}

static uint64_t newest_before(struct rank *rank, uint64_t step) {
  step = rank->world.rank == 0
             ? checkpoint_store_newest_before(checkpoint_store_of(rank).text, step)
             : 0;
  return comm_broadcast(&rank->world, &step, sizeof step, 0) ? step : NO_CHECKPOINT;
}

bool saving_load(struct rank *rank, struct pending_restore *pending_restore, struct error *error) {
  struct run_history *history = &rank->run.history;
  struct checkpoint_stats *record = &history->stats.checkpoints;
  struct shard_load load = {0};
  struct error first = {CODE_OK, "there is none"};
  uint64_t start_ns = clock_now_ns();
  uint64_t damaged = 0;
  checkpoint_await(&rank->checkpoint); /* one that was dropped may yet be published */
  uint64_t step = newest_before(rank, NO_CHECKPOINT);
  for (; step != NO_CHECKPOINT && !load_step(rank, step, &load, error);
       step = newest_before(rank, step)) {
    if (!comm_ok(&rank->world) || error->code != CODE_CORRUPT)
      return false;
    first = damaged++ ? first : *error;
  }
  if (step == NO_CHECKPOINT) {
    error_set(error, CODE_UNRECOVERABLE, "no checkpoint in %s can be loaded: %s",
              checkpoint_store_of(rank).text, first.message);
    return false;
  }
  if (damaged)
    tally_note(rank,
               "fell back to the checkpoint of step %" PRIu64 ", past %" PRIu64 " damaged: %s",
               step, damaged, first.message);
  if (damaged && rank->world.rank == 0)
    checkpoint_store_set_aside_after(checkpoint_store_of(rank).text, step);
  uint64_t cached = load.cached;
  comm_allreduce(&rank->world, &cached, 1, REDUCE_MAX);
  record->damaged += damaged;
  record->loads++;
  record->cached_loads += cached;
  rank->run.history.state.checkpoints.have_one = true;
  rank->run.history.state.checkpoints.taken_step = rank->run.history.state.checkpoints.newest_step =
      step;
  pending_restore->loaded = true;
  pending_restore->cached = cached;
  pending_restore->phases_ns[PHASE_VERIFY] += load.verify_ns;
  pending_restore->phases_ns[PHASE_FETCH] += clock_now_ns() - start_ns - load.verify_ns;
  return true;
}
