#include "run/rank/async_step.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "comm/transport/gpu_transport.h"
#include "memory/sigbus.h"
#include "run/job/bandwidth_ceiling.h"
#include "run/job/fit.h"
#include "run/job/job_gpu.h"
#include "run/job/job_memory.h"
#include "run/job/job_tiers.h"
#include "run/launch/mpirun.h"
#include "run/rank/memory_counters.h"
#include "run/scenario/resume.h"
#include "run/scenario/run_identity.h"

/* Paths are left out, since hosts may mount one folder in different places. */
static uint64_t fingerprint_of(const struct job *job) {
  static const char *const local[] = {"scenario.model",
                                      "scenario.weights",
                                      "scenario.data.path",
                                      "scenario.isa",
                                      "scenario.memory.edac",
                                      "faults.sources",
                                      "tiers",
                                      "machine",
                                      "warnings"};
  json_t *description = job_describe(job);
  for (size_t i = 0; i < COUNT_OF(local); i++)
    json_put(description, local[i], json_null());
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    if (job->scenario->tiers[region].kind == TIER_FILE)
      json_put(json_at(description, "scenario.memory.place"), region_names[region],
               json_text(tier_kind_names[TIER_FILE]));
  for (size_t i = 0; i < job->source_count; i++) {
    json_t *fault = json_array_get(json_at(description, "scenario.faults"), i);
    json_put(fault, "table", json_hex(source_hash(&job->sources[i])));
    json_put(fault, "replay", json_null());
    json_put(fault, "log", json_null());
  }
  uint64_t hash = json_hash(description);
  json_decref(description);
  return hash;
}

static bool check_alike(struct rank *rank, struct error *error) {
  struct {
    uint64_t fingerprint;
    char kernel[32];
  } mine = {fingerprint_of(&rank->job), ""}, first;
  text_format(mine.kernel, sizeof mine.kernel, "%s",
              rank->job.backend == &backend_real ? real_blas_kernel() : "");
  first = mine;
  comm_broadcast(&rank->world, &first, sizeof first, 0);
  if (first.fingerprint != mine.fingerprint)
    return fail_input(error,
                      "rank %d has another scenario, model or token file than rank 0; give every "
                      "host the same files",
                      rank->world.rank);
  const char *earlier = json_text_at(rank->run.history.identity, "blas_kernel");
  if (earlier[0] && mine.kernel[0] && strcmp(earlier, mine.kernel) != 0)
    return fail_input(error,
                      "--resume: the run used OpenBLAS's %s kernel, and rank %d has %s, which "
                      "rounds differently; export OPENBLAS_CORETYPE=%s to all ranks",
                      earlier, rank->world.rank, mine.kernel, earlier);
  return strcmp(first.kernel, mine.kernel) == 0 ||
         fail_input(error,
                    "OpenBLAS runs its %s kernel on rank 0 and its %s kernel on rank %d, and they "
                    "round differently; "
                    "export OPENBLAS_CORETYPE to all ranks with one that all can run",
                    first.kernel, mine.kernel, rank->world.rank);
}

