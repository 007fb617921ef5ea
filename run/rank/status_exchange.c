#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "report/export/result.h"
#include "report/export/run_folder.h"
#include "report/records/host_verdicts.h"
#include "run/rank/memory_counters.h"
#include "run/rank/rank.h"

/* Between publications the books are saved after any step with errors in it, for a first burst and
 * then for at most this share of the time. The first few saves are free, or a single slow one would
 * use up the burst, and the next death would cost a recovery its record. */
enum { SAVING_SHARE = 200, FREE_SAVES = 16, STRAGGLES_LOGGED = 16 };
#define SAVING_BURST_NS (10 * NS_PER_S)

void tally_event(struct rank *rank, const char *kind, int about, json_t *details) {
  const struct run_history *history = &rank->run.history;
  json_t *line = line_begin_event(kind, rank_clock_ns(rank), history->state.steps, about,
                                  about >= 0 ? rank->run.ranks[about].host.name : NULL);
  json_object_update_new(line, details);
  json_log_append(&rank->events_log, line);
}

void tally_note(struct rank *rank, const char *format, ...) {
  char text[1400];
  va_list args;
  va_start(args, format);
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  run_history_add_warning(&rank->run.history, text);
  if (rank->world.rank == 0)
    console_warning(&rank->console, text);
}

static void log_events(struct rank *rank, int from, uint64_t count) {
  const struct event *events = rank->monitor.events; /* ours are written, so others' land here */
  if (from > 0 && count > 0 &&
      !comm_receive_now(&rank->world, rank->events, count * sizeof *events, from, TAG_RECORDS))
    return;
  for (uint64_t i = 0; i < count; i++)
    json_log_append(&rank->events_log,
                    line_for_event(&events[i], from, rank->run.ranks[from].host.name));
}

static void pass_on_events(struct rank *rank) {
  struct comm *world = &rank->world;
  if (world->rank > 0 && rank->monitor.event_count > 0) {
    rank->events->intact = true;
    rank->events->bytes = rank->monitor.event_count * sizeof(struct event);
    comm_send_now(world, rank->events, 0, TAG_RECORDS);
  }
  for (int from = 0; world->rank == 0 && from < world->ranks; from++)
    log_events(rank, from, rank->statuses[from].events);
  rank->monitor.event_count = 0;
}

/* Of the first copy of the grid that finished its step, or else of the first. */
double tally_loss(const struct rank *rank) {
  const struct partition *partition = &rank->job.partition;
  uint64_t targets = batch_tokens(&partition->batch) * partition->batch.microbatches *
                     (uint64_t)partition->shards.mesh.replicas;
  const struct rank_status *first = rank->statuses;
  while (rank->agreed.finished && !first->finished)
    first++;
  double sum = 0;
  for (int other = 0; other < rank->job.members; other++)
    sum += first[other].step.loss_sum;
  return rank->job.backend->has_loss ? sum / (double)targets : NAN;
}

static void sum_digests(struct rank *rank) {
  struct run_record *run = &rank->run;
  struct run_history *history = &run->history;
  for (size_t i = 0; i < history->host_count; i++)
    history->hosts[i].has_digest = false;
  for (int first = 0; first < run->rank_count; first += rank->job.members) {
    struct host_record *host = &history->hosts[run->ranks[first].host_index];
    run->digest = 0;
    for (int other = first; other < first + rank->job.members; other++)
      run->digest += rank->statuses[other].digest;
    host->has_digest = run->per_host && rank->statuses[first].has_digest;
    host->digest = run->digest;
  }
  if (run->per_host) {
    rank->sound_host = hosts_compare(history, history->state.steps + rank->agreed.finished);
    run->digest = history->hosts[rank->sound_host].digest;
  }
}

static void mark_journals(struct rank *rank) {
  struct run_history *history = &rank->run.history;
  size_t count = (size_t)partition_all_ranks(&rank->job.partition);
  if (history->mark_count != count || history->marked_launch != history->state.launch) {
    free(history->marks);
    history->marks = calloc(count, sizeof *history->marks);
    history->mark_count = history->marks ? count : 0;
  }
  for (int other = 0; history->marks && other < rank->run.rank_count; other++)
    history->marks[rank_number(rank, other)] = rank->statuses[other].step.mark;
  history->marked_step = history->state.steps;
  history->marked_launch = history->state.launch;
}

static void show_progress(struct rank *rank) {
  const struct scenario *scenario = &rank->scenario;
  const struct run_history *history = &rank->run.history;
  double elapsed_s = clock_seconds(history->state.wall_ns);
  double left_s = elapsed_s / (double)history->state.furthest_step *
                  (double)(scenario->steps - history->state.steps);
  console_progress(
      &rank->console,
      &(struct progress){
          .step = history->state.steps,
          .steps = scenario->given_steps < 0 ? 0 : scenario->steps,
          .loss = history->stats.last.loss,
          .gbps = (double)history->stats.kept.useful_bytes / (double)history->state.wall_ns,
          .faults = (uint64_t)history->stats.sums[COUNTER(struck)],
          .elapsed_s = elapsed_s,
          .left_s = scenario->duration_ns
                        ? fmin(left_s, fmax(0, clock_seconds(scenario->duration_ns) - elapsed_s))
                        : left_s});
}

