#include "run/rank/rank.h"

#include "comm/clock_offset.h"
#include "run/launch/mpi_scratch.h"

bool rank_is_running(const struct rank *rank) {
  return comm_ok(rank->world) && rank->run.ending == ENDING_NONE;
}

bool rank_is_excluded(const struct rank *rank) {
  return rank->run.history.hosts[rank->record.host_index].excluded;
}

int rank_fault_number(const struct rank *rank, int world_rank) {
  if (!rank->run.per_host)
    return world_rank;
  int members = rank->job.members;
  return rank->run.ranks[world_rank].host_index * members + world_rank % members;
}

struct path rank_path(const struct rank *rank, const char *name) {
  return path_join(rank->output.folder.text, name);
}

bool rank_own_folder(struct rank *rank, struct error *error) {
  struct rank_output *output = &rank->output;
  struct mpi_scratch scratch;
  if (rank->process.arguments->flags & FLAG_SUPERVISED || output->owner_lock.held)
    return true;
  if (!folder_lock_take(&output->owner_lock, &output->folder, RUN_LOCK_FILE, error))
    return false;
  mpi_scratch_open(&scratch, output->folder.text);
  return true;
}

void rank_log_event(struct rank *rank, const char *kind, int about, json_t *details) {
  const char *host = about >= 0 ? rank->run.ranks[about].host.name : NULL;
  json_t *line = log_line_begin_event(kind, run_clock_ns(&rank->ctx.clock),
                                      rank->run.history.state.steps, about, host);
  json_object_update_new(line, details);
  json_log_append(&rank->output.events_log, line);
}

void rank_warn(struct rank *rank, const char *format, ...) {
  char text[1400];
  TEXT_FORMAT_VARARGS(text, format);
  run_history_add_warning(&rank->run.history, text);
  if (rank->world->rank == 0)
    console_warning(&rank->process.console, text);
}

/* Ranks leave a collective at different times, milliseconds apart if they share cores. So each
 * takes rank 0's moment for the start, or the times of its faults would be out by that much. */
void rank_start_clock(struct rank *rank, uint64_t at_ns) {
  struct stopwatch *watch = &rank->engine.watch;
  struct clock_offset offset = clock_offset_measure(rank->world);
  struct {
    uint64_t now_ns, at_ns;
  } root = {clock_now_ns(), at_ns};
  bool received = comm_broadcast(rank->world, &root, sizeof root, 0);
  stopwatch_start(watch);
  if (received)
    watch->since_ns = min_u64(watch->since_ns, root.now_ns + (uint64_t)offset.ahead_ns);
  rank->cpu_times_at_start = host_cpu_times();
  perf_counters_take(&rank->profiler.perf, NULL);
  rank->ctx.clock.origin_ns = rank->ledger.origin_ns = watch->since_ns - root.at_ns;
  rank->run.history.origin_unix_s = clock_unix_s() - clock_seconds(run_clock_ns(&rank->ctx.clock));
}
