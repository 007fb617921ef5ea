#include "run/launch/supervisor.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/text.h"
#include "fault/checkpoint/checkpoint_store.h"
#include "report/export/result.h"
#include "report/export/run_folder.h"
#include "run/launch/host_ping.h"
#include "run/launch/launch.h"
#include "run/launch/mpirun.h"

#define START_WITHIN_NS (60 * NS_PER_S)
#define LIVE_HOSTS_FILE JOURNAL_FOLDER "/hosts"

enum { EXEC_FAILED = 127 };

struct supervisor {
  const struct arguments *arguments;
  const struct supervision *options;
  const struct mpi_scratch *scratch;
  struct console console;
  struct event_loop event_loop;
  struct path self;
  struct argv given;        /* --mpi-args, rewritten once hosts have died */
  struct hostlist hostlist; /* read when a host is first in doubt */
  int ranks;

  struct launch launch; /* the latest */
  struct path folder;   /* "" until a launch has written there */
  unsigned launches;
  bool got_going;         /* any launch did */
  uint64_t failed_starts; /* launches in a row that did not train */
  struct loss loss;       /* the one that is being recovered from, if it has a `why` */
};

int supervisor_exec(char **words) {
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  execvp(words[0], words);
  fprintf(stderr, "cannot run %s: %s\n", words[0], strerror(errno));
  return EXEC_FAILED;
}

/* All but --mpi-args, whose value mpirun might take for its own. The folder comes last, since the
 * user may have named none. */
static void add_own_arguments(struct argv *command, const struct arguments *arguments) {
  for (int i = 1; i < arguments->count; i++) {
    if (text_starts_with(arguments->words[i], "--mpi-args"))
      i += !strchr(arguments->words[i], '=');
    else
      argv_add(command, arguments->words[i]);
  }
  argv_add_format(command, "--out=%s", arguments->out);
}

/* The saved scenario, since the user's file may have changed in the days since. Its path must not
 * look like a flag or a key. */
static void add_saved_arguments(struct argv *command, const char *folder) {
  argv_add(command, "run");
  argv_add(command, path_join(".", path_join(folder, SCENARIO_FILE).text).text);
  argv_add_format(command, "--out=%s", folder);
}

static void add_relaunch_arguments(struct argv *command, const struct supervisor *supervisor) {
  const struct loss *loss = &supervisor->loss;
  json_t *dead = json_array();
  for (size_t i = 0; i < supervisor->hostlist.count; i++)
    if (supervisor->hostlist.hosts[i].dead)
      json_array_append_new(dead, json_text(supervisor->hostlist.hosts[i].name));
  json_t *account =
      json_pack("{so so so so so}", "why", json_text(loss->why), "host", json_text(loss->host),
                "dead_hosts", dead, "detect_s", json_figure(loss->detect_s), "noticed_unix_s",
                json_figure(loss->noticed_unix_s));
  char *text = json_dumps(account, JSON_COMPACT);
  argv_add(command, "--ranks");
  argv_add_format(command, "%d", supervisor->ranks);
  argv_add(command, "--resume");
  argv_add(command, "--relaunch");
  argv_add(command, text);
  free(text);
  json_decref(account);
}

static void build_command(struct argv *command, const struct supervisor *supervisor) {
  const char *self = supervisor->self.text;
  mpirun_command(command, self, supervisor->options, supervisor->ranks, &supervisor->given);
  argv_add(command, self);
  if (supervisor->folder.text[0])
    add_saved_arguments(command, supervisor->folder.text);
  else
    add_own_arguments(command, supervisor->arguments);
  if (supervisor->loss.why[0])
    add_relaunch_arguments(command, supervisor);
  argv_add(command, "--supervised");
}

static bool launch_once(struct supervisor *supervisor, struct error *error) {
  struct launch *launch = &supervisor->launch;
  const struct supervision *options = supervisor->options;
  struct argv command = {0};
  *launch =
      (struct launch){.event_loop = &supervisor->event_loop,
                      .console = &supervisor->console,
                      .start_within_ns = max_u64(START_WITHIN_NS, options->timeout_ns),
                      .self = supervisor->self.text,
                      .ranks_to_count = options->local && options->spares ? supervisor->ranks : 0};
  mpi_scratch_prepare(supervisor->scratch, ++supervisor->launches);
  build_command(&command, supervisor);
  bool ok = launch_run(launch, &command, error);
  mpi_scratch_clear(supervisor->scratch);
  argv_free(&command);
  if (launch->said.folder.text[0])
    supervisor->folder = launch->said.folder;
  supervisor->got_going |= launch_got_going(launch);
  supervisor->failed_starts = launch->said.training ? 0 : supervisor->failed_starts + 1;
  if (launch->said.training || !supervisor->loss.why[0])
    supervisor->loss = launch->loss;
  return ok;
}

static json_t *read_result(const struct supervisor *supervisor) {
  struct error ignored;
  json_t *result = NULL;
  if (supervisor->folder.text[0])
    folder_read_result(supervisor->folder.text, &result, &ignored);
  return result;
}

