#include "run/launch/mpirun.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <wordexp.h>

#include "base/clock.h"
#include "base/hostname.h"
#include "base/numbers.h"
#include "base/text.h"
#include "comm/launcher_env.h"
#include "run/launch/child_process.h"
#include "run/launch/hostfile_copy.h"

#define DRY_RUN_TIMEOUT_NS (10 * NS_PER_S)

bool mpirun_split(const char *mpi_args, struct argv *words, struct error *error) {
  wordexp_t expanded;
  if (wordexp(mpi_args, &expanded, WRDE_NOCMD) != 0)
    return fail_input(error, "--mpi-args: cannot be split into words; close every quote, and quote "
                             "any of |&;<>(){}`");
  for (size_t i = 0; i < expanded.we_wordc; i++)
    argv_add(words, expanded.we_wordv[i]);
  wordfree(&expanded);
  if (argv_contains(words, "-output-file"))
    return fail_input(error, "--mpi-args: the ranks report to trainmem on their standard output, "
                             "so it cannot go to files; redirect trainmem's own");
  return true;
}

/* The default is the mpirun of the MPI that trainmem was built with, if that is still installed. */
static const char *find_mpirun(void) {
  const char *chosen = getenv("TRAINMEM_MPIRUN");
  if (chosen && chosen[0])
    return chosen;
  return access(TRAINMEM_BUILD_MPIRUN, X_OK) == 0 ? TRAINMEM_BUILD_MPIRUN : "mpirun";
}

bool mpirun_open(struct mpirun *mpirun, const char *mpi_args, struct error *error) {
  const char *const mpiruns[] = {find_mpirun(), TRAINMEM_BUILD_MPIRUN, NULL};
  struct argv words = {0};
  *mpirun = (struct mpirun){0};
  bool ok = mpirun_split(mpi_args, &words, error);
  if (ok) {
    struct mpi_settings as_given;
    mpi_settings_parse(&as_given, &words, 0);
    argv_free(&words);
    hostfile_copy_words(&as_given, &words);
    mpi_settings_free(&as_given);
    mpi_settings_parse(&mpirun->settings, &words, 0);
    mpi_settings_read_config(&mpirun->settings, mpiruns);
  }
  argv_free(&words);
  return ok;
}

void mpirun_free(struct mpirun *mpirun) {
  mpi_settings_free(&mpirun->settings);
}

struct mpirun mpirun_with_words(const struct mpirun *mpirun, const struct argv *words) {
  struct mpirun copy = *mpirun;
  mpi_settings_parse(&copy.settings, words, mpirun->settings.config_traits);
  return copy;
}

static bool has_any(const struct mpirun *mpirun, unsigned traits) {
  return mpirun->settings.traits & traits;
}

/* Whether --mpi-args or the environment sets an MCA parameter. Parameter files do not count. */
static bool is_set(const struct mpirun *mpirun, const char *parameter) {
  const struct argv *given = &mpirun->settings.parameters;
  char variable[64];
  text_format(variable, sizeof variable, "OMPI_MCA_%s", parameter);
  return getenv(variable) ||
         (given->count > 0 && text_find((const char *const *)given->items, parameter) >= 0);
}

/* Exports a variable to the ranks. A shell does that by taking one word for the variable, and then
 * executing the remaining words. */
static void add_export(struct argv *command, bool by_shell, const char *name, const char *value) {
  if (by_shell) {
    argv_add_pair(command, "/bin/sh", "-c");
    argv_add_pair(command, "export \"$1\" && shift && exec \"$@\"", "sh");
  } else {
    argv_add(command, "-x");
  }
  argv_add_format(command, "%s=%s", name, value);
}

