#include "run/rank/rank_logs.h"

#include "base/numbers.h"
#include "base/text.h"
#include "report/export/address_trace.h"
#include "report/folder/run_folder.h"
#include "run/rank/setup_memory.h"
#include "run/rank/status_exchange.h"

/* A disk that all ranks write to at once may be slow to answer any one of them. */
enum { DISK_TIMEOUTS = 10 };

#define SAMPLED_TRACE_BYTES (4 * MIB)

void rank_logs_add_missing_step(struct rank *rank) {
  const struct run_history *history = &rank->run.history;
  struct json_log *log = &rank->output.steps_log;
  if (log->opened && history->stats.last.step > 0 && log->bytes == history->steps_bytes)
    json_log_append(log, log_line_of_step(&history->stats.last));
}

static bool open_run_logs(struct rank *rank, struct error *error) {
  struct rank_output *output = &rank->output;
  return json_log_open(&output->steps_log, rank_path(rank, STEPS_FILE).text, error) &&
         json_log_open(&output->events_log, rank_path(rank, EVENTS_FILE).text, error);
}

static bool open_logs(struct rank *rank, struct error *error) {
  const struct run_state *state = &rank->run.history.state;
  const char *folder = rank->output.folder.text;
  struct path journals = rank_path(rank, JOURNAL_FOLDER);
  struct engine *engine = &rank->engine;
  int number = rank_fault_number(rank, rank->world->rank);
  if (!path_exists(rank_path(rank, HISTORY_FILE).text))
    return fail_input(error,
                      "--out: rank %d on %s cannot see %s; use a folder that all hosts share",
                      rank->world->rank, rank->record.host.name, folder);
  /* With spares, the run can outlive the rank 0 that took the first lock. */
  if (rank->output.ranks_lock < 0 && rank->scenario.spares)
    rank->output.ranks_lock = folder_lock_join(folder);
  struct checkpoint_options checkpoint = {.store = rank_path(rank, CHECKPOINTS_FOLDER),
                                          .keep = rank->scenario.checkpoint_keep,
                                          .disk_timeout_ns =
                                              DISK_TIMEOUTS * rank->scenario.timeout_ns,
                                          .comm = rank->world,
                                          .state = &rank->ctx.state,
                                          .window = engine->window,
                                          .window_bytes = engine->window_bytes};
  if (rank->world->rank == 0 && !open_run_logs(rank, error))
    return false;
  rank->monitor.journals = journals;
  rank->monitor.rank = rank->world->rank;
  return ledger_open(&rank->ledger, journals.text, state->launch, number, error) &&
         monitor_open_retired_log(&rank->monitor, journals.text, number, error) &&
         checkpoint_open(&rank->checkpoint.writer, &checkpoint, error) &&
         run_folder_write_regions(folder, rank->world->rank, rank->record.host.name,
                                  &engine->memory, error);
}

void rank_logs_open(struct rank *rank) {
  struct error error;
  if (!rank->ledger.journal.opened && !open_logs(rank, &error))
    step_ctx_fail(&rank->ctx, &error);
}

/* The time up to which this rank's faults have arrived. If the marks are of another number of
 * ranks, the latest of them stands for all. */
static uint64_t marked_clock_ns(const struct rank *rank) {
  const struct run_history *history = &rank->run.history;
  size_t number = (size_t)rank_fault_number(rank, rank->world->rank);
  bool same_ranks = history->mark_count == (size_t)partition_all_ranks(&rank->job.partition);
  if (same_ranks && history->marks[number].clock_ns)
    return history->marks[number].clock_ns;
  uint64_t latest_ns = 0;
  for (size_t i = 0; i < history->mark_count; i++)
    latest_ns = max_u64(latest_ns, history->marks[i].clock_ns);
  return latest_ns;
}

static bool open_injector(struct rank *rank, const json_t *past_faults, struct error *error) {
  struct injector_options options = setup_injector_options(rank);
  options.already_injected = (struct already_injected){
      rank->run.history.marked_step, marked_clock_ns(rank), json_at(past_faults, "ids")};
  injector_open(&rank->injector, &options);
  return injector_reload_permanent(&rank->injector, rank_path(rank, JOURNAL_FOLDER).text, error);
}