/* A rank that keeps straggling is logged less and less often. */
static void log_stragglers(struct rank *rank) {
  const struct run_history *history = &rank->run.history;
  for (const struct straggler *one = history->stats.stragglers;
       one < history->stats.stragglers + MAX_STRAGGLERS; one++)
    if (one->just_now && (one->steps <= STRAGGLES_LOGGED || (one->steps & (one->steps - 1)) == 0))
      tally_event(rank, "straggler", one->rank,
                  json_pack("{so so so}", "busy_s", json_figure(one->last_busy_s), "usual_s",
                            json_figure(one->last_usual_s), "steps", json_count(one->steps)));
}

static void enter_step(struct rank *rank, uint64_t useful_bytes) {
  struct run_record *run = &rank->run;
  struct run_history *history = &run->history;
  struct step_record step = {.step = history->state.steps + 1,
                             .t_ns = history->state.wall_ns,
                             .useful_bytes = useful_bytes,
                             .launch = history->state.launch,
                             .trial = history->state.losses + 1,
                             .loss = tally_loss(rank),
                             .has_digest = rank->agreed.has_digest,
                             .digest = run->digest};
  for (int other = 0; other < run->rank_count; other++)
    step.duration_ns = max_u64(step.duration_ns, rank->statuses[other].duration_ns);
  bool further = step.step > history->state.furthest_step && step.step >= rank->mark_from_step;
  run_history_add_step(history, &step);
  history->steps_bytes = rank->statuses[0].steps_bytes;
  history->state.digested_ns = step.has_digest ? step.t_ns : history->state.digested_ns;
  if (further)
    mark_journals(rank);
  if (!rank->steps_log.opened)
    return;
  json_log_append(&rank->steps_log, line_for_step(&step));
  log_stragglers(rank);
  show_progress(rank);
}

static void fill_in(struct rank *rank, struct rank_status *status) {
  const struct engine *engine = &rank->engine;
  struct counters *counters = &rank->counters;
  uint64_t now = clock_now_ns();
  counters->stall_ns = engine->loader.stall_ns;
  counters->faults = rank->ledger.counts;
  counters->struck = rank->ledger.struck;
  counters->refused = engine->memory.retirement.refused;
  counters->scrubbed_bytes = engine->scrubber.scrubbed_bytes;
  counters->scrub_ns = engine->scrubber.spent_ns;
  counters->acquired = engine->server.reads + engine->cache.reads;
  counters->hits = engine->server.reads + engine->cache.hits;
  counters->cache_bytes = engine->memory.cache_bytes;
  counters->cache = engine->cache.counts;
  counters->cache.stall_ns += engine->server.stall_ns;
  counters->coherence = engine->cache.node.counts;
  counters->pushes_sent = engine->pushes.sent;
  counters->pushes_applied = engine->pushes.applied;
  memcpy(counters->sent_messages, rank->comm->sent_messages, sizeof counters->sent_messages);
  memcpy(counters->sent_bytes, rank->comm->sent_bytes, sizeof counters->sent_bytes);
  rank_keep_failure(rank, &rank->ledger.journal.error);
  rank_keep_failure(rank, &rank->monitor.retired.error);
  gauges_read(rank);
  status->counters = *counters;
  status->wrong_step = rank->ledger.used_step;
  status->nonfinite = status->has_digest && rank->state.nonfinite;
  status->lost = rank->loss.code != CODE_OK;
  status->failed = rank_failed(rank);
  status->stop = rank_stop_requested();
  status->writing = checkpoint_is_busy(&rank->checkpoint);
  status->publish = rank->steps_log.opened && now - rank->published_ns > PUBLISH_EVERY_NS;
  status->may_save = rank->steps_log.opened && rank->saving_debt_ns <= now + SAVING_BURST_NS;
  status->events = rank->monitor.event_count;
  status->max_staleness = rank->max_staleness;
  status->steps_bytes = rank->steps_log.bytes;
}

static struct rank_status any_of(const struct rank_status *statuses, int count) {
  struct rank_status any = {0};
  for (const struct rank_status *status = statuses; status < statuses + count; status++) {
    any.finished |= status->finished;
    any.lost |= status->lost;
    any.failed |= status->failed;
    any.stop |= status->stop;
    any.has_digest |= status->has_digest;
    any.nonfinite |= status->nonfinite;
    any.writing |= status->writing;
    any.publish |= status->publish;
    any.may_save |= status->may_save;
    any.events += status->events;
  }
  return any;
}

bool tally_all_well(struct rank *rank) {
  struct error error;
  rank_keep_failure(rank, &rank->ledger.journal.error);
  rank_keep_failure(rank, &rank->steps_log.error);
  rank_keep_failure(rank, &rank->events_log.error);
  error = rank->failure;
  if (comm_agree(&rank->world, !rank_failed(rank), &error))
    return true;
  if (rank->run.ending != ENDING_LOST && comm_ok(&rank->world)) {
    rank->run.error = error;
    rank->run.ending = ENDING_FAILED;
  }
  return false;
}

