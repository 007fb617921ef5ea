#include "run/rank/status_exchange.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "base/stop_signal.h"
#include "report/records/host_evidence.h"
#include "run/rank/status_reduction.h"

/* A rank's first straggling steps are all logged, and after that only each power of two. */
enum { STRAGGLES_LOGGED = 16 };

static void read_counters(struct rank *rank) {
  const struct engine *engine = &rank->engine;
  struct counters *counters = &rank->ctx.counters;
  struct weight_source_counts weights = engine->server.weights.ops->counts(&engine->server.weights);
  counters->stall_ns = engine->loader.stall_ns;
  counters->faults = rank->ledger.counts;
  counters->struck = rank->ledger.struck;
  counters->refused = engine->memory.retirement.refused;
  counters->scrubbed_bytes = engine->scrubber.scrubbed_bytes;
  counters->scrub_ns = engine->scrubber.spent_ns;
  counters->acquired = weights.reads;
  counters->hits = weights.hits;
  counters->cache_bytes = engine->memory.cache_bytes;
  counters->cache = weights.cache;
  counters->coherence = weights.coherence;
  counters->pushes_sent = engine->pushes.sent;
  counters->pushes_applied = engine->pushes.applied;
  counters->hardware.gpu = rank->mappings.gpu.counts;
  memcpy(counters->sent_messages, rank->ctx.comm->sent_messages, sizeof counters->sent_messages);
  memcpy(counters->sent_bytes, rank->ctx.comm->sent_bytes, sizeof counters->sent_bytes);
  profiler_read(&rank->profiler);
}

/* A log keeps its first failed write to itself until it is asked. */
static void check_logs(struct rank *rank) {
  const struct json_log *logs[] = {&rank->ledger.journal, &rank->monitor.retired,
                                   &rank->profiler.tracer.log.log, &rank->output.steps_log,
                                   &rank->output.events_log};
  for (size_t i = 0; i < COUNT_OF(logs); i++)
    step_ctx_fail(&rank->ctx, &logs[i]->error);
}

static void complete_status(struct rank *rank, struct rank_status *status) {
  const struct rank_output *output = &rank->output;
  struct step_ctx *ctx = &rank->ctx;
  uint64_t now = clock_now_ns();
  read_counters(rank);
  check_logs(rank);
  if (status->flags & STATUS_HAS_DIGEST && ctx->state.nonfinite)
    status->flags |= STATUS_NONFINITE;
  if (ctx->lost.reason)
    status->flags |= STATUS_LOST;
  if (ctx->lost.reason && ctx->lost.cause == LOSS_ALARM)
    status->flags |= STATUS_LOST_BY_ALARM;
  if (step_ctx_failed(ctx))
    status->flags |= STATUS_FAILED;
  if (rank->monitor.event_count > 0)
    status->flags |= STATUS_HAS_EVENTS;
  if (stop_signal_received())
    status->flags |= STATUS_STOP;
  if (checkpoint_is_busy(&rank->checkpoint.writer))
    status->flags |= STATUS_WRITING_CHECKPOINT;
  if (output->steps_log.opened && now - output->published_ns > PUBLISH_EVERY_NS)
    status->flags |= STATUS_PUBLISH_DUE;
  if (output->steps_log.opened && output->save_debt_ns <= now + SAVE_BURST_NS)
    status->flags |= STATUS_MAY_SAVE;
}

/* On rank 0. A real error also goes into its host's record, for the verdict to quote. */
static void log_event(struct rank *rank, const struct event *event, int from) {
  const struct rank_record *record = &rank->run.ranks[from];
  struct host_record *host = &rank->run.history.hosts[record->host_index];
  json_t *line = log_line_of_event(event, from, record->host.name);
  if (event->kind == EVENT_HARDWARE)
    host_record_add_edac_rise(host, event->edac_source, event->rise);
  else if (event->unexpected && event->kind != EVENT_REPAIR)
    host_record_add_error(host, line);
  json_log_append(&rank->output.events_log, line);
}

/* Collective. Rank 0 logs its own events first, so the others' can then be received into the same
 * buffer. */
