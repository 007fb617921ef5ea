#include "cli/mpirun.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

/* The mpirun of the MPI that we were built with, if it is still there. */
static const char *find_mpirun(void) {
  const char *chosen = getenv("TRAINMEM_MPIRUN");
  if (chosen && chosen[0])
    return chosen;
  return access(TRAINMEM_BUILD_MPIRUN, X_OK) == 0 ? TRAINMEM_BUILD_MPIRUN : "mpirun";
}

static void add_pair(struct words *command, const char *option, const char *value) {
  words_add(command, option);
  words_add(command, value);
}

static void add_exports(struct words *command, const struct supervision *options,
                        const struct words *given) {
  add_pair(command, "-x", "OPENBLAS_NUM_THREADS=1");
  if (options->blas_kernel[0] && !getenv("OPENBLAS_CORETYPE") &&
      !words_mention(given, "OPENBLAS_CORETYPE")) {
    words_add(command, "-x");
    words_add_format(command, "OPENBLAS_CORETYPE=%s", options->blas_kernel);
  }
}

void mpirun_command(struct words *command, const char *self, const struct supervision *options,
                    int ranks, const struct words *given) {
  bool mapped = words_mention(given, "map-by");
  add_pair(command, self, SUPERVISOR_EXEC_WORD);
  add_pair(command, find_mpirun(), "-n");
  words_add_format(command, "%d", ranks);
  add_exports(command, options, given);
  if (geteuid() == 0 && !words_mention(given, "allow-run-as-root"))
    words_add(command, "--allow-run-as-root");
  if (options->local && !mapped && !words_mention(given, "oversubscribe"))
    words_add(command, "--oversubscribe");
  if (!mapped && !words_mention(given, "bind-to"))
    add_pair(command, "--bind-to", "none"); /* the ranks bind themselves, as memory.bind says */
  if (options->spares && !words_mention(given, "with-ft"))
    add_pair(command, "--with-ft", "ulfm");
  words_add_all(command, given);
}

static bool is_set(const struct words *given, const char *parameter) {
  char variable[64];
  text_format(variable, sizeof variable, "OMPI_MCA_%s", parameter);
  for (size_t i = 1; i < given->count; i++)
    if (text_ends_with(given->items[i - 1], "mca") && strcmp(given->items[i], parameter) == 0)
      return true;
  return getenv(variable) != NULL;
}

static void set_default(const struct words *given, const char *parameter, const char *value) {
  char variable[64];
  text_format(variable, sizeof variable, "OMPI_MCA_%s", parameter);
  if (!is_set(given, parameter))
    setenv(variable, value, 0);
}

/* These would keep ranks on several hosts from a faster fabric. */
static void set_local_defaults(const struct supervision *options, const struct words *given) {
  /* Open MPI 5 otherwise complains of interfaces that ranks on one host would never use, */
  if (!is_set(given, "btl_tcp_if_exclude"))
    set_default(given, "btl_tcp_if_include", "lo");
  /* and spends over a second looking for fabrics. */
  if (!is_set(given, "mtl"))
    set_default(given, "pml", "ob1");
  set_default(given, "btl", options->spares ? "self,sm,tcp" : "^ofi,uct,openib");
}

void mpirun_set_defaults(const struct supervision *options, const struct words *given) {
  /* Open MPI 4.1 otherwise sleeps between the signals that end a job, for up to 4 s in all. */
  set_default(given, "odls_base_sigkill_timeout", "0");
  if (options->local)
    set_local_defaults(options, given);
  /* Without these, after a rank's death, MPI_Finalize may hang and survivors may crash. */
  if (options->spares) {
    set_default(given, "async_mpi_finalize", "1");
    set_default(given, "coll", "^han");
    set_default(given, "btl_tcp_flags", "send,inplace");
  }
}
