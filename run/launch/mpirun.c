#include "run/launch/mpirun.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wordexp.h>

#include "base/numbers.h"
#include "base/text.h"
#include "comm/launcher_env.h"

bool mpirun_split(const char *mpi_args, struct argv *given, struct error *error) {
  wordexp_t words;
  if (wordexp(mpi_args, &words, WRDE_NOCMD) != 0)
    return fail_input(error, "--mpi-args: cannot be split into words; close every quote, and quote "
                             "any of |&;<>(){}`");
  for (size_t i = 0; i < words.we_wordc; i++)
    argv_add(given, words.we_wordv[i]);
  wordfree(&words);
  bool ok = (!given->failed || fail_memory(error)) &&
            (!argv_mention(given, "-output-file") ||
             fail_input(error, "--mpi-args: the ranks report to trainmem on their standard output, "
                               "so it cannot go to files; redirect trainmem's own"));
  if (!ok)
    argv_free(given);
  return ok;
}

/* The mpirun of the MPI that we were built with, if it is still there. */
static const char *find_mpirun(void) {
  const char *chosen = getenv("TRAINMEM_MPIRUN");
  if (chosen && chosen[0])
    return chosen;
  return access(TRAINMEM_BUILD_MPIRUN, X_OK) == 0 ? TRAINMEM_BUILD_MPIRUN : "mpirun";
}

static void add_pair(struct argv *command, const char *option, const char *value) {
  argv_add(command, option);
  argv_add(command, value);
}

void mpirun_read_settings(struct mpi_settings *settings, const struct argv *given) {
  const char *const mpiruns[] = {find_mpirun(), TRAINMEM_BUILD_MPIRUN, NULL};
  mpi_settings_read(settings, given, mpiruns);
}

static void add_option_to_export(struct argv *command) {
  argv_add(command, "-x");
}

/* The shell takes the next word for a variable, and then becomes the command after that. */
static void add_shell_to_export(struct argv *command) {
  add_pair(command, "/bin/sh", "-c");
  add_pair(command, "export \"$1\" && shift && exec \"$@\"", "sh");
}

/* OpenBLAS reads its variables as it is loaded, so a rank cannot set them for itself. */
static void add_exports(struct argv *command, void (*add_exporter)(struct argv *),
                        const struct supervision *options, const struct argv *given) {
  const char *users_kernel = getenv("OPENBLAS_CORETYPE");
  const char *kernel = users_kernel ? users_kernel : options->blas_kernel;
  add_exporter(command);
  argv_add(command, "OPENBLAS_NUM_THREADS=1");
  if (kernel[0] && !argv_mention(given, "OPENBLAS_CORETYPE")) {
    add_exporter(command);
    argv_add_format(command, "OPENBLAS_CORETYPE=%s", kernel);
  }
}

/* Open MPI 4.1 refuses -x once mca_base_env_list is set. The shell is not used otherwise, because
 * mpirun then cannot tell a host that lacks the program from a rank that failed. */
static void add_given_and_exports(struct argv *command, const struct supervision *options,
                                  const struct mpi_settings *settings, const struct argv *given) {
  static const char *const env_list[] = {"mcabaseenvlist", NULL};
  if (mpi_settings_have_parameter(settings, env_list)) {
    argv_add_all(command, given);
    add_exports(command, add_shell_to_export, options, given);
  } else {
    add_exports(command, add_option_to_export, options, given);
    argv_add_all(command, given);
  }
}

static void allow_root(struct argv *command, const struct argv *given) {
  if (geteuid() == 0 && !argv_mention(given, "allow-run-as-root"))
    argv_add(command, "--allow-run-as-root");
}

/* Open MPI 5 makes --oversubscribe part of --map-by, and may refuse the two together. */
static bool user_decides_oversubscription(const struct mpi_settings *settings) {
  static const char *const options[] = {"mapby", "oversubscribe", NULL};
  static const char *const parameters[] = {"nooversubscribe", NULL};
  return mpi_settings_have_option(settings, options) ||
         mpi_settings_have_parameter(settings, parameters);
}

