#include "report/export/result_memory.h"

#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "report/export/result_status.h"

#define LEAST_SHARE_DELIVERED 0.9

const char *const step_part_names[] = {"pull",   "forward", "backward", "push",
                                       "update", "other",   NULL};

/* `member` is COUNTER() of the first region's. */
static long double sum_on_tier(const json_t *tier, const long double *sums, size_t member) {
  const json_t *regions = json_at(tier, "regions");
  long double sum = 0;
  for (size_t i = 0; i < json_array_size(regions); i++) {
    const json_t *name = json_array_get(regions, i);
    int region = json_is_string(name) ? text_find(region_names, json_string_value(name)) : -1;
    sum += region < 0 ? 0 : sums[member + (size_t)region * COUNTER_WORDS(tiers[0])];
  }
  return sum;
}

static json_t *measured_on(const json_t *tier, const long double *sums) {
  long double bytes = sum_on_tier(tier, sums, COUNTER(tiers[0].bytes));
  double busy_ns = (double)sum_on_tier(tier, sums, COUNTER(tiers[0].busy_ns));
  double moving_ns = (double)sum_on_tier(tier, sums, COUNTER(tiers[0].moving_ns));
  double modelled_ns = (double)sum_on_tier(tier, sums, COUNTER(tiers[0].modelled_ns));
  return json_pack(
      "{so so so so so so}", "bytes", json_total(bytes), "transfers",
      json_total(sum_on_tier(tier, sums, COUNTER(tiers[0].transfers))), "busy_s",
      json_figure(busy_ns / NS_PER_S), "modelled_s", json_figure(modelled_ns / NS_PER_S),
      "rank_gbps",
      json_figure(json_is_number(json_at(tier, "rank_gbps")) ? (double)bytes / moving_ns : NAN),
      "with_latency_gbps", json_figure((double)bytes / busy_ns));
}

static json_t *row_rates(const long double *counts) {
  long double bursts = counts[ROW_HIT] + counts[ROW_EMPTY] + counts[ROW_CONFLICT];
  json_t *rates = json_pack("{so}", "bursts", json_total(bursts));
  for (int outcome = 0; outcome < ROW_OUTCOMES; outcome++)
    json_put(rates, row_outcome_names[outcome],
             json_figure((double)counts[outcome] / (double)bursts));
  return rates;
}

static json_t *row_buffers(const long double *sums) {
  long double all[ROW_OUTCOMES] = {0};
  json_t *regions = json_object();
  for (size_t region = 0; region < REGION_COUNT; region++) {
    const long double *counts = sums + COUNTER(rows) + region * ROW_OUTCOMES;
    json_put(regions, region_names[region], row_rates(counts));
    for (int outcome = 0; outcome < ROW_OUTCOMES; outcome++)
      all[outcome] += counts[outcome];
  }
  json_t *object = row_rates(all);
  json_put(object, "modelled", json_true());
  json_put(object, "regions", regions);
  if (json_count_at(object, "bursts") > 0)
    return object;
  json_decref(object);
  return json_null();
}

static json_t *miss_counters(const long double *sums) {
  json_t *parts = json_object();
  for (size_t part = 0; part < STEP_PARTS; part++) {
    json_t *events = json_object();
    for (size_t event = 0; event < MISS_EVENTS; event++) {
      bool whole = sums[COUNTER(counting) + event] > 0 && sums[COUNTER(blind) + event] == 0;
      json_put(events, miss_event_names[event],
               whole ? json_total(sums[COUNTER(misses) + part * MISS_EVENTS + event])
                     : json_null());
    }
    json_put(parts, step_part_names[part], events);
  }
  return parts;
}

static void put_gpu(json_t *gpu, const long double *sums) {
  double kernel_ns = (double)sums[COUNTER(gpu.kernel_ns)];
  json_put(gpu, "launches", json_total(sums[COUNTER(gpu.launches)]));
  json_put(gpu, "kernel_s", json_figure(kernel_ns / NS_PER_S));
  json_put(gpu, "kernel_bytes", json_total(sums[COUNTER(gpu.kernel_bytes)]));
  json_put(gpu, "kernel_gbps", json_figure((double)sums[COUNTER(gpu.kernel_bytes)] / kernel_ns));
  json_put(gpu, "host_bytes", json_total(sums[COUNTER(gpu.host_bytes)]));
}

void memory_system_put(json_t *result, const struct run_history *history) {
  size_t i = 0;
  json_t *tier = NULL;
  json_array_foreach(json_at(result, "tiers"), i, tier) {
    json_put(tier, "measured",
             json_is_true(json_at(tier, "modelled")) ? measured_on(tier, history->stats.sums)
                                                     : json_null());
  }
  if (json_is_object(json_at(result, "gpu")))
    put_gpu(json_at(result, "gpu"), history->stats.sums);
  json_put(result, "dram.row_buffer", row_buffers(history->stats.sums));
  json_put(result, "dram.traced_bursts", json_total(history->stats.sums[COUNTER(traced_bursts)]));
  json_put(result, "counters", miss_counters(history->stats.sums));
}

void memory_system_warn(json_t *result) {
  size_t i = 0;
  json_t *tier = NULL;
  json_array_foreach(json_at(result, "tiers"), i, tier) {
    double asked = json_figure_at(tier, "rank_gbps");
    double delivered = json_figure_at(tier, "measured.rank_gbps");
    if (delivered < LEAST_SHARE_DELIVERED * asked)
      json_array_append_new(
          json_at(result, "warnings"),
          json_sprintf("the modelled tier under %s is faster than this machine is under this load: "
                       "a rank got %.3g of "
                       "its %.4g GB/s, so the times are this machine's and not the tier's",
                       json_string_value(json_array_get(json_at(tier, "regions"), 0)), delivered,
                       asked));
  }
  if (!result_is_running(result) && json_count_at(result, "dram.traced_bursts") <
                                        json_count_at(result, "scenario.dram.trace.bursts"))
    json_array_append_new(json_at(result, "warnings"),
                          json_sprintf("only %" PRIu64
                                       " of dram.trace.bursts were written: the run had no more "
                                       "after dram.trace.step and dram.trace.skip",
                                       json_count_at(result, "dram.traced_bursts")));
}
