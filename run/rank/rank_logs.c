#include "run/rank/rank_logs.h"

#include <string.h>

#include "base/numbers.h"
#include "fault/recover/retired_pages.h"
#include "report/export/run_folder.h"
#include "run/rank/checkpointing.h"

static struct path journals_of(const struct rank *rank) {
  return path_join(rank->folder.text, JOURNAL_FOLDER);
}

/* A rank 0 that died may have told the others of a step, and not written its line. */
static bool open_shared_logs(struct rank *rank, struct error *error) {
  const struct run_history *history = &rank->run.history;
  const char *folder = rank->folder.text;
  if (!json_log_open(&rank->steps_log, path_join(folder, STEPS_FILE).text, error) ||
      !json_log_open(&rank->events_log, path_join(folder, EVENTS_FILE).text, error))
    return false;
  if (rank->hollow && history->stats.last.step > 0 && rank->steps_log.bytes == history->steps_bytes)
    json_log_append(&rank->steps_log, line_for_step(&history->stats.last));
  return true;
}

static bool open_logs(struct rank *rank, struct error *error) {
  const struct run_history *history = &rank->run.history;
  const char *folder = rank->folder.text;
  int number = rank_number(rank, rank->world.rank);
  if (!path_exists(path_join(folder, HISTORY_FILE).text))
    return fail_input(error,
                      "--out: rank %d on %s cannot see %s; use a folder that all hosts share",
                      rank->world.rank, rank->record.host.name, folder);
  /* With spares, the run outlives the rank 0 that took the first lock. */
  if (rank->ranks_lock < 0 && rank->scenario.spares)
    rank->ranks_lock = folder_lock_join(folder);
  rank->monitor.trial = history->state.losses;
  return (rank->world.rank > 0 || open_shared_logs(rank, error)) &&
         ledger_open(&rank->ledger, journals_of(rank).text, history->state.launch, number, error) &&
         retired_open(&rank->monitor.retired, journals_of(rank).text, number, history->state.losses,
                      &rank->engine.memory, error) &&
         saving_open(rank, error) &&
         folder_write_regions(folder, rank->world.rank, rank->record.host.name,
                              &rank->engine.memory, error);
}

void files_open_logs(struct rank *rank) {
  struct error error;
  if (!rank->ledger.journal.opened && !open_logs(rank, &error))
    rank_keep_failure(rank, &error);
}

/* With other ranks than were marked, the latest of their times stands for all. */
static uint64_t marked_clock_ns(const struct rank *rank) {
  const struct run_history *history = &rank->run.history;
  size_t number = (size_t)rank_number(rank, rank->world.rank);
  uint64_t latest_ns = 0;
  for (size_t i = 0; i < history->mark_count; i++)
    latest_ns = max_u64(latest_ns, history->marks[i].clock_ns);
  bool own = history->mark_count == (size_t)partition_all_ranks(&rank->job.partition) &&
             history->marks[number].clock_ns;
  return own ? history->marks[number].clock_ns : latest_ns;
}

static bool open_injector(struct rank *rank, const json_t *recalled, struct error *error) {
  struct injector_options faults = setup_faults(rank);
  faults.arrived = (struct arrived){rank->run.history.marked_step, marked_clock_ns(rank),
                                    json_at(recalled, "ids")};
  return injector_open(&rank->injector, &faults, error) &&
         injector_revive(&rank->injector, journals_of(rank).text, error);
}

void files_begin_epoch(struct rank *rank, struct restore *restore) {
  struct comm *world = &rank->world;
  struct run_history *history = &rank->run.history;
  struct error error;
  json_t *recalled = NULL;
  uint64_t any_new = !rank->injector.options.memory;
  bool ok = comm_allreduce(world, &any_new, 1, REDUCE_MAX);
  if (ok && any_new && world->rank == 0 &&
      !journal_recall(journals_of(rank).text, history->marked_launch, history->marks,
                      history->mark_count, &recalled, &error))
    rank_keep_failure(rank, &error);
  if (any_new)
    comm_broadcast_json(world, &recalled, 0);
  rank->mark_from_step = max_u64(rank->mark_from_step, json_count_at(recalled, "last_step"));
  history->state.epoch =
      max_u64(history->state.epoch, json_count_at(recalled, "last_epoch")) + (restore != NULL);
  if (restore)
    restore->epoch = history->state.epoch;
  if (restore && comm_ok(world) && world->rank == 0 &&
      !journal_add_restore(journals_of(rank).text, *restore, &error))
    rank_keep_failure(rank, &error);
  if (tally_all_well(rank)) {
    rank->ledger.epoch = history->state.epoch;
    if (!rank->injector.options.memory && !open_injector(rank, recalled, &error))
      rank_keep_failure(rank, &error);
  }
  if (restore)
    injector_skip_to_now(&rank->injector);
  json_decref(recalled);
}