static bool is_set(const struct argv *given, const char *parameter) {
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
static void add_own_folder(struct argv *command, const struct argv *given) {
  static unsigned serial;
  if (argv_mention(given, "tmpdir") || is_set(given, "orte_top_session_dir") ||
      access(temporary_folder(), W_OK) != 0)
    return;
  add_pair(command, "--mca", "orte_top_session_dir");
  argv_add_format(command, "%s/ompi.trainmem.%d.%d.%u", temporary_folder(), (int)geteuid(),
                  (int)getpid(), serial++);
}

/* A mapping brings Open MPI's own binding with it, which some mappings require. */
static bool user_decides_binding(const struct mpi_settings *settings) {
  static const char *const options[] = {"mapby", "bindto", "cpusper", "rankfile", "rf", NULL};
  static const char *const parameters[] = {"bindto", "cpusper", "rankfile", NULL};
  static const char *const binding_mappings[] = {"pe=", "rankfile", NULL};
  for (size_t i = 0; i < settings->count; i++) {
    const struct mpi_setting *setting = &settings->items[i];
    if (strstr(setting->name, "map") && mpi_settings_text_has(setting->value, binding_mappings))
      return true;
    /* A policy of none is what we would set, and on a relaunch have set already. */
    if (strstr(setting->name, "bindingpolicy") && strcmp(setting->value, "none") != 0)
      return true;
  }
  return mpi_settings_have_option(settings, options) ||
         mpi_settings_have_parameter(settings, parameters);
}

/* With --oversubscribe, Open MPI 5 puts all the ranks on the first host unless --bind-to none is
 * given as an option. The parameter that means the same is not enough. */
static bool needs_option_to_unbind(const struct mpi_settings *settings) {
  static const char *const oversubscribing[] = {"oversubscribe", NULL};
  static const char *const clashing[] = {"cpuset", "cpulist", NULL};
  return mpi_settings_have_option(settings, oversubscribing) && !user_decides_binding(settings) &&
         !mpi_settings_have_option(settings, clashing);
}

void mpirun_command(struct argv *command, const char *self, const struct supervision *options,
                    int ranks, const struct argv *given) {
  struct mpi_settings settings;
  mpirun_read_settings(&settings, given);
  add_pair(command, self, SUPERVISOR_EXEC_WORD);
  add_pair(command, find_mpirun(), "-n");
  argv_add_format(command, "%d", ranks);
  allow_root(command, given);
  if (options->local && !user_decides_oversubscription(&settings))
    argv_add(command, "--oversubscribe");
  if (!options->local && needs_option_to_unbind(&settings))
    add_pair(command, "--bind-to", "none");
  if (options->spares && !argv_mention(given, "with-ft"))
    add_pair(command, "--with-ft", "ulfm");
  if (options->local || ranks == 1) /* several hosts might find it on a shared file system */
    add_own_folder(command, given);
  add_given_and_exports(command, options, &settings, given);
  command->failed |= settings.incomplete;
  mpi_settings_free(&settings);
}

/* Without -n, mpirun maps a rank to every slot that it could use. */
void mpirun_dry_run_command(struct argv *command, const struct argv *given) {
  add_pair(command, find_mpirun(), "--do-not-launch");
  add_pair(command, "--display-map", "--display-allocation");
  allow_root(command, given);
  argv_add_all(command, given);
  argv_add(command, "true");
}

static void set_default(const struct argv *given, const char *parameter, const char *value) {
  char variable[64];
  text_format(variable, sizeof variable, "OMPI_MCA_%s", parameter);
  if (!is_set(given, parameter))
    setenv(variable, value, 0);
}

/* These would keep ranks on several hosts from a faster fabric. */
static void set_local_defaults(const struct supervision *options,
                               const struct mpi_settings *settings, const struct argv *given) {
  static const char *const excluded_interfaces[] = {"btltcpifexclude", NULL};
  /* Open MPI 5 otherwise complains of interfaces that ranks on one host would never use, */
  if (!mpi_settings_have_parameter(settings, excluded_interfaces))
    set_default(given, "btl_tcp_if_include", "lo");
  /* and spends over a second looking for fabrics. */
  if (!is_set(given, "mtl"))
    set_default(given, "pml", "ob1");
  set_default(given, "btl", options->spares ? "self,sm,tcp" : "^ofi,uct,openib");
}

/* The ranks bind themselves, as memory.bind says. Unlike --bind-to none, these parameters of Open
 * MPI 4.1 and 5 give way to an option that implies a binding, such as --cpu-set. */
static void leave_ranks_unbound(void) {
  setenv("OMPI_MCA_hwloc_base_binding_policy", "none", 0);
  setenv("PRTE_MCA_hwloc_default_binding_policy", "none", 0);
}

void mpirun_set_defaults(const struct supervision *options, const struct argv *given) {
  struct mpi_settings settings;
  mpirun_read_settings(&settings, given);
  launcher_clear_pmi_variables();
  if (!user_decides_binding(&settings))
    leave_ranks_unbound();
  /* Open MPI 4.1 otherwise sleeps between the signals that end a job, for up to 4 s in all. */
  set_default(given, "odls_base_sigkill_timeout", "0");
  if (options->local)
    set_local_defaults(options, &settings, given);
  /* Without these, after a rank's death, MPI_Finalize may hang and survivors may crash. */
  if (options->spares) {
    set_default(given, "async_mpi_finalize", "1");
    set_default(given, "coll", "^han");
    set_default(given, "btl_tcp_flags", "send,inplace");
  }
  mpi_settings_free(&settings);
}

bool mpirun_check_launch(const struct arguments *arguments, int ranks, struct error *error) {
  long tasks = launcher_task_count();
  if (tasks > 0 && tasks != ranks)
    return fail_input(
        error,
        "the launcher started %ld tasks, but MPI has joined %d of them into this job; use srun "
        "--mpi=pmix, or the mpirun of the MPI that trainmem was built with",
        tasks, ranks);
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