/* Collective: if any process is new, returns what the journals hold beyond their marks. */
static json_t *share_past_faults(struct rank *rank) {
  const struct run_history *history = &rank->run.history;
  struct error error;
  json_t *past_faults = NULL;
  uint64_t any_new = !rank->injector.options.memory;
  comm_allreduce(rank->world, &any_new, 1, REDUCE_MAX);
  if (!any_new || !comm_ok(rank->world))
    return NULL;
  if (rank->world->rank == 0 &&
      !journal_read_injected(rank_path(rank, JOURNAL_FOLDER).text, history->marked_launch,
                             history->marks, history->mark_count, &past_faults, &error))
    step_ctx_fail(&rank->ctx, &error);
  comm_broadcast_json(rank->world, &past_faults, 0);
  return past_faults;
}

void rank_logs_begin_epoch(struct rank *rank, struct restore *restore) {
  struct run_state *state = &rank->run.history.state;
  struct error error;
  json_t *past_faults = share_past_faults(rank);
  rank->exchange.mark_from_step =
      max_u64(rank->exchange.mark_from_step, json_count_at(past_faults, "last_step"));
  state->epoch = max_u64(state->epoch, json_count_at(past_faults, "last_epoch"));
  if (restore) {
    restore->epoch = ++state->epoch;
    if (comm_ok(rank->world) && rank->world->rank == 0 &&
        !journal_add_restore(rank_path(rank, JOURNAL_FOLDER).text, *restore, &error))
      step_ctx_fail(&rank->ctx, &error);
  }
  if (status_agree_no_failure(rank)) {
    rank->ledger.epoch = state->epoch;
    if (!rank->injector.options.memory && !open_injector(rank, past_faults, &error))
      step_ctx_fail(&rank->ctx, &error);
  }
  if (restore)
    injector_skip_to_now(&rank->injector);
  json_decref(past_faults);
}

static void open_trace(struct rank *rank) {
  const struct scenario *scenario = &rank->scenario;
  struct mesh_coords place = rank->record.place;
  bool on_first_host = rank->world->rank == rank->ctx.comm->rank;
  bool is_first_of_stage = rank->ctx.comm->rank == 0 || (place.copy == 0 && place.tensor == 0);
  bool is_sampled = on_first_host && place.role != ROLE_SERVER && is_first_of_stage;
  if (!scenario->trace && !is_sampled)
    return;
  struct error error;
  char label[160];
  text_format(label, sizeof label, "rank %d on %s: ", rank->world->rank, rank->record.host.name);
  if (place.role == ROLE_SERVER)
    text_append(label, sizeof label, "server");
  else
    text_append(label, sizeof label, "stage %d, replica %d", place.stage, place.replica);
  if (scenario->parallel.context > 1)
    text_append(label, sizeof label, ", context %d", place.context);
  if (scenario->parallel.tensor > 1)
    text_append(label, sizeof label, ", tensor %d", place.tensor);
  uint64_t bytes = scenario->trace ? trace_share(scenario->trace_bytes, rank->world->ranks)
                                   : SAMPLED_TRACE_BYTES;
  if (!trace_open(&rank->profiler.tracer.log, rank->output.folder.text, rank->world->rank, label,
                  bytes, &error))
    step_ctx_fail(&rank->ctx, &error);
}

void rank_logs_sync_trace(struct rank *rank) {
  struct tracer *tracer = &rank->profiler.tracer;
  uint64_t steps = rank->run.history.state.steps;
  if (!tracer->enabled && steps >= TRACER_SAMPLED_STEPS)
    return;
  uint64_t uncertainty_ns = tracer_sync_clocks(tracer, rank->world, &rank->ctx.clock);
  int64_t synced_ns = (int64_t)(clock_now_ns() - tracer->origin_ns);
  if (!comm_ok(rank->world))
    return;
  if (!tracer->log.log.opened)
    open_trace(rank);
  if (tracer->enabled && steps + 1 >= tracer->first_step)
    trace_add_clock(&tracer->log, synced_ns, uncertainty_ns);
}

void rank_logs_write_address_trace(struct rank *rank, bool last) {
  struct bus_monitor *bus = &rank->engine.memory.bus;
  struct error error;
  if (bus->recorded == 0 || (bus->recording && !last))
    return;
  enum activity before = stopwatch_switch(&rank->engine.watch, ACTIVITY_RECOVERY);
  if (!address_trace_write(rank->output.folder.text, rank->world->rank, bus, rank->world, &error))
    step_ctx_fail(&rank->ctx, &error);
  stopwatch_switch(&rank->engine.watch, before);
  rank->ctx.counters.hardware.traced_bursts += bus->recorded;
  bus->recording = false;
  bus->recorded = bus->capacity = 0;
}
