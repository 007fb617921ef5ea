/* The `fit` key: grows or shrinks a model until it fills a given amount of each host's memory. */
#pragma once

#include "run/job/job.h"

/* Changes `shape` to nearly the largest whose ranks need no more than `fit` on any host. It scales
 * the width by powers of two, then sets the depth, then widens the MLP to use what is left. The
 * vocabulary stays, so that token files remain valid. The job's `fit_note` says what changed. */
bool model_fit_choose(struct job *job, struct shape *shape, struct error *error);

/* Gives a shape the dimensions that model_fit_choose() chose when a resumed run began. */
void model_fit_restore(struct job *job, struct shape *shape);

/* How many parameters the job's model would have with this `fit`, or 0 if none would fit. */
uint64_t model_fit_parameters(const struct job *job, struct amount amount);
