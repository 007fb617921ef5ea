/* Builds mpirun's command line and environment: the user's --mpi-args, and trainmem's defaults for
 * whatever the user and the site have left open. */
#pragma once

#include "run/launch/mpi_settings.h"
#include "run/scenario/arguments.h"

struct mpirun {
  struct mpi_settings settings;
  /* The caller sets these after mpirun_open(). */
  bool local;              /* all ranks will be on this host */
  bool ulfm;               /* MPI must survive the death of a rank, because there are spares */
  const char *blas_kernel; /* the OpenBLAS kernel that a resumed run must keep; or NULL or "" */
};

/* Splits --mpi-args into words as a shell would. The caller frees `words` either way. */
bool mpirun_split(const char *mpi_args, struct argv *words, struct error *error);

/* Parses --mpi-args, and reads Open MPI's configuration. On failure there is nothing to free. */
bool mpirun_open(struct mpirun *mpirun, const char *mpi_args, struct error *error);
void mpirun_free(struct mpirun *mpirun);

/* Returns a copy that has `words` in place of --mpi-args. The caller frees the copy. */
struct mpirun mpirun_with_words(const struct mpirun *mpirun, const struct argv *words);

/* Adds all the words that come before the name of the ranks' program. */
void mpirun_command(const struct mpirun *mpirun, int ranks, struct argv *command);

/* Whether the job is certain to stay on this host. A wrong yes would confine ranks on several hosts
 * to the loopback interface, while a wrong no only loses some convenient defaults. So if any
 * setting could name a host, this asks mpirun for a dry run, which takes as long as starting a job.
 */
bool mpirun_stays_local(const struct mpirun *mpirun);

/* Puts default MCA parameters in this process's environment, for mpirun and its ranks to inherit.
 */
void mpirun_set_defaults(const struct mpirun *mpirun);

/* For a rank: fails if the job of `ranks` that MPI formed is not the one that was asked for. */
bool mpirun_check_launch(const struct arguments *arguments, int ranks, struct error *error);
