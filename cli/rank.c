#include "cli/rank.h"

#include <inttypes.h>

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "cli/ceiling.h"
#include "cli/fit.h"
#include "memory/bus_error.h"
#include "report/folder.h"
#include "report/result.h"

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

static bool check_launch(const struct rank *rank, struct error *error) {
  const struct arguments *arguments = rank->arguments;
  const char *tasks = getenv("SLURM_STEP_NUM_TASKS");
  if (!comm_launched() && tasks && strtol(tasks, NULL, 10) > 1)
    return fail_input(
        error, "srun started %.20s tasks that MPI cannot join into one job; use srun --mpi=pmix",
        tasks);
  if (arguments->ranks && arguments->ranks != rank->comm.ranks)
    return fail_input(error,
                      "--ranks is %d, but the launcher started %d that can reach each other; leave "
                      "--ranks out under mpirun, "
                      "and use the mpirun of the MPI that trainmem was built with",
                      arguments->ranks, rank->comm.ranks);
  if (arguments->flags & FLAG_MPI_ARGS && !(arguments->flags & FLAG_SUPERVISED))
    return fail_input(
        error,
        "--mpi-args applies only when trainmem starts MPI itself: give --ranks, and no launcher");
  return true;
}

/* Paths are left out, since hosts may mount one folder in different places. */
uint64_t rank_fingerprint(const struct job *job) {
  static const char *const local[] = {"scenario.model",
                                      "scenario.weights",
                                      "scenario.data.path",
                                      "scenario.isa",
                                      "scenario.memory.edac",
                                      "faults.sources",
                                      "machine",
                                      "warnings"};
  json_t *description = job_describe(job);
  for (size_t i = 0; i < COUNT_OF(local); i++)
    json_put(description, local[i], json_null());
  for (size_t i = 0; i < job->source_count; i++) {
    json_t *fault = json_array_get(json_at(description, "scenario.faults"), i);
    json_put(fault, "table", json_hex(source_hash(&job->sources[i])));
    json_put(fault, "replay", json_null());
    json_put(fault, "log", json_null());
  }
  char *text = json_dumps(description, 0);
  uint64_t hash = text ? hash_bytes(text, strlen(text)) : 0;
  free(text);
  json_decref(description);
  return hash;
}

static bool check_alike(struct rank *rank, struct error *error) {
  struct {
    uint64_t fingerprint;
    char kernel[32];
  } mine = {rank_fingerprint(&rank->job), ""}, first;
  text_format(mine.kernel, sizeof mine.kernel, "%s",
              rank->job.backend == &backend_real ? real_blas_kernel() : "");
  first = mine;
  comm_broadcast(&rank->comm, &first, sizeof first, 0);
  if (first.fingerprint != mine.fingerprint)
    return fail_input(error,
                      "rank %d has another scenario, model or token file than rank 0; give every "
                      "host the same files",
                      rank->comm.rank);
  return strcmp(first.kernel, mine.kernel) == 0 ||
         fail_input(error,
                    "OpenBLAS runs its %s kernel on rank 0 and its %s kernel on rank %d, and they "
                    "round differently; "
                    "export OPENBLAS_CORETYPE to all ranks with one that all can run",
                    first.kernel, mine.kernel, rank->comm.rank);
}

/* Everything that can be refused without allocating or writing. */
static bool prepare(struct rank *rank, struct error *error) {
  const struct arguments *arguments = rank->arguments;
  struct comm *comm = &rank->comm;
  bool ok = check_launch(rank, error) &&
            scenario_load(&rank->scenario, arguments->subject, arguments->overrides,
                          arguments->override_count, error);
  if (!comm_agree(comm, ok, error) || !site_discover(&rank->site, comm, error))
    return false;
  comm_set_timeout(comm, max_u64(START_TIMEOUT_NS, rank->scenario.timeout_ns));
  if (!comm_agree(comm, job_prepare(&rank->job, &rank->scenario, &rank->site, error), error))
    return false;
  ok = check_alike(rank, error) &&
       (comm->rank > 0 || (job_check_tokens(&rank->job, error) && fit_check(&rank->job, error) &&
                           rank->mission->check(arguments, &rank->job, error)));
  return comm_agree(comm, ok, error);
}

