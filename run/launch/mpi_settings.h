/* What the user and the site have told Open MPI: mpirun's options, and MCA parameters from the
 * command line, the environment, parameter files and --tune files. It tells where our defaults must
 * give way, and when mpirun must be asked about hosts. Only mpirun knows what the settings mean.
 *
 * Names are kept without dashes and underscores, since Open MPI 5 takes both --bind-to and
 * --bindto. */
#ifndef RUN_LAUNCH_MPI_SETTINGS_H
#define RUN_LAUNCH_MPI_SETTINGS_H

#include "run/launch/argv.h"

struct mpi_setting {
  bool is_option; /* of mpirun; otherwise it is an MCA parameter */
  char name[64];
  char value[256]; /* "" without one; a long one is cut short */
};

struct mpi_settings {
  struct mpi_setting *items;
  size_t count;
  bool has_default_hosts; /* an installation's default hostfile is not empty */
  bool incomplete;        /* memory ran out */
};

/* `given` stands for the words of --mpi-args. `mpiruns` is a NULL-terminated list of the programs
 * whose installations' files are read, beside the user's and those in /etc. */
void mpi_settings_read(struct mpi_settings *settings, const struct argv *given,
                       const char *const *mpiruns);

/* Whether the name of any option, or of any parameter, contains one of a NULL-terminated list. */
bool mpi_settings_have_option(const struct mpi_settings *settings, const char *const *parts);
bool mpi_settings_have_parameter(const struct mpi_settings *settings, const char *const *parts);

/* Whether `text` contains one of a NULL-terminated list, ignoring case. */
bool mpi_settings_text_has(const char *text, const char *const *parts);

void mpi_settings_free(struct mpi_settings *settings);

#endif
