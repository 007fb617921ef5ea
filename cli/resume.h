/* What a run in a folder has settled, and whether a scenario may go on with it. Nothing here
 * writes, or speaks to other ranks. */
#ifndef CLI_RESUME_H
#define CLI_RESUME_H

#include "cli/command.h"
#include "cli/job.h"
#include "report/books.h"

/* With --resume, reads the books of the run in --out. */
bool resume_read(const struct arguments *arguments, struct books *books, struct error *error);

/* Gives a scenario the model that was fitted, and its faults the draws that they had. */
bool resume_adopt(struct scenario *scenario, const struct books *books, struct error *error);

/* Refuses a job that contradicts the run, and says how. */
bool resume_check(const char *folder, struct job *job, const struct books *books,
                  struct error *error);

/* Whether the run has been completed, and the job asks for no more. */
bool resume_is_done(const char *folder, const struct scenario *scenario, const struct books *books);

/* Lists the keys, but for the run's length, that `asked` has otherwise than the saved scenario. */
void resume_list_changes(const char *folder, const json_t *asked, char *out, size_t size);

/* Makes the books' identity that of this job. */
void resume_record(const struct job *job, struct books *books);

#endif
