/* `probe latency`: the first rank of each host chases pointers, in small pages and then huge ones.
 */
#include <math.h>

#include "base/numbers.h"
#include "base/statistics.h"
#include "memory/host/perf_counters.h"
#include "report/text/summary.h"
#include "tools/probe/probe.h"

static double misses_per_load(const struct perf_counters *misses, const uint64_t *counts,
                              enum perf_counter_id event, uint64_t loads) {
  return misses->counters[event].counting ? (double)counts[event] / (double)loads : NAN;
}

static void put_order(json_t *figures, enum chase_order order, double ns, double cache_misses,
                      double tlb_misses) {
  probe_put(figures, chase_order_names[order], "ns", ns);
  probe_put(figures, chase_order_names[order], "misses.cache", cache_misses);
  probe_put(figures, chase_order_names[order], "misses.tlb", tlb_misses);
}

static bool time_order(struct probe *probe, enum chase_order order, uint64_t bytes, json_t *figures,
                       struct error *error) {
  const struct probe_settings *settings = &probe->settings;
  double samples[PROBE_MAX_REPEATS];
  if (order == CHASE_STRIDED && settings->stride_bytes >= bytes) {
    put_order(figures, order, NAN, NAN, NAN);
    return true;
  }
  struct chase chase = probe_start_chase(probe, order, bytes);
  struct perf_counters misses;
  uint64_t counts[PERF_COUNTER_COUNT] = {0};
  uint64_t loads = chase.loads;
  perf_counters_open(&misses);
  for (uint64_t repeat = 0; repeat < settings->repeats; repeat++)
    samples[repeat] = chase_time(&chase, 0, settings->repeat_ns, comm_keepalive(probe->comm));
  perf_counters_take(&misses, counts);
  put_order(figures, order, median_sort(samples, settings->repeats),
            misses_per_load(&misses, counts, PERF_CACHE_MISSES, chase.loads - loads),
            misses_per_load(&misses, counts, PERF_TLB_MISSES, chase.loads - loads));
  perf_counters_close(&misses);
  return chase_verify(&chase, error);
}

/* Collective. Adds the figures for one size of page to each point. They also become the point's
 * headline figures, so those in huge pages replace those in small ones. */
static bool sweep(struct probe *probe, bool huge_pages, json_t *points, struct error *error) {
  if (!probe_map_buffer(probe, huge_pages, error))
    return false;
  bool chases = probe_local_rank(probe) == 0 && (!huge_pages || probe_has_huge_pages(probe));
  bool ok = true;
  for (int i = 0; chases && i < probe->size_count; i++) {
    json_t *point = json_array_get(points, (size_t)i);
    json_t *figures = json_object();
    for (int order = 0; ok && comm_ok(probe->comm) && order < CHASE_ORDERS; order++)
      ok = time_order(probe, order, probe->sizes[i], figures, error);
    json_object_update(point, figures);
    json_put(point, huge_pages ? "huge_pages" : "small_pages", figures);
    if (!huge_pages)
      json_put(point, "huge_pages", json_null());
    json_put(point, "tlb_ns",
             json_figure(json_figure_at(point, "small_pages.random_ns") -
                         json_figure_at(point, "huge_pages.random_ns")));
  }
  return probe_agree_verified(probe, ok, error);
}

static bool measure(struct probe *probe, struct error *error) {
  json_t *points = json_array();
  json_put(probe->result, "points", points);
  for (int i = 0; i < probe->size_count; i++)
    json_array_append_new(points,
                          json_pack("{so so}", "bytes", json_count(probe->sizes[i]), "fits_in",
                                    json_text(caches_holder(&probe->caches, probe->sizes[i], 1))));
  if (!sweep(probe, false, points, error))
    return false;
  if (probe->settings.huge_pages) {
    if (!sweep(probe, true, points, error))
      return false;
  }
  json_t *largest = json_deep_copy(json_array_get(points, (size_t)probe->size_count - 1));
  json_put(probe->result, "pages", json_text(probe_has_huge_pages(probe) ? "huge" : "small"));
  probe_warn_if_cached(probe, true);
  if (probe->cluster.ranks > probe->cluster.host_count)
    probe_warn(probe, "only one rank of a host chases, and the others wait; `probe loaded` has "
                      "them make a load");
  return probe_compare_hosts(
      probe, json_figure_at(largest, "random_ns"), largest,
      json_pack("{so sO}", "caches", probe_describe_caches(probe), "points", points), error);
}

const struct probe_kind probe_latency = {
    .help = "Pointer chasing from L1 to DRAM: sequential, strided and random, in small and huge "
            "pages.",
    .least_ranks = 1,
    .unit_bytes = KIB,
    .least_bytes = 4 * KIB,
    .most_bytes = GIB * GIB,
    .one_buffer_per_host = true,
    .default_bytes = 256 * MIB,
    .overflows_caches = true,
    .measure = measure,
    .show = summary_of_probe_latency,
};
