/* Private folders for the files that Open MPI keeps in /dev/shm and in the temporary folder.
 *
 * A job that is killed outright leaves those files behind, and in /dev/shm they take memory. The
 * folders' names derive from the output folder, so that whoever next locks the output folder can
 * find them, and can be sure that no live job uses them. */
#pragma once

#include "base/files.h"

struct mpi_scratch {
  struct path temporary_folder; /* the user's, before TMPDIR was pointed into it */
  char prefix[64];              /* of the names that belong to this output folder */
};

/* Removes what earlier owners of the output folder left on this host. The caller must own it. */
void mpi_scratch_open(struct mpi_scratch *scratch, const char *folder);

/* Makes the folders for one launch, and names them in the environment that mpirun will inherit. */
void mpi_scratch_prepare(const struct mpi_scratch *scratch, unsigned launch);

/* Removes the folders, once nothing is left of the launch. */
void mpi_scratch_clear(const struct mpi_scratch *scratch);

/* A rank may be on another host than its supervisor. So before MPI starts, the rank makes the
 * launch's folder in /dev/shm and removes those of earlier launches. It removes its own once MPI
 * has ended. */
void mpi_scratch_rank_begin(void);
void mpi_scratch_rank_end(void);
