/* A sweep's output folder. The only files that are ever replaced are sweep.json, sweep.csv and
 * runs.csv. The only files that are ever removed are those of the current run, which sweep.json
 * names under `in_hand`. */
#pragma once

#include "report/folder/folder_lock.h"
#include "tools/sweep/sweep_plan.h"

struct sweep_folder {
  struct path path;
  struct folder_lock lock;
  bool opened;
  json_t *sweep; /* sweep.json, with the runs of earlier commands */
};

/* Locks the plan's --out, or a new folder. A folder that is in use, or that holds a run or another
 * sweep, is refused with nothing written. Close the folder even on failure. */
bool sweep_folder_open(struct sweep_folder *folder, struct sweep_plan *plan, struct error *error);
void sweep_folder_close(struct sweep_folder *folder);

/* Writes sweep.json and the CSV tables. */
bool sweep_folder_publish(const struct sweep_folder *folder, struct error *error);

/* Chooses an unused folder for a row's next run, and records it on disk as the current run. */
bool sweep_folder_begin_run(struct sweep_folder *folder, size_t row, struct path *run_folder,
                            struct error *error);

/* Adds the current run to its row. `result` is its result, or a description of its failure. */
void sweep_folder_record_run(struct sweep_folder *folder, const json_t *result);

/* Cleans up after a current run, if there is one, that may have been interrupted. A finished run is
 * added to its row. An unfinished one is removed, so that it will be run again. */
bool sweep_folder_recover_run(struct sweep_folder *folder, struct error *error);
