/* Whether a job fits its hosts, and the size of model that would. */
#ifndef RUN_JOB_FIT_H
#define RUN_JOB_FIT_H

#include "run/job/job.h"

/* Fails if some host lacks the memory for its ranks, and says what would fit. */
bool fit_check(const struct job *job, struct error *error);

/* Changes `shape` to nearly the largest whose ranks need no more than `amount` on any host. It
 * scales width by powers of two, then sets the depth, then widens the MLP to take up what is left.
 * The vocabulary stays, so token files still suit. `note` says what changed. */
bool fit_shape(const struct job *job, struct amount amount, struct shape *shape, char *note,
               size_t note_size, struct error *error);

/* Gives a shape the dimensions that fit_shape() once chose for it. */
void fit_again(const struct fitting *fitting, struct shape *shape, char *note, size_t note_size);

#endif