static void warn_about_site(struct rank *rank) {
  struct job *job = &rank->job;
  const struct site *site = &rank->site;
  uint64_t state_bytes = 0;
  for (int other = 0; other < site->ranks; other++)
    state_bytes += site->host_of[other] == 0 ? engine_budget(job, other).state_bytes : 0;
  if (state_bytes < 4 * site->hosts[0].facts.cache_bytes)
    job_warn(job,
             "the state (%s) is under 4 times the cache (%s), so bandwidth is partly the cache's; "
             "for DRAM's, use fit=4GiB or a larger model",
             show_size(state_bytes).text, show_size(site->hosts[0].facts.cache_bytes).text);
  if (site->crowded)
    job_warn(job,
             "there are more ranks than cores, so times and bandwidth include waiting for one");
  if (job->backend == &backend_real && isa_available(ISA_AVX2) &&
      strcmp(real_blas_kernel(), "Prescott") == 0)
    job_warn(job, "OpenBLAS does not know this processor and runs its slowest kernel; try "
                  "OPENBLAS_CORETYPE=Haswell");
}

static bool allocate(struct rank *rank, struct error *error) {
  size_t ranks = (size_t)rank->comm.ranks;
  rank->ticks = calloc(ranks, sizeof *rank->ticks);
  rank->timings = calloc(ranks, sizeof *rank->timings);
  rank->run.ranks = calloc(ranks, sizeof *rank->run.ranks);
  rank->events = aligned_alloc(_Alignof(struct message),
                               sizeof *rank->events + MONITOR_MAX_EVENTS * sizeof(struct event));
  if (!rank->ticks || !rank->timings || !rank->run.ranks || !rank->events)
    return fail_memory(error);
  *rank->events = (struct message){0};
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    if (!extents_list(&rank->extents[region], &rank->job.partition, rank->comm.rank, region, error))
      return false;
  rank->state = (struct state){&rank->job.model, &rank->engine.memory, &rank->comm,
                               &rank->extents[REGION_MASTER]};
  rank->monitor = (struct monitor){.ledger = &rank->ledger,
                                   .comm = &rank->comm,
                                   .extents = rank->extents,
                                   .record = &rank->record,
                                   .events = (struct event *)rank->events->payload};
  engine_carve(&rank->engine, &rank->job, rank->comm.rank, &rank->comm, &rank->arena);
  return arena_map(&rank->arena, rank->scenario.huge_pages, error);
}

bool rank_reset(struct rank *rank, struct error *error) {
  struct comm *comm = &rank->comm;
  struct engine *engine = &rank->engine;
  bool ok = loader_stop(&engine->loader) || fail_system(error, "reads of the token file are stuck");
  if (ok)
    arena_clear(&rank->arena);
  if (!comm_agree(comm, ok, error))
    return false;
  engine_carve(engine, &rank->job, comm->rank, comm, &rank->arena);
  engine->memory.listener = monitor_listener(&rank->monitor);
  bus_error_watch(&engine->memory);
  rank->ledger.origin_ns = clock_now_ns();
  comm->step = comm->attempt = 0;
  ok = state_initialise(&rank->state, &rank->job.weights, rank->scenario.seed,
                        rank->job.backend->has_loss, error) &&
       loader_start(&engine->loader, error);
  if (!comm_agree(comm, ok, error))
    return false;
  redundancy_fill(&engine->redundancy);
  memset(comm->sent_messages, 0, sizeof comm->sent_messages);
  memset(comm->sent_bytes, 0, sizeof comm->sent_bytes);
  ok = engine->memory.damage.count == 0 ||
       fail_system(
           error,
           "rank %d on %s found its memory damaged before the first step: suspect the hardware",
           comm->rank, rank->record.host.name);
  return comm_agree(comm, ok, error);
}

struct injector_options rank_faults(struct rank *rank) {
  return (struct injector_options){.sources = rank->job.sources,
                                   .source_count = rank->job.source_count,
                                   .seed = rank->scenario.seed,
                                   .steps = rank->scenario.steps,
                                   .partition = &rank->job.partition,
                                   .dram = &rank->job.dram,
                                   .extents = rank->extents,
                                   .comm = &rank->comm,
                                   .memory = &rank->engine.memory,
                                   .ledger = &rank->ledger};
}

static bool make_state(struct rank *rank, struct error *error) {
  const struct site *site = &rank->site;
  struct comm *comm = &rank->comm;
  struct rank_record *record = &rank->record;
  struct budget budget = engine_budget(&rank->job, comm->rank);
  *record = (struct rank_record){.host = site->hosts[site->host_of[comm->rank]].facts,
                                 .host_index = site->host_of[comm->rank],
                                 .place = grid_place(&rank->job.partition.shards.grid, comm->rank),
                                 .planned_bytes = budget.total_bytes,
                                 .ceiling_gbps = NAN,
                                 .state_bytes = budget.state_bytes};
  record->bound =
      rank->scenario.bind && !site->crowded && host_bind(site->sharer_index, site->sharers);
  bool first_on_host = true;
  for (int other = 0; other < comm->rank; other++)
    first_on_host &= site->host_of[other] != record->host_index;
  bool ok =
      (!rank->mission->timed || ceiling_measure(&rank->job, comm, &record->ceiling_gbps, error)) &&
      allocate(rank, error) &&
      (!first_on_host || edac_open(&rank->edac, rank->scenario.edac.text, error));
  ok = comm_agree(comm, ok, error) && rank_reset(rank, error);
  record->huge_page_bytes = host_huge_page_bytes();
  return ok;
}

