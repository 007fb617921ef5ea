#include "run/rank/rank.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/text.h"
#include "comm/transport/gpu_transport.h"
#include "memory/sigbus.h"
#include "report/export/result.h"
#include "report/export/run_folder.h"
#include "run/launch/mpi_scratch.h"
#include "run/scenario/resume.h"

/* How long the supervisor is to wait for rank 0's next word: beyond the ranks' own deadline, while
 * it writes the result, and for MPI to end. */
#define GRACE_S 3.0
#define CONCLUDING_S 86400.0
#define LEAVING_S 15.0

/* How long a rank that has reported a defect waits for the supervisor to end the job. */
#define DEFECT_WAIT_MS 5000

static _Atomic uint64_t stop_requested_ns;

static void on_stop_signal(int number) {
  uint64_t now = clock_now_ns();
  if (!stop_requested_ns) {
    stop_requested_ns = now;
  } else if (number != SIGUSR1 && now - stop_requested_ns > SIGNAL_ECHO_NS) {
    signal(number, SIG_DFL);
    raise(number);
  }
}

/* The first signal stops the run after the step. A later SIGINT or SIGTERM ends it at once. */
static void catch_signals(void) {
  struct sigaction action = {.sa_handler = on_stop_signal, .sa_flags = SA_RESTART};
  sigaction(SIGUSR1, &action, NULL);
  sigaction(SIGINT, &action, NULL);
  sigaction(SIGTERM, &action, NULL);
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN); /* so that a file size limit is a failed write, and is reported */
}

bool rank_stop_requested(void) {
  return stop_requested_ns != 0;
}

bool rank_failed(const struct rank *rank) {
  return rank->failure.code != CODE_OK;
}

bool rank_is_going(const struct rank *rank) {
  return comm_ok(&rank->world) && rank->run.ending == ENDING_NONE;
}

void rank_keep_failure(struct rank *rank, const struct error *error) {
  if (!rank_failed(rank))
    rank->failure = *error;
}

uint64_t rank_clock_ns(const struct rank *rank) {
  return clock_now_ns() - rank->ledger.origin_ns;
}

bool rank_is_benched(const struct rank *rank) {
  return rank->run.history.hosts[rank->record.host_index].benched;
}

int rank_number(const struct rank *rank, int world_rank) {
  int members = rank->job.members;
  return rank->run.per_host
             ? rank->run.ranks[world_rank].host_index * members + world_rank % members
             : world_rank;
}

static void on_keepalive(void *context) {
  struct rank *rank = context;
  if (rank->world.rank == 0)
    console_alive(&rank->console, 1.5 * clock_seconds(rank->world.timeout_ns) + GRACE_S);
}

bool rank_own_folder(struct rank *rank, struct error *error) {
  struct mpi_scratch scratch;
  if (rank->arguments->flags & FLAG_SUPERVISED || rank->lock.held)
    return true;
  if (!folder_lock_take(&rank->lock, &rank->folder, RUN_LOCK_FILE, error))
    return false;
  mpi_scratch_open(&scratch, rank->folder.text);
  return true;
}

/* Without --out, the folder is made only now that the job is known to be sound. */
static bool write_first_files(struct rank *rank, struct error *error) {
  if (!rank_own_folder(rank, error))
    return false;
  rank->ranks_lock = folder_lock_join(rank->folder.text);
  return rank->run_kind->claim(rank, error);
}

static bool claim_folder(struct rank *rank, struct error *error) {
  struct comm *world = &rank->world;
  rank->record.huge_page_bytes = host_huge_page_bytes();
  rank->record.resident_bytes = host_resident_share_bytes();
  tally_collect(rank);
  rank->claimed = comm_agree(world, world->rank > 0 || write_first_files(rank, error), error) &&
                  comm_broadcast(world, &rank->folder, sizeof rank->folder, 0);
  return rank->claimed;
}

/* Rank 0's last job. A result that could not be saved is still shown. */
static int conclude(struct rank *rank) {
  const char *folder = rank->folder.text;
  struct error error;
  console_alive(&rank->console, CONCLUDING_S);
  json_t *result = rank->run_kind->finish(rank);
  bool saved = folder_publish(folder, result, &error);
  const struct error *failure = rank->run.ending == ENDING_FAILED ? &rank->run.error : &error;
  if (!saved)
    folder_publish_failure(folder, result, failure);
  int code = console_result(&rank->console, result, folder);
  if (!saved && rank->console.relayed)
    console_error(&rank->console, failure);
  json_decref(result);
  return code;
}

/* Aborting at once could cut off the report, and the supervisor would take this for a dead rank. */
static int report_defect(struct rank *rank) {
  const struct error *reason = &rank->world.error;
  if (rank->console.relayed) {
    console_defect(&rank->console, reason->message);
    uv_sleep(DEFECT_WAIT_MS);
    return reason->code;
  }
  if (rank->claimed)
    json_decref(folder_abandon(rank->folder.text, reason));
  return console_error(&rank->console, reason);
}

/* The ranks can no longer talk, so whichever notices must say why the run ended. */
static int abandon(struct rank *rank) {
  const struct comm *world = &rank->world;
  const struct site *site = &rank->site;
  struct error reason = world->error;
  int lost = world->lost_rank;
  const char *host = lost < 0 || site->host_count == 0 ? NULL
                     : rank->tallies                   ? rank->run.ranks[lost].host.name
                                     : site->hosts[site->host_of[lost]].facts.name;
  if (lost >= 0)
    error_prefix(&reason, "%s%s%srank %d ", host ? "on " : "", host ? host : "", host ? ", " : "",
                 lost);
  if (!world->speaks)
    return CODE_OK;
  if (rank->console.relayed) {
    console_lost(&rank->console, reason.message, host, clock_seconds(world->silent_ns));
    return reason.code;
  }
  if (rank->claimed && rank->run_kind == &run_kind_training && (lost >= 0 || world->failed_ns)) {
    reason.code = CODE_UNRECOVERABLE;
    text_append(reason.message, sizeof reason.message,
                "; there is no supervisor to relaunch the job%s",
                rank->run.history.state.checkpoints.have_one ? ", but --resume continues it" : "");
  }
  if (rank->claimed)
    json_decref(folder_abandon(rank->folder.text, &reason));
  return console_error(&rank->console, &reason);
}

