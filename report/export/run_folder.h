/* A run's output folder. Nothing that was there before the run is ever overwritten. */
#ifndef REPORT_EXPORT_RUN_FOLDER_H
#define REPORT_EXPORT_RUN_FOLDER_H

#include "base/json.h"

#include "memory/region.h"
#include "report/records/run_history.h"

#define RUNS_FOLDER "runs" /* where output folders are made when --out names none */
#define RESULT_FILE "result.json"
#define STEPS_FILE "steps.jsonl"
#define EVENTS_FILE "events.jsonl"
#define FAULTS_FILE "faults.jsonl"
#define SCENARIO_FILE "scenario.json"
#define JOURNAL_FOLDER "journal"
#define HISTORY_FILE JOURNAL_FOLDER "/books.json"
#define METRICS_FILE "metrics.prom"
#define CHECKPOINTS_FOLDER "checkpoints"
#define TRIALS_FILE "trials.jsonl"
#define TRIALS_CSV "trials.csv"
#define OUTCOMES_CSV "outcomes.csv"
#define SWEEP_FILE "sweep.json"

bool folder_check_can_make(const char *name, struct error *error);

/* Fails if `name` holds a run or a campaign, or could not. Writes nothing. "" is always free. */
bool folder_check_no_run(const char *name, struct error *error);

/* The same, but a sweep is refused too. */
bool folder_check_free(const char *name, struct error *error);

/* Makes a new runs/TIMESTAMP. */
bool folder_make_new(struct path *folder, struct error *error);

/* Removes the files of an earlier launch that a new one must not leave in place. */
bool folder_remove_stale(const char *folder, struct error *error);

/* Removes what a run has written, and then the folder, unless something else is in it. */
bool folder_discard(const char *folder, struct error *error);

/* With `hasty` they outlive a process, but perhaps not the machine. */
bool folder_save_history(const char *folder, const struct run_history *history, bool hasty,
                         struct error *error);

/* Reads them, and enters the steps that were logged after they were saved. Where there is no run
 * they stay as they are, with no identity. */
bool folder_read_history(const char *folder, struct run_history *history, struct error *error);

/* Stamps the result with the time, and writes result.json and, for a run, metrics.prom. */
bool folder_publish(const char *folder, json_t *result, struct error *error);

/* Marks the result as failed, and saves it if there is any way to, even on a full disk. */
void folder_publish_failure(const char *folder, json_t *result, const struct error *reason);

bool folder_write_regions(const char *folder, int rank, const char *host,
                          const struct memory *memory, struct error *error);

/* Writes faults.jsonl from the ranks' journals. */
bool folder_merge_faults(const char *folder, struct fault_counts *counts, struct error *error);

bool folder_read_result(const char *folder, json_t **result, struct error *error);

/* The same for showing to a user: a run that was killed is no longer `running`. */
bool folder_read_status(const char *folder, json_t **result, struct error *error);

bool folder_holds_campaign(const char *folder);

/* Closes the books on a run that ended without doing so itself: marks a `running` result as failed
 * for the given reason, and settles the ledger. The caller gets the result even if it could not be
 * saved, and NULL only if there is none. */
json_t *folder_abandon(const char *folder, const struct error *reason);

#endif
