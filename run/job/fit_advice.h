/* Words for a job that does not fit: what takes the memory, and which batch or hosts would do. */
#ifndef RUN_JOB_FIT_ADVICE_H
#define RUN_JOB_FIT_ADVICE_H

#include "run/job/fit_room.h"

/* Appends the largest uses of the memory that the tightest host's ranks need, such as "; the need
 * includes 610 GB of activations". */
void fit_append_largest_uses(char *out, size_t size, const struct job *job,
                             const struct tightest *tightest);

/* Appends one way out to a list of them, after "; or " unless it is the first. */
void fit_append_remedy(char *out, size_t size, const char *remedy);

/* Appends the ways to run the same model: with a smaller batch, on more hosts, or with both. Each
 * has been laid out and found to fit, so there may be none. */
void fit_append_remedies(char *out, size_t size, const struct job *job);

#endif
