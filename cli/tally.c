#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/gauges.h"
#include "cli/rank.h"
#include "report/folder.h"
#include "report/hosts.h"
#include "report/result.h"

/* Between publications the books are saved after any step with errors in it, for a first burst and
 * then for at most this share of the time. The first few saves are free, or a single slow one would
 * use up the burst, and the next death would cost a recovery its record. */
enum { SAVING_SHARE = 200, FREE_SAVES = 16, STRAGGLES_LOGGED = 16 };
#define SAVING_BURST_NS (10 * NS_PER_S)

void tally_event(struct rank *rank, const char *kind, int about, json_t *details) {
  const struct books *books = &rank->run.books;
  json_t *line = line_begin_event(kind, rank_clock_ns(rank), books->kept.steps, about,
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
  books_note(&rank->run.books, text);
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
    log_events(rank, from, rank->ticks[from].events);
  rank->monitor.event_count = 0;
}

/* Of the first copy of the grid that finished its step, or else of the first. */
double tally_loss(const struct rank *rank) {
  const struct partition *partition = &rank->job.partition;
  uint64_t targets = batch_tokens(&partition->batch) * partition->batch.microbatches *
                     (uint64_t)partition->shards.grid.replicas;
  const struct tick *first = rank->ticks;
  while (rank->agreed.finished && !first->finished)
    first++;
  double sum = 0;
  for (int other = 0; other < rank->job.members; other++)
    sum += first[other].step.loss_sum;
  return rank->job.backend->has_loss ? sum / (double)targets : NAN;
}

static void sum_digests(struct rank *rank) {
  struct run_record *run = &rank->run;
  struct books *books = &run->books;
  for (size_t i = 0; i < books->host_count; i++)
    books->hosts[i].has_digest = false;
  for (int first = 0; first < run->rank_count; first += rank->job.members) {
    struct host_record *host = &books->hosts[run->ranks[first].host_index];
    run->digest = 0;
    for (int other = first; other < first + rank->job.members; other++)
      run->digest += rank->ticks[other].digest;
    host->has_digest = run->per_host && rank->ticks[first].has_digest;
    host->digest = run->digest;
  }
  if (run->per_host) {
    rank->sound_host = hosts_compare(books, books->kept.steps + rank->agreed.finished);
    run->digest = books->hosts[rank->sound_host].digest;
  }
}

static void mark_journals(struct rank *rank) {
  struct books *books = &rank->run.books;
  size_t count = (size_t)partition_all_ranks(&rank->job.partition);
  if (books->mark_count != count || books->marked_launch != books->launch) {
    free(books->marks);
    books->marks = calloc(count, sizeof *books->marks);
    books->mark_count = books->marks ? count : 0;
  }
  for (int other = 0; books->marks && other < rank->run.rank_count; other++)
    books->marks[rank_number(rank, other)] = rank->ticks[other].step.mark;
  books->marked_step = books->kept.steps;
  books->marked_launch = books->launch;
}

static void show_progress(struct rank *rank) {
  const struct scenario *scenario = &rank->scenario;
  const struct books *books = &rank->run.books;
  double elapsed_s = clock_seconds(books->wall_ns);
  double left_s =
      elapsed_s / (double)books->furthest_step * (double)(scenario->steps - books->kept.steps);
  console_progress(
      &rank->console,
      &(struct progress){
          .step = books->kept.steps,
          .steps = scenario->given_steps < 0 ? 0 : scenario->steps,
          .loss = books->last.loss,
          .gbps = (double)books->kept.useful_bytes / (double)books->wall_ns,
          .faults = (uint64_t)books->sums[COUNTER(struck)],
          .elapsed_s = elapsed_s,
          .left_s = scenario->duration_ns
                        ? fmin(left_s, fmax(0, clock_seconds(scenario->duration_ns) - elapsed_s))
                        : left_s});
}

/* A rank that keeps straggling is logged less and less often. */
static void log_stragglers(struct rank *rank) {
  const struct books *books = &rank->run.books;
  for (const struct straggler *one = books->stragglers; one < books->stragglers + MAX_STRAGGLERS;
       one++)
    if (one->just_now && (one->steps <= STRAGGLES_LOGGED || (one->steps & (one->steps - 1)) == 0))
      tally_event(rank, "straggler", one->rank,
                  json_pack("{so so so}", "busy_s", json_figure(one->last_busy_s), "usual_s",
                            json_figure(one->last_usual_s), "steps", json_count(one->steps)));
}

static void enter_step(struct rank *rank, uint64_t useful_bytes) {
  struct run_record *run = &rank->run;
  struct books *books = &run->books;
  struct step_record step = {.step = books->kept.steps + 1,
                             .t_ns = books->wall_ns,
                             .useful_bytes = useful_bytes,
                             .launch = books->launch,
                             .trial = books->losses + 1,
                             .loss = tally_loss(rank),
                             .has_digest = rank->agreed.has_digest,
                             .digest = run->digest};
  for (int other = 0; other < run->rank_count; other++)
    step.duration_ns = max_u64(step.duration_ns, rank->ticks[other].duration_ns);
  bool further = step.step > books->furthest_step && step.step >= rank->mark_from_step;
  books_add_step(books, &step);
  books->steps_bytes = rank->ticks[0].steps_bytes;
  books->digested_ns = step.has_digest ? step.t_ns : books->digested_ns;
  if (further)
    mark_journals(rank);
  if (!rank->steps_log.opened)
    return;
  json_log_append(&rank->steps_log, line_for_step(&step));
  log_stragglers(rank);
  show_progress(rank);
}

static void fill_in(struct rank *rank, struct tick *tick) {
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
  tick->counters = *counters;
  tick->wrong_step = rank->ledger.used_step;
  tick->nonfinite = tick->has_digest && rank->state.nonfinite;
  tick->lost = rank->loss.code != CODE_OK;
  tick->failed = rank_failed(rank);
  tick->stop = rank_stop_requested();
  tick->writing = checkpoint_is_busy(&rank->checkpoint);
  tick->publish = rank->steps_log.opened && now - rank->published_ns > PUBLISH_EVERY_NS;
  tick->may_save = rank->steps_log.opened && rank->saving_debt_ns <= now + SAVING_BURST_NS;
  tick->events = rank->monitor.event_count;
  tick->max_staleness = rank->max_staleness;
  tick->steps_bytes = rank->steps_log.bytes;
}

static struct tick any_of(const struct tick *ticks, int count) {
  struct tick any = {0};
  for (const struct tick *tick = ticks; tick < ticks + count; tick++) {
    any.finished |= tick->finished;
    any.lost |= tick->lost;
    any.failed |= tick->failed;
    any.stop |= tick->stop;
    any.has_digest |= tick->has_digest;
    any.nonfinite |= tick->nonfinite;
    any.writing |= tick->writing;
    any.publish |= tick->publish;
    any.may_save |= tick->may_save;
    any.events += tick->events;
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

void tally(struct rank *rank, struct tick tick) {
  struct run_record *run = &rank->run;
  fill_in(rank, &tick);
  if (!comm_gather_all(&rank->world, &tick, rank->ticks, sizeof tick))
    return;
  rank->tallies++;
  rank->agreed = any_of(rank->ticks, run->rank_count);
  uint64_t useful_bytes = books_enter(run, rank->ticks, rank->agreed.finished);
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
    comm_agree(&rank->world, !tick.lost, &run->error);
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
  if (!comm_gather_all(comm, phases_ns, rank->timings, sizeof *rank->timings))
    return;
  for (int other = 0; other < comm->ranks; other++)
    slowest = total_ns(&rank->timings[other]) > total_ns(slowest) ? &rank->timings[other] : slowest;
  memcpy(phases_ns, slowest->phases_ns, sizeof slowest->phases_ns);
}

/* Moves what all ranks have in `mine` into the books. */
static void collect_histogram(struct comm *world, struct histogram *mine, struct histogram *all) {
  struct histogram sum = {mine->count, mine->max, {0}};
  if (!comm_reduce(world, &sum.count, 1, REDUCE_SUM) || sum.count == 0)
    return;
  memcpy(sum.buckets, mine->buckets, sizeof sum.buckets);
  if (comm_reduce(world, &sum.max, 1, REDUCE_MAX) &&
      comm_reduce(world, sum.buckets, HISTOGRAM_BUCKETS, REDUCE_SUM)) {
    histogram_merge(all, &sum);
    memset(mine, 0, sizeof *mine);
  }
}

static void collect_rung(struct comm *world, struct rung_record *mine, struct rung_record *all) {
  struct timing sum;
  uint64_t before = all->total_ns.count;
  memcpy(sum.phases_ns, mine->phases_ns, sizeof sum.phases_ns);
  collect_histogram(world, &mine->total_ns, &all->total_ns);
  if (all->total_ns.count == before || !comm_reduce(world, sum.phases_ns, PHASE_COUNT, REDUCE_SUM))
    return;
  for (int phase = 0; phase < PHASE_COUNT; phase++)
    all->phases_ns[phase] += sum.phases_ns[phase];
  memset(mine->phases_ns, 0, sizeof mine->phases_ns);
}

void tally_collect(struct rank *rank) {
  struct comm *world = &rank->world;
  struct run_record *run = &rank->run;
  for (int rung = 0; rung < RUNG_REPLACE; rung++)
    collect_rung(world, &rank->monitor.rungs[rung], &run->books.rungs[rung]);
  collect_histogram(world, &rank->ledger.latency_ns, &run->books.latency_ns);
  rank->record.peak_rss_bytes = host_peak_rss_bytes();
  run->spares_left = world->spares;
  /* A gather that a death cuts short must not leave the records half written. */
  struct rank_record *records = calloc((size_t)run->rank_count, sizeof *records);
  if (!records)
    error_set(&world->error, CODE_SYSTEM, "out of memory");
  if (records && comm_gather_all(world, &rank->record, records, sizeof *records)) {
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
  if (!folder_save_books(rank->folder.text, &rank->run.books, true, &error))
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
