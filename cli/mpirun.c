#include "cli/mpirun.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wordexp.h>

#include "base/numbers.h"
#include "base/text.h"

bool mpirun_split(const char *mpi_args, struct words *given, struct error *error) {
  wordexp_t words;
  if (wordexp(mpi_args, &words, WRDE_NOCMD) != 0)
    return fail_input(error, "--mpi-args: cannot be split into words; close every quote, and quote "
                             "any of |&;<>(){}`");
  for (size_t i = 0; i < words.we_wordc; i++)
    words_add(given, words.we_wordv[i]);
  wordfree(&words);
  bool ok = (!given->failed || fail_memory(error)) &&
            (!words_mention(given, "-output-file") ||
             fail_input(error, "--mpi-args: the ranks report to trainmem on their standard output, "
                               "so it cannot go to files; redirect trainmem's own"));
  if (!ok)
    words_free(given);
  return ok;
}

bool mpirun_stays_local(const struct words *words) {
  static const char *const flags[] = {
      "H", "host", "hostfile", "machinefile", "default-hostfile", "rankfile", "rf", NULL};
  static const char *const variables[] = {"SLURM_JOB_ID",
                                          "PBS_NODEFILE",
                                          "LSB_JOBID",
                                          "PE_HOSTFILE",
                                          "OMPI_MCA_orte_default_hostfile",
                                          "PRTE_MCA_prte_default_hostfile"};
  for (size_t i = 0; i < COUNT_OF(variables); i++)
    if (getenv(variables[i]))
      return false;
  for (size_t i = 0; i < words->count; i++) {
    char name[32];
    const char *word = words->items[i] + strspn(words->items[i], "-");
    text_format(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    if (word != words->items[i] && text_find(flags, name) >= 0)
      return false;
  }
  return true;
}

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

static bool is_set(const struct words *given, const char *parameter) {
  char variable[64];
  text_format(variable, sizeof variable, "OMPI_MCA_%s", parameter);
  for (size_t i = 1; i < given->count; i++)
    if (text_ends_with(given->items[i - 1], "mca") && strcmp(given->items[i], parameter) == 0)
      return true;
  return getenv(variable) != NULL;
}

static const char *temporary_folder(void) {
  static const char *const variables[] = {"OMPI_MCA_orte_tmpdir_base", "TMPDIR", "TEMP", "TMP"};
  for (size_t i = 0; i < COUNT_OF(variables); i++) {
    const char *folder = getenv(variables[i]);
    if (folder && folder[0])
      return folder;
  }
  return "/tmp";
}

/* Open MPI 4.1 has one top folder for all of a user's jobs on a host, and a job that ends removes
 * it from under one that is starting. It makes and removes this one itself. */
static void add_own_folder(struct words *command, const struct words *given) {
  static unsigned serial;
  if (words_mention(given, "tmpdir") || is_set(given, "orte_top_session_dir") ||
      access(temporary_folder(), W_OK) != 0)
    return;
  add_pair(command, "--mca", "orte_top_session_dir");
  words_add_format(command, "%s/ompi.trainmem.%d.%d.%u", temporary_folder(), (int)geteuid(),
                   (int)getpid(), serial++);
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
  if (options->local || ranks == 1) /* several hosts might find it on a shared file system */
    add_own_folder(command, given);
  words_add_all(command, given);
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

/* Under mpirun, Slurm's figure is of mpirun's daemons, and not of the ranks. */
static long launched_tasks(void) {
  static const char *const names[] = {"OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PMI_SIZE"};
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    const char *value = getenv(names[i]);
    if (value)
      return strtol(value, NULL, 10);
  }
  return 0;
}

bool mpirun_check_launch(const struct arguments *arguments, int ranks, struct error *error) {
  if (launched_tasks() > 0 && launched_tasks() != ranks)
    return fail_input(
        error,
        "the launcher started %ld tasks, but MPI has joined %d of them into this job; use srun "
        "--mpi=pmix, or the mpirun of the MPI that trainmem was built with",
        launched_tasks(), ranks);
  if (arguments->ranks && arguments->ranks != ranks)
    return fail_input(error,
                      "--ranks is %d, but the launcher started %d that can reach each other; leave "
                      "--ranks out under mpirun, "
                      "and use the mpirun of the MPI that trainmem was built with",
                      arguments->ranks, ranks);
  if (arguments->flags & FLAG_MPI_ARGS && !(arguments->flags & FLAG_SUPERVISED))
    return fail_input(
        error,
        "--mpi-args applies only when trainmem starts MPI itself: give --ranks, and no launcher");
  return true;
}
