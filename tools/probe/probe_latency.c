/* `probe latency`: the first rank of each host chases pointers, in small pages and then huge ones.
 */
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/statistics.h"
#include "base/text.h"
#include "memory/host/perf_counters.h"
#include "report/text/summary.h"
#include "tools/probe/probe.h"

enum pages { PAGES_SMALL, PAGES_HUGE, PAGE_KINDS };

/* NaN for what was not measured. */
struct figures {
  double ns;
  double cache_misses, tlb_misses; /* for each load */
};

struct point {
  struct figures of[PAGE_KINDS][CHASE_ORDERS];
};

static double misses_per_load(const struct perf_counters *misses, const uint64_t *counts,
                              enum perf_counter_id event, uint64_t loads) {
  return misses->counters[event].counting ? (double)counts[event] / (double)loads : NAN;
}

static bool time_order(struct probe *probe, enum chase_order order, uint64_t bytes,
                       struct figures *figures, struct error *error) {
  const struct probe_settings *settings = &probe->settings;
  double samples[PROBE_MOST_REPEATS];
  if (order == CHASE_STRIDED && settings->stride_bytes >= bytes)
    return true;
  struct chase chase = probe_start_chase(probe, order, probe->arena.base, bytes);
  struct perf_counters misses;
  uint64_t counts[PERF_COUNTER_COUNT] = {0};
  uint64_t loads = chase.loads;
  perf_counters_open(&misses);
  for (uint64_t repeat = 0; repeat < settings->repeats; repeat++)
    samples[repeat] = chase_time(&chase, 0, settings->repeat_ns, comm_keepalive(probe->comm));
  perf_counters_take(&misses, counts);
  *figures =
      (struct figures){median_sort(samples, settings->repeats),
                       misses_per_load(&misses, counts, PERF_CACHE_MISSES, chase.loads - loads),
                       misses_per_load(&misses, counts, PERF_TLB_MISSES, chase.loads - loads)};
  perf_counters_close(&misses);
  return chase_verify(&chase, error);
}

/* Collective. */
static bool sweep(struct probe *probe, enum pages pages, struct point *points,
                  struct error *error) {
  bool chases = probe_local_rank(probe) == 0;
  uint64_t bytes = chases ? probe_largest_bytes(probe) : 0;
  if (!probe_map_buffer(probe, bytes, pages == PAGES_HUGE, error))
    return false;
  bool measures = chases && (pages == PAGES_SMALL || probe_has_huge_pages(probe));
  bool ok = true;
  for (int i = 0; measures && i < probe->size_count; i++)
    for (int order = 0; ok && comm_ok(probe->comm) && order < CHASE_ORDERS; order++)
      ok = time_order(probe, order, probe->sizes[i], &points[i].of[pages][order], error);
  return probe_agree_verified(probe, ok, error);
}

static json_t *describe_orders(const struct figures *figures) {
  json_t *object = json_object();
  for (int order = 0; order < CHASE_ORDERS; order++) {
    char key[32];
    text_format(key, sizeof key, "%s_ns", chase_order_names[order]);
    json_put(object, key, json_figure(figures[order].ns));
    text_format(key, sizeof key, "%s_misses", chase_order_names[order]);
    json_put(object, key,
             json_pack("{so so}", "cache", json_figure(figures[order].cache_misses), "tlb",
                       json_figure(figures[order].tlb_misses)));
  }
  return object;
}

static json_t *describe_point(const struct probe *probe, const struct point *point,
                              uint64_t bytes) {
  const struct figures *small = point->of[PAGES_SMALL];
  const struct figures *huge = point->of[PAGES_HUGE];
  bool has_huge = probe_has_huge_pages(probe);
  json_t *object = json_pack("{so so}", "bytes", json_count(bytes), "fits_in",
                             json_text(caches_holder(&probe->caches, bytes, 1)));
  json_object_update_new(object, describe_orders(has_huge ? huge : small));
  json_put(object, "small_pages", describe_orders(small));
  json_put(object, "huge_pages", has_huge ? describe_orders(huge) : json_null());
  json_put(object, "tlb_ns", json_figure(small[CHASE_RANDOM].ns - huge[CHASE_RANDOM].ns));
  return object;
}

static bool add_results(struct probe *probe, const struct point *points, struct error *error) {
  json_t *list = json_array();
  for (int i = 0; i < probe->size_count; i++)
    json_array_append_new(list, describe_point(probe, &points[i], probe->sizes[i]));
  json_t *largest = json_deep_copy(json_array_get(list, (size_t)probe->size_count - 1));
  json_put(probe->result, "pages", json_text(probe_has_huge_pages(probe) ? "huge" : "small"));
  probe_warn_if_cached(probe, true);
  if (probe->cluster.ranks > probe->cluster.host_count)
    probe_warn(probe, "only one rank of a host chases, and the others wait; `probe loaded` has "
                      "them make a load");
  return probe_compare_hosts(
      probe, json_figure_at(largest, "random_ns"), largest,
      json_pack("{so so}", "caches", probe_describe_caches(probe), "points", list), error);
}

static bool measure(struct probe *probe, struct error *error) {
  struct point *points = probe_calloc(probe, (size_t)probe->size_count, sizeof *points, error);
  if (!points)
    return false;
  for (int i = 0; i < probe->size_count; i++)
    for (int order = 0; order < CHASE_ORDERS; order++)
      points[i].of[PAGES_SMALL][order] = points[i].of[PAGES_HUGE][order] =
          (struct figures){NAN, NAN, NAN};
  bool ok = sweep(probe, PAGES_SMALL, points, error);
  if (ok && probe->settings.huge_pages)
    ok = sweep(probe, PAGES_HUGE, points, error);
  if (ok)
    ok = add_results(probe, points, error);
  free(points);
  return ok;
}

static uint64_t uncached_bytes(const struct probe *probe) {
  return 8 * probe->cache_bytes;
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
    .uncached_bytes = uncached_bytes,
    .measure = measure,
    .show = summary_of_probe_latency,
};
