/* mpirun's command line: the user's words, and the defaults that they leave open. */
#ifndef CLI_MPIRUN_H
#define CLI_MPIRUN_H

#include "cli/mpi_settings.h"
#include "cli/supervisor.h"
#include "cli/words.h"

/* Splits --mpi-args as a shell would, into `given`, which the caller frees if this succeeds. */
bool mpirun_split(const char *mpi_args, struct words *given, struct error *error);

/* Free the settings afterwards. */
void mpirun_read_settings(struct mpi_settings *settings, const struct words *given);

/* Whether it is certain that mpirun will use no other host. In doubt this asks mpirun, which takes
 * about as long as starting a job. */
bool mpirun_stays_local(const struct words *given);

/* A whole command that makes mpirun print the hosts that it would use, and start nothing. */
void mpirun_dry_run_command(struct words *command, const struct words *given);

/* Adds all that comes before the program's name. `self` is this program, and `given` stands for the
 * words of --mpi-args. No option of mpirun may follow. */
void mpirun_command(struct words *command, const char *self, const struct supervision *options,
                    int ranks, const struct words *given);

/* Puts default MCA parameters in the environment, where every mpirun and its ranks find them. */
void mpirun_set_defaults(const struct supervision *options, const struct words *given);

/* For a rank: refuses a job of `ranks` that is not the one that its launcher or flags describe. */
bool mpirun_check_launch(const struct arguments *arguments, int ranks, struct error *error);

#endif
