/* What the launcher that started this process, mpirun or srun, says of it in the environment. */
#pragma once

#include <stdbool.h>

/* Whether this process is a rank of an MPI job. A process that is srun's only task, or is started
 * from the shell of `srun --pty`, is not: it has no other task to join. */
bool launcher_started_rank(void);

/* How many tasks the launcher started together, this one among them, or 0 if unknown. */
long launcher_task_count(void);

/* Removes the variables that lead to srun's PMI or PMIx server. An mpirun that inherited them would
 * take them for settings of its own server, and fail. */
void launcher_clear_pmi_variables(void);
