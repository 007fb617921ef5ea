/* Checks, makes and cleans the folder that --out names. A command never overwrites what was in the
 * folder before it, and removes only files that have trainmem's own names. */
#pragma once

#include "base/json_util.h"
#include "report/folder/file_names.h"

#define RUNS_FOLDER "runs" /* where output folders are made when --out names none */

/* Fails unless the folder, or else its nearest existing parent, is writable. `flag`, such as
 * "--out: ", starts the message. None of the checks here writes anything. */
bool output_folder_check_writable(const char *folder, const char *flag, struct error *error);

/* Also fails if the folder holds a run or a campaign. "" stands for a new folder in RUNS_FOLDER. */
bool output_folder_check_no_run(const char *folder, struct error *error);

/* Like output_folder_check_no_run(), but a sweep is refused too. */
bool output_folder_check_free(const char *folder, struct error *error);

/* Removes the files of an earlier launch that would mislead during a new one. */
bool output_folder_remove_stale(const char *folder, struct error *error);

/* Removes what a run has written, and then the folder, unless something else is in it. */
bool output_folder_discard(const char *folder, struct error *error);

/* Fails if a probe's result could not be saved in the folder, or would replace another. */
bool output_folder_check_no_probe(const char *folder, struct error *error);
bool output_folder_save_probe(const char *folder, const json_t *result, struct error *error);
