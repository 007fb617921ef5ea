/* mpirun takes a carriage return in a hostfile for a syntax error, so it is given a copy of any
 * file that was saved with them. */
#pragma once

#include "run/launch/mpi_settings.h"

/* Adds the words of `settings` to `words`, with such copies in place of their files. A copy lies in
 * this process's memory, and lasts as long as the process. */
void hostfile_copy_words(const struct mpi_settings *settings, struct argv *words);