/* To end a job mpirun sends SIGCONT and SIGTERM, which a frozen rank takes for a request to stop.
 */
static bool ranks_concluded(const struct supervisor *supervisor) {
  const struct launch *launch = &supervisor->launch;
  json_t *result = launch->said.folder.text[0] ? read_result(supervisor) : NULL;
  bool unasked = launch->cut_short && supervisor->event_loop.stops == 0 &&
                 strcmp(json_text_at(result, "status"), "stopped") == 0;
  bool concluded = result && !result_is_running(result) && !unasked;
  json_decref(result);
  return concluded;
}

/* A campaign has no checkpoints: it carries on by itself when it is given the same folder. */
static bool can_resume(const struct supervisor *supervisor) {
  return supervisor->arguments->accepted_flags & FLAG_RESUME;
}

static bool fail_stopped(const struct supervisor *supervisor, struct error *error) {
  if (!supervisor->folder.text[0])
    error_set(error, CODE_STOPPED,
              "stopped on a signal before the first step; nothing was written");
  else if (supervisor->event_loop.stops > 1)
    error_set(error, CODE_SYSTEM,
              "a second signal ended the run before it could stop in good order");
  else
    error_set(error, CODE_STOPPED,
              "stopped on a signal, but the ranks could not save their last steps; %s",
              can_resume(supervisor) ? "--resume goes on from the last checkpoint, if there is one"
                                     : "given the same --out again, it carries on");
  return false;
}

/* Under ULFM, mpirun exits with 0 whatever became of the ranks. */
static bool check_started(const struct supervisor *supervisor, struct error *error) {
  const struct launch *launch = &supervisor->launch;
  const struct supervision *options = supervisor->options;
  int status = launch->child.status;
  if (supervisor->got_going)
    return true;
  if (launch->cut_short)
    return options->relaunch || fail_system(error, "%s", launch->loss.why);
  if (status == EXEC_FAILED)
    return fail_system(error,
                       "cannot run mpirun; install Open MPI, or set TRAINMEM_MPIRUN to its path");
  if (launch->child.signal == SIGSEGV || launch->child.signal == SIGABRT)
    return fail_system(error, "mpirun crashed before the run began; check --mpi-args");
  return launch_saw_death(launch) || (options->spares && status == 0) ||
         fail_system(error,
                     "mpirun ended with status %d before the run began; its own message is above",
                     status);
}

/* A run that proves long begins to take checkpoints by itself, so the folder has the last word. */
static bool has_checkpoint(const struct supervisor *supervisor) {
  struct path checkpoints = path_join(supervisor->arguments->out, CHECKPOINTS_FOLDER);
  return checkpoint_store_newest_before(checkpoints.text, NO_CHECKPOINT) != NO_CHECKPOINT;
}

static bool check_may_relaunch(const struct supervisor *supervisor, struct error *error) {
  const struct supervision *options = supervisor->options;
  const char *why = supervisor->launch.loss.why;
  if (!can_resume(supervisor))
    return fail_system(error, "%s; given the same --out again, the campaign carries on", why);
  bool can_go_on = options->relaunch || has_checkpoint(supervisor);
  if (can_go_on && supervisor->failed_starts <= options->retries)
    return true;
  if (can_go_on)
    error_set(error, CODE_UNRECOVERABLE,
              "%s, and more than recovery.retries=%" PRIu64
              " launches in a row have ended before they trained; mend the cause, and go on with "
              "--resume",
              why, options->retries);
  else
    error_set(error, CODE_UNRECOVERABLE,
              "%s, and there is no checkpoint to go on from; set checkpoint.every to survive this",
              why);
  return false;
}

/* Zero if it cannot be told, and then the ranks will say what is wrong with their layout. */
static int ranks_per_host(const struct supervisor *supervisor) {
  json_t *result = read_result(supervisor);
  uint64_t ranks =
      result ? json_count_at(result, "machine.ranks") : (uint64_t)supervisor->arguments->ranks;
  uint64_t hosts = result ? json_count_at(result, "machine.hosts") : supervisor->hostlist.count;
  json_decref(result);
  return hosts > 0 && ranks % hosts == 0 ? (int)(ranks / hosts) : 0;
}

static void tell_of_dead_hosts(struct supervisor *supervisor, const struct seating *seating) {
  const struct hostlist *hostlist = &supervisor->hostlist;
  size_t live = hostlist_count_live(hostlist);
  char names[512] = "";
  char text[sizeof names + 128];
  for (size_t i = 0; i < hostlist->count; i++)
    if (hostlist->hosts[i].dead)
      text_append(names, sizeof names, "%s%s", names[0] ? ", " : "", hostlist->hosts[i].name);
  text_format(text, sizeof text, "no answer from %s: going on with %d ranks on the %zu %s left%s",
              names, seating->ranks, live, live == 1 ? "host" : "hosts",
              seating->oversubscribed ? ", oversubscribed" : "");
  console_note(&supervisor->console, text);
}