static bool claim_folder(struct rank *rank, struct error *error) {
  struct comm *comm = &rank->comm;
  rank->folder = path_join("", rank->arguments->out);
  rank->claimed = comm_agree(comm, comm->rank > 0 || rank->mission->claim(rank, error), error) &&
                  comm_broadcast(comm, &rank->folder, sizeof rank->folder, 0);
  if (rank->claimed && comm->rank == 0) {
    if (rank->mission->timed)
      warn_about_site(rank);
    rank->run.setting = job_describe(&rank->job);
    console_started(&rank->console, rank->folder.text);
  }
  return rank->claimed;
}

/* Rank 0's last job. A result that could not be saved is still shown. */
static int conclude(struct rank *rank) {
  const char *folder = rank->folder.text;
  struct error error;
  json_t *result = rank->mission->finish(rank);
  bool saved = json_publish(path_join(folder, RESULT_FILE).text, result, &error);
  if (!saved && rank->run.ending != ENDING_FAILED)
    result_set_failure(result, &error);
  int code = console_result(&rank->console, result, folder);
  if (!saved && rank->console.relayed)
    console_error(&rank->console, rank->run.ending == ENDING_FAILED ? &rank->run.error : &error);
  json_decref(result);
  return code;
}

/* The ranks can no longer talk, so whichever notices must say why the run ended. */
static int abandon(struct rank *rank) {
  struct error reason = rank->comm.error;
  int silent = rank->comm.silent_rank;
  if (silent >= 0 && silent < rank->site.ranks && rank->site.host_count > 0)
    error_prefix(&reason, "on %s, ", rank->site.hosts[rank->site.host_of[silent]].facts.name);
  if (rank->claimed)
    json_decref(folder_abandon(rank->folder.text, &reason));
  int code = console_error(&rank->console, &reason);
  fflush(stdout);
  return code;
}

static void release(struct rank *rank) {
  injector_close(&rank->injector);
  ledger_close(&rank->ledger);
  json_log_close(&rank->steps_log);
  json_log_close(&rank->events_log);
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    extents_free(&rank->extents[region]);
  edac_close(&rank->edac);
  bus_error_watch(NULL);
  if (loader_stop(&rank->engine.loader))
    arena_unmap(&rank->arena);
  job_free(&rank->job);
  site_free(&rank->site);
  scenario_free(&rank->scenario);
  json_decref(rank->run.setting);
  free(rank->run.ranks);
  free(rank->events);
  free(rank->ticks);
  free(rank->timings);
}

/* Under the supervisor the code travels in a message or in the result, and mpirun stays quiet. */
static int leave(struct comm *comm, const struct console *console, int code) {
  fflush(stdout);
  comm_close(comm, code);
  return console->relayed ? CODE_OK : code;
}

int rank_refuse(const struct arguments *arguments, const struct error *error) {
  struct console console = console_for(arguments);
  struct comm comm;
  struct error ignored;
  if (!comm_open(&comm, START_TIMEOUT_NS, &ignored))
    return console_error(&console, error);
  return leave(&comm, &console, comm.rank == 0 ? console_error(&console, error) : CODE_OK);
}

static int run_rank(struct rank *rank) {
  struct error error;
  if (!comm_open(&rank->comm, START_TIMEOUT_NS, &error))
    return console_error(&rank->console, &error);
  if (prepare(rank, &error) && make_state(rank, &error) && claim_folder(rank, &error))
    rank->mission->work(rank);
  comm_set_timeout(&rank->comm, max_u64(START_TIMEOUT_NS, rank->scenario.timeout_ns));
  comm_leave(&rank->comm);
  int code = CODE_OK;
  if (!comm_ok(&rank->comm))
    code = abandon(rank);
  else if (rank->comm.rank == 0)
    code = rank->claimed ? conclude(rank) : console_error(&rank->console, &error);
  return leave(&rank->comm, &rank->console, code);
}

int rank_main(const struct arguments *arguments, const struct mission *mission) {
  struct console console = console_for(arguments);
  struct rank *rank = calloc(1, sizeof *rank);
  if (!rank)
    return console_error(&console, &(struct error){CODE_SYSTEM, "out of memory"});
  rank->arguments = arguments;
  rank->mission = mission;
  rank->console = console;
  catch_signals();
  int code = run_rank(rank);
  release(rank);
  free(rank);
  return code;
}