void tally(struct rank *rank, struct rank_status status) {
  struct run_record *run = &rank->run;
  fill_in(rank, &status);
  if (!comm_allgather(&rank->world, &status, rank->statuses, sizeof status))
    return;
  rank->tallies++;
  rank->agreed = any_of(rank->statuses, run->rank_count);
  uint64_t useful_bytes = run_stats_add_status(run, rank->statuses, rank->agreed.finished);
  if (rank->agreed.has_digest)
    sum_digests(rank);
  if (rank->agreed.finished)
    enter_step(rank, useful_bytes);
  pass_on_events(rank);
  rank_keep_failure(rank, &rank->steps_log.error);
  rank_keep_failure(rank, &rank->events_log.error);
  if (rank->agreed.failed) {
    tally_all_well(rank);
  } else if (rank->agreed.lost) {
    run->error = rank->loss;
    comm_agree(&rank->world, !status.lost, &run->error);
    run->ending = ENDING_LOST;
  }
  rank->loss.code = CODE_OK;
}

static uint64_t total_ns(const struct timing *timing) {
  uint64_t total = 0;
  for (int phase = 0; phase < PHASE_COUNT; phase++)
    total += timing->phases_ns[phase];
  return total;
}

void tally_slowest(struct rank *rank, struct comm *comm, uint64_t *phases_ns) {
  const struct timing *slowest = rank->timings;
  if (!comm_allgather(comm, phases_ns, rank->timings, sizeof *rank->timings))
    return;
  for (int other = 0; other < comm->ranks; other++)
    slowest = total_ns(&rank->timings[other]) > total_ns(slowest) ? &rank->timings[other] : slowest;
  memcpy(phases_ns, slowest->phases_ns, sizeof slowest->phases_ns);
}

/* Moves what all ranks have in `mine` into the books. */
static void collect_histogram(struct comm *world, struct histogram *mine, struct histogram *all) {
  struct histogram sum = {mine->count, mine->max, {0}};
  if (!comm_allreduce(world, &sum.count, 1, REDUCE_SUM) || sum.count == 0)
    return;
  memcpy(sum.buckets, mine->buckets, sizeof sum.buckets);
  if (comm_allreduce(world, &sum.max, 1, REDUCE_MAX) &&
      comm_allreduce(world, sum.buckets, HISTOGRAM_BUCKETS, REDUCE_SUM)) {
    histogram_merge(all, &sum);
    memset(mine, 0, sizeof *mine);
  }
}

static void collect_rung(struct comm *world, struct rung_record *mine, struct rung_record *all) {
  struct timing sum;
  uint64_t before = all->total_ns.count;
  memcpy(sum.phases_ns, mine->phases_ns, sizeof sum.phases_ns);
  collect_histogram(world, &mine->total_ns, &all->total_ns);
  if (all->total_ns.count == before ||
      !comm_allreduce(world, sum.phases_ns, PHASE_COUNT, REDUCE_SUM))
    return;
  for (int phase = 0; phase < PHASE_COUNT; phase++)
    all->phases_ns[phase] += sum.phases_ns[phase];
  memset(mine->phases_ns, 0, sizeof mine->phases_ns);
}

void tally_collect(struct rank *rank) {
  struct comm *world = &rank->world;
  struct run_record *run = &rank->run;
  for (int rung = 0; rung < RUNG_REPLACE; rung++)
    collect_rung(world, &rank->monitor.rungs[rung], &run->history.stats.rungs[rung]);
  collect_histogram(world, &rank->ledger.latency_ns, &run->history.stats.latency_ns);
  rank->record.peak_rss_bytes = host_peak_rss_bytes();
  run->spares_left = world->spares;
  /* A gather that a death cuts short must not leave the records half written. */
  struct rank_record *records = calloc((size_t)run->rank_count, sizeof *records);
  if (!records)
    error_set(&world->error, CODE_SYSTEM, "out of memory");
  if (records && comm_allgather(world, &rank->record, records, sizeof *records)) {
    memcpy(run->ranks, records, (size_t)run->rank_count * sizeof *records);
    rank->tallies++;
    hosts_refresh(run);
  }
  free(records);
}

void tally_save(struct rank *rank) {
  struct error error;
  tally_collect(rank);
  if (rank->world.rank > 0 || !comm_ok(&rank->world))
    return;
  uint64_t start_ns = clock_now_ns();
  if (!folder_save_history(rank->folder.text, &rank->run.history, true, &error))
    rank_keep_failure(rank, &error);
  if (++rank->saves <= FREE_SAVES)
    return;
  rank->saving_debt_ns =
      max_u64(rank->saving_debt_ns, start_ns) + SAVING_SHARE * (clock_now_ns() - start_ns);
}

void tally_publish(struct rank *rank) {
  struct error error;
  tally_save(rank);
  if (rank->world.rank > 0 || !comm_ok(&rank->world))
    return;
  json_t *result = result_build(&rank->run, NULL);
  if (!folder_publish(rank->folder.text, result, &error))
    rank_keep_failure(rank, &error);
  json_decref(result);
  rank->published_ns = clock_now_ns();
}
