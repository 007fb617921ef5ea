/* On each host the first rank chases at random, while the others run a plain kernel at a set pace.
 */
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/median.h"
#include "base/numbers.h"
#include "memory/host/bandwidth_check.h"
#include "report/text/summary_probe.h"
#include "run/job/kernel_timer.h"
#include "tools/probe/probe.h"

/* A paced load comes in bursts of a microsecond or so. */
enum { BURST_BYTES = 32 << 10, LOOK_UP_NS = 200000 };

struct level {
  double offered_gbps; /* by the host: 0 for none, and infinity for all that it can */
  struct lap load;
  double trials_ns[PROBE_MOST_TRIALS];
};

struct bench {
  struct probe *probe;
  struct kernel_timer laps;
  struct level *levels;
  bool chases;
  struct chase chase;
  struct plain_flow flow;
};

/* Loads until all ranks have joined the reduction, which a chaser does once it has its figure. */
static struct lap load_until_chased(struct bench *bench, double gbps) {
  struct comm *comm = bench->probe->comm;
  struct request request = {0};
  uint64_t nothing = 0;
  comm_start_allreduce(comm, &request, &nothing, 1, REDUCE_MAX);
  struct lap lap = {.start_ns = clock_now_ns()};
  lap.end_ns = lap.start_ns;
  do {
    for (uint64_t look_ns = lap.end_ns + LOOK_UP_NS; lap.end_ns < look_ns;) {
      if (isinf(gbps))
        lap.bytes += plain_advance(&bench->flow, KERNEL_TIMER_SLICE_BYTES);
      else if ((double)lap.bytes <= gbps * (double)(lap.end_ns - lap.start_ns))
        lap.bytes += plain_advance(&bench->flow, BURST_BYTES);
      lap.end_ns = clock_now_ns();
    }
    comm_poll(comm);
  } while (!comm_test(comm, &request) && comm_ok(comm));
  return lap;
}

/* Adds the host's load to the level's. Returns the latency, on a rank that chases. */
static double run_trial(struct bench *bench, struct level *level) {
  struct probe *probe = bench->probe;
  struct lap lap = {0};
  uint64_t nothing = 0;
  double ns = NAN;
  if (!comm_barrier(probe->comm))
    return ns;
  if (bench->chases) {
    chase_time(&bench->chase, 0, NS_PER_MS,
               comm_keepalive(probe->comm)); /* while the load begins */
    ns = chase_time(&bench->chase, 0, probe->settings.trial_ns, comm_keepalive(probe->comm));
  }
  if (bench->chases || level->offered_gbps == 0)
    comm_allreduce(probe->comm, &nothing, 1, REDUCE_MAX);
  else
    lap = load_until_chased(bench, level->offered_gbps / (probe_host(probe)->ranks - 1));
  kernel_timer_share(&bench->laps, lap);
  lap_append(&level->load, bench->laps.hosts[probe->site.host_of[probe->comm->rank]]);
  return ns;
}

/* The levels take turns, so that a disturbance spoils one trial of several, and not all of one. */
static void run_levels(struct bench *bench) {
  const struct probe_settings *settings = &bench->probe->settings;
  struct level most = {.offered_gbps = INFINITY};
  for (uint64_t trial = 0; trial < settings->trials; trial++)
    run_trial(bench, &most);
  for (uint64_t i = 1; i < settings->levels; i++)
    bench->levels[i].offered_gbps = lap_gbps(most.load) * (double)i / (double)settings->levels;
  bench->levels[settings->levels].offered_gbps = INFINITY;
  for (uint64_t trial = 0; trial < settings->trials; trial++)
    for (uint64_t i = 0; i <= settings->levels; i++)
      bench->levels[i].trials_ns[trial] = run_trial(bench, &bench->levels[i]);
}

