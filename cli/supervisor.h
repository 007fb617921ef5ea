/* Starts mpirun, shows its progress, passes on a request to stop, and takes the exit code from
 * result.json, since mpirun's own cannot be trusted. */
#ifndef CLI_SUPERVISOR_H
#define CLI_SUPERVISOR_H

#include "cli/command.h"

/* `words` are those of --mpi-args. `local` says that all the ranks will be on this host. */
int supervisor_run(const struct arguments *arguments, char *const *words, size_t word_count,
                   bool local);

/* mpirun is started as `trainmem SUPERVISOR_EXEC_WORD mpirun ...`, which asks the kernel to end it
 * if the supervisor dies, and then becomes it. libuv has no hook between fork and exec for that. */
#define SUPERVISOR_EXEC_WORD "--exec-launcher"
int supervisor_exec(char **words);

#endif
