/* What `device=cuda` asks of a job, and what it says of it. */
#ifndef RUN_JOB_JOB_GPU_H
#define RUN_JOB_JOB_GPU_H

#include "run/job/job.h"

bool job_is_on_gpu(const struct job *job);

/* Before the model is read, and once all else is settled. */
bool job_gpu_check(const struct scenario *scenario, struct error *error);
bool job_gpu_finish(struct job *job, struct error *error);

/* Sets `peers`, by member, for those that this one has training's messages for or from. */
void job_gpu_peers(const struct job *job, int member, bool *peers);

#endif
