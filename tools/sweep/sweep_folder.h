/* A sweep's output folder. Of what is in it, only the sweep's three tables are ever replaced, and
 * only the files of the run that sweep.json gives as `in_hand` are ever removed. */
#ifndef TOOLS_SWEEP_SWEEP_FOLDER_H
#define TOOLS_SWEEP_SWEEP_FOLDER_H

#include "report/export/folder_lock.h"
#include "tools/sweep/sweep_plan.h"

struct sweep_folder {
  struct path path;
  struct folder_lock lock;
  bool opened;
  json_t *sweep; /* sweep.json, with the runs of earlier commands */
};

/* Takes the plan's --out, or a new folder. One that holds anything but this same sweep, or that is
 * in use, is refused with nothing written. Close it either way. */
bool sweep_folder_open(struct sweep_folder *folder, struct sweep_plan *plan, struct error *error);
void sweep_folder_close(struct sweep_folder *folder);

bool sweep_folder_publish(const struct sweep_folder *folder, struct error *error);

/* Chooses a name that nothing has yet for a row's next run, and publishes it as `in_hand`. */
bool sweep_folder_begin_run(struct sweep_folder *folder, size_t row, struct path *run_folder,
                            struct error *error);

/* Enters the run in hand. `result` is its own, or if it wrote none, that of its failure. */
void sweep_folder_enter_run(struct sweep_folder *folder, const json_t *result);

/* For a run in hand, if any, that may have been cut short: enters it if it had finished, and
 * otherwise removes it, so that it is done again. */
bool sweep_folder_settle_run(struct sweep_folder *folder, struct error *error);

#endif
