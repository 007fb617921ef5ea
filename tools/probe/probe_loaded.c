/* `probe loaded` measures latency under load. On each host the first rank chases pointers at
 * random, while the other ranks run a bandwidth kernel at a set pace. */
#include <math.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/statistics.h"
#include "memory/host/bandwidth_kernels.h"
#include "report/text/summary.h"
#include "tools/probe/probe.h"

/* A paced load comes in bursts of a microsecond or so. */
enum { BURST_BYTES = 32 << 10, POLL_EVERY_NS = 200000 };

struct level {
  double offered_gbps; /* the load asked of a host: 0 for none, and infinity for its utmost */
  struct kernel_sample load;
  double samples_ns[PROBE_MAX_REPEATS];
};

struct bench {
  struct probe *probe;
  struct level levels[PROBE_MAX_LEVELS + 1];
  bool chases; /* this rank measures latency; otherwise it makes load */
  struct chase chase;
  struct bandwidth_loop loop;
};

/* Makes load until all ranks have joined an all-reduce, which a chasing rank does once it is done.
 */
static struct kernel_sample load_until_chased(struct bench *bench, double gbps) {
  struct comm *comm = bench->probe->comm;
  struct request request = {0};
  uint64_t nothing = 0;
  comm_start_allreduce(comm, &request, &nothing, 1, REDUCE_MAX);
  struct kernel_sample sample = {.start_ns = clock_now_ns()};
  sample.end_ns = sample.start_ns;
  do {
    for (uint64_t poll_ns = sample.end_ns + POLL_EVERY_NS; sample.end_ns < poll_ns;) {
      if (isinf(gbps))
        sample.bytes += bandwidth_advance(&bench->loop, KERNEL_TIMER_SLICE_BYTES);
      else if ((double)sample.bytes <= gbps * (double)(sample.end_ns - sample.start_ns))
        sample.bytes += bandwidth_advance(&bench->loop, BURST_BYTES);
      sample.end_ns = clock_now_ns();
    }
    comm_poll(comm);
  } while (!comm_test(comm, &request) && comm_ok(comm));
  return sample;
}

/* Collective. Adds the host's load to the level's. Returns the latency, on a rank that chases. */
static double run_repeat(struct bench *bench, struct level *level) {
  struct probe *probe = bench->probe;
  struct kernel_sample sample = {0};
  uint64_t nothing = 0;
  double ns = NAN;
  if (!comm_barrier(probe->comm))
    return ns;
  if (bench->chases) {
    chase_time(&bench->chase, 0, NS_PER_MS, comm_keepalive(probe->comm)); /* the load ramps up */
    ns = chase_time(&bench->chase, 0, probe->settings.repeat_ns, comm_keepalive(probe->comm));
  }
  if (bench->chases || level->offered_gbps == 0)
    comm_allreduce(probe->comm, &nothing, 1, REDUCE_MAX);
  else
    sample = load_until_chased(bench, level->offered_gbps / (probe_host(probe)->ranks - 1));
  struct kernel_sample host = kernel_timer_gather(&probe->timer, sample);
  kernel_sample_append(&level->load, host);
  return ns;
}

/* Collective. Finds the greatest load, and then measures even steps up to it. The levels take
 * turns, so that a disturbance affects one repeat of several levels and not all repeats of one. */
static void run_levels(struct bench *bench) {
  const struct probe_settings *settings = &bench->probe->settings;
  struct level most = {.offered_gbps = INFINITY};
  for (uint64_t repeat = 0; repeat < settings->repeats; repeat++)
    run_repeat(bench, &most);
  for (uint64_t i = 1; i < settings->levels; i++)
    bench->levels[i].offered_gbps =
        kernel_sample_gbps(most.load) * (double)i / (double)settings->levels;
  bench->levels[settings->levels].offered_gbps = INFINITY;
  for (uint64_t repeat = 0; repeat < settings->repeats; repeat++)
    for (uint64_t i = 0; i <= settings->levels; i++)
      bench->levels[i].samples_ns[repeat] = run_repeat(bench, &bench->levels[i]);
}

static json_t *describe_level(struct level *level, uint64_t count) {
  return json_pack("{so so so}", "offered_gbps", json_figure(level->offered_gbps), "load_gbps",
                   json_figure(level->load.bytes ? kernel_sample_gbps(level->load) : 0),
                   "latency_ns", json_figure(median_sort(level->samples_ns, count)));
}

static bool add_results(struct bench *bench, struct error *error) {
  struct probe *probe = bench->probe;
  json_t *points = json_array();
  for (uint64_t i = 0; i <= probe->settings.levels; i++)
    json_array_append_new(points, describe_level(&bench->levels[i], probe->settings.repeats));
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

static bool measure(struct probe *probe, struct error *error) {
  struct bench bench = {.probe = probe, .chases = probe_local_rank(probe) == 0};
  struct keepalive keepalive = comm_keepalive(probe->comm);
  enum bandwidth_kind kind = probe->settings.kernel;
  if (!probe_map_buffer(probe, probe->settings.huge_pages, error))
    return false;
  /* A non-temporal store fetches no line first, so it moves no more bytes than are counted. */
  bench.loop = bandwidth_loop_over(probe->isa, kind, bandwidth_can_bypass(probe->isa, kind),
                                   probe->arena.base, probe_largest_bytes(probe));
  if (bench.chases)
    bench.chase = probe_start_chase(probe, CHASE_RANDOM, probe_largest_bytes(probe));
  else
    bandwidth_prepare(&bench.loop, keepalive);
  run_levels(&bench);
  bool verified = bench.chases ? chase_verify(&bench.chase, error)
                               : bandwidth_verify(&bench.loop, keepalive, error);
  if (!probe_agree_verified(probe, verified, error))
    return false;
  return add_results(&bench, error);
}

static bool check(const struct probe *probe, struct error *error) {
  for (int host = 0; host < probe->cluster.host_count; host++)
    if (probe->cluster.hosts[host].ranks < 2)
      return fail_input(error,
                        "`probe loaded` needs 2 or more ranks on each host, one to chase and the "
                        "rest to load, but %s has 1",
                        probe->cluster.hosts[host].facts.name);
  return true;
}

const struct probe_kind probe_loaded = {
    .help = "The latency of one rank's random chase, against the bandwidth that the others take.",
    .least_ranks = 2,
    .most_default_ranks = INT32_MAX,
    .unit_bytes = KIB,
    .least_bytes = 4 * KIB,
    .most_bytes = GIB * GIB,
    .default_bytes = 256 * MIB,
    .overflows_caches = true,
    .check = check,
    .measure = measure,
    .show = summary_of_probe_loaded,
};