static void log_events(struct rank *rank) {
  struct comm *world = rank->world;
  struct message *message = rank->exchange.events;
  uint64_t mine = rank->monitor.event_count;
  uint64_t *counts = world->rank == 0 ? heap_calloc((size_t)world->ranks, sizeof *counts) : NULL;
  bool counted = comm_gather(world, &mine, counts, sizeof mine);
  if (world->rank > 0 && mine > 0) {
    message->intact = true;
    message->bytes = mine * sizeof(struct event);
    comm_send_now(world, message, 0, TAG_RECORDS);
  }
  for (int from = 0; counts && from < (counted ? world->ranks : 1); from++) {
    uint64_t count = from == 0 ? mine : counts[from];
    if (from > 0 && count > 0) {
      if (!comm_receive_now(world, message, count * sizeof(struct event), from, TAG_RECORDS))
        continue;
    }
    for (uint64_t i = 0; i < count; i++)
      log_event(rank, &rank->monitor.events[i], from);
  }
  rank->monitor.event_count = 0;
  free(counts);
}

double status_training_loss(const struct rank *rank) {
  uint64_t targets = partition_step_targets(&rank->job.partition);
  return rank->job.backend->has_loss ? rank->exchange.loss_sum / (double)targets : NAN;
}

/* Under per-host each host has a digest of its own, and the run's is that of the majority. */
static uint64_t compare_host_digests(struct rank *rank) {
  struct status_exchange *exchange = &rank->exchange;
  struct run_history *history = &rank->run.history;
  for (size_t i = 0; i < history->host_count; i++)
    history->hosts[i].has_digest = false;
  for (int first = 0; first < rank->run.rank_count; first += rank->job.members) {
    struct host_record *host = &history->hosts[rank->run.ranks[first].host_index];
    host->has_digest = exchange->details[first].flags & STATUS_HAS_DIGEST;
    host->digest = exchange->details[first].digest;
  }
  uint64_t step = history->state.steps + (exchange->flags & STATUS_FINISHED_STEP ? 1 : 0);
  exchange->majority_host = hosts_compare(history, step);
  return history->hosts[exchange->majority_host].digest;
}

/* Notes how far this rank's injector has got, so that a later process repeats no fault. The other
 * ranks get the mark only when the history is next saved. */
static void mark_journal(struct rank *rank, struct journal_mark mark) {
  rank->exchange.mark = mark;
  rank->exchange.has_new_mark = true;
  rank->run.history.marked_step = rank->run.history.state.steps;
}

static void show_progress(struct rank *rank) {
  const struct scenario *scenario = &rank->scenario;
  const struct run_state *state = &rank->run.history.state;
  const struct run_stats *stats = &rank->run.history.stats;
  double elapsed_s = clock_seconds(state->wall_ns);
  double left_s =
      elapsed_s / (double)state->furthest_step * (double)(scenario->steps - state->steps);
  if (scenario->duration_ns)
    left_s = fmin(left_s, fmax(0, clock_seconds(scenario->duration_ns) - elapsed_s));
  struct progress progress = {.step = state->steps,
                              .steps = scenario->given_steps < 0 ? 0 : scenario->steps,
                              .loss = stats->last.loss,
                              .gbps = (double)stats->kept.useful_bytes / 1e9 /
                                      run_history_training_s(&rank->run.history),
                              .faults = (uint64_t)stats->sums[COUNTER(struck)],
                              .elapsed_s = elapsed_s,
                              .left_s = left_s};
  console_progress(&rank->process.console, &progress);
}

static void log_stragglers(struct rank *rank) {
  for (int i = 0; i < MAX_STRAGGLERS; i++) {
    const struct straggler *one = &rank->run.history.stats.stragglers[i];
    bool is_power_of_two = (one->steps & (one->steps - 1)) == 0;
    if (one->in_last_step && (one->steps <= STRAGGLES_LOGGED || is_power_of_two))
      rank_log_event(rank, "straggler", one->rank,
                     json_pack("{so so so}", "busy_s", json_figure(one->last_busy_s), "usual_s",
                               json_figure(one->last_usual_s), "steps", json_count(one->steps)));
  }
}

static void record_step(struct rank *rank, const struct status_totals *totals,
                        struct journal_mark mark) {
  const struct status_exchange *exchange = &rank->exchange;
  struct run_history *history = &rank->run.history;
  struct step_record step = {.step = history->state.steps + 1,
                             .t_ns = history->state.wall_ns,
                             .duration_ns = totals->duration_ns,
                             .useful_bytes = totals->risen.useful_bytes,
                             .memtest_s = history->stats.memtest_since_step_s,
                             .launch = history->state.launch,
                             .trial = history->state.losses + 1,
                             .loss = status_training_loss(rank),
                             .has_digest = exchange->flags & STATUS_HAS_DIGEST,
                             .digest = rank->run.digest,
                             .has_gradient_norm =
                                 rank->job.partition.has_gradient_norm && !rank_is_excluded(rank),
                             .gradient_norm = rank->ctx.detection.signals.gradient_norm};
  bool is_new = step.step > history->state.furthest_step;
  run_history_add_step(history, &step);
  history->steps_bytes = totals->steps_bytes;
  if (step.has_digest)
    history->state.digested_ns = step.t_ns;
  if (is_new && step.step >= exchange->mark_from_step)
    mark_journal(rank, mark);
  if (!rank->output.steps_log.opened)
    return;
  json_log_append(&rank->output.steps_log, log_line_of_step(&step));
  log_stragglers(rank);
  show_progress(rank);
}

