/* What must stay the same when a run is resumed: the fields that decide its training, the random
 * streams of its fault entries, and the model size that `fit` chose. It is stored as `identity` in
 * the run's history (report/records/run_history.h). Nothing here writes a file or communicates. */
#pragma once

#include "report/records/run_history.h"
#include "run/job/job.h"

/* Migrates an identity that an earlier version stored, and refuses one of a later version. */
bool run_identity_upgrade(struct run_history *history, struct error *error);

/* Whether this scenario key, or any key in this section, changes what is trained. */
bool run_identity_key_affects_training(const char *key);

/* Restores into a scenario the fitted model size and the fault entries' random streams. Refuses a
 * new fault entry that is aimed at a step which has already been run. */
bool run_identity_restore(struct scenario *scenario, const struct run_history *history,
                          struct error *error);

/* Refuses a job that would train differently from the run in `folder`, and says how. */
bool run_identity_check(const char *folder, const struct job *job,
                        const struct run_history *history, struct error *error);

/* Creates the history's identity from this job, or updates it for a resumed run. */
void run_identity_record(const struct job *job, struct run_history *history);
