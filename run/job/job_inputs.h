/* Opens the files that a job names (model config, tokens, initial weights, fault sources), and
 * checks them against each other. */
#ifndef RUN_JOB_JOB_INPUTS_H
#define RUN_JOB_JOB_INPUTS_H

#include "run/job/job.h"

/* Reads the model's config. Like `transformers`, it unties the output head from the embedding if
 * `weights` stores other values for the head. */
bool job_load_shape(struct job *job, struct shape *shape, struct error *error);

/* These need the model to be laid out already. */
bool job_open_tokens(struct job *job, struct error *error);
bool job_open_weights(struct job *job, struct error *error);
bool job_open_faults(struct job *job, struct error *error);

/* Scans the start of the token file for invalid ids, which is too slow for every rank to do. */
bool job_check_tokens(const struct job *job, struct error *error);

#endif
