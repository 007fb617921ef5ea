/* Whether a job will stay on this host. A wrong yes would keep ranks on several hosts to the
 * loopback interface, while a wrong no only loses some conveniences. So the answer is yes only if
 * nothing is set that could name a host, or if mpirun itself says so. */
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
#include "run/launch/mpirun.h"

#define ANSWER_WITHIN_NS (10 * NS_PER_S)

/* With these the user has counted out each host's slots, so the job is never taken as local. */
static bool lists_hosts(const struct mpi_settings *settings) {
  static const char *const options[] = {"H", "host", "hostfile", "machinefile", "app", NULL};
  for (size_t i = 0; i < settings->count; i++)
    if (settings->items[i].is_option && text_find(options, settings->items[i].name) >= 0)
      return true;
  return false;
}

static bool could_name_hosts(const struct mpi_setting *setting) {
  static const char *const harmless_options[] = {"allowrunasroot",
                                                 "bindto",
                                                 "bindtocore",
                                                 "bindtosocket",
                                                 "cpulist",
                                                 "cpuset",
                                                 "cpusperproc",
                                                 "cpusperrank",
                                                 "display",
                                                 "displayallocation",
                                                 "displaymap",
                                                 "mapby",
                                                 "mergestderrtostdout",
                                                 "N",
                                                 "nooversubscribe",
                                                 "npernode",
                                                 "npersocket",
                                                 "output",
                                                 "oversubscribe",
                                                 "q",
                                                 "quiet",
                                                 "rankby",
                                                 "reportbindings",
                                                 "tagoutput",
                                                 "timeout",
                                                 "timestampoutput",
                                                 "usehwthreadcpus",
                                                 "v",
                                                 "verbose",
                                                 "wdir",
                                                 "withft",
                                                 "x",
                                                 NULL};
  static const char *const in_parameters[] = {"host", "node", "file", "hnp", "dvm", NULL};
  static const char *const in_mappings[] = {"file", "rank", "seq", "nolocal", NULL};
  if (strstr(setting->name, "map") && mpi_settings_text_has(setting->value, in_mappings))
    return true;
  if (setting->is_option)
    return text_find(harmless_options, setting->name) < 0;
  return text_starts_with(setting->name, "ras") ||
         mpi_settings_text_has(setting->name, in_parameters);
}

/* Slurm, PBS and Torque, LSF, Grid Engine, Flux, Cobalt, LoadLeveler, Cray's ALPS, and Fujitsu's.
 */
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

static bool anything_could_name_hosts(const struct mpi_settings *settings) {
  for (size_t i = 0; i < settings->count; i++)
    if (could_name_hosts(&settings->items[i]))
      return true;
  return settings->incomplete || settings->has_default_hosts || in_batch_job();
}

/* Open MPI drops the domain from a host's name, unless it is told to keep it. */
static bool is_this_host(const char *name) {
  struct hostname own = hostname_get();
  if (strcasecmp(name, own.text) == 0)
    return true;
  own.text[strcspn(own.text, ".")] = '\0';
  return strcasecmp(name, own.text) == 0 || strcmp(name, "localhost") == 0;
}

struct answer {
  bool has_map;
  bool has_other_host;
};

/* Open MPI 5 may leave a host of the allocation out of a map that it does not launch, so the lines
 * of both count. */
static void on_line(void *context, const char *line) {
  struct answer *answer = context;
  char host[256];
  char slots[2];
  bool in_map = sscanf(line, " Data for node: %255s", host) == 1;
  bool in_allocation = !in_map && sscanf(line, " %255[^: ]: slots=%1s", host, slots) == 2;
  answer->has_map |= in_map;
  if (in_map || in_allocation)
    answer->has_other_host |= !is_this_host(host);
}

/* Returns whether mpirun ended by itself. */
static bool await_end(struct child *child, struct event_loop *event_loop) {
  do {
    event_loop_turn(event_loop);
    if (event_loop->stops > 0 || event_loop->awake_ns > ANSWER_WITHIN_NS)
      child_end(child);
  } while (child_tend(child));
  return !child->ending && child->signal == 0;
}

/* The exit status means nothing here: Open MPI 4.1 prints the map, and then reports an error. */
static bool mpirun_maps_only_here(const struct argv *given) {
  struct event_loop event_loop;
  struct child child;
  struct error ignored;
  struct answer answer = {0};
  struct argv command = {0};
  if (!event_loop_open(&event_loop, &ignored))
    return false;
  launcher_clear_pmi_variables();
  mpirun_dry_run_command(&command, given);
  bool ended = child_start(&child, &event_loop, &command, on_line, &answer, &ignored) &&
               await_end(&child, &event_loop);
  argv_free(&command);
  event_loop_close(&event_loop);
  if (event_loop.stops > 0) /* the request to stop was meant for the whole program */
    raise(SIGTERM);
  return ended && answer.has_map && !answer.has_other_host;
}

bool mpirun_stays_local(const struct argv *given) {
  struct mpi_settings settings;
  mpirun_read_settings(&settings, given);
  bool listed = lists_hosts(&settings);
  bool in_doubt = anything_could_name_hosts(&settings);
  mpi_settings_free(&settings);
  if (listed)
    return false;
  return !in_doubt || mpirun_maps_only_here(given);
}
