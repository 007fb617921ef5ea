#include "comm/launcher_env.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/text.h"

static long number_in(const char *variable) {
  const char *value = getenv(variable);
  return value ? strtol(value, NULL, 10) : 0;
}

/* `srun --pty bash` may start many shells, but only the first has a terminal, and the others end at
 * once. An interactive shell gives each command a process group of its own, which a task's wrapper
 * script does not. */
static bool typed_in_srun_shell(void) {
  pid_t task = (pid_t)number_in("SLURM_TASK_PID");
  return getenv("SLURM_PTY_PORT") && task > 0 && getpgid(task) != getpgrp();
}

long launcher_task_count(void) {
  /* Under mpirun, Slurm counts mpirun's daemons and not the ranks. */
  if (getenv("OMPI_COMM_WORLD_SIZE"))
    return number_in("OMPI_COMM_WORLD_SIZE");
  if (typed_in_srun_shell())
    return 1;
  if (getenv("SLURM_STEP_NUM_TASKS"))
    return number_in("SLURM_STEP_NUM_TASKS");
  return number_in("PMI_SIZE");
}

static bool has_pmi_server(void) {
  return getenv("PMIX_RANK") || getenv("PMI_RANK");
}

bool launcher_started_rank(void) {
  if (getenv("OMPI_COMM_WORLD_SIZE"))
    return true;
  return has_pmi_server() && launcher_task_count() != 1;
}

/* PMIX_MCA_ variables, and those that say where PMIx is installed, are the user's and stay. */
static const char *const pmi_server_prefixes[] = {
    "PMI_",         "PMIX_BFROP_",    "PMIX_DSTORE_", "PMIX_GDS_", "PMIX_HOSTNAME",
    "PMIX_ID",      "PMIX_NAMESPACE", "PMIX_PTL_",    "PMIX_RANK", "PMIX_SECURITY_",
    "PMIX_SERVER_", "PMIX_SYSTEM_",   "PMIX_VERSION"};

void launcher_clear_pmi_variables(void) {
  if (!has_pmi_server())
    return;
  size_t count = 0;
  while (environ[count])
    count++;
  /* Removing a variable moves those after it, so the list is walked from its end. */
  while (count-- > 0) {
    char name[64];
    text_format(name, sizeof name, "%.*s", (int)strcspn(environ[count], "="), environ[count]);
    for (size_t i = 0; i < COUNT_OF(pmi_server_prefixes); i++)
      if (text_starts_with(name, pmi_server_prefixes[i]))
        unsetenv(name);
  }
}