static void warn_about_site(struct rank *rank) {
  struct job *job = &rank->job;
  const struct site *site = &rank->site;
  bool kills = job_has_fault(job, FAULT_KILL) || job_has_fault(job, FAULT_HANG);
  if (!rank->console.relayed && (rank->world.ranks > 1 || kills))
    job_warn(job, "there is no supervisor to relaunch the job if a rank dies; let `trainmem run "
                  "--ranks N` start MPI, with --mpi-args for the hosts");
  job->early_warnings = json_array_size(job->warnings); /* the rest only qualify the figures */
  uint64_t state_bytes = 0;
  for (int other = 0; other < site->ranks - (int)rank->scenario.spares; other++)
    state_bytes += site->host_of[other] == 0 ? engine_budget(job, other).state_bytes : 0;
  if (job_is_on_gpu(job) && state_bytes < (uint64_t)site->hosts[0].ranks * GIB)
    job_warn(job,
             "the state (%s) is under 1 GiB a rank, so the bandwidth is that of launching kernels; "
             "for the GPU's, use fit=50%% or a larger model",
             show_size(state_bytes).text);
  else if (state_bytes < 4 * site->hosts[0].facts.cache_bytes)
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

static bool site_has_host(const struct site *site, const char *name) {
  for (int host = 0; host < site->host_count; host++)
    if (strcmp(site->hosts[host].facts.name, name) == 0)
      return true;
  return false;
}

/* An `ok` must mean that the host went through the whole burn-in. So on --resume no host may join,
 * and one that is missing counts as dead. In a relaunch the supervisor has seen to both. */
static bool check_same_hosts(struct rank *rank, struct error *error) {
  struct run_history *history = &rank->run.history;
  const struct site *site = &rank->site;
  bool by_hand = history->identity && !(rank->arguments->flags & FLAG_RELAUNCH);
  if (!by_hand || rank->scenario.layout != LAYOUT_PER_HOST || history->state.completed)
    return true;
  size_t known = history->host_count;
  for (size_t i = 0; i < known; i++)
    history->hosts[i].dead |= !site_has_host(site, history->hosts[i].name);
  for (int host = 0; host < site->host_count; host++) {
    const char *name = site->hosts[host].facts.name;
    if (run_history_host(history, name) >= (int)known)
      return fail_input(
          error,
          "--resume: %s was not among the hosts of this burn-in, such as %s; give --ranks and "
          "--mpi-args for those, or name another folder",
          name, history->hosts[0].name);
  }
  return true;
}

/* Rank 0 reads the books, and all keep them. */
static bool open_books(struct rank *rank, struct error *error) {
  struct comm *world = &rank->world;
  struct run_history *history = &rank->run.history;
  if (!comm_agree(world, world->rank > 0 || resume_read(rank->arguments, history, error), error))
    return false;
  json_t *shared = history->identity ? run_history_to_json(history) : NULL;
  bool ok = comm_broadcast_json(world, &shared, 0) &&
            (!shared || run_history_from_json(history, shared, error));
  json_decref(shared);
  ok = ok && check_same_hosts(rank, error);
  for (int host = 0; ok && host < rank->site.host_count; host++) {
    int index = run_history_host(history, rank->site.hosts[host].facts.name);
    ok = index >= 0 || fail_memory(error);
    if (ok && history->hosts[index].dead) { /* it is back, but that does not make it sound */
      history->hosts[index].dead = false;
      history->hosts[index].lost_ranks = max_u64(1, history->hosts[index].lost_ranks);
    }
  }
  return comm_agree(world, ok, error);
}

static bool find_gpus(struct rank *rank, struct error *error) {
  if (rank->scenario.device != DEVICE_CUDA ||
      site_find_gpus(&rank->site, &rank->world, (int)rank->scenario.spares, error))
    return true;
  scenario_blame(&rank->scenario, "device", error);
  return false;
}

bool setup_job(struct rank *rank, struct error *error) {
  const struct arguments *arguments = rank->arguments;
  struct scenario *scenario = &rank->scenario;
  struct comm *world = &rank->world;
  bool ok = mpirun_check_launch(arguments, world->ranks, error);
  if (ok && world->rank == 0)
    ok = rank->run_kind->check_folder(arguments, error) &&
         (!arguments->out[0] || rank_own_folder(rank, error));
  if (!comm_agree(world, ok, error))
    return false;
  ok = resume_load_scenario(scenario, arguments, error) && job_gpu_check(scenario, error) &&
       job_check_edac(scenario, error);
  scenario->is_campaign = rank->run_kind == &run_kind_campaign;
  if (ok)
    tiers_sweep(scenario);
  if (!comm_agree(world, ok, error) ||
      !site_discover(&rank->site, world, (int)scenario->spares, error) || !find_gpus(rank, error) ||
      !open_books(rank, error))
    return false;
  comm_set_timeout(world, max_u64(START_TIMEOUT_NS, scenario->timeout_ns));
  rank->asked = scenario_echo(scenario);
  ok = run_identity_adopt(scenario, &rank->run.history, error) &&
       job_prepare(&rank->job, scenario, &rank->site, error);
  if (!comm_agree(world, ok, error))
    return false;
  ok = check_alike(rank, error) &&
       (!site_is_first_on_host(&rank->site, world->rank) ||
        tiers_check(&rank->job, rank->site.host_of[world->rank], error)) &&
       (world->rank > 0 ||
        (job_check_tokens(&rank->job, error) && fit_check(&rank->job, error) &&
         rank->run_kind->check(arguments, &rank->job, &rank->run.history, error) &&
         job_check_spares(scenario, world, error)));
  if (!comm_agree(world, ok, error))
    return false;
  if (rank->run_kind->timed)
    warn_about_site(rank);
  rank->run.setting = job_describe(&rank->job);
  json_put(rank->run.setting, "supervised", json_boolean(rank->console.relayed));
  struct job_memory memory = job_memory(&rank->job);
  job_memory_put(rank->run.setting, &memory);
  return true;
}

/* A relaunch on the same hosts keeps the figures that it has, and so is not slowed by measuring. */
static bool measure_ceilings(struct rank *rank, struct error *error) {
  const struct site *site = &rank->site;
  struct run_history *history = &rank->run.history;
  bool known = rank->arguments->flags & FLAG_RELAUNCH;
  for (int host = 0; host < site->host_count; host++) {
    const struct host_record *record =
        &history->hosts[run_history_host(history, site->hosts[host].facts.name)];
    known &= record->ceiling_gbps > 0 &&
             (record->ranks == site->hosts[host].ranks || rank->scenario.spares);
  }
  if (known || !rank->run_kind->timed)
    return true;
  double mine = NAN;
  double *all = calloc((size_t)site->ranks, sizeof *all);
  bool ok = comm_agree(&rank->world, all || fail_memory(error), error) && all &&
            ceiling_measure(&rank->job, rank->mappings.arenas.gpu, &rank->world, &mine, error) &&
            comm_allgather(&rank->world, &mine, all, sizeof mine);
  for (int other = 0; ok && other < site->ranks; other++)
    if (all[other] > 0)
      history->hosts[run_history_host(history, site->hosts[site->host_of[other]].facts.name)]
          .ceiling_gbps = all[other];
  free(all);
  return ok;
}

static bool allocate(struct rank *rank, struct error *error) {
  struct run_record *run = &rank->run;
  size_t ranks = (size_t)rank->world.ranks - rank->scenario.spares;

  run->rank_count = (int)ranks;
  run->per_host = job_is_per_host(&rank->job);
  run->slow_below = rank->scenario.slow_below;
  run->ranks = calloc(ranks, sizeof *run->ranks);
  run->counters = calloc(ranks, sizeof *run->counters);
  rank->statuses = calloc(ranks, sizeof *rank->statuses);
  rank->timings = calloc(ranks, sizeof *rank->timings);
  rank->events = aligned_alloc(_Alignof(struct message),
                               sizeof *rank->events + MONITOR_MAX_EVENTS * sizeof(struct event));
  if (!rank->statuses || !rank->timings || !run->ranks || !run->counters || !rank->events ||
      !drift_open(rank))
    return fail_memory(error);
  *rank->events = (struct message){0};

  return true;
}

static void allocate_engine(struct rank *rank) {
  engine_restate(&rank->engine, 0);
  mappings_clear(&rank->mappings);
  engine_allocate(&rank->engine, &rank->job, rank->comm->rank, rank->comm, &rank->mappings.arenas);
  engine_restate(&rank->engine, 0);
  rank->comm->link = rank->scenario.link;
  rank->world.on_poll = engine_serve;
  rank->world.poll_context = &rank->engine;
  rank->engine.memory.listener = monitor_listener(&rank->monitor);
  sigbus_watch(&rank->engine.memory);
}

bool setup_seat(struct rank *rank, struct error *error) {
  struct budget budget = engine_budget(&rank->job, rank->comm->rank);
  struct rank_record *record = &rank->record;
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    if (!extents_list(&rank->extents[region], &rank->job.partition, rank->comm->rank, region,
                      error))
      return false;
  const struct shard_map *shards = &rank->job.partition.shards;
  const struct extents *owned = &rank->extents[REGION_MASTER];
  rank->state = (struct state){&rank->job.model,
                               &rank->engine.memory,
                               rank->comm,
                               owned,
                               extents_from(owned, shards_saved_from(shards, rank->comm->rank)),
                               shards->owned_regions,
                               false};
  rank->monitor = (struct monitor){.ledger = &rank->ledger,
                                   .memory = &rank->engine.memory,
                                   .extents = rank->extents,
                                   .record = record,
                                   .counters = &rank->counters,
                                   .events = (struct event *)rank->events->payload};
  allocate_engine(rank);
  gauges_open(rank);
  rank->mappings.gpu.counts = (struct gpu_counts){0};
  record->host_index = run_history_host(&rank->run.history, record->host.name);
  record->place = mesh_place(&rank->job.partition.shards.mesh, rank->comm->rank);
  record->planned_bytes = budget.total_bytes;
  record->directory_bytes = budget.directory_bytes;
  record->state_bytes =
      job_is_on_gpu(&rank->job) ? 0 : budget.state_bytes; /* in the host's memory */
  record->scrub_pass_bytes = rank->engine.scrubber.total_bytes;
  return true;
}

bool setup_connect(struct rank *rank) {
  bool ok = mappings_connect(&rank->mappings, &rank->job, rank->comm);
  if (job_is_on_gpu(&rank->job))
    json_put(rank->run.setting, "gpu.transport", json_text(wire_name(rank->comm)));
  return ok;
}

bool setup_memory(struct rank *rank, struct error *error) {
  const struct site *site = &rank->site;
  struct comm *world = &rank->world;
  int spares = (int)rank->scenario.spares;
  bool spare = world->rank >= world->ranks - spares;
  bool first_on_host = !spare && site_is_first_on_host(site, world->rank);
  rank->record.host = site->hosts[site->host_of[world->rank]].facts;
  rank->record.bound = !spare && rank->scenario.bind && site_bind(site, world->rank);
  rank->hollow = spare;
  rank->comm = job_is_per_host(&rank->job) ? &rank->team : world;
  if (!mappings_open_gpu(&rank->mappings, &rank->job, world, error) ||
      !measure_ceilings(rank, error) ||
      (rank->comm != world && !comm_split(world, rank->job.members, rank->comm)))
    return false;
  if (!comm_agree(world, allocate(rank, error), error) ||
      !mappings_map(&rank->mappings, &rank->job, world, error))
    return false;
  bool ok = (spare || setup_seat(rank, error)) &&
            (!first_on_host || edac_open(&rank->edac, rank->scenario.edac.text, error));
  return comm_agree(world, ok, error) && (!spares || comm_reserve(world, spares)) &&
         (spare || setup_connect(rank));
}

bool setup_reset(struct rank *rank, struct error *error) {
  struct comm *comm = rank->comm;
  struct engine *engine = &rank->engine;
  bool ok = loader_stop(&engine->loader) || fail_system(error, "reads of the token file are stuck");
  if (!comm_agree(&rank->world, ok, error))
    return false;
  allocate_engine(rank);
  memory_set_paced(&engine->memory, false); /* filling is no part of the run */
  comm->step = comm->attempt = 0;
  drift_forget(rank);
  ok = state_initialise(&rank->state, &rank->job.weights, rank->scenario.seed,
                        rank->job.backend->has_loss, error) &&
       loader_start(&engine->loader, 1, error);
  if (!comm_agree(&rank->world, ok, error))
    return false;
  redundancy_fill(&engine->redundancy);
  memory_set_paced(&engine->memory, true);
  memset(comm->sent_messages, 0, sizeof comm->sent_messages);
  memset(comm->sent_bytes, 0, sizeof comm->sent_bytes);
  memset(rank->run.counters, 0, (size_t)rank->run.rank_count * sizeof *rank->run.counters);
  rank->counters = (struct counters){0};
  rank->mappings.gpu.counts = (struct gpu_counts){0};
  rank->ledger.counts = (struct fault_counts){0};
  rank->ledger.struck = 0;
  ok = engine->memory.damage.count == 0 ||
       fail_system(
           error,
           "rank %d on %s found its memory damaged before the first step: suspect the hardware",
           rank->world.rank, rank->record.host.name);
  return comm_agree(&rank->world, ok, error);
}

void setup_clock(struct rank *rank, uint64_t at_ns) {
  at_ns = rank->world.rank == 0 ? at_ns : 0;
  comm_allreduce(&rank->world, &at_ns, 1, REDUCE_MAX);
  stopwatch_start(&rank->engine.watch);
  perf_counters_take(&rank->misses, NULL);
  rank->ledger.origin_ns = rank->engine.watch.since_ns - at_ns;
  rank->run.history.origin_unix_s = clock_unix_s() - clock_seconds(at_ns);
}

struct injector_options setup_faults(struct rank *rank) {
  return (struct injector_options){.sources = rank->job.sources,
                                   .source_count = rank->job.source_count,
                                   .seed = rank->scenario.seed,
                                   .rank = rank_number(rank, rank->world.rank),
                                   .partition = &rank->job.partition,
                                   .dram = &rank->job.dram,
                                   .extents = rank->extents,
                                   .comm = rank->comm,
                                   .memory = &rank->engine.memory,
                                   .ledger = &rank->ledger,
                                   .board =
                                       rank->mappings.board.head ? &rank->mappings.board : NULL};
}
