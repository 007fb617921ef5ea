/* `probe bandwidth` times STREAM-like kernels, by working set and by number of ranks. */
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "memory/host/bandwidth_kernels.h"
#include "report/text/summary.h"
#include "tools/probe/probe.h"

enum { MAX_RANK_COUNTS = 64 };

#define CONVENTION                                                                                 \
  "GB is 10^9 bytes. Each byte read and each byte written counts once; a line that the cache "     \
  "fetches before it takes a write does not count."

/* The rate over all repeats and that of the best repeat, for the job and for this rank's host. */
struct rates {
  double gbps, best_gbps, host_gbps, host_best_gbps;
};

struct point {
  uint64_t bytes;
  int active;                          /* how many ranks of each host do work */
  struct rates rates[BANDWIDTH_KINDS]; /* with the faster kind of store; NaN if not measured */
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
static bool measure_kernel(struct probe *probe, const struct point *point, enum bandwidth_kind kind,
                           bool bypass, struct rates *rates, struct error *error) {
  struct kernel_timer *timer = &probe->timer;
  int hosts = probe->cluster.host_count;
  bool active = probe_bandwidth_rank_is_active(probe_local_rank(probe), probe_host(probe)->ranks,
                                               point->active);
  struct bandwidth_loop loop =
      bandwidth_loop_over(probe->isa, kind, bypass, probe->arena.base, point->bytes);
  if (active)
    bandwidth_prepare(&loop, comm_keepalive(probe->comm));
  kernel_timer_run(timer, active ? &loop : NULL, probe->settings.repeat_ns);
  memset(timer->totals, 0, (size_t)hosts * sizeof *timer->totals);
  for (uint64_t repeat = 0; repeat < probe->settings.repeats; repeat++) {
    struct kernel_sample host =
        kernel_timer_run(timer, active ? &loop : NULL, probe->settings.repeat_ns);
    rates->best_gbps = fmax(rates->best_gbps, sum_of_hosts(timer->hosts, hosts));
    rates->host_best_gbps = fmax(rates->host_best_gbps, kernel_sample_gbps(host));
  }
  rates->gbps = sum_of_hosts(timer->totals, hosts);
  rates->host_gbps = kernel_sample_gbps(timer->totals[probe->cluster.host_of[probe->comm->rank]]);
  bool verified = !active || bandwidth_verify(&loop, comm_keepalive(probe->comm), error);
  return probe_agree_verified(probe, verified, error);
}

/* Collective. Fills in the point's rates, and appends its figures to `list`. */
static bool measure_point(struct probe *probe, struct point *point, json_t *list,
                          struct error *error) {
  const char *holder =
      caches_holder(&probe->caches, point->bytes, min_u64(point->active, probe_host(probe)->ranks));
  json_t *figures = json_pack("{so si so}", "bytes", json_count(point->bytes), "ranks_per_host",
                              point->active, "fits_in", json_text(holder));
  json_array_append_new(list, figures);
  for (int kind = 0; kind < BANDWIDTH_KINDS; kind++) {
    const char *name = bandwidth_kind_names[kind];
    struct rates by_bypass[2] = {{NAN, NAN, NAN, NAN}, {NAN, NAN, NAN, NAN}};
    bool wanted = probe->settings.kernel < 0 || probe->settings.kernel == kind;
    for (int bypass = 0; wanted && bypass <= bandwidth_can_bypass(probe->isa, kind); bypass++)
      if (!measure_kernel(probe, point, kind, bypass, &by_bypass[bypass], error))
        return false;
    point->rates[kind] = by_bypass[by_bypass[true].gbps > by_bypass[false].gbps];
    probe_put(figures, name, "gbps", point->rates[kind].gbps);
    probe_put(figures, name, "best_gbps", point->rates[kind].best_gbps);
    if (kind == BANDWIDTH_COPY || kind == BANDWIDTH_TRIAD) {
      probe_put(figures, name, "cached_gbps", by_bypass[false].gbps);
      probe_put(figures, name, "bypass_gbps", by_bypass[true].gbps);
    }
  }
  return true;
}

/* Counts go 1, 2, 3, 4, 6, 8, 12, 16 and so on. */
static int next_rank_count(int count) {
  return count + (count < 4 ? 1 : 1 << (30 - __builtin_clz((unsigned)count)));
}

/* Collective. `all` and its `figures` are of the largest size, with all ranks at work. */
static bool sweep_ranks(struct probe *probe, const struct point *all, json_t *figures,
                        struct error *error) {
  struct point points[MAX_RANK_COUNTS];
  int count = 0;
  json_t *scaling = json_array();
  json_put(probe->result, "scaling", scaling);
  for (int active = 1; active < all->active; active = next_rank_count(active)) {
    points[count] = (struct point){.bytes = all->bytes, .active = active};
    if (!measure_point(probe, &points[count++], scaling, error))
      return false;
  }
  points[count++] = *all;
  json_array_append(scaling, figures);
  json_put(probe->result, "saturation_ranks", json_object());
  for (int kind = 0; kind < BANDWIDTH_KINDS; kind++) {
    double gbps[MAX_RANK_COUNTS];
    for (int i = 0; i < count; i++)
      gbps[i] = points[i].rates[kind].gbps;
    int at = probe_bandwidth_saturation(gbps, count);
    json_put(json_at(probe->result, "saturation_ranks"), bandwidth_kind_names[kind],
             at >= 0 ? json_integer(points[at].active) : json_null());
  }
  return true;
}

/* Collective. Compares the rates with the theoretical bandwidth, and the hosts with each other. */
static bool compare(struct probe *probe, const struct rates *rates, struct error *error) {
  const struct probe_settings *settings = &probe->settings;
  double theoretical =
      probe->cluster.host_count *
      probe_bandwidth_theoretical_gbps(settings->channels, settings->speed, settings->channel_bits);
  json_t *shares = json_object();
  json_t *host = json_object();
  bool beyond = false;
  double ns_per_byte = 0;
  for (int kind = 0; kind < BANDWIDTH_KINDS; kind++) {
    json_put(shares, bandwidth_kind_names[kind], json_figure(rates[kind].gbps / theoretical));
    beyond |= rates[kind].gbps > theoretical;
    probe_put(host, bandwidth_kind_names[kind], "gbps", rates[kind].host_gbps);
    probe_put(host, bandwidth_kind_names[kind], "best_gbps", rates[kind].host_best_gbps);
    if (!isnan(rates[kind].host_gbps))
      ns_per_byte += 1 / rates[kind].host_gbps;
  }
  json_put(probe->result, "theoretical_gbps", json_figure(theoretical));
  json_put(probe->result, "theoretical_share", shares);
  if (beyond)
    probe_warn(probe, "a rate is above the theoretical bandwidth, so either the cache served it, "
                      "or channels or speed is wrong");
  probe_warn_if_cached(probe, false);
  return probe_compare_hosts(probe, ns_per_byte, host, json_object(), error);
}

static bool measure(struct probe *probe, struct error *error) {
  struct point point = {0};
  for (int host = 0; host < probe->cluster.host_count; host++)
    point.active = (int)max_u64(point.active, probe->cluster.hosts[host].ranks);
  if (!probe_map_buffer(probe, probe->settings.huge_pages, error))
    return false;
  json_t *points = json_array();
  json_put(probe->result, "points", points);
  for (int i = 0; i < probe->size_count; i++) {
    point.bytes = probe->sizes[i];
    if (!measure_point(probe, &point, points, error))
      return false;
  }
  json_t *largest = json_array_get(points, (size_t)probe->size_count - 1);
  if (!sweep_ranks(probe, &point, largest, error))
    return false;
  json_put(probe->result, "convention", json_text(CONVENTION));
  json_object_update(probe->result, largest);
  return compare(probe, point.rates, error);
}

const struct probe_kind probe_bandwidth = {
    .help = "Read, float sum, copy, triad and update, by working set and by ranks.",
    .least_ranks = 1,
    .unit_bytes = KIB,
    .least_bytes = 4 * KIB,
    .most_bytes = GIB * GIB,
    .default_bytes = 256 * MIB,
    .overflows_caches = true,
    .measure = measure,
    .show = summary_of_probe_bandwidth,
};
