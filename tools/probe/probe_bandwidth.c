/* `probe bandwidth` times STREAM-like kernels, by working set and by number of ranks. */
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "memory/host/bandwidth_kernels.h"
#include "report/text/summary.h"
#include "tools/probe/probe.h"

enum { MOST_RANK_COUNTS = 64 };

#define CONVENTION                                                                                 \
  "GB is 10^9 bytes. Each byte read and each byte written counts once; a line that the cache "     \
  "fetches before it takes a write does not count."

/* The rate over all repeats, and that of the best repeat. NaN for what was not measured. */
struct rate_pair {
  double gbps, best_gbps;
};

struct rates {
  struct rate_pair job, host;
};

struct point {
  uint64_t bytes;
  int active; /* how many ranks of each host do work */
  struct rates rates[BANDWIDTH_KINDS];
  double store_gbps[BANDWIDTH_KINDS][2]; /* the job's, with cached and with non-temporal stores */
};

double probe_bandwidth_theoretical_gbps(int64_t channels, double million_transfers_per_s,
                                        uint64_t channel_bits) {
  return channels > 0 ? (double)channels * million_transfers_per_s * (double)channel_bits / 8e3
                      : NAN;
}

bool probe_bandwidth_rank_is_active(int local_rank, int ranks, int active) {
  return (int64_t)local_rank * active % ranks < active;
}

int probe_bandwidth_saturation(const double *gbps, int count) {
  double highest = 0;
  for (int i = 0; i < count; i++)
    highest = fmax(highest, gbps[i]);
  for (int i = 0; i < count - 1; i++)
    if (gbps[i] >= 0.95 * highest)
      return i;
  return -1;
}

static double sum_of_hosts(const struct kernel_sample *samples, int hosts) {
  double gbps = 0;
  for (int host = 0; host < hosts; host++)
    gbps += kernel_sample_gbps(samples[host]);
  return gbps;
}

/* Collective. One untimed repeat comes first, to warm up. */
static struct rates time_repeats(struct probe *probe, struct bandwidth_loop *flow) {
  int hosts = probe->cluster.host_count;
  int ours = probe->cluster.host_of[probe->comm->rank];
  struct rates rates = {{0, 0}, {0, 0}};
  kernel_timer_run(&probe->timer, flow, probe->settings.repeat_ns);
  memset(probe->timer.totals, 0, (size_t)hosts * sizeof *probe->timer.totals);
  for (uint64_t repeat = 0; repeat < probe->settings.repeats; repeat++) {
    kernel_timer_run(&probe->timer, flow, probe->settings.repeat_ns);
    rates.job.best_gbps = fmax(rates.job.best_gbps, sum_of_hosts(probe->timer.hosts, hosts));
    rates.host.best_gbps = fmax(rates.host.best_gbps, kernel_sample_gbps(probe->timer.hosts[ours]));
  }
  rates.job.gbps = sum_of_hosts(probe->timer.totals, hosts);
  rates.host.gbps = kernel_sample_gbps(probe->timer.totals[ours]);
  return rates;
}

static bool measure_kernel(struct probe *probe, struct point *point, enum bandwidth_kind kind,
                           bool bypass, struct error *error) {
  bool active = probe_bandwidth_rank_is_active(probe_local_rank(probe), probe_host(probe)->ranks,
                                               point->active);
  struct bandwidth_loop flow =
      bandwidth_loop_over(probe->isa, kind, bypass, probe->arena.base, point->bytes);
  if (active)
    bandwidth_prepare(&flow, comm_keepalive(probe->comm));
  struct rates rates = time_repeats(probe, active ? &flow : NULL);
  point->store_gbps[kind][bypass] = rates.job.gbps;
  if (!bypass || rates.job.gbps > point->rates[kind].job.gbps)
    point->rates[kind] = rates;
  bool verified = !active || bandwidth_verify(&flow, comm_keepalive(probe->comm), error);
  return probe_agree_verified(probe, verified, error);
}

static bool measure_point(struct probe *probe, uint64_t bytes, int active, struct point *point,
                          struct error *error) {
  *point = (struct point){.bytes = bytes, .active = active};
  for (int kind = 0; kind < BANDWIDTH_KINDS; kind++) {
    point->rates[kind] = (struct rates){{NAN, NAN}, {NAN, NAN}};
    point->store_gbps[kind][false] = point->store_gbps[kind][true] = NAN;
    bool wanted = probe->settings.kernel < 0 || probe->settings.kernel == kind;
    for (int bypass = 0; wanted && bypass <= bandwidth_can_bypass(probe->isa, kind); bypass++)
      if (!measure_kernel(probe, point, kind, bypass, error))
        return false;
  }
  return true;
}

static void put_figure(json_t *object, enum bandwidth_kind kind, const char *suffix, double value) {
  char key[48];
  text_format(key, sizeof key, "%s_%s", bandwidth_kind_names[kind], suffix);
  json_put(object, key, json_figure(value));
}

static void put_rates(json_t *object, enum bandwidth_kind kind, struct rate_pair pair) {
  put_figure(object, kind, "gbps", pair.gbps);
  put_figure(object, kind, "best_gbps", pair.best_gbps);
}

