/* mpirun's command line: the user's words, and the defaults that they leave open. */
#ifndef RUN_LAUNCH_MPIRUN_H
#define RUN_LAUNCH_MPIRUN_H

#include "run/launch/argv.h"
#include "run/launch/mpi_settings.h"
#include "run/launch/supervisor.h"
#include "run/scenario/arguments.h"

/* Splits --mpi-args as a shell would, into `given`, which the caller frees if this succeeds. */
bool mpirun_split(const char *mpi_args, struct argv *given, struct error *error);

/* Free the settings afterwards. */
void mpirun_read_settings(struct mpi_settings *settings, const struct argv *given);

/* Whether it is certain that mpirun will use no other host. In doubt this asks mpirun, which takes
 * about as long as starting a job. */
bool mpirun_stays_local(const struct argv *given);

/* A whole command that makes mpirun print the hosts that it would use, and start nothing. */
void mpirun_dry_run_command(struct argv *command, const struct argv *given);

/* Adds all that comes before the program's name. `self` is this program, and `given` stands for the
 * words of --mpi-args. No option of mpirun may follow. */
void mpirun_command(struct argv *command, const char *self, const struct supervision *options,
                    int ranks, const struct argv *given);

/* Puts default MCA parameters in the environment, where every mpirun and its ranks find them. */
void mpirun_set_defaults(const struct supervision *options, const struct argv *given);

/* For a rank: refuses a job of `ranks` that is not the one that its launcher or flags describe. */
bool mpirun_check_launch(const struct arguments *arguments, int ranks, struct error *error);

#endif