static bool leave_out_dead_hosts(struct supervisor *supervisor, struct error *error) {
  struct hostlist *hostlist = &supervisor->hostlist;
  if (hostlist->count == 0) {
    hostlist_free(hostlist);
    if (!hostlist_read(hostlist, &supervisor->given, error)) {
      hostlist_free(hostlist);
      return false;
    }
  }
  size_t live = hostlist_count_live(hostlist);
  if (live > 1 && !roll_call(hostlist, &supervisor->event_loop, supervisor->self.text,
                             supervisor->options, error))
    return false;
  if (hostlist_count_live(hostlist) == live)
    return true;
  const char *folder = supervisor->folder.text;
  struct seating seating = {.ranks = supervisor->ranks};
  seating.per_host = supervisor->options->per_host ? ranks_per_host(supervisor) : 0;
  argv_free(&supervisor->given);
  /* If the disk is full, a list will do. */
  if (!folder[0] || !hostlist_rewrite(hostlist, &seating, path_join(folder, LIVE_HOSTS_FILE).text,
                                      &supervisor->given, error)) {
    argv_free(&supervisor->given);
    supervisor->given.failed = !hostlist_rewrite(hostlist, &seating, "", &supervisor->given, error);
  }
  mpirun_set_defaults(supervisor->options, &supervisor->given); /* any binding may be gone */
  supervisor->ranks = seating.ranks;
  tell_of_dead_hosts(supervisor, &seating);
  return true;
}

/* A rank that mpirun saw die had a live host to report it, unless a spare replaced it long ago. */
static void prepare_relaunch(struct supervisor *supervisor) {
  const struct launch *launch = &supervisor->launch;
  struct error problem;
  char text[sizeof launch->loss.why + 32];
  text_format(text, sizeof text, "relaunching: %s", launch->loss.why);
  console_note(&supervisor->console, text);
  bool one_rank = launch->notices.evidence == EVIDENCE_RANK && !supervisor->options->spares;
  if (!one_rank && !leave_out_dead_hosts(supervisor, &problem)) {
    error_prefix(&problem, "any dead hosts cannot be left out: ");
    console_note(&supervisor->console, problem.message);
  }
}

/* Returns true once the ranks have written a final result. */
static bool supervise(struct supervisor *supervisor, struct error *error) {
  while (!event_loop_stop_requested(&supervisor->event_loop)) {
    if (!launch_once(supervisor, error))
      return false;
    if (supervisor->launch.said.defect.code != CODE_OK) {
      *error = supervisor->launch.said.defect;
      return false;
    }
    if (ranks_concluded(supervisor))
      return true;
    if (supervisor->launch.said.error.code != CODE_OK) {
      *error = supervisor->launch.said.error;
      return false;
    }
    if (event_loop_stop_requested(&supervisor->event_loop))
      break;
    if (!check_started(supervisor, error) || !check_may_relaunch(supervisor, error))
      return false;
    prepare_relaunch(supervisor);
  }
  return fail_stopped(supervisor, error);
}

/* Even a result that the ranks concluded may lack its ledger, which folder_abandon() settles. */
static int conclude(struct supervisor *supervisor, bool concluded, const struct error *reason) {
  const char *folder = supervisor->folder.text;
  json_t *result = folder[0] ? folder_abandon(folder, reason) : NULL;
  if (result && !concluded && !json_text_at(result, "error")[0])
    console_note(&supervisor->console, reason->message);
  int code = result ? console_result(&supervisor->console, result, folder)
                    : console_error(&supervisor->console, reason);
  json_decref(result);
  return code;
}

static bool prepare(struct supervisor *supervisor, struct error *error) {
  const struct supervision *options = supervisor->options;
  size_t self_size = sizeof supervisor->self.text;
  for (size_t i = 0; i < options->word_count; i++)
    argv_add(&supervisor->given, options->words[i]);

  if (uv_exepath(supervisor->self.text, &self_size) != 0)
    return fail_system(error, "cannot find this program's own path");
  mpirun_set_defaults(options, &supervisor->given);
  return event_loop_open(&supervisor->event_loop, error);
}

int supervisor_run(const struct arguments *arguments, const struct supervision *options,
                   const struct mpi_scratch *scratch, bool *used) {
  struct supervisor supervisor = {.arguments = arguments,
                                  .options = options,
                                  .console = arguments_console(arguments),
                                  .scratch = scratch,
                                  .ranks = arguments->ranks};
  struct error error = {CODE_SYSTEM, "the run's result can no longer be read"};
  bool prepared = prepare(&supervisor, &error);
  bool concluded = prepared && supervise(&supervisor, &error);
  int code = conclude(&supervisor, concluded, &error);
  if (prepared)
    event_loop_close(&supervisor.event_loop);
  *used = supervisor.folder.text[0];
  hostlist_free(&supervisor.hostlist);
  argv_free(&supervisor.given);
  return code;
}