static bool verify(struct bench *bench, struct error *error) {
  bool ok = bench->chases ? chase_verify(&bench->chase, error)
                          : plain_verify(&bench->flow, comm_keepalive(bench->probe->comm), error);
  return probe_vouch(bench->probe, ok, error);
}

static json_t *describe_level(struct level *level, uint64_t trials) {
  return json_pack("{so so so}", "offered_gbps", json_figure(level->offered_gbps), "load_gbps",
                   json_figure(level->load.bytes ? lap_gbps(level->load) : 0), "latency_ns",
                   json_figure(median_sort(level->trials_ns, trials)));
}

static bool conclude(struct bench *bench, struct error *error) {
  struct probe *probe = bench->probe;
  json_t *points = json_array();
  for (uint64_t i = 0; i <= probe->settings.levels; i++)
    json_array_append_new(points, describe_level(&bench->levels[i], probe->settings.trials));
  const json_t *full = json_array_get(points, probe->settings.levels);
  json_t *summary =
      json_pack("{sO sO sO}", "idle_ns", json_at(json_array_get(points, 0), "latency_ns"),
                "loaded_ns", json_at(full, "latency_ns"), "load_gbps", json_at(full, "load_gbps"));
  json_t *detail = json_copy(summary);
  json_put(detail, "bytes", json_count(probe_largest_bytes(probe)));
  json_put(detail, "points", points);
  probe_warn_if_cached(probe, true);
  return probe_compare_hosts(probe, json_figure_at(summary, "loaded_ns"), summary, detail, error);
}

static void start(struct bench *bench, void *buffer) {
  struct probe *probe = bench->probe;
  uint64_t bytes = probe_largest_bytes(probe);
  enum plain_kind kind = probe->settings.kernel;
  if (bench->chases) {
    bench->chase = probe_start_chase(probe, CHASE_RANDOM, buffer, bytes);
    return;
  }
  /* Past the cache, a write moves no more than is counted. */
  bench->flow =
      plain_flow_over(probe->isa, kind, plain_can_bypass(probe->isa, kind), buffer, bytes);
  plain_prepare(&bench->flow, comm_keepalive(probe->comm));
}

static bool measure(struct probe *probe, struct error *error) {
  struct arena arena = {0};
  struct bench bench = {.probe = probe,
                        .levels = calloc(probe->settings.levels + 1, sizeof *bench.levels),
                        .chases = probe_place_in_host(probe) == 0};
  arena_take(&arena, probe_largest_bytes(probe), 1);
  bool ok = comm_agree(probe->comm, bench.levels || fail_memory(error), error) && bench.levels &&
            kernel_timer_open(&bench.laps, &probe->site, probe->comm, error) &&
            probe_map(probe, &arena, probe->settings.huge_pages, error);
  if (ok) {
    start(&bench, arena_take(&arena, probe_largest_bytes(probe), 1));
    run_levels(&bench);
  }
  ok = ok && verify(&bench, error) && conclude(&bench, error);
  arena_unmap(&arena);
  kernel_timer_close(&bench.laps);
  free(bench.levels);
  return ok;
}

static bool check(const struct probe *probe, struct error *error) {
  for (int host = 0; host < probe->site.host_count; host++)
    if (probe->site.hosts[host].ranks < 2)
      return fail_input(error,
                        "`probe loaded` needs 2 or more ranks on each host, one to chase and the "
                        "rest to load, but %s has 1",
                        probe->site.hosts[host].facts.name);
  return true;
}

const struct probe_kind probe_loaded = {
    .help = "The latency of one rank's random chase, against the bandwidth that the others take.",
    .least_ranks = 2,
    .most_usual_ranks = INT32_MAX,
    .unit_bytes = KIB,
    .least_bytes = 4 * KIB,
    .most_bytes = GIB * GIB,
    .usual_bytes = probe_beyond_caches_bytes,
    .rank_bytes = probe_bytes_for_each,
    .check = check,
    .measure = measure,
    .show = probes_show_loaded,
};
