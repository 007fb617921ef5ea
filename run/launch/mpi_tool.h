/* Runs a command whose MPI ranks give one result and are never relaunched: `litmus` or `probe`. One
 * process starts the ranks, takes the result from rank 0, shows it, and leaves nothing behind. */
#pragma once

#include "comm/comm.h"
#include "run/launch/mpirun.h"

struct mpi_tool {
  const char *subject; /* what messages call the tool's work, such as "the tests" */
  /* Collective: every rank calls it, and it must fail on all ranks or on none. */
  bool (*work)(const struct arguments *arguments, struct console *console, struct comm *comm,
               json_t **result, struct error *error);
  /* Judges or saves rank 0's result. If this fails the result is still shown, with the error. */
  bool (*finish)(const struct arguments *arguments, const json_t *result, struct error *error);
  void (*print)(const struct arguments *arguments, const json_t *result); /* as text */
};

/* Prepares an mpirun that keeps `ranks` on this host, even in a batch job. */
bool mpi_tool_open_local(struct mpirun *mpirun, int ranks, struct error *error);

/* Starts `ranks` ranks of the same command with `words` after it, and returns the exit code. */
int mpi_tool_launch(const struct mpi_tool *tool, const struct arguments *arguments,
                    const struct mpirun *mpirun, int ranks, const struct argv *words);

/* The life of one rank. A process that no launcher started is the only rank. Returns its code. */
int mpi_tool_rank_main(const struct mpi_tool *tool, const struct arguments *arguments);