static void describe_lost_state(const struct rank *rank, struct error *error) {
  const struct lost_state *lost = &rank->ctx.lost;
  if (lost->rank == NO_RANK) {
    error_set(error, CODE_UNRECOVERABLE, "step %" PRIu64 ": %s", lost->step, lost->reason);
    return;
  }
  int world_rank = rank->world->rank - rank->ctx.comm->rank + lost->rank;
  if (lost->cause != LOSS_DAMAGE) {
    error_set(error, CODE_UNRECOVERABLE, "step %" PRIu64 ": rank %d on %s %s: %s", lost->step,
              world_rank, rank->run.ranks[world_rank].host.name,
              lost->cause == LOSS_BAD_RANK ? "computes wrongly" : "may compute wrongly",
              lost->reason);
    return;
  }
  struct extents extents;
  extents_list(&extents, &rank->job.partition, lost->rank, lost->span.region);
  const struct tensor *tensor = extents_find(&extents, lost->span.offset)->tensor;
  extents_free(&extents);
  error_set(error, CODE_UNRECOVERABLE,
            "step %" PRIu64 ": rank %d on %s lost %s%s%s within the %" PRIu64
            " bytes at offset %" PRIu64 ": %s",
            lost->step, world_rank, rank->run.ranks[world_rank].host.name,
            region_names[lost->span.region], tensor ? " of " : "", tensor ? tensor->name : "",
            lost->span.bytes, lost->span.offset, lost->reason);
}

bool status_agree_no_failure(struct rank *rank) {
  check_logs(rank);
  struct error error = rank->ctx.failure;
  if (comm_agree(rank->world, !step_ctx_failed(&rank->ctx), &error))
    return true;
  if (rank->run.ending != ENDING_LOST && comm_ok(rank->world)) {
    rank->run.error = error;
    rank->run.ending = ENDING_FAILED;
  }
  return false;
}

void status_exchange(struct rank *rank, struct rank_status status) {
  struct status_exchange *exchange = &rank->exchange;
  struct run_record *run = &rank->run;
  struct status_totals totals;
  complete_status(rank, &status);
  if (!comm_ok(rank->world)) /* the last offer must stand, since other ranks may have counted it */
    return;
  exchange->submitted = rank->ctx.counters;
  exchange->submitted_in = exchange->count + 1;
  if (!status_reduce(rank, status, &totals))
    return;
  exchange->count++;
  exchange->reported = exchange->submitted;
  exchange->flags = totals.flags;
  exchange->loss_sum = totals.loss_sum;
  exchange->bad_rank = totals.bad_rank;

  run_stats_add_totals(run, &totals);
  if (totals.has_details)
    run_stats_add_details(run, exchange->details);
  if (exchange->flags & STATUS_HAS_DIGEST)
    run->digest = run->per_host ? compare_host_digests(rank) : totals.digest;
  if (exchange->flags & STATUS_FINISHED_STEP)
    record_step(rank, &totals, status.step.mark);
  if (exchange->flags & STATUS_HAS_EVENTS)
    log_events(rank);
  check_logs(rank);

  if (exchange->flags & STATUS_FAILED) {
    status_agree_no_failure(rank);
  } else if (exchange->flags & STATUS_LOST) {
    if (rank->ctx.lost.reason)
      describe_lost_state(rank, &run->error);
    comm_agree(rank->world, !rank->ctx.lost.reason, &run->error);
    run->ending = ENDING_LOST;
  }
  rank->ctx.lost.reason = NULL;
}

void status_catch_up(struct rank *rank, uint64_t count) {
  struct status_exchange *exchange = &rank->exchange;
  if (exchange->submitted_in <= count)
    exchange->reported = exchange->submitted;
  exchange->submitted = exchange->reported;
  exchange->count = count;
  exchange->has_new_mark = false; /* a spare has none, and survivors' may be of different steps */
}

void status_wait_for_output(struct rank *rank) {
  enum activity before = stopwatch_switch(&rank->engine.watch, ACTIVITY_IDLE);
  comm_barrier(rank->world);
  stopwatch_switch(&rank->engine.watch, before);
}
