/* Works out a scenario's mesh of ranks and its ZeRO stage, and refuses axes that cannot divide the
 * model, the batch or the ranks. */
#pragma once

#include "run/job/job.h"

/* `sharding.zero`, or if that is unset what the framework and the placement imply. It is 0 for
 * state that is not sharded. */
int job_zero_stage(const struct scenario *scenario);

/* NULL for the native framework. */
const struct framework *job_framework(const struct scenario *scenario);

/* The ranks of the whole mesh, whether or not they are run. */
uint64_t job_world_ranks(const struct job *job);

/* On failure the error names the nearest values that would work. */
bool job_mesh_check(const struct job *job, const struct shape *shape, struct error *error);

/* For a job that has passed that check. */
struct mesh job_mesh(const struct job *job);

/* The copies over which the state is sharded, or 0 if that is all of them. */
int job_sharding_group(const struct job *job);
