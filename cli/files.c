#include "cli/files.h"

#include <string.h>

#include "base/numbers.h"
#include "cli/saving.h"
#include "fault/recover/retired.h"
#include "report/folder.h"

static struct path journals_of(const struct rank *rank) {
  return path_join(rank->folder.text, JOURNAL_FOLDER);
}

/* A rank 0 that died may have told the others of a step, and not written its line. */
static bool open_shared_logs(struct rank *rank, struct error *error) {
  const struct books *books = &rank->run.books;
  const char *folder = rank->folder.text;
  if (!json_log_open(&rank->steps_log, path_join(folder, STEPS_FILE).text, error) ||
      !json_log_open(&rank->events_log, path_join(folder, EVENTS_FILE).text, error))
    return false;
  if (rank->hollow && books->last.step > 0 && rank->steps_log.bytes == books->steps_bytes)
    json_log_append(&rank->steps_log, line_for_step(&books->last));
  return true;
}

static bool open_logs(struct rank *rank, struct error *error) {
  const struct books *books = &rank->run.books;
  const char *folder = rank->folder.text;
  int number = rank_number(rank, rank->world.rank);
  if (!path_exists(path_join(folder, BOOKS_FILE).text))
    return fail_input(error,
                      "--out: rank %d on %s cannot see %s; use a folder that all hosts share",
                      rank->world.rank, rank->record.host.name, folder);
  /* With spares, the run outlives the rank 0 that took the first lock. */
  if (rank->ranks_lock < 0 && rank->scenario.spares)
    rank->ranks_lock = folder_lock_join(folder);
  rank->monitor.trial = books->losses;
  return (rank->world.rank > 0 || open_shared_logs(rank, error)) &&
         ledger_open(&rank->ledger, journals_of(rank).text, books->launch, number, error) &&
         retired_open(&rank->monitor.retired, journals_of(rank).text, number, books->losses,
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
  const struct books *books = &rank->run.books;
  size_t number = (size_t)rank_number(rank, rank->world.rank);
  uint64_t latest_ns = 0;
  for (size_t i = 0; i < books->mark_count; i++)
    latest_ns = max_u64(latest_ns, books->marks[i].clock_ns);
  bool own = books->mark_count == (size_t)partition_all_ranks(&rank->job.partition) &&
             books->marks[number].clock_ns;
  return own ? books->marks[number].clock_ns : latest_ns;
}

static bool open_injector(struct rank *rank, const json_t *recalled, struct error *error) {
  struct injector_options faults = setup_faults(rank);
  faults.arrived = (struct arrived){rank->run.books.marked_step, marked_clock_ns(rank),
                                    json_at(recalled, "ids")};
  return injector_open(&rank->injector, &faults, error) &&
         injector_revive(&rank->injector, journals_of(rank).text, error);
}

void files_begin_epoch(struct rank *rank, struct restore *restore) {
  struct comm *world = &rank->world;
  struct books *books = &rank->run.books;
  struct error error;
  json_t *recalled = NULL;
  uint64_t any_new = !rank->injector.options.memory;
  bool ok = comm_reduce(world, &any_new, 1, REDUCE_MAX);
  if (ok && any_new && world->rank == 0 &&
      !journal_recall(journals_of(rank).text, books->marked_launch, books->marks, books->mark_count,
                      &recalled, &error))
    rank_keep_failure(rank, &error);
  if (any_new)
    comm_broadcast_json(world, &recalled, 0);
  rank->mark_from_step = max_u64(rank->mark_from_step, json_count_at(recalled, "last_step"));
  books->epoch = max_u64(books->epoch, json_count_at(recalled, "last_epoch")) + (restore != NULL);
  if (restore)
    restore->epoch = books->epoch;
  if (restore && comm_ok(world) && world->rank == 0 &&
      !journal_add_restore(journals_of(rank).text, *restore, &error))
    rank_keep_failure(rank, &error);
  if (tally_all_well(rank)) {
    rank->ledger.epoch = books->epoch;
    if (!rank->injector.options.memory && !open_injector(rank, recalled, &error))
      rank_keep_failure(rank, &error);
  }
  if (restore)
    injector_skip_to_now(&rank->injector);
  json_decref(recalled);
}
