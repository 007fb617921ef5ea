/* Checks whether a command may resume the run in its output folder, and finds what it changes.
 * Nothing here writes a file or communicates with other ranks. */
#pragma once

#include "report/records/run_history.h"
#include "run/job/job.h"
#include "run/scenario/arguments.h"

/* Whether the command resumes a run without describing it: it names no scenario, and sets no key
 * that decides what is trained. Its keys then change the scenario that the run saved. */
bool resume_uses_saved_scenario(const struct arguments *arguments);

/* Loads the saved scenario if resume_uses_saved_scenario(), and otherwise the command's own. Free
 * the scenario even if this fails. */
bool resume_load_scenario(struct scenario *scenario, const struct arguments *arguments,
                          struct error *error);

/* With --resume, reads the history of the run in --out. Its `identity` stays NULL without a run. */
bool resume_read(const struct arguments *arguments, struct run_history *history,
                 struct error *error);

/* Refuses an output folder that is already used, unless it holds a run to resume. */
bool resume_check_folder(const struct arguments *arguments, const struct run_history *history,
                         struct error *error);

/* Refuses a job that contradicts the run, and says how. */
bool resume_check(const char *folder, struct job *job, const struct run_history *history,
                  struct error *error);

/* Whether the run has been completed, and the job asks for no more. */
bool resume_is_done(const char *folder, const struct scenario *scenario,
                    const struct run_history *history);

struct resume_changes {
  char keys[1024];  /* the keys that differ from the saved scenario, in words; or "" */
  char digest[160]; /* why the digest will differ from an uninterrupted run's; or "" */
};

/* `asked` is the echo of the scenario from before job_prepare() resolved its `auto` values. */
void resume_find_changes(struct resume_changes *changes, const char *folder, const json_t *asked,
                         const struct job *job, const struct run_history *history);
