/* Opens the model config, the token file and the initial weights that a job names, and checks them
 * against each other. */
#ifndef RUN_JOB_JOB_INPUTS_H
#define RUN_JOB_JOB_INPUTS_H

#include "run/job/job.h"

/* As `transformers` does, this unties a head that `weights` stores with values of its own. */
bool job_load_shape(struct job *job, struct shape *shape, struct error *error);

bool job_open_tokens(struct job *job, struct error *error);
bool job_open_weights(struct job *job, struct error *error);

#endif
