/* Opens the token file and the first weights that a job names, and checks them against its model.
 */
#ifndef CLI_JOB_INPUTS_H
#define CLI_JOB_INPUTS_H

#include "cli/job.h"

bool job_open_tokens(struct job *job, struct error *error);
bool job_open_weights(struct job *job, struct error *error);

#endif
