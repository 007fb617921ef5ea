/* Launches the MPI job, and launches it again, without any dead hosts, for as long as it loses
 * ranks and can go on. The exit code comes from result.json, since mpirun's own cannot be trusted.
 */
#ifndef RUN_LAUNCH_SUPERVISOR_H
#define RUN_LAUNCH_SUPERVISOR_H

#include "run/launch/mpi_scratch.h"
#include "run/scenario/arguments.h"

struct supervision {
  char *const *words; /* those of --mpi-args */
  size_t word_count;
  bool local;              /* all the ranks will be on this host */
  bool relaunch;           /* there is something for another launch to go on from */
  bool spares;             /* MPI must survive a dead rank */
  bool per_host;           /* a dead host takes its share of the ranks with it */
  uint64_t retries;        /* launches in a row that may end before they train */
  uint64_t timeout_ns;     /* recovery.timeout */
  const char *blas_kernel; /* that a resumed run must keep, or "" */
};

/* The caller owns the output folder, which --out names, and has opened `scratch` for it. Returns
 * the exit code, and sets `used` if the ranks got as far as to write there. */
int supervisor_run(const struct arguments *arguments, const struct supervision *options,
                   const struct mpi_scratch *scratch, bool *used);

/* mpirun is started as `trainmem SUPERVISOR_EXEC_WORD mpirun ...`, which asks the kernel to end it
 * if the supervisor dies, and then becomes it. libuv has no hook between fork and exec for that. */
#define SUPERVISOR_EXEC_WORD "--exec-launcher"
int supervisor_exec(char **words);

#endif
