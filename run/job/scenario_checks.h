/* Refuses scenario keys that conflict with each other, with the model, or with the ranks, and warns
 * of keys that have no effect. Each error names a key and a remedy. */
#pragma once

#include "run/job/job.h"

/* Refuses keys that device=cuda does not support. */
bool scenario_check_device(const struct scenario *scenario, struct error *error);

/* Checks that the job's ranks can be divided into stages, servers and spares as asked. */
bool scenario_check_ranks(const struct job *job, struct error *error);

/* Checks the keys for placement, caching and synchronisation against each other and the model. */
bool scenario_check_model(struct job *job, const struct shape *shape, struct error *error);

/* Refuses a memory.edac folder that this host lacks. Call it on each host that runs ranks. */
bool scenario_check_edac(const struct scenario *scenario, struct error *error);

/* Refuses spares unless MPI can survive a dead rank. Before MPI is started, `world` is NULL. */
bool scenario_check_spares(const struct scenario *scenario, const struct comm *world,
                           struct error *error);

/* The part of scenario_check_model() for the axes, sharding, recomputation and the framework. */
bool scenario_check_parallelism(const struct scenario *scenario, const struct shape *shape,
                                struct error *error);

/* What a scenario asks for that `real` compute does not have, or NULL. */
const char *scenario_real_lacks(const struct scenario *scenario);
