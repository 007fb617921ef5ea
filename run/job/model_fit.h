/* The `fit` key: grows or shrinks a model until it fills a given amount of each host's memory. */
#ifndef RUN_JOB_MODEL_FIT_H
#define RUN_JOB_MODEL_FIT_H

#include "run/job/job.h"

/* Changes `shape` to nearly the largest whose ranks need no more than `amount` on any host. It
 * scales the width by powers of two, then sets the depth, then widens the MLP to use what is left.
 * The vocabulary stays, so that token files remain valid. `note` says what changed. `parameters`,
 * unless NULL, gets the size of the new model. */
bool model_fit_search(const struct job *job, struct amount amount, struct shape *shape, char *note,
                      size_t note_size, uint64_t *parameters, struct error *error);

/* Gives a shape the dimensions that model_fit_search() chose when a resumed run began. */
void model_fit_restore(const struct fitted_size *fitted_size, struct shape *shape, char *note,
                       size_t note_size);

#endif
