/* The mission of `run`: one run, with every step and fault written down. */
#include <math.h>

#include "cli/rank.h"
#include "report/folder.h"
#include "report/result.h"

static bool check(const struct arguments *arguments, const struct job *job, struct error *error) {
  (void)job;
  return folder_check_free(arguments->out, error);
}

static bool claim(struct rank *rank, struct error *error) {
  return folder_claim(&rank->folder, error);
}

static bool open_logs(struct rank *rank, struct error *error) {
  const char *folder = rank->folder.text;
  struct path journals = path_join(folder, JOURNAL_FOLDER);
  struct injector_options faults = rank_faults(rank);
  if (!path_is_folder(journals.text))
    return fail_input(error,
                      "--out: rank %d on %s cannot see %s; use a folder that all hosts share",
                      rank->comm.rank, rank->record.host.name, folder);
  if (rank->comm.rank == 0 &&
      !(json_log_open(&rank->steps_log, path_join(folder, STEPS_FILE).text, error) &&
        json_log_open(&rank->events_log, path_join(folder, EVENTS_FILE).text, error)))
    return false;
  return ledger_open(&rank->ledger, journals.text, rank->comm.rank, error) &&
         injector_open(&rank->injector, &faults, error) &&
         folder_write_regions(folder, rank->comm.rank, rank->record.host.name, &rank->engine.memory,
                              error);
}

static void work(struct rank *rank) {
  rank->run.rank_count = rank->comm.ranks;
  rank->run.first_loss = rank->run.last_loss = NAN;
  monitor_tick(&rank->monitor, &rank->edac, true);
  tally_publish(rank);
  if (comm_agree(&rank->comm, open_logs(rank, &rank->run.error), &rank->run.error)) {
    comm_set_timeout(&rank->comm, rank->scenario.timeout_ns);
    loop_run(rank);
  } else {
    rank->run.ending = ENDING_FAILED;
  }
  tally_collect(rank);
}

static json_t *finish(struct rank *rank) {
  struct fault_counts counts;
  struct error error;
  json_t *result = result_build(&rank->run);
  if (!folder_merge_faults(rank->folder.text, rank->comm.ranks, &counts, &error) &&
      rank->run.ending != ENDING_FAILED)
    result_set_failure(result, &error);
  return result;
}

const struct mission mission_training = {true, check, claim, work, finish};