/* --resume on a run that is complete changes nothing, and says again how it ended. */
static int repeat_result(struct rank *rank) {
  struct error error;
  json_t *result = NULL;
  if (!folder_read_result(rank->folder.text, &result, &error))
    return console_error(&rank->console, &error);
  console_started(&rank->console, rank->folder.text);
  int code = console_result(&rank->console, result, rank->folder.text);
  json_decref(result);
  return code;
}

/* Returns false if a thread is stuck in a read or write. */
static bool release(struct rank *rank) {
  injector_close(&rank->injector);
  ledger_close(&rank->ledger);
  json_log_close(&rank->monitor.retired);
  json_log_close(&rank->steps_log);
  json_log_close(&rank->events_log);
  trace_close(&rank->tracer.log);
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    extents_free(&rank->extents[region]);
  edac_close(&rank->edac);
  sigbus_watch(NULL);
  engine_restate(&rank->engine, 0);
  bool unused = loader_stop(&rank->engine.loader);
  unused &= checkpoint_close(&rank->checkpoint);
  if (!rank->comm->wire_transport) /* or freeing might wait for a transfer that will never end */
    mappings_release(&rank->mappings, unused);
  perf_counters_close(&rank->misses);
  if (rank->ranks_lock >= 0)
    close(rank->ranks_lock);
  folder_lock_release(&rank->lock, rank->claimed);
  run_history_free(&rank->run.history);
  json_decref(rank->asked);
  json_decref(rank->relaunch);
  free(rank->run.counters);
  job_free(&rank->job);
  site_free(&rank->site);
  scenario_free(&rank->scenario);
  json_decref(rank->run.setting);
  free(rank->run.ranks);
  free(rank->events);
  free(rank->statuses);
  free(rank->drift);
  free(rank->timings);
  return unused;
}

/* Under the supervisor the code travels in a message or in the result, and mpirun stays quiet. */
static int leave(struct comm *comm, const struct console *console, int code) {
  fflush(stdout);
  comm_close(comm, code);
  return console->relayed ? CODE_OK : code;
}

int rank_refuse(const struct arguments *arguments, const struct error *error) {
  struct console console = arguments_console(arguments);
  struct comm comm;
  struct error ignored;
  if (!comm_open(&comm, comm_launcher_transport(), START_TIMEOUT_NS, &ignored))
    return console_error(&console, error);
  return leave(&comm, &console, comm.rank == 0 ? console_error(&console, error) : CODE_OK);
}

static bool is_done_already(struct rank *rank) {
  uint64_t done = rank->world.rank == 0 &&
                  resume_is_done(rank->folder.text, &rank->scenario, &rank->run.history);
  return comm_allreduce(&rank->world, &done, 1, REDUCE_MAX) && done;
}

static int run_rank(struct rank *rank, const struct transport *transport) {
  struct comm *world = &rank->world;
  struct error error;
  if (!comm_open(world, transport, START_TIMEOUT_NS, &error))
    return console_error(&rank->console, &error);
  world->on_keepalive = rank->console.relayed ? on_keepalive : NULL;
  world->keepalive_context = rank;
  bool ok = setup_job(rank, &error);
  bool done = ok && is_done_already(rank);
  if (ok && !done && setup_memory(rank, &error) &&
      (rank->hollow ? comm_stand_by(world)
                    : rank->run_kind->fill(rank, &error) && claim_folder(rank, &error)))
    rank->run_kind->work(rank);
  comm_set_timeout(world, max_u64(START_TIMEOUT_NS, rank->scenario.timeout_ns));
  comm_leave(world);
  world->on_keepalive = NULL;
  int code = CODE_OK;
  if (world->defect)
    code = report_defect(rank);
  else if (!comm_ok(world) && !rank->settled)
    code = abandon(rank);
  else if (world->rank == 0)
    code = done            ? repeat_result(rank)
           : rank->claimed ? conclude(rank)
                           : console_error(&rank->console, &error);
  if (world->rank == 0)
    console_alive(&rank->console, LEAVING_S);
  if (comm_ok(world)) {
    wire_disconnect(rank->comm);
    comm_close(&rank->team, code);
  }
  return leave(world, &rank->console, code);
}

int rank_main(const struct arguments *arguments, const struct run_kind *run_kind,
              const struct transport *transport) {
  struct console console = arguments_console(arguments);
  struct rank *rank = calloc(1, sizeof *rank);
  if (!rank)
    return console_error(&console, &(struct error){CODE_SYSTEM, "out of memory"});
  rank->arguments = arguments;
  rank->run_kind = run_kind;
  rank->console = console;
  rank->comm = &rank->world;
  rank->ranks_lock = -1;
  rank->folder = path_join("", arguments->out);
  run_history_init(&rank->run.history);
  catch_signals();
  mpi_scratch_rank_begin();
  int code = run_rank(rank, transport);
  mpi_scratch_rank_end();
  if (!release(rank)) /* libuv would wait for it at exit */
    _exit(code);
  free(rank);
  return code;
}
