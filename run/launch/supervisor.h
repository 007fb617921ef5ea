/* The process outside MPI that `trainmem run --ranks N` and `campaign --ranks N` become. It owns
 * the output folder, launches the MPI job, and relaunches it without any dead hosts for as long as
 * the job loses ranks and can go on. */
#pragma once

#include "run/rank/run_kind.h"

/* Returns the exit code, which comes from result.json because mpirun's own cannot be trusted. */
int supervisor_main(const struct arguments *arguments, const struct run_kind *run_kind);

/* For --resume with neither a scenario nor --ranks: gives the run the ranks that it had before.
 * Fails if they were on several hosts and --mpi-args is missing, since only mpirun knew which. */
bool supervisor_restore_ranks(struct arguments *arguments, struct error *error);
