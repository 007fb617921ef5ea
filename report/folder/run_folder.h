/* Writes and reads the files that describe a run in its output folder: its result, its saved
 * history and its merged fault log. */
#pragma once

#include "memory/region.h"
#include "report/folder/output_folder.h"
#include "report/records/run_history.h"

/* With `skip_sync` the file outlives this process, but perhaps not a crash of the machine. */
bool run_folder_save_history(const char *folder, const struct run_history *history, bool skip_sync,
                             struct error *error);

/* Reads the saved history, and adds the steps that were logged after it was saved. If the folder
 * holds no run, this succeeds and leaves `history` as it is, with no identity. */
bool run_folder_read_history(const char *folder, struct run_history *history, struct error *error);

/* Stamps the result with the time, and writes result.json and, for a run, metrics.prom. */
bool run_folder_publish(const char *folder, json_t *result, struct error *error);

/* Marks the result as failed, and saves it if there is any way to, even on a full disk. */
void run_folder_publish_failure(const char *folder, json_t *result, const struct error *reason);

/* Writes regions.RANK.json, which tells debuggers and external injectors where the state lies. */
bool run_folder_write_regions(const char *folder, int rank, const char *host,
                              const struct memory *memory, struct error *error);

/* Writes faults.jsonl from the ranks' journals. */
bool run_folder_merge_faults(const char *folder, struct fault_counts *counts, struct error *error);

/* Reads result.json as it is stored. `folder` may also name the JSON file itself. */
bool run_folder_read_result(const char *folder, json_t **result, struct error *error);

/* Reads the result for showing to a user: a run that was killed is no longer `running`. */
bool run_folder_read_status(const char *folder, json_t **result, struct error *error);

bool run_folder_holds_campaign(const char *folder);

/* Finishes the files of a run that died before it could: marks a `running` result as failed for the
 * given reason, and merges the fault journals and the trace. Returns the result even if it could
 * not be saved, and NULL only if there is none. */
json_t *run_folder_abandon(const char *folder, const struct error *reason);
