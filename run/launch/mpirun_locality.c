#include "run/launch/mpirun_locality.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hostname.h"
#include "base/numbers.h"
#include "base/text.h"
#include "comm/launcher_env.h"
#include "run/launch/child_process.h"

#define DRY_RUN_TIMEOUT_NS (10 * NS_PER_S)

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

/* The exit status means nothing here: Open MPI 4.1 prints the map, and then reports an error. */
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
  mpirun_dry_run_command(mpirun, &command);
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
