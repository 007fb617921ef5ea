/* A run's output folder. Nothing that was there before the run is ever overwritten. */
#ifndef REPORT_FOLDER_H
#define REPORT_FOLDER_H

#include "base/json.h"

#include "memory/region.h"
#include "report/books.h"

#define RESULT_FILE "result.json"
#define STEPS_FILE "steps.jsonl"
#define EVENTS_FILE "events.jsonl"
#define FAULTS_FILE "faults.jsonl"
#define SCENARIO_FILE "scenario.json"
#define JOURNAL_FOLDER "journal"
#define BOOKS_FILE JOURNAL_FOLDER "/books.json"
#define METRICS_FILE "metrics.prom"
#define CHECKPOINTS_FOLDER "checkpoints"
#define TRIALS_FILE "trials.jsonl"
#define TRIALS_CSV "trials.csv"
#define OUTCOMES_CSV "outcomes.csv"
#define SWEEP_FILE "sweep.json"

bool folder_check_can_make(const char *name, struct error *error);

/* Fails if `name` holds a run, or could not. Writes nothing. "" is always free. */
bool folder_check_free(const char *name, struct error *error);

/* Makes a new runs/TIMESTAMP. */
bool folder_make_new(struct path *folder, struct error *error);

/* Takes the folder for this run; of two that try at once, one fails. An empty `folder` is set to a
 * new runs/TIMESTAMP. */
bool folder_claim(struct path *folder, struct error *error);

/* Marks the run as live until the descriptor, which may be -1, is closed. Several may hold it. */
int folder_hold(const char *folder);

/* For --resume: fails if the folder's run is still going, or if it has none and is not free. */
bool folder_check_idle(const char *folder, bool has_run, struct error *error);

/* Takes a folder that is free, or that an earlier launch of this run had. */
bool folder_reclaim(const char *folder, struct error *error);

/* Removes what a run has written, and then the folder, unless something else is in it. */
bool folder_discard(const char *folder, struct error *error);

/* With `hasty` they outlive a process, but perhaps not the machine. */
bool folder_save_books(const char *folder, const struct books *books, bool hasty,
                       struct error *error);

/* Reads them, and enters the steps that were logged after they were saved. Where there is no run
 * they stay as they are, with no identity. */
bool folder_read_books(const char *folder, struct books *books, struct error *error);

/* Writes result.json and, for a run, metrics.prom. */
bool folder_publish(const char *folder, const json_t *result, struct error *error);

bool folder_write_regions(const char *folder, int rank, const char *host,
                          const struct memory *memory, struct error *error);

/* Writes faults.jsonl from the ranks' journals. */
bool folder_merge_faults(const char *folder, struct fault_counts *counts, struct error *error);

bool folder_read_result(const char *folder, json_t **result, struct error *error);

bool folder_holds_campaign(const char *folder);

/* Closes the books on a run that ended without doing so itself: marks a `running` result as failed
 * for the given reason, and settles the ledger. The caller gets the result even if it could not be
 * saved, and NULL only if there is none. */
json_t *folder_abandon(const char *folder, const struct error *reason);

#endif