static json_t *describe_point(const struct probe *probe, const struct point *point) {
  const char *holder =
      caches_holder(&probe->caches, point->bytes, min_u64(point->active, probe_host(probe)->ranks));
  json_t *object = json_pack("{so si so}", "bytes", json_count(point->bytes), "ranks_per_host",
                             point->active, "fits_in", json_text(holder));
  for (int kind = 0; kind < BANDWIDTH_KINDS; kind++) {
    put_rates(object, kind, point->rates[kind].job);
    if (kind == BANDWIDTH_COPY || kind == BANDWIDTH_TRIAD) {
      put_figure(object, kind, "cached_gbps", point->store_gbps[kind][false]);
      put_figure(object, kind, "bypass_gbps", point->store_gbps[kind][true]);
    }
  }
  return object;
}

static int most_ranks_per_host(const struct cluster *cluster) {
  int most = 0;
  for (int host = 0; host < cluster->host_count; host++)
    if (cluster->hosts[host].ranks > most)
      most = cluster->hosts[host].ranks;
  return most;
}

/* Collective. Leaves the figures of the largest size in `point`. */
static bool sweep_sizes(struct probe *probe, struct point *point, struct error *error) {
  json_t *points = json_array();
  json_put(probe->result, "points", points);
  for (int i = 0; i < probe->size_count; i++) {
    if (!measure_point(probe, probe->sizes[i], most_ranks_per_host(&probe->cluster), point, error))
      return false;
    json_array_append_new(points, describe_point(probe, point));
  }
  return true;
}

/* Counts go 1, 2, 3, 4, 6, 8, 12, 16 and so on. */
static int next_rank_count(int count) {
  return count + (count < 4 ? 1 : 1 << (30 - __builtin_clz((unsigned)count)));
}

/* Collective. `all` has the figures of the largest size with all ranks at work. */
static bool sweep_ranks(struct probe *probe, const struct point *all, struct error *error) {
  double gbps[BANDWIDTH_KINDS][MOST_RANK_COUNTS];
  int actives[MOST_RANK_COUNTS];
  int count = 0;
  json_t *scaling = json_array();
  json_put(probe->result, "scaling", scaling);
  for (int active = 1, done = false; !done; active = next_rank_count(active)) {
    struct point point = *all;
    done = active >= all->active;
    if (!done) {
      if (!measure_point(probe, all->bytes, active, &point, error))
        return false;
    }
    json_array_append_new(scaling, describe_point(probe, &point));
    for (int kind = 0; kind < BANDWIDTH_KINDS; kind++)
      gbps[kind][count] = point.rates[kind].job.gbps;
    actives[count++] = point.active;
  }
  json_put(probe->result, "saturation_ranks", json_object());
  for (int kind = 0; kind < BANDWIDTH_KINDS; kind++) {
    int at = probe_bandwidth_saturation(gbps[kind], count);
    json_put(json_at(probe->result, "saturation_ranks"), bandwidth_kind_names[kind],
             at >= 0 ? json_integer(actives[at]) : json_null());
  }
  return true;
}

static void compare_with_theory(struct probe *probe, const struct point *point) {
  const struct probe_settings *settings = &probe->settings;
  double theoretical =
      probe->cluster.host_count *
      probe_bandwidth_theoretical_gbps(settings->channels, settings->speed, settings->channel_bits);
  json_t *shares = json_object();
  bool beyond = false;
  for (int kind = 0; kind < BANDWIDTH_KINDS; kind++) {
    json_put(shares, bandwidth_kind_names[kind],
             json_figure(point->rates[kind].job.gbps / theoretical));
    beyond |= point->rates[kind].job.gbps > theoretical;
  }
  json_put(probe->result, "theoretical_gbps", json_figure(theoretical));
  json_put(probe->result, "theoretical_share", shares);
  if (beyond)
    probe_warn(probe, "a rate is above the theoretical bandwidth, so either the cache served it, "
                      "or channels or speed is wrong");
}

static bool add_results(struct probe *probe, const struct point *point, struct error *error) {
  json_t *host = json_object();
  double ns_per_byte = 0;
  json_put(probe->result, "convention", json_text(CONVENTION));
  json_object_update_new(probe->result, describe_point(probe, point));
  compare_with_theory(probe, point);
  probe_warn_if_cached(probe, false);
  for (int kind = 0; kind < BANDWIDTH_KINDS; kind++) {
    put_rates(host, kind, point->rates[kind].host);
    if (!isnan(point->rates[kind].host.gbps))
      ns_per_byte += 1 / point->rates[kind].host.gbps;
  }
  return probe_compare_hosts(probe, ns_per_byte, host, json_object(), error);
}

static bool measure(struct probe *probe, struct error *error) {
  struct point point = {0};
  if (!probe_map_buffer(probe, probe_largest_bytes(probe), probe->settings.huge_pages, error))
    return false;
  if (!sweep_sizes(probe, &point, error))
    return false;
  if (!sweep_ranks(probe, &point, error))
    return false;
  return add_results(probe, &point, error);
}

const struct probe_kind probe_bandwidth = {
    .help = "Read, float sum, copy, triad and update, by working set and by ranks.",
    .least_ranks = 1,
    .unit_bytes = KIB,
    .least_bytes = 4 * KIB,
    .most_bytes = GIB * GIB,
    .default_bytes = 256 * MIB,
    .uncached_bytes = probe_beyond_caches_bytes,
    .measure = measure,
    .show = summary_of_probe_bandwidth,
};
