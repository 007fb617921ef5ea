/* What training ranks are started for: one run (training_loop.c), or a campaign of many short runs
 * (run/campaign/). rank_main() calls the callbacks in the order in which they are listed. */
#pragma once

#include "report/records/run_history.h"
#include "run/job/job.h"
#include "run/rank/rank_process.h"

struct rank;
struct campaign_workers;

struct run_kind {
  bool is_campaign;
  bool
      timed; /* it reports speeds, so it needs the bandwidth ceiling and the warnings about speed */

  /* Refuses an output folder that holds something else. It needs no lock, and writes nothing. */
  bool (*check_folder)(const struct arguments *arguments, struct error *error);

  /* Refuses a job that this kind cannot run, or that does not match the folder. Writes nothing. */
  bool (*check)(const struct arguments *arguments, struct job *job,
                const struct run_history *history, struct error *error);

  /* Collective: puts the first training state in place. */
  bool (*load_state)(struct rank *rank, struct error *error);

  /* Rank 0 writes the first files of the output folder. */
  bool (*start_output)(struct rank *rank, struct error *error);

  /* Collective: does the work and sets run.ending. A spare calls it when it replaces a rank. */
  void (*work)(struct rank *rank);

  /* Rank 0 makes the final result. */
  json_t *(*build_result)(struct rank *rank);

  /* NULL, or what a supervisor calls round a launch whose ranks are all on its own host. */
  struct campaign_workers *(*start_workers)(const struct arguments *arguments,
                                            const struct job *job);
  void (*stop_workers)(struct campaign_workers *workers);
};
extern const struct run_kind run_kind_training, run_kind_campaign;

/* Runs this process as one rank, and returns its exit code. A NULL transport makes a lone rank. */
int rank_main(const struct arguments *arguments, const struct run_kind *kind,
              const struct transport *transport);
