/* Opens the model config, the token file and the initial weights that a job names, and checks them
 * against each other. */
#ifndef RUN_JOB_JOB_INPUTS_H
#define RUN_JOB_JOB_INPUTS_H

#include "run/job/job.h"

/* Reads the model's config. Like `transformers`, it unties the output head from the embedding if
 * `weights` stores other values for the head. */
bool job_load_shape(struct job *job, struct shape *shape, struct error *error);

/* These two need the model to be laid out already. */
bool job_open_tokens(struct job *job, struct error *error);
bool job_open_weights(struct job *job, struct error *error);

/* Scans the start of the token file for invalid ids, which is too slow for every rank to do. */
bool job_check_tokens(const struct job *job, struct error *error);

#endif
