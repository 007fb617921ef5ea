#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/rank.h"
#include "report/folder.h"
#include "report/result.h"

static void keep_first_failure(struct rank *rank, const struct error *error) {
  if (!rank_failed(rank))
    rank->failure = *error;
}

static void log_events(struct rank *rank, int from, uint64_t count) {
  const struct event *events =
      rank->monitor.events; /* ours have been written, so others' land here */
  if (from > 0 && count > 0 &&
      !comm_receive_now(&rank->comm, rank->events, count * sizeof *events, from, TAG_RECORDS))
    return;
  for (uint64_t i = 0; i < count; i++)
    json_log_append(
        &rank->events_log,
        line_for_event(&events[i], from, rank->site.hosts[rank->site.host_of[from]].facts.name));
}

double tally_loss(const struct rank *rank) {
  const struct partition *partition = &rank->job.partition;
  uint64_t targets = batch_tokens(&partition->batch) * partition->batch.microbatches *
                     (uint64_t)partition->shards.grid.replicas;
  double sum = 0;
  for (int other = 0; other < rank->comm.ranks; other++)
    sum += rank->ticks[other].loss_sum;
  return rank->job.backend->has_loss ? sum / (double)targets : NAN;
}

static void log_step(struct rank *rank) {
  struct run_record *run = &rank->run;
  struct step_record step = {.step = run->steps_completed, .t_ns = run->wall_ns};
  uint64_t faults = 0;
  for (const struct tick *tick = rank->ticks; tick < rank->ticks + rank->comm.ranks; tick++) {
    step.duration_ns = max_u64(step.duration_ns, tick->duration_ns);
    step.useful_bytes += tick->useful_bytes;

    faults += tick->faults;
  }
  step.loss = tally_loss(rank);
  run->first_loss = step.step == 1 ? step.loss : run->first_loss;
  run->last_loss = step.loss;
  rank->useful_bytes += step.useful_bytes;
  histogram_add(&run->step_ns, step.duration_ns);
  json_log_append(&rank->steps_log, line_for_step(&step));
  double elapsed_s = clock_seconds(step.t_ns);
  console_progress(&rank->console,
                   &(struct progress){.step = step.step,
                                      .steps = rank->scenario.steps,
                                      .loss = step.loss,
                                      .gbps = (double)rank->useful_bytes / (double)step.t_ns,
                                      .faults = faults,
                                      .elapsed_s = elapsed_s,
                                      .left_s = elapsed_s / (double)step.step *
                                                (double)(rank->scenario.steps - step.step)});
}

void tally_step(struct rank *rank, struct tick tick, bool finished) {
  struct comm *comm = &rank->comm;
  tick.events = rank->monitor.event_count;
  tick.faults = rank->ledger.struck;
  comm_gather(comm, &tick, rank->ticks, sizeof tick);
  if (comm->rank > 0 && tick.events > 0) {
    rank->events->intact = true;
    rank->events->bytes = tick.events * sizeof(struct event);
    comm_send_now(comm, rank->events, 0, TAG_RECORDS);
  }
  for (int from = 0; comm->rank == 0 && comm_ok(comm) && from < comm->ranks; from++)
    log_events(rank, from, rank->ticks[from].events);
  rank->monitor.event_count = 0;
  if (comm->rank == 0 && comm_ok(comm) && finished && rank->steps_log.opened)
    log_step(rank);
  keep_first_failure(rank, &rank->ledger.journal.error);
  keep_first_failure(rank, &rank->steps_log.error);
  keep_first_failure(rank, &rank->events_log.error);
}

bool tally_publish_due(const struct rank *rank) {
  return rank->steps_log.opened && clock_now_ns() - rank->published_ns > PUBLISH_EVERY_NS;
}

static void merge_histograms(struct comm *comm, struct histogram *all,
                             const struct histogram *mine) {
  *all = *mine;
  comm_reduce(comm, &all->count, 1, REDUCE_SUM);
  if (all->count > 0) {
    comm_reduce(comm, &all->max, 1, REDUCE_MAX);
    comm_reduce(comm, all->buckets, HISTOGRAM_BUCKETS, REDUCE_SUM);
  }
}

void tally_collect(struct rank *rank) {
  struct comm *comm = &rank->comm;
  struct rank_record *record = &rank->record;
  struct rung_record *corrections = &rank->run.rungs[RUNG_CORRECT];
  record->stall_ns = rank->engine.loader.stall_ns;
  record->peak_rss_bytes = host_peak_rss_bytes();
  record->faults = rank->ledger.counts;
  record->retirement = rank->engine.memory.retirement;
  record->scrubbed_bytes = rank->engine.scrubber.scrubbed_bytes;
  record->scrub_ns = rank->engine.scrubber.spent_ns;
  record->scrub_passes = (double)record->scrubbed_bytes / (double)rank->engine.scrubber.total_bytes;
  record->acquired = rank->engine.server.acquired;
  record->hits = rank->engine.server.hits;
  memcpy(record->sent_messages, comm->sent_messages, sizeof record->sent_messages);
  memcpy(record->sent_bytes, comm->sent_bytes, sizeof record->sent_bytes);
  memcpy(corrections->phases_ns, rank->monitor.corrections.phases_ns,
         sizeof corrections->phases_ns);
  comm_reduce(comm, corrections->phases_ns, PHASE_COUNT, REDUCE_SUM);
  merge_histograms(comm, &corrections->total_ns, &rank->monitor.corrections.total_ns);
  merge_histograms(comm, &rank->run.latency_ns, &rank->ledger.latency_ns);
  comm_gather(comm, record, rank->run.ranks, sizeof *record);
}

void tally_publish(struct rank *rank) {
  struct error error;
  tally_collect(rank);
  if (rank->comm.rank > 0 || !comm_ok(&rank->comm))
    return;
  json_t *result = result_build(&rank->run);
  if (!json_publish(path_join(rank->folder.text, RESULT_FILE).text, result, &error))
    keep_first_failure(rank, &error);
  json_decref(result);
  rank->published_ns = clock_now_ns();
}