/* OpenBLAS reads its variables as it is loaded, so a rank cannot set them for itself. */
static void add_exports(const struct mpirun *mpirun, bool by_shell, struct argv *command) {
  const char *users_kernel = getenv("OPENBLAS_CORETYPE");
  const char *kernel = users_kernel ? users_kernel : mpirun->blas_kernel;
  add_export(command, by_shell, "OPENBLAS_NUM_THREADS", "1");
  if (kernel && kernel[0] && !argv_contains(&mpirun->settings.words, "OPENBLAS_CORETYPE"))
    add_export(command, by_shell, "OPENBLAS_CORETYPE", kernel);
  /* glibc's cache of freed blocks fills up in recoveries, and keeps their pages from being trimmed.
   * Only this variable turns it off. */
  if (!getenv("GLIBC_TUNABLES") && !argv_contains(&mpirun->settings.words, "GLIBC_TUNABLES"))
    add_export(command, by_shell, "GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
}

static void allow_root(const struct mpirun *mpirun, struct argv *command) {
  if (geteuid() == 0 && !has_any(mpirun, TRAIT_ALLOWS_ROOT))
    argv_add(command, "--allow-run-as-root");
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

/* Open MPI 4.1 has one top session folder for all of a user's jobs on a host, and a job that ends
 * removes it from under a job that is starting. So each launch is given a top folder of its own,
 * which Open MPI makes and removes. */
static void add_session_folder(const struct mpirun *mpirun, struct argv *command) {
  static unsigned serial;
  if (argv_contains(&mpirun->settings.words, "tmpdir") || is_set(mpirun, "orte_top_session_dir") ||
      access(temporary_folder(), W_OK) != 0)
    return;
  argv_add_pair(command, "--mca", "orte_top_session_dir");
  argv_add_format(command, "%s/ompi.trainmem.%d.%d.%u", temporary_folder(), (int)geteuid(),
                  (int)getpid(), serial++);
}

void mpirun_command(const struct mpirun *mpirun, int ranks, struct argv *command) {
  argv_add_pair(command, find_mpirun(), "-n");
  argv_add_format(command, "%d", ranks);
  allow_root(mpirun, command);
  /* Open MPI 5 makes --oversubscribe part of --map-by, and may refuse the two together. */
  if (mpirun->local && !has_any(mpirun, TRAIT_SLOT_POLICY))
    argv_add(command, "--oversubscribe");
  /* With --oversubscribe, Open MPI 5 puts all the ranks on the first host unless --bind-to none is
   * given as an option. The parameter that means the same is not enough. */
  if (!mpirun->local && has_any(mpirun, TRAIT_OVERSUBSCRIBE) &&
      !has_any(mpirun, TRAIT_BINDING | TRAIT_CPU_SET))
    argv_add_pair(command, "--bind-to", "none");
  if (mpirun->ulfm && !has_any(mpirun, TRAIT_FAULT_TOLERANCE))
    argv_add_pair(command, "--with-ft", "ulfm");
  if (mpirun->local || ranks == 1) /* several hosts might share the folder over the network */
    add_session_folder(mpirun, command);
  /* Open MPI 4.1 refuses -x once mca_base_env_list is set. A shell is not used otherwise, because
   * mpirun then cannot tell a host that lacks the program from a rank that failed. */
  if (has_any(mpirun, TRAIT_ENV_LIST)) {
    argv_add_all(command, &mpirun->settings.words);
    add_exports(mpirun, true, command);
  } else {
    add_exports(mpirun, false, command);
    argv_add_all(command, &mpirun->settings.words);
  }
}

static void set_default(const struct mpirun *mpirun, const char *parameter, const char *value) {
  char variable[64];
  text_format(variable, sizeof variable, "OMPI_MCA_%s", parameter);
  if (!is_set(mpirun, parameter))
    setenv(variable, value, 0);
}

void mpirun_set_defaults(const struct mpirun *mpirun) {
  launcher_clear_pmi_variables();
  /* The ranks bind themselves, as memory.bind says. Unlike --bind-to none, these parameters of Open
   * MPI 4.1 and 5 give way to an option that implies a binding, such as --cpu-set. */
  if (!has_any(mpirun, TRAIT_BINDING)) {
    setenv("OMPI_MCA_hwloc_base_binding_policy", "none", 0);
    setenv("PRTE_MCA_hwloc_default_binding_policy", "none", 0);
  }
  /* Open MPI 4.1 otherwise sleeps between the signals that end a job, for up to 4 s in all. */
  set_default(mpirun, "odls_base_sigkill_timeout", "0");
  /* Open MPI 5 otherwise complains of interfaces that ranks on one host would never use, and spends
   * over a second looking for fabrics. Ranks on several hosts need those fabrics. */
  if (mpirun->local) {
    if (!has_any(mpirun, TRAIT_EXCLUDES_INTERFACES))
      set_default(mpirun, "btl_tcp_if_include", "lo");
    if (!is_set(mpirun, "mtl"))
      set_default(mpirun, "pml", "ob1");
    set_default(mpirun, "btl", mpirun->ulfm ? "self,sm,tcp" : "^ofi,uct,openib");
  }
  /* Without these, after a rank's death, MPI_Finalize may hang and survivors may crash. */
  if (mpirun->ulfm) {
    set_default(mpirun, "async_mpi_finalize", "1");
    set_default(mpirun, "btl_tcp_flags", "send,inplace");
    /* Open MPI never frees a long send that a death has cut short, nor its communicator. Less is
     * lost if requests come in small batches, and without `cuda`, which serves only GPU buffers. */
    set_default(mpirun, "coll", "^han,cuda");
    set_default(mpirun, "pml_ob1_free_list_inc", "8");
  }
}

/* Knows Slurm, PBS and Torque, LSF, Grid Engine, Flux, Cobalt, LoadLeveler, ALPS and PJM. */
static bool in_batch_job(void) {
  static const char *const prefixes[] = {
      "SLURM_JOB", "SLURM_NODELIST", "PBS_",   "LSB_",  "PE_HOSTFILE",     "FLUX_",
      "COBALT_",   "LOADL_",         "BASIL_", "ALPS_", "BATCH_PARTITION", "PJM_"};
  for (char **variable = environ; variable && *variable; variable++)
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
      if (text_starts_with(*variable, prefixes[i]))
        return true;
  return false;
}

/* Open MPI drops the domain from a host's name, unless it is told to keep it. */
static bool is_this_host(const char *name) {
  struct hostname own = hostname_get();
  if (strcasecmp(name, own.text) == 0)
    return true;
  own.text[strcspn(own.text, ".")] = '\0';
  return strcasecmp(name, own.text) == 0 || strcmp(name, "localhost") == 0;
}

struct dry_run {
  bool has_map;
  bool has_other_host;
};

/* Open MPI 5 may leave an allocated host out of a dry run's map, so the hosts of both the map and
 * the allocation count. */
static void on_line(void *context, const char *line) {
  struct dry_run *dry_run = context;
  char host[256];
  char slots[2];
  bool in_map = sscanf(line, " Data for node: %255s", host) == 1;
  bool in_allocation = !in_map && sscanf(line, " %255[^: ]: slots=%1s", host, slots) == 2;
  dry_run->has_map |= in_map;
  if (in_map || in_allocation)
    dry_run->has_other_host |= !is_this_host(host);
}

/* Has mpirun print the hosts that it would use, and start nothing. Without -n, it maps a rank to
 * every slot. Its exit status means nothing: Open MPI 4.1 prints the map, then reports an error. */
static bool dry_run_maps_only_here(const struct mpirun *mpirun) {
  struct event_loop loop;
  struct child child;
  struct error ignored;
  struct dry_run dry_run = {0};
  struct argv command = {0};
  const struct child_options options = {
      .timeout_ns = DRY_RUN_TIMEOUT_NS, .on_line = on_line, .context = &dry_run};
  if (!event_loop_open(&loop, &ignored))
    return false;
  launcher_clear_pmi_variables();
  argv_add_pair(&command, find_mpirun(), "--do-not-launch");
  argv_add_pair(&command, "--display-map", "--display-allocation");
  allow_root(mpirun, &command);
  argv_add_all(&command, &mpirun->settings.words);
  argv_add(&command, "true");
  bool started = child_run(&child, &loop, &command, &options, &ignored);
  argv_free(&command);
  event_loop_close(&loop);
  if (loop.stop_requests > 0) /* the request to stop was meant for the whole program */
    raise(SIGTERM);
  bool ended_by_itself = started && !child.ending && child.signal == 0;
  return ended_by_itself && dry_run.has_map && !dry_run.has_other_host;
}

bool mpirun_stays_local(const struct mpirun *mpirun) {
  unsigned traits = mpirun->settings.traits;
  /* A user who lists hosts has counted out their slots, so such a job is never taken as local. */
  if (traits & (TRAIT_HOST_LIST | TRAIT_HOSTFILE | TRAIT_APP_FILE))
    return false;
  bool in_doubt = traits & TRAIT_MAY_NAME_HOSTS || in_batch_job();
  return !in_doubt || dry_run_maps_only_here(mpirun);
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
                      "--ranks out under mpirun, and use the mpirun of the MPI that trainmem was "
                      "built with",
                      arguments->ranks, ranks);
  if (arguments->flags & FLAG_MPI_ARGS && !(arguments->flags & FLAG_SUPERVISED))
    return fail_input(
        error,
        "--mpi-args applies only when trainmem starts MPI itself: give --ranks, and no launcher");
  return true;
}
