#include "run/rank/checkpoint_save.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "base/text.h"
#include "run/job/checkpoint_policy.h"
#include "run/rank/publish_results.h"
#include "run/rank/rank_records.h"
#include "run/rank/rank_step.h"
#include "run/rank/status_exchange.h"

static void record_failure(struct rank *rank, const struct error *error) {
  struct checkpoint_state *state = &rank->run.history.state.checkpoints;
  char fallback[64] = "there is no earlier one";
  if (!comm_ok(rank->world))
    return;
  if (state->have_one)
    text_format(fallback, sizeof fallback, "the one of step %" PRIu64 " still stands",
                state->newest_step);
  error_set(&rank->checkpoint.last_failure, CODE_SYSTEM,
            "the checkpoint of step %" PRIu64 " was not written, and %s: %s", state->taken_step,
            fallback, error->message);
  state->attempted = true;
  uint64_t failures = ++rank->run.history.stats.checkpoints.failed;
  rank_log_event(rank, "checkpoint_failed", 0,
                 json_pack("{so so}", "step", json_count(state->taken_step), "error",
                           json_text(error->message)));
  if ((failures & (failures - 1)) == 0) /* a full disk must not flood the terminal */
    rank_warn(rank, "%s", rank->checkpoint.last_failure.message);
}

static void record_published(struct rank *rank) {
  struct run_history *history = &rank->run.history;
  struct checkpoint_state *state = &history->state.checkpoints;
  struct checkpoint_stats *stats = &history->stats.checkpoints;
  const struct checkpoint *writer = &rank->checkpoint.writer;
  uint64_t write_ns = writer->thread_ns;
  if (!comm_allreduce(rank->world, &write_ns, 1, REDUCE_MAX))
    return;
  state->attempted = state->have_one = true;
  state->newest_step = writer->step;
  stats->published++;
  stats->bytes = writer->total_bytes;
  if (writer->nonfinite && !stats->state_nonfinite)
    rank_warn(rank,
              "the state of step %" PRIu64 " holds NaN or infinity; the last checkpoint that does "
              "not, if there is one, is kept beyond checkpoint.keep",
              writer->step);
  stats->state_nonfinite = writer->nonfinite;
  histogram_add(&stats->write_ns, write_ns);
  bool clock_started = history->state.wall_ns > 0; /* step 1 starts it */
  uint64_t t_ns = clock_started ? run_clock_ns(&rank->ctx.clock) : 0;
  rank_log_event(rank, "checkpoint", 0,
                 json_pack("{so so sb so so so}", "t_s", json_figure(clock_seconds(t_ns)), "step",
                           json_count(writer->step), "finite", !writer->nonfinite, "bytes",
                           json_count(stats->bytes), "stall_s",
                           json_figure(clock_seconds(rank->checkpoint.stall_ns)), "write_s",
                           json_figure(clock_seconds(write_ns))));
  publish_history(rank);
}

static void advance(struct rank *rank) {
  struct error error;
  if (!checkpoint_advance(&rank->checkpoint.writer, &error))
    record_failure(rank, &error);
  else if (rank->checkpoint.writer.stage == CHECKPOINT_IDLE)
    record_published(rank);
}

void checkpoint_save_poll(struct rank *rank) {
  bool any_writing = rank->exchange.flags & STATUS_WRITING_CHECKPOINT;
  if (rank->checkpoint.writer.stage != CHECKPOINT_IDLE && !any_writing)
    advance(rank);
}

void checkpoint_save_wait(struct rank *rank) {
  enum activity before = stopwatch_switch(&rank->engine.watch, ACTIVITY_RECOVERY);
  while (rank->checkpoint.writer.stage != CHECKPOINT_IDLE && comm_ok(rank->world))
    advance(rank);
  stopwatch_switch(&rank->engine.watch, before);
}

/* Under per-host, the hosts' digests are compared first, and a host of the majority writes for all.
 * Returns false only if the checkpoint could not be begun. */
static bool take_snapshot(struct rank *rank, struct error *error) {
  struct run_state *state = &rank->run.history.state;
  if (rank->run.per_host)
    rank_digest(rank);
  if (!rank_is_running(rank))
    return true;
  bool writes = !rank->run.per_host || rank->record.host_index == rank->exchange.majority_host;
  int shard = writes ? shards_saver(&rank->job.partition.shards, rank->ctx.comm->rank) : -1;
  state->checkpoints.taken_step = state->steps;
  state->checkpoints.by_default = checkpoint_policy_is_on_by_default(&rank->scenario, state);
  stopwatch_switch(&rank->engine.watch, ACTIVITY_RECOVERY);
  if (!checkpoint_begin(&rank->checkpoint.writer, state->steps, state->epoch, shard, error))
    return false;
  rank_snapshot(rank);
  rank_records_share_marks(rank);
  if (!rank_is_running(rank)) {
    state->checkpoints.taken_step = state->checkpoints.newest_step;
    return true;
  }
  json_t *sections = NULL;
  if (rank->world->rank == 0)
    sections = json_pack("{so}", HISTORY_SECTION, run_history_to_json(&rank->run.history));
  const struct json_log *logs[] = {&rank->ledger.journal, &rank->ledger.permanent_journal,
                                   &rank->monitor.retired, &rank->output.steps_log,
                                   &rank->output.events_log};
  checkpoint_write(&rank->checkpoint.writer, sections, logs, COUNT_OF(logs));
  return true;
}

void checkpoint_save_begin(struct rank *rank) {
  struct run_state *state = &rank->run.history.state;
  struct checkpoint_stats *stats = &rank->run.history.stats.checkpoints;
  struct error error;
  status_wait_for_output(rank);
  uint64_t start_ns = clock_now_ns();
  checkpoint_save_wait(rank);
  bool begun = take_snapshot(rank, &error);
  stopwatch_switch(&rank->engine.watch, ACTIVITY_IDLE);
  uint64_t stall_ns = clock_now_ns() - start_ns;
  comm_allreduce(rank->world, &stall_ns, 1, REDUCE_MAX);
  rank->checkpoint.stall_ns = stall_ns;
  state->checkpoints.taken_ns = state->wall_ns + stall_ns;
  if (!begun) {
    record_failure(rank, &error);
  } else if (rank_is_running(rank)) {
    histogram_add(&stats->stall_ns, stall_ns);
    stats->stall_total_ns += stall_ns;
    state->checkpoints.median_stall_ns = histogram_percentile(&stats->stall_ns, 0.5);
  }
}

static bool lacks_checkpoint(const struct rank *rank) {
  const struct run_state *state = &rank->run.history.state;
  bool is_saved = state->checkpoints.have_one && state->checkpoints.newest_step == state->steps;
  return rank_is_running(rank) && !is_saved;
}

void checkpoint_save_now(struct rank *rank, bool required) {
  checkpoint_save_wait(rank);
  if (lacks_checkpoint(rank))
    checkpoint_save_begin(rank);
  checkpoint_save_wait(rank);
  if (required && lacks_checkpoint(rank)) {
    rank->run.error = rank->checkpoint.last_failure;
    rank->run.ending = ENDING_FAILED;
  }
}
